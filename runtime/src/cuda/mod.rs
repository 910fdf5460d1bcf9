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
mod graphs;
mod launches;
mod level;
mod module;
mod nccl;
mod queue;
mod stream;
mod tensor;
mod transfers;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use error::CudaError;
pub use pdc_format::{ComputeCapability, CudaVersion};
pub use tensor::{GpuTensor, Operand};

use crate::backend::Backend;
use crate::pool::Pool;
use crate::program::Program;
use crate::{Error, Model};
use context::{Context, Hardware};
use module::Module;
use queue::Queue;
use stream::Stream;

/// The architecture of the GPU with this index.
pub fn architecture(index: usize) -> Result<ComputeCapability, Error> {
    Ok(Hardware::find(index)?.architecture)
}

/// How many GPUs there are, among those that `CUDA_VISIBLE_DEVICES` shows. None is an error.
pub fn count() -> Result<usize, Error> {
    Ok(Hardware::find(0)?.count)
}

/// An open GPU. It uses the primary context, as CUDA's runtime and the libraries on it do, so
/// their memory can be [borrowed](Gpu::borrow).
#[derive(Clone)]
pub struct Gpu {
    context: Arc<Context>,
    /// For copies that are no part of a run.
    transfers: Arc<Mutex<Stream>>,
}

impl Gpu {
    /// Opens the GPU with this index, among those that `CUDA_VISIBLE_DEVICES` shows.
    pub fn open(index: usize) -> Result<Gpu, Error> {
        let context = Arc::new(Context::retain(Hardware::find(index)?)?);
        let transfers = Arc::new(Mutex::new(Stream::new(&context)?));
        Ok(Gpu { context, transfers })
    }

    /// The index that it was opened by.
    pub fn index(&self) -> usize {
        self.context.hardware.index
    }

    /// Its architecture.
    pub fn architecture(&self) -> ComputeCapability {
        self.context.hardware.architecture
    }

    fn transfers(&self) -> Result<MutexGuard<'_, Stream>, CudaError> {
        // The child of a fork may have inherited it locked.
        driver::check_process()?;
        Ok(self.transfers.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.index(), self.architecture())
    }
}

impl Model {
    /// Loads the weights of a CUDA artifact onto a GPU now, with the kernels of its best level for
    /// that GPU, and runs there from now on. Clones of the result share that one copy.
    pub fn on_gpu(self, gpu: &Gpu) -> Result<Model, Error> {
        let module = Arc::new(Module::load(&self.program, &gpu.context)?);
        let placement =
            Placement { index: gpu.index(), module: module.into(), loading: Mutex::new(()) };
        Ok(self.with_backend(Backend::Cuda(Arc::new(placement))))
    }
}

/// The GPU that a model runs on, and its copy there, which the first run makes if need be.
#[derive(Default)]
pub(crate) struct Placement {
    index: usize,
    module: OnceLock<Arc<Module>>,
    /// Held while the copy is made, so that sessions that start together make only one.
    loading: Mutex<()>,
}

impl Placement {
    /// The level of the artifact that is on the GPU, if one is yet.
    pub fn program(&self) -> Option<&Arc<Program>> {
        self.module.get().map(|module| &module.program)
    }

    /// A queue for the best level, on this GPU, of the artifact that `program` is a level of.
    pub fn queue(&self, program: &Program, pool: &Arc<Pool>) -> Result<Queue, Error> {
        // The child of a fork may have inherited it locked.
        driver::check_process()?;
        let loading = self.loading.lock().unwrap_or_else(PoisonError::into_inner);
        let module = match self.module.get() {
            Some(module) => module,
            None => {
                let context = Arc::new(Context::retain(Hardware::find(self.index)?)?);
                let module = Arc::new(Module::load(program, &context)?);
                self.module.get_or_init(|| module)
            }
        };
        drop(loading);
        Queue::new(module.clone(), pool)
    }
}
