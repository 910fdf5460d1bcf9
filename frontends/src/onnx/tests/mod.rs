//! Tests that build ONNX models, import them, and run them on the interpreter.

mod shape;
pub(crate) mod support;
