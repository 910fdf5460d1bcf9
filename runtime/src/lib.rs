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
//! With the `cuda` feature, the same calls run artifacts that were compiled for NVIDIA GPUs.
//!
//! An artifact is native code. Load only those that you would run as programs, and replace one by
//! renaming a new file over it, never by writing in place.

mod backend;
mod bind;
mod buffer;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod device;
mod error;
mod image;
mod machine;
mod memory;
mod model;
mod outputs;
mod pool;
mod profile;
mod program;
mod session;
mod signature;
mod tensor;
mod tile;

pub use error::Error;
pub use model::Model;
pub use outputs::Outputs;
pub use pdc_format::{Cpu, DType, Element, FaultKind, FormatError, Target, bf16, f16};
pub use profile::{LaunchProfile, MemoryProfile, Profile};
pub use session::{CancelHandle, Session};
pub use signature::{Size, TensorInfo};
pub use tensor::{Tensor, TensorView};
