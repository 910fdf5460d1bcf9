//! The states of a session, which live in slots between its runs.
//!
//! A run updates them in place, so no copy of their old values is kept. The executor follows
//! each old value from slot to slot. If the run fails, those that are whole go back where they were,
//! and any other state is lost: nothing runs until it has been given a value again.

use std::mem;

use pdc_format::Slot;

use super::{Controls, Executor};
use crate::buffer::Buffer;
use crate::device::Address;
use crate::loaded::LoadedLevel;
use crate::memory::Area;
use crate::tensor::dense_bytes;
use crate::{Error, TensorView};

pub(super) struct States {
    /// Whether their slots hold their values. If not, the next run starts from the initial ones.
    are_placed: bool,
    /// Whether they have ever held them.
    have_been_placed: bool,
    /// The shape of each, while they are placed.
    pub shapes: Vec<Vec<usize>>,
    /// The shapes that the run will leave, if it succeeds.
    next_shapes: Vec<Vec<usize>>,
    is_lost: Vec<bool>,
    /// For each slot, the state whose value from before the run its buffer starts with.
    old_values: Vec<Option<u32>>,
}

impl States {
    pub fn new(loaded: &LoadedLevel) -> States {
        let shapes = Vec::from_iter(loaded.initial_states.iter().map(|it| it.shape.clone()));
        States {
            are_placed: false,
            have_been_placed: false,
            is_lost: vec![false; shapes.len()],
            next_shapes: shapes.clone(),
            shapes,
            old_values: loaded.state_in_slot.clone(),
        }
    }

    /// Makes the next run start from the initial states.
    pub fn reset(&mut self) {
        self.are_placed = false;
        self.is_lost.fill(false);
    }

    /// Whether they have values of their own, and not just their initial ones.
    pub fn are_placed(&self) -> bool {
        self.are_placed
    }

    /// Fails if any of the states with these indices is lost.
    pub fn check(
        &self,
        loaded: &LoadedLevel,
        states: impl IntoIterator<Item = usize>,
    ) -> Result<(), Error> {
        let lost = states.into_iter().filter(|&state| self.is_lost[state]);
        let names = Vec::from_iter(lost.map(|state| loaded.states.entries[state].name.clone()));
        if names.is_empty() { Ok(()) } else { Err(Error::StatesLost(names)) }
    }

    /// A device that has failed may have dropped any copy that it was given.
    pub fn note_failure(&mut self, error: &Error) {
        if self.are_placed && error.is_device_failure() {
            self.is_lost.fill(true);
        }
    }

    /// Whether a slot starts with the value that some state had before the run.
    pub fn is_in(&self, slot: Slot) -> bool {
        self.old_values[slot.0 as usize].is_some()
    }

    pub fn note_swap(&mut self, first: Slot, second: Slot) {
        self.old_values.swap(first.0 as usize, second.0 as usize);
    }

    /// Notes that the contents of a slot are about to be freed or written over.
    pub fn note_overwrite(&mut self, slot: Slot) {
        self.old_values[slot.0 as usize] = None;
    }

    pub fn start_run(&mut self, loaded: &LoadedLevel) {
        self.old_values.copy_from_slice(&loaded.state_in_slot);
    }

    /// Takes what the run has left in their slots as their values.
    pub fn commit(&mut self) {
        mem::swap(&mut self.shapes, &mut self.next_shapes);
    }
}

impl Executor {
    /// Makes the next run start from the initial states.
    pub fn reset(&mut self) {
        self.states.reset();
    }

    /// Whether the states have values of their own, and not just their initial ones.
    pub fn has_states(&self) -> bool {
        self.states.are_placed
    }

    /// The shape of a state that is not lost, if it has a value of its own.
    pub fn state_shape(
        &self,
        loaded: &LoadedLevel,
        state: usize,
    ) -> Result<Option<&[usize]>, Error> {
        self.states.check(loaded, [state])?;
        Ok(self.states.are_placed.then(|| &self.states.shapes[state][..]))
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
        loaded: &LoadedLevel,
        controls: &Controls,
        state: usize,
        value: TensorView,
    ) -> Result<(), Error> {
        // What the last run left in other buffers must not count toward the memory limit.
        self.restart_memory(loaded, controls);
        let slot = Area::Slot(loaded.manifest.states[state].slot);
        let outcome = self.place_states(loaded).and_then(|()| {
            // Growing first leaves the old value whole if there is no room for the new one.
            self.memory.resize(slot, value.as_bytes().len())?;
            self.states.is_lost[state] = true;
            self.memory.fill(slot, value.as_bytes())
        });
        outcome.inspect_err(|error| self.states.note_failure(error))?;
        self.states.is_lost[state] = false;
        value.shape().clone_into(&mut self.states.shapes[state]);
        Ok(())
    }

