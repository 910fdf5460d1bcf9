//! All the buffers of a session, under one limit.

use std::mem;

use pdc_format::{Manifest, Slot};

use crate::Error;
use crate::buffer::Buffer;

/// One of a session's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Area {
    Arena,
    Slot(Slot),
    /// The scratch of the thread with this index.
    Scratch(usize),
}

/// Buffers keep their capacity from run to run, until the limit calls for it back.
pub(crate) struct Memory {
    /// The arena, the slots, then the scratch.
    buffers: Vec<Buffer>,
    first_scratch: usize,
    /// The sum of the capacities.
    held: usize,
    pub limit: usize,
}

impl Memory {
    pub fn new(manifest: &Manifest, threads: usize, limit: usize) -> Memory {
        let first_scratch = 1 + manifest.plan.slots as usize;
        let buffers = (0..first_scratch + threads).map(|_| Buffer::default()).collect();
        Memory { buffers, first_scratch, held: 0, limit }
    }

    fn index(&self, area: Area) -> usize {
        match area {
            Area::Arena => 0,
            Area::Slot(slot) => 1 + slot.0 as usize,
            Area::Scratch(thread) => self.first_scratch + thread,
        }
    }

    pub fn get(&self, area: Area) -> &Buffer {
        &self.buffers[self.index(area)]
    }

    /// Forgets the contents of every buffer but the slots marked in `kept`.
    pub fn start_run(&mut self, kept: &[bool]) -> Result<(), Error> {
        let kept = [false].iter().chain(kept).chain(std::iter::repeat(&false));
        for (buffer, _) in self.buffers.iter_mut().zip(kept).filter(|(_, kept)| !**kept) {
            buffer.set_len(0);
        }
        // The limit may have come down since the last run.
        self.make_room(0)
    }

    /// Forgets the contents of a buffer.
    pub fn clear(&mut self, area: Area) {
        let index = self.index(area);
        self.buffers[index].set_len(0);
    }

    /// Makes a buffer `bytes` long, with unspecified contents. Any buffer may move.
    pub fn allocate(&mut self, area: Area, bytes: usize) -> Result<(), Error> {
        self.clear(area);
        self.resize(area, bytes)
    }

    /// Makes a buffer `bytes` long, and keeps its contents. Any buffer may move.
    pub fn resize(&mut self, area: Area, bytes: usize) -> Result<(), Error> {
        let index = self.index(area);
        if bytes > self.buffers[index].capacity() {
            self.grow(index, bytes)?;
        }
        self.buffers[index].set_len(bytes);
        Ok(())
    }

    /// Makes a buffer a copy of `bytes`. Any buffer may move.
    pub fn fill(&mut self, area: Area, bytes: &[u8]) -> Result<(), Error> {
        self.allocate(area, bytes.len())?;
        let index = self.index(area);
        self.buffers[index].fill_from(bytes);
        Ok(())
    }

    pub fn swap(&mut self, first: Slot, second: Slot) {
        let (first, second) = (self.index(Area::Slot(first)), self.index(Area::Slot(second)));
        self.buffers.swap(first, second);
    }

    /// Gives a slot's buffer away.
    pub fn take(&mut self, slot: Slot) -> Buffer {
        let index = self.index(Area::Slot(slot));
        self.held -= self.buffers[index].capacity();
        mem::take(&mut self.buffers[index])
    }

    #[cold]
    fn grow(&mut self, index: usize, bytes: usize) -> Result<(), Error> {
        // What has grown once will grow again, as a list or a decoder's cache does.
        let doubled = self.buffers[index].capacity().saturating_mul(2);
        if self.held + (bytes - self.buffers[index].capacity()) > self.limit {
            self.make_room(bytes - self.buffers[index].len())?;
        }
        let others = self.held - self.buffers[index].capacity();
        // Leave half of the room to the others, or two lists would keep taking it from each other.
        let spare = doubled.saturating_sub(bytes).min((self.limit - others - bytes) / 2);
        self.set_capacity(index, bytes + spare).or_else(|_| self.set_capacity(index, bytes))
    }

    /// Frees spare capacity if `more` bytes would pass the limit, so that whether a run fits does
    /// not depend on the runs before it.
    fn make_room(&mut self, more: usize) -> Result<(), Error> {
        if self.held.saturating_add(more) <= self.limit {
            return Ok(());
        }
        for index in 0..self.buffers.len() {
            self.set_capacity(index, self.buffers[index].len())?;
        }
        match self.held.saturating_add(more) {
            needed if needed > self.limit => {
                Err(Error::MemoryLimit { needed, limit: self.limit, origin: String::new() })
            }
            _ => Ok(()),
        }
    }

    fn set_capacity(&mut self, index: usize, capacity: usize) -> Result<(), Error> {
        let buffer = &mut self.buffers[index];
        self.held -= buffer.capacity();
        let outcome = buffer.set_capacity(capacity);
        self.held += buffer.capacity();
        outcome
    }
}
