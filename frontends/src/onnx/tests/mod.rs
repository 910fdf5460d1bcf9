//! Tests that build ONNX models, import them, and run them on the interpreter.

mod layers;
mod shape;
pub(crate) mod support;