    /// Forgets all but the first `rows` of a state.
    pub fn truncate_state(
        &mut self,
        loaded: &LoadedLevel,
        controls: &Controls,
        state: usize,
        rows: usize,
    ) -> Result<(), Error> {
        self.states.check(loaded, [state])?;
        self.restart_memory(loaded, controls);
        self.place_states(loaded).inspect_err(|error| self.states.note_failure(error))?;
        let declared = &loaded.manifest.states[state];
        let shape = &mut self.states.shapes[state];
        if !declared.varying.iter().any(|varying| varying.axis == 0) || rows > shape[0] {
            let expected = loaded.states.entries[state].clone();
            return Err(Error::Truncation { expected, shape: shape.clone(), rows });
        }
        shape[0] = rows;
        let bytes = dense_bytes(declared.dtype, shape).ok_or_else(Error::size_overflow)?;
        self.memory.truncate(Area::Slot(declared.slot), bytes);
        Ok(())
    }

    /// Gives the states' slots their initial values, unless they hold values already.
    pub(super) fn place_states(&mut self, loaded: &LoadedLevel) -> Result<(), Error> {
        if self.states.are_placed {
            return Ok(());
        }
        for (state, constant) in loaded.manifest.states.iter().zip(&loaded.initial_states) {
            let to = self.memory.allocate(Area::Slot(state.slot), constant.bytes);
            let to = to.map_err(|error| error.within("state", &state.name))?;
            let Some(contents) = loaded.contents(constant) else {
                // SAFETY: the slot has just been given this size.
                unsafe { self.memory.device.zero(to, constant.bytes) }?;
                continue;
            };
            // SAFETY: as above.
            unsafe { self.memory.device.upload(contents, to) }?;
            // A session that is reset will want them again, but most never are.
            if !self.states.have_been_placed {
                loaded.image.release(contents);
            }
        }
        for (shape, constant) in self.states.shapes.iter_mut().zip(&loaded.initial_states) {
            shape.clone_from(&constant.shape);
        }
        self.states.are_placed = true;
        self.states.have_been_placed = true;
        Ok(())
    }

    /// Finds the shapes of what a finished plan has left in the states' slots, and cuts them to that.
    pub(super) fn measure_states(&mut self, loaded: &LoadedLevel) -> Result<(), Error> {
        for (index, state) in loaded.manifest.states.iter().enumerate() {
            let locate = |error: Error| error.within("state", &state.name);
            for varying in &state.varying {
                self.states.next_shapes[index][varying.axis as usize] =
                    self.size(varying.after).map_err(locate)?;
            }
            let bytes = dense_bytes(state.dtype, &self.states.next_shapes[index]);
            let bytes = bytes.ok_or_else(|| locate(Error::size_overflow()))?;
            self.trim(state.slot, bytes, &state.name)?;
        }
        Ok(())
    }

    /// Undoes a run that has failed, as far as that can be done.
    pub(super) fn roll_back_states(&mut self, loaded: &LoadedLevel) {
        let states = &loaded.manifest.states;
        // Each swap returns one old value to its state's slot, so the loop ends.
        for slot in (0..loaded.manifest.plan.slots).map(Slot) {
            while let Some(state) = self.states.old_values[slot.0 as usize]
                && states[state as usize].slot != slot
            {
                self.swap(slot, states[state as usize].slot);
            }
        }
        for (index, state) in states.iter().enumerate() {
            let area = Area::Slot(state.slot);
            let bytes = dense_bytes(state.dtype, &self.states.shapes[index]).unwrap_or(usize::MAX);
            let is_whole = self.states.old_values[state.slot.0 as usize].is_some()
                && bytes <= self.memory.get(area).len;
            self.states.is_lost[index] |= !is_whole && bytes > 0;
            self.memory.truncate(area, if is_whole { bytes } else { 0 });
        }
    }
}
