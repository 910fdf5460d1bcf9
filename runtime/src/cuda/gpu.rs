//! Finding and opening GPUs.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use pdc_format::ComputeCapability;

use super::context::{Context, Hardware};
use super::stream::Stream;
use super::{CudaError, driver};
use crate::Error;
use crate::locks::lock;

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
    pub(super) context: Arc<Context>,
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

    pub(super) fn transfers(&self) -> Result<MutexGuard<'_, Stream>, CudaError> {
        // The child of a fork may have inherited it locked.
        driver::check_process()?;
        Ok(lock(&self.transfers))
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.index(), self.architecture())
    }
}
