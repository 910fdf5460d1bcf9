//! All the buffers of a session, on one device and under one limit.

use std::mem;

use pdc_format::{ALIGNMENT, Manifest, Slot};

use crate::Error;
use crate::device::{Address, Device};
#[cfg(target_os = "linux")]
use crate::pages;

/// One of a session's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Area {
    Arena,
    /// The scratch of all the workers of a launch.
    Scratch,
    Slot(Slot),
    /// The copy of the input with this index, if the device cannot read it where it is.
    Input(usize),
}

/// An allocation on the device, of which `len` bytes are in use.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub start: Address,
    pub len: usize,
    pub capacity: usize,
    source: Source,
}

/// Where a block came from, which says how to free it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Device,
    /// It is lent, and so not to be freed.
    Caller,
    #[cfg(target_os = "linux")]
    Pages,
}

impl Block {
    const EMPTY: Block = Block { start: ALIGNMENT, len: 0, capacity: 0, source: Source::Device };
}

/// Buffers keep their capacity from run to run, unless the memory limit needs it for another.
pub(crate) struct Memory {
    pub device: Box<dyn Device>,
    /// The arena, the scratch, the slots, then the inputs.
    blocks: Vec<Block>,
    first_input: usize,
    /// The sum of the capacities.
    held: usize,
    limit: usize,
    /// Where buffers that are appended to should come from.
    source_for_appending: Source,
}

const FIRST_SLOT: usize = 2;

impl Memory {
    pub fn new(manifest: &Manifest, device: Box<dyn Device>) -> Memory {
        let first_input = FIRST_SLOT + manifest.plan.slots as usize;
        let blocks = vec![Block::EMPTY; first_input + manifest.inputs.len()];
        let source_for_appending = match () {
            // A cache lives long and grows large. A loop's list is better off in memory that the
            // allocator can use again, since each new page is a fault.
            #[cfg(target_os = "linux")]
            () if device.is_host() && manifest.states.iter().any(|it| !it.varying.is_empty()) => {
                Source::Pages
            }
            () => Source::Device,
        };
        Memory { device, blocks, first_input, held: 0, limit: usize::MAX, source_for_appending }
    }

    fn index(&self, area: Area) -> usize {
        match area {
            Area::Arena => 0,
            Area::Scratch => 1,
            Area::Slot(slot) => FIRST_SLOT + slot.0 as usize,
            Area::Input(input) => self.first_input + input,
        }
    }

    pub fn get(&self, area: Area) -> Block {
        self.blocks[self.index(area)]
    }

    /// Forgets the contents of every buffer but the slots marked in `kept`, and sets the limit.
    pub fn restart(&mut self, kept: impl Iterator<Item = bool>, limit: usize) {
        let kept = [false; FIRST_SLOT].into_iter().chain(kept).chain(std::iter::repeat(false));
        for (block, _) in self.blocks.iter_mut().zip(kept).filter(|(_, kept)| !kept) {
            block.len = 0;
        }
        self.limit = limit;
    }

    /// Forgets the contents of a buffer.
    pub fn clear(&mut self, area: Area) {
        self.truncate(area, 0);
    }

    /// Forgets all but the first `bytes` of a buffer.
    pub fn truncate(&mut self, area: Area, bytes: usize) {
        let index = self.index(area);
        self.blocks[index].len = self.blocks[index].len.min(bytes);
    }

    /// Makes a buffer `bytes` long, with unspecified contents. Any buffer may move.
    pub fn allocate(&mut self, area: Area, bytes: usize) -> Result<Address, Error> {
        self.clear(area);
        self.resize(area, bytes)
    }

    /// Makes a buffer `bytes` long, and keeps its contents. Any buffer may move.
    pub fn resize(&mut self, area: Area, bytes: usize) -> Result<Address, Error> {
        self.resize_from(Source::Device, area, bytes)
    }

    /// The same for a buffer that is being appended to.
    pub fn extend(&mut self, area: Area, bytes: usize) -> Result<Address, Error> {
        self.resize_from(self.source_for_appending, area, bytes)
    }

    fn resize_from(&mut self, source: Source, area: Area, bytes: usize) -> Result<Address, Error> {
        let index = self.index(area);
        if bytes > self.blocks[index].capacity {
            self.grow(source, index, bytes)?;
        }
        let block = &mut self.blocks[index];
        #[cfg(target_os = "linux")]
        if block.source == Source::Pages {
            // SAFETY: the block is such a mapping, and has room for the bytes.
            unsafe { pages::populate(block.start, block.capacity, block.len, bytes) };
        }
        block.len = bytes;
        Ok(block.start)
    }

    /// Makes a buffer a copy of `bytes`. Any buffer may move.
    pub fn fill(&mut self, area: Area, bytes: &[u8]) -> Result<(), Error> {
        let start = self.allocate(area, bytes.len())?;
        // SAFETY: the buffer has the room, and nothing borrows from it while `self` is mutable.
        unsafe { self.device.upload(bytes, start) }
    }

    pub fn swap(&mut self, first: Slot, second: Slot) {
        let first = self.index(Area::Slot(first));
        let second = self.index(Area::Slot(second));
        self.blocks.swap(first, second);
    }

