//! Tests that build ONNX models, import them, and run them on the interpreter.

mod classical;
mod control;
mod elementwise;
mod files;
mod indexing;
mod layers;
mod ranks;
mod shape;
mod sizes;
mod slicing;
pub(crate) mod support;
mod table;
mod unread;
