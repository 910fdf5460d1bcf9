//! Drives the real `pdc` binary.

mod backends;
mod bad_input;
mod check;
mod commands;
mod custom;
mod destinations;
mod foreign;
mod grad;
mod interrupts;
mod keep;
mod manners;
#[cfg(target_os = "linux")]
mod mapped;
#[path = "../support/onnx.rs"]
mod onnx;
mod paddle;
mod page;
mod products;
mod ragged;
mod rewriting;
mod support;
mod tensor_files;
mod threads;
mod train;
mod weights;
