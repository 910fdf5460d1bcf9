//! The states of a session, which live in slots between its runs.

use pdc_format::Slot;

use super::{Controls, Machine};
use crate::buffer::Buffer;
use crate::device::Address;
use crate::memory::Area;
use crate::program::Program;
use crate::tensor::dense_bytes;
use crate::{Error, TensorView};

impl Machine {
    /// Makes the next run start from the initial states.
    pub fn reset(&mut self) {
        self.states_in_place = false;
    }

    /// Whether the states have values of their own, and not just their initial ones.
    pub fn has_states(&self) -> bool {
        self.states_in_place
    }

    /// The shape of a state, if it has a value of its own.
    pub fn state_shape(&self, state: usize) -> Option<&[usize]> {
        self.states_in_place.then(|| &self.state_shapes[state][..])
    }

    /// Where a slot is, if the host can read it there.
    pub fn host_address(&self, slot: Slot) -> Option<Address> {
        self.is_host.then(|| self.memory.get(Area::Slot(slot)).start)
    }

    /// Copies a slot to the host.
    pub fn read_slot(&mut self, slot: Slot) -> Result<Buffer, Error> {
        // SAFETY: the buffer outlives the wait.
        let buffer = unsafe { self.download(slot) }?;
        self.wait().map(|()| buffer)
    }

    /// Replaces the value of a state with one of a type that it may have.
    pub fn write_state(
        &mut self,
        program: &Program,
        controls: &Controls,
        state: usize,
        value: TensorView,
    ) -> Result<(), Error> {
        if !self.states_in_place {
            // What the last run left in other buffers must not count toward the memory limit.
            self.restart_memory(program, controls)?;
            self.place_states(program)?;
        }
        let slot = Area::Slot(program.manifest.states[state].slot);
        // Growing first leaves the old value whole if there is no room for the new one.
        self.memory.resize(slot, value.as_bytes().len())?;
        self.state_shapes[state] = value.shape().to_vec();
        self.memory.fill(slot, value.as_bytes())
    }

    /// Gives the states' slots their initial values, unless they hold values already.
    pub(super) fn place_states(&mut self, program: &Program) -> Result<(), Error> {
        if self.states_in_place {
            return Ok(());
        }
        for (state, constant) in program.manifest.states.iter().zip(&program.initial_states) {
            let to = self.memory.allocate(Area::Slot(state.slot), constant.bytes);
            let to = to.map_err(|error| error.within("state", &state.name))?;
            let Some(contents) = program.contents(constant) else {
                // SAFETY: the slot has just been given this size.
                unsafe { self.memory.device.zero(to, constant.bytes) }?;
                continue;
            };
            // SAFETY: as above.
            unsafe { self.memory.device.upload(contents, to) }?;
            // A session that is reset will want them again, but most never are.
            if !self.has_placed_states {
                program.image.release(contents);
            }
        }
        for (shape, constant) in self.state_shapes.iter_mut().zip(&program.initial_states) {
            shape.clone_from(&constant.shape);
        }
        (self.states_in_place, self.has_placed_states) = (true, true);
        Ok(())
    }

    /// Notes that a slot's buffer is about to be replaced.
    pub(super) fn disturb(&mut self, program: &Program, slot: Slot) {
        self.states_in_place &= !program.holds_state[slot.0 as usize];
    }

    /// Takes what a finished plan has left in the states' slots as their values.
    pub(super) fn keep_states(&mut self, program: &Program) -> Result<(), Error> {
        self.states_in_place = false;
        for (index, state) in program.manifest.states.iter().enumerate() {
            let locate = |error: Error| error.within("state", &state.name);
            for varying in &state.varying {
                self.state_shapes[index][varying.axis as usize] =
                    self.size(varying.after).map_err(locate)?;
            }
            let bytes = dense_bytes(state.dtype, &self.state_shapes[index]);
            let bytes = bytes.ok_or_else(|| locate(Error::size_overflow()))?;
            self.trim(state.slot, bytes, &state.name)?;
        }
        self.states_in_place = true;
        Ok(())
    }
}