    /// Gives a slot's buffer away, if the device allocated it.
    pub fn take(&mut self, slot: Slot) -> Option<Block> {
        let index = self.index(Area::Slot(slot));
        (self.blocks[index].source == Source::Device).then(|| self.replace(index, Block::EMPTY))
    }

    /// Puts the caller's memory in a slot. If it proves too small, it is left for a new buffer.
    ///
    /// # Safety
    ///
    /// It must be aligned, and be for the session alone to use until [`end_loans`](Self::end_loans).
    pub unsafe fn lend(&mut self, slot: Slot, start: Address, bytes: usize) -> Result<(), Error> {
        let loan = Block { start, len: 0, capacity: bytes, source: Source::Caller };
        self.discard(self.index(Area::Slot(slot)), loan)
    }

    pub fn end_loans(&mut self) {
        for index in 0..self.blocks.len() {
            if self.blocks[index].source == Source::Caller {
                self.replace(index, Block::EMPTY);
            }
        }
    }

    #[cold]
    fn grow(&mut self, source: Source, index: usize, bytes: usize) -> Result<(), Error> {
        // What has grown once will grow again, as a list or a decoder's cache does.
        let Block { len, capacity, .. } = self.blocks[index];
        let doubled = capacity.saturating_mul(2);
        if self.held.saturating_add(bytes - capacity) > self.limit {
            self.make_room(bytes - len)?;
        }
        let others = self.held - self.blocks[index].capacity;
        // Take at most half of what the limit leaves, or two growing lists would keep shrinking
        // each other.
        let spare = doubled.saturating_sub(bytes).min((self.limit - others - bytes) / 2);
        match self.set_capacity(source, index, bytes + spare) {
            Err(error) if error.is_out_of_memory() => {
                self.shrink(|block| block.len == 0)?;
                self.set_capacity(source, index, bytes)
            }
            outcome => outcome,
        }
    }

    /// Frees spare capacity if `more` bytes would pass the limit, so that whether a run fits does
    /// not depend on the runs before it.
    pub fn make_room(&mut self, more: usize) -> Result<(), Error> {
        if self.held.saturating_add(more) <= self.limit {
            return Ok(());
        }
        self.shrink(|_| true)?;
        let needed = self.held.saturating_add(more);
        let limit = self.limit;
        if needed > limit {
            return Err(Error::MemoryLimit { needed, limit, origin: String::new() });
        }
        Ok(())
    }

    fn shrink(&mut self, is_chosen: fn(Block) -> bool) -> Result<(), Error> {
        for index in 0..self.blocks.len() {
            if is_chosen(self.blocks[index]) {
                self.set_capacity(Source::Device, index, self.blocks[index].len)?;
            }
        }
        Ok(())
    }

    /// Gives a buffer `capacity` bytes, which must hold its contents. Any new allocation comes from
    /// `source`, if that takes the size.
    fn set_capacity(&mut self, source: Source, index: usize, capacity: usize) -> Result<(), Error> {
        let old = self.blocks[index];
        if capacity == old.capacity {
            return Ok(());
        }
        if old.len == 0 {
            // Free first, so that the old and the new are never held together.
            self.discard(index, Block::EMPTY)?;
        }
        if capacity == 0 {
            return Ok(());
        }
        let (start, source) = match source {
            #[cfg(target_os = "linux")]
            _ if self.blocks[index].source == Source::Pages => {
                // SAFETY: it is such a mapping, and no one keeps an address across a resize.
                let start = unsafe { pages::remap(old.start, old.capacity, capacity) }?;
                self.replace(index, Block { start, capacity, ..old });
                return Ok(());
            }
            #[cfg(target_os = "linux")]
            Source::Pages if capacity >= pages::MIN_BYTES => (pages::map(capacity)?, source),
            _ => (self.device.allocate(capacity)?, Source::Device),
        };
        // SAFETY: both allocations hold `len` bytes.
        let copied = unsafe { self.device.copy(old.start, start, old.len) };
        let freed = self.discard(index, Block { start, len: old.len, capacity, source });
        copied.and(freed)
    }

    /// Frees a buffer, and puts another in its place.
    fn discard(&mut self, index: usize, new: Block) -> Result<(), Error> {
        let old = self.replace(index, new);
        match old.source {
            // SAFETY: the device allocated it with this size, and it has just left the table.
            Source::Device if old.capacity > 0 => unsafe {
                self.device.free(old.start, old.capacity)
            },
            #[cfg(target_os = "linux")]
            Source::Pages => {
                // SAFETY: it was mapped with this size, and has just left the table.
                unsafe { pages::unmap(old.start, old.capacity) };
                Ok(())
            }
            Source::Device | Source::Caller => Ok(()),
        }
    }

    fn replace(&mut self, index: usize, new: Block) -> Block {
        self.held = self.held - self.blocks[index].capacity + new.capacity;
        mem::replace(&mut self.blocks[index], new)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for index in 0..self.blocks.len() {
            // Only a broken device fails to free, and there is nobody left to tell.
            let _ = self.discard(index, Block::EMPTY);
        }
    }
}
