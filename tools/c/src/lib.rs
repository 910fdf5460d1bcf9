//! The C interface of pdc's runtime. Its reference is `include/pdc.h`, which is made from this code.

#![allow(clippy::missing_safety_doc, reason = "the header starts with the one contract of all")]

mod error;
#[cfg(test)]
mod header;
mod model;
mod outputs;
mod pointers;
mod session;
mod signature;
mod tensor;
