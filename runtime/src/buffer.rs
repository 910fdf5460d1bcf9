//! Aligned memory whose allocation can fail.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::slice;

use pdc_format::ALIGNMENT;

use crate::Error;

#[repr(align(64))]
struct CacheLine;

const _: () = assert!(align_of::<CacheLine>() == ALIGNMENT);

/// Bytes that start on a cache line. They are not initialised until someone writes them.
#[derive(Debug)]
pub(crate) struct Buffer {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
}

// SAFETY: a buffer owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Buffer {}
// SAFETY: no safe method writes through a shared reference.
unsafe impl Sync for Buffer {}

impl Default for Buffer {
    fn default() -> Self {
        Buffer { start: NonNull::<CacheLine>::dangling().cast(), len: 0, capacity: 0 }
    }
}

/// Whole cache lines, so that no two buffers share one.
fn layout(capacity: usize) -> Option<Layout> {
    Some(Layout::from_size_align(capacity, ALIGNMENT).ok()?.pad_to_align())
}

/// Asks for huge pages, where an allocation holds whole ones: kernels stride through megabytes, and
/// with small pages each step is a TLB miss. Linux may be set to give them only when asked.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        // SAFETY: the range is inside the allocation, and the advice changes none of its contents.
        unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

impl Buffer {
    pub fn copy_of(bytes: &[u8]) -> Result<Buffer, Error> {
        let mut buffer = Buffer::default();
        buffer.set_capacity(bytes.len())?;
        buffer.fill_from(bytes);
        Ok(buffer)
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity);
        self.len = len;
    }

    /// Replaces the contents with `bytes`, for which there must be room.
    pub fn fill_from(&mut self, bytes: &[u8]) {
        self.set_len(bytes.len());
        // SAFETY: `set_len` checked the room, and `bytes` cannot borrow from `&mut self`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start(), bytes.len()) };
    }

    /// Moves the contents to an allocation of `capacity` bytes, which must hold them.
    pub fn set_capacity(&mut self, capacity: usize) -> Result<(), Error> {
        assert!(self.len <= capacity);
        if capacity == self.capacity {
            return Ok(());
        }
        if self.len == 0 {
            // Free first, so that the old and the new are never held together.
            *self = Buffer::default();
        }
        if capacity == 0 {
            return Ok(());
        }
        let refused = || Error::OutOfMemory { bytes: capacity, origin: String::new() };
        let layout = layout(capacity).ok_or_else(refused)?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refused)?;
        #[cfg(target_os = "linux")]
        prefer_huge_pages(start.as_ptr(), capacity);
        // SAFETY: both allocations hold `len` bytes, and a raw copy may move uninitialised ones.
        unsafe { ptr::copy_nonoverlapping(self.start(), start.as_ptr(), self.len) };
        *self = Buffer { start, len: self.len, capacity };
        Ok(())
    }

    /// # Safety
    ///
    /// All `len` bytes must have been written.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the allocation holds `len` bytes, and the caller vouches for their contents.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(layout) = layout(self.capacity).filter(|layout| layout.size() > 0) {
            // SAFETY: `set_capacity` allocated `start` with this layout.
            unsafe { alloc::dealloc(self.start(), layout) };
        }
    }
}
