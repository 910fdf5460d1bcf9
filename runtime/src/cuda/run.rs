//! Runs that read and write tensors where they are on a GPU.

use super::CudaError;
use super::tensor::{GpuTensor, Operand};
use crate::backend::Backend;
use crate::bind::{InputTensor, Location};
use crate::executor::{OutputBuffer, Request};
use crate::{Error, Session};

impl Session {
    /// Like [`run`](Self::run), but it takes inputs from the GPU as well, and leaves the named
    /// outputs there, in the given tensors. It returns when the GPU has finished.
    ///
    /// After an error, the elements of those tensors are unspecified. One that is too small is
    /// found only at the end, so that run may lose states as any other late failure does.
    pub fn run_on_gpu<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, Operand<'a>)>,
        outputs: impl IntoIterator<Item = (&'a str, &'a mut GpuTensor)>,
    ) -> Result<(), Error> {
        let Backend::Cuda(placement) = &self.backend else {
            return Err(CudaError::CpuArtifact.into());
        };
        let given = inputs.into_iter().map(|(name, operand)| match operand {
            Operand::Host(view) => Ok((name, view.into())),
            Operand::Gpu(tensor) => {
                tensor.check_gpu(name, placement.index)?;
                let GpuTensor { dtype, ref shape, start, .. } = *tensor;
                let location = Location::Device(start);
                Ok((
                    name,
                    InputTensor { dtype, shape, location, bytes: tensor.bytes(), offsets: &[] },
                ))
            }
        });
        let given: Vec<_> = given.collect::<Result<_, Error>>()?;

        let mut tensors = Vec::new();
        let mut destinations = Vec::new();
        for (name, tensor) in outputs {
            tensor.check_gpu(name, placement.index)?;
            let output = self.loaded.outputs.position(name)?;
            let GpuTensor { start, capacity, .. } = *tensor;
            destinations.push(OutputBuffer {
                output,
                start,
                capacity,
                is_host: false,
                shape: Vec::new(),
            });
            tensors.push(tensor);
        }

        let (executor, loaded, controls) = self.parts()?;
        let request = Request { loaded, controls, inputs: &mut given.into_iter(), profiler: None };
        // SAFETY: each destination is on the session's GPU, and is borrowed mutably.
        unsafe { executor.run_into(request, &mut destinations) }?;
        for (tensor, OutputBuffer { output, shape, .. }) in tensors.into_iter().zip(destinations) {
            tensor.dtype = loaded.manifest.outputs[output].dtype;
            tensor.shape = shape;
        }
        Ok(())
    }
}
