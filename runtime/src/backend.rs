//! A model's code, ready for the kind of device that it was compiled for.

use std::sync::Arc;

use pdc_format::Target;

use crate::device::Device;
use crate::pool::Pool;
use crate::program::Program;
use crate::{Error, cpu};

#[derive(Clone)]
pub(crate) enum Backend {
    Cpu(Arc<cpu::Kernels>),
    #[cfg(feature = "cuda")]
    Cuda(Arc<crate::cuda::Placement>),
}

impl Backend {
    pub fn new(program: &Program) -> Result<Backend, Error> {
        match &program.manifest.target {
            Target::Cpu(_) => Ok(Backend::Cpu(Arc::new(cpu::Kernels::link(program)?))),
            #[cfg(feature = "cuda")]
            Target::Cuda(_) => Ok(Backend::Cuda(Arc::default())),
            _ => Err(Error::CudaDisabled),
        }
    }

    /// The level that runs, where that is not known until a device is opened, and one has been.
    pub fn chosen_level(&self) -> Option<&Arc<Program>> {
        match self {
            Backend::Cpu(_) => None,
            #[cfg(feature = "cuda")]
            Backend::Cuda(placement) => placement.program(),
        }
    }

    /// A queue for one session. It runs the [chosen level](Self::chosen_level), if there is one.
    pub fn open(&self, program: &Arc<Program>, pool: &Arc<Pool>) -> Result<Box<dyn Device>, Error> {
        Ok(match self {
            Backend::Cpu(kernels) => Box::new(cpu::Host::new(program, kernels, pool)),
            #[cfg(feature = "cuda")]
            Backend::Cuda(placement) => Box::new(placement.queue(program, pool)?),
        })
    }
}
