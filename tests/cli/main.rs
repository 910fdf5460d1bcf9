//! Drives the real `pdc` binary.

mod bad_input;
mod check;
mod commands;
mod onnx;
mod support;
mod tensor_files;
mod train;
