//! A model's code, ready for the kind of device that it was compiled for.

use std::sync::Arc;

use pdc_format::Target;

use crate::device::Device;
use crate::loaded::LoadedLevel;
use crate::pool::Pool;
use crate::{Error, cpu};

#[derive(Clone)]
pub(crate) enum Backend {
    Cpu(Arc<cpu::Kernels>),
    #[cfg(feature = "cuda")]
    Cuda(Arc<crate::cuda::Placement>),
}

impl Backend {
    pub fn new(loaded: &LoadedLevel) -> Result<Backend, Error> {
        match &loaded.manifest.target {
            Target::Cpu(_) => Ok(Backend::Cpu(Arc::new(cpu::Kernels::link(loaded)?))),
            #[cfg(feature = "cuda")]
            Target::Cuda(_) => Ok(Backend::Cuda(Arc::default())),
            _ => Err(Error::CudaDisabled),
        }
    }

    /// The level that runs, where that is not known until a device is opened, and one has been.
    pub fn chosen_level(&self) -> Option<&Arc<LoadedLevel>> {
        match self {
            Backend::Cpu(_) => None,
            #[cfg(feature = "cuda")]
            Backend::Cuda(placement) => placement.loaded(),
        }
    }

    /// A queue for one session. It runs the [chosen level](Self::chosen_level), if there is one.
    pub fn open(
        &self,
        loaded: &Arc<LoadedLevel>,
        pool: &Arc<Pool>,
    ) -> Result<Box<dyn Device>, Error> {
        Ok(match self {
            Backend::Cpu(kernels) => Box::new(cpu::Host::new(loaded, kernels, pool)),
            #[cfg(feature = "cuda")]
            Backend::Cuda(placement) => Box::new(placement.queue(loaded, pool)?),
        })
    }
}
