//! The pdc compiler as a library.

mod error;
mod replace;
pub mod tensors;

pub use error::{Error, ErrorKind, Result};
pub use {pdc_ir as ir, pdc_runtime as runtime};
