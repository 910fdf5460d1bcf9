//! Runs whose outputs go to the caller's memory.

use std::{mem, ptr};

use pdc_format::{ALIGNMENT, DType, Output};

use super::{Executor, Request};
use crate::Error;
use crate::device::Address;
use crate::loaded::LoadedLevel;
use crate::memory::Area;

/// The caller's memory for one output.
pub(crate) struct OutputBuffer {
    /// The index of the output.
    pub output: usize,
    pub start: Address,
    pub capacity: usize,
    /// Whether the memory is the host's, whatever the device.
    pub is_host: bool,
    /// Set by a run that succeeds.
    pub shape: Vec<usize>,
}

impl Executor {
    /// Does a run, and leaves some of its outputs at their destinations.
    ///
    /// # Safety
    ///
    /// The destinations must be memory that nothing else uses, not even as an input.
    pub unsafe fn run_into(
        &mut self,
        request: Request,
        destinations: &mut [OutputBuffer],
    ) -> Result<(), Error> {
        let loaded = request.loaded;
        let mut is_named = vec![false; loaded.manifest.outputs.len()];
        if let Some(to) =
            destinations.iter().find(|to| mem::replace(&mut is_named[to.output], true))
        {
            return Err(Error::RepeatedOutput(loaded.manifest.outputs[to.output].name.clone()));
        }
        self.transact(request, |executor, request| {
            // SAFETY: the caller vouches for the memory, and the loans end with the transaction.
            destinations.iter().try_for_each(|to| unsafe { executor.lend(loaded, to) })?;
            executor.execute(request)?;
            // SAFETY: the caller vouches for the memory.
            destinations.iter_mut().try_for_each(|to| unsafe { executor.deliver(loaded, to) })
        })
    }

    /// Has kernels write straight to a destination, if the plan puts nothing else in that slot.
    unsafe fn lend(&mut self, loaded: &LoadedLevel, to: &OutputBuffer) -> Result<(), Error> {
        let Output { slot, dtype, .. } = loaded.manifest.outputs[to.output];
        let is_usable = to.is_host == self.is_host && to.start.is_multiple_of(ALIGNMENT);
        // A run that fails could leave the bytes of an earlier value there, which are no `bool`s.
        let takes_any_bytes = !to.is_host || dtype != DType::Bool;
        if !(loaded.is_allocated_once[slot.0 as usize] && is_usable && takes_any_bytes) {
            return Ok(());
        }
        // SAFETY: it is aligned, and the caller vouches for the rest.
        unsafe { self.memory.lend(slot, to.start, to.capacity) }
    }

    unsafe fn deliver(&mut self, loaded: &LoadedLevel, to: &mut OutputBuffer) -> Result<(), Error> {
        let output = &loaded.manifest.outputs[to.output];
        to.shape = self.measure(output)?;
        let block = self.memory.get(Area::Slot(output.slot));
        if block.len > to.capacity {
            let name = output.name.clone();
            let needed = block.len;
            let capacity = to.capacity;
            return Err(Error::OutputTooLarge { name, needed, capacity });
        }
        if to.is_host != self.is_host {
            let start = ptr::with_exposed_provenance_mut(to.start);
            // SAFETY: the destination has the room, and outlives the wait that ends the run.
            return unsafe { self.memory.device.download(block.start, start, block.len) };
        }
        if block.start == to.start {
            return Ok(());
        }
        // SAFETY: the destination has the room, and the slot is the session's own.
        unsafe { self.memory.device.copy(block.start, to.start, block.len) }
    }
}
