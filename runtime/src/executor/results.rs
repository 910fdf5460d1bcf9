//! Takes results out of their slots.

use pdc_format::{Axis, Output, Slot};

use super::Executor;
use crate::buffer::Buffer;
use crate::loaded::LoadedLevel;
use crate::memory::Area;
use crate::tensor::dense_bytes;
use crate::{Error, Tensor};

impl Executor {
    /// Cuts the slot of an output or a state down to the tensor in it.
    pub(super) fn trim(&mut self, slot: Slot, bytes: usize, name: &str) -> Result<(), Error> {
        let found = self.memory.get(Area::Slot(slot)).len;
        if found < bytes {
            let problem = format!("it leaves {found} bytes for {name:?}, which has {bytes}");
            return Err(Error::InconsistentPlan(problem));
        }
        self.memory.resize(Area::Slot(slot), bytes).map(drop)
    }

    /// Finds the shape of an output, and cuts its slot down to that.
    pub(super) fn measure(&mut self, output: &Output) -> Result<Vec<usize>, Error> {
        let locate = |error: Error| error.within("output", &output.name);
        let mut shape = Vec::with_capacity(output.shape.len());
        for axis in &output.shape {
            shape.push(match axis {
                Axis::Fixed(size) => *size as usize,
                Axis::Symbolic { register, .. } => self.size(*register).map_err(locate)?,
                Axis::OneMore { register, .. } => self.size(*register).map_err(locate)? + 1,
            });
        }
        let bytes = dense_bytes(output.dtype, &shape);
        let bytes = bytes.ok_or_else(|| locate(Error::size_overflow()))?;
        self.trim(output.slot, bytes, &output.name)?;
        Ok(shape)
    }

    /// Brings the outputs to the host.
    ///
    /// # Safety
    ///
    /// The tensors must be neither read nor dropped before the next wait, even if this fails.
    pub(super) unsafe fn fetch_outputs(
        &mut self,
        loaded: &LoadedLevel,
        tensors: &mut Vec<Tensor>,
    ) -> Result<(), Error> {
        tensors.reserve_exact(loaded.manifest.outputs.len());
        for output in &loaded.manifest.outputs {
            // SAFETY: passed on from the caller.
            tensors.push(unsafe { self.fetch(output) }?);
        }
        Ok(())
    }

    unsafe fn fetch(&mut self, output: &Output) -> Result<Tensor, Error> {
        let shape = self.measure(output)?;
        let buffer = if self.is_host
            && let Some(block) = self.memory.take(output.slot)
        {
            // SAFETY: the host allocates buffers, and this one now has no other owner.
            unsafe { Buffer::from_address(block.start, block.len, block.capacity) }
        } else {
            // SAFETY: passed on from the caller.
            unsafe { self.download(output.slot) }.map_err(|e| e.within("output", &output.name))?
        };
        // SAFETY: the buffer has just been cut to size, and a trusted plan writes its outputs.
        Ok(unsafe { Tensor::from_buffer(output.dtype, shape, buffer) })
    }

    /// Starts to copy a slot to the host.
    ///
    /// # Safety
    ///
    /// The buffer must be neither read nor dropped before the next wait.
    pub(super) unsafe fn download(&mut self, slot: Slot) -> Result<Buffer, Error> {
        let block = self.memory.get(Area::Slot(slot));
        let buffer = Buffer::new(block.len)?;
        // SAFETY: both have this length, and the caller keeps the buffer.
        unsafe { self.memory.device.download(block.start, buffer.start(), block.len) }?;
        Ok(buffer)
    }
}
