//! The CUDA backend, with no GPU. Most of these tests are ignored, since they need one of two things:
//!
//! ```sh
//! tests/cuda/emulate cargo test --test cuda -- --ignored --skip nvrtc::
//! LD_LIBRARY_PATH=FOLDER_OF_NVRTC cargo test --test cuda -- --ignored nvrtc::
//! ```

mod attention;
mod bad_input;
#[cfg(unix)]
#[path = "../../runtime/tests/runtime/child.rs"]
mod child;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the command's own tests use the rest")]
mod folder;
mod fusion;
mod harness;
mod kernels;
mod launches;
mod levels;
mod nvrtc;
mod operations;
mod planted;
mod products;
mod rows;
mod schedules;
mod sessions;
#[path = "../support/mod.rs"]
mod support;
mod tensors;
mod training;
mod transfers;
mod workers;
