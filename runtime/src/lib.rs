//! Loads and runs models compiled by pdc.
//!
//! ```no_run
//! use pdc_runtime::{Model, Tensor};
//!
//! # fn main() -> Result<(), pdc_runtime::Error> {
//! // SAFETY: pdc wrote the file, and nothing changes it while it is loaded.
//! let model = unsafe { Model::load("minilm.pdc") }?;
//! let ids = Tensor::new([1, 3], [101_i64, 7592, 102])?;
//! let mask = Tensor::new([1, 3], [1_i64, 1, 1])?;
//! let outputs = model.run([("input_ids", ids.view()), ("attention_mask", mask.view())])?;
//! let hidden: &[f32] = outputs.get("last_hidden_state")?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`Model`] is immutable, and any number of threads may run it at once. A [`Session`] keeps
//! state from one run to the next, and can be cancelled and profiled.
//!
//! | To | Use |
//! |---|---|
//! | read inputs from your own memory | [`TensorView::new`] |
//! | have outputs written to your own memory | [`Model::run_into`] |
//! | put an artifact in the executable | [`include_artifact!`] |
//! | link a model, so that no code is loaded | [`Model::from_linked`] |
//! | load without checking the weights | [`LoadOptions`] |
//! | supply an operator that pdc lacks | [`Model::with_functions`] |
//! | compile in `build.rs`, and have names and types checked | [`include_model!`] |
//! | share threads between models, or have none | [`ThreadPool`], [`Model::with_threads`] |
//! | step many sequences at once | [`Session::run_together`] |
//! | run a step of training on many machines | [`workers`] |
//!
//! The examples on those pages use a `model` that doubles a vector `x` of `i64`, as `y`.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cuda` | the same calls on artifacts that were compiled for NVIDIA GPUs |
//! | `ndarray` | `TensorView::from_array` and `TensorView::as_array` |
//! | `tracing` | the spans `load` (at `INFO`), `run` (`DEBUG`) and `kernel` (`TRACE`) |
//!
//! An artifact is native code. Load only those that you would run as programs, and replace one by
//! renaming a new file over it, never by writing in place.

#[cfg(feature = "ndarray")]
mod arrays;
mod backend;
mod bind;
mod buffer;
mod cancel;
mod checksum;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod device;
mod error;
mod executor;
mod fork;
mod host_link;
mod image;
mod include;
mod levels;
mod load;
mod loaded;
mod locks;
mod memory;
mod model;
mod outputs;
#[cfg(target_os = "linux")]
mod pages;
mod pool;
mod products;
mod profile;
mod session;
mod signature;
mod spans;
mod tensor;
mod tensor_mut;
mod tensor_table;
mod tile;
mod together;
pub mod typed;
pub mod workers;

/// The functions of custom operators, which [`Model::with_functions`] takes.
pub mod custom {
    pub use pdc_format::custom::{
        Argument, Attribute, Call, Destination, Failure, Functions, Operator,
    };
}

pub use cancel::CancelHandle;
pub use error::Error;
pub use levels::LevelInfo;
pub use load::LoadOptions;
pub use model::Model;
pub use outputs::Outputs;
pub use pdc_format::abi::Linked;
pub use pdc_format::ragged::OffsetsError;
pub use pdc_format::{
    Architecture, Cpu, DType, Element, FaultKind, FormatError, Target, bf16, f16,
};
pub use pool::ThreadPool;
pub use products::ProductInfo;
pub use profile::{
    CallProfile, ExchangeProfile, LaunchProfile, MemoryProfile, Profile, TaskProfile,
};
pub use session::Session;
pub use signature::{Size, TensorInfo};
pub use tensor::{Tensor, TensorView};
pub use tensor_mut::TensorMut;
