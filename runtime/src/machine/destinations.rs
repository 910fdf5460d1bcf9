//! Runs whose outputs stay on the device, in the caller's memory.

use pdc_format::ALIGNMENT;

use super::{Machine, Request};
use crate::Error;
use crate::device::Address;
use crate::memory::Area;
use crate::program::Program;

/// The caller's memory for one output.
pub(crate) struct Destination {
    /// The index of the output.
    pub output: usize,
    pub start: Address,
    pub capacity: usize,
    /// Set by a run that succeeds.
    pub shape: Vec<usize>,
}

impl Machine {
    /// Does a run, and leaves some of its outputs at their destinations.
    ///
    /// # Safety
    ///
    /// The destinations must be memory of the device that nothing else uses, not even as an input.
    pub unsafe fn run_into(
        &mut self,
        request: Request,
        destinations: &mut [Destination],
    ) -> Result<(), Error> {
        let program = request.program;
        // SAFETY: the caller vouches for the memory, and the loans end below.
        let lent = destinations.iter().try_for_each(|to| unsafe { self.lend(program, to) });
        let outcome = lent.and_then(|()| self.execute(request)).and_then(|()| {
            // SAFETY: the caller vouches for the memory.
            destinations.iter_mut().try_for_each(|to| unsafe { self.deliver(program, to) })
        });
        let outcome = self.wait().and(outcome);
        self.memory.end_loans();
        outcome
    }

    /// Has kernels write straight to a destination, if the plan puts nothing else in that slot.
    unsafe fn lend(&mut self, program: &Program, to: &Destination) -> Result<(), Error> {
        let slot = program.manifest.outputs[to.output].slot;
        if !program.is_allocated_once[slot.0 as usize] || !to.start.is_multiple_of(ALIGNMENT) {
            return Ok(());
        }
        // SAFETY: it is aligned, and the caller vouches for the rest.
        unsafe { self.memory.lend(slot, to.start, to.capacity) }
    }

    unsafe fn deliver(&mut self, program: &Program, to: &mut Destination) -> Result<(), Error> {
        let output = &program.manifest.outputs[to.output];
        to.shape = self.measure(output)?;
        let block = self.memory.get(Area::Slot(output.slot));
        if block.len > to.capacity {
            let (name, needed, capacity) = (output.name.clone(), block.len, to.capacity);
            return Err(Error::OutputTooLarge { name, needed, capacity });
        }
        if block.start == to.start {
            return Ok(());
        }
        // SAFETY: the destination has the room, and the slot is the session's own.
        unsafe { self.memory.device.copy(block.start, to.start, block.len) }
    }
}
