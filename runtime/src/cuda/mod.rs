//! Runs models on NVIDIA GPUs, with nothing installed but a driver for CUDA 12 or later.
//!
//! An artifact that was compiled for CUDA needs nothing from here: its first run opens GPU 0, and
//! every run copies its inputs in and its outputs out. This module chooses another GPU, and keeps
//! tensors on it.
//!
//! ```no_run
//! use pdc_runtime::cuda::Gpu;
//! use pdc_runtime::{Model, Tensor};
//!
//! # fn main() -> Result<(), pdc_runtime::Error> {
//! let gpu = Gpu::open(1)?;
//! // SAFETY: pdc wrote the file, and nothing changes it while it is loaded.
//! let model = unsafe { Model::load("resnet.pdc") }?.on_gpu(&gpu)?;
//! let image = gpu.upload(Tensor::new([1, 3, 224, 224], vec![0.5_f32; 150_528])?.view())?;
//! let mut scores = gpu.allocate(4000)?;
//! model.session().run_on_gpu([("image", (&image).into())], [("scores", &mut scores)])?;
//! let scores = scores.download()?;
//! # Ok(())
//! # }
//! ```

mod context;
mod driver;
mod error;
mod gate;
mod gpu;
mod graphs;
mod launches;
mod level;
mod module;
mod nccl;
mod placement;
mod queue;
mod run;
mod stream;
mod tensor;
mod transfers;

pub use error::CudaError;
pub use gpu::{Gpu, architecture, count};
pub use pdc_format::{ComputeCapability, CudaVersion};
pub(crate) use placement::Placement;
pub use tensor::{GpuTensor, Operand};
