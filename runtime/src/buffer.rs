//! Aligned memory whose allocation can fail.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::slice;

use pdc_format::ALIGNMENT;

use crate::Error;
use crate::device::Address;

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
    pub fn new(len: usize) -> Result<Buffer, Error> {
        if len == 0 {
            return Ok(Buffer { start: NonNull::<CacheLine>::dangling().cast(), len, capacity: 0 });
        }
        let refused = || Error::OutOfMemory { bytes: len, origin: String::new() };
        let layout = layout(len).ok_or_else(refused)?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refused)?;
        #[cfg(target_os = "linux")]
        prefer_huge_pages(start.as_ptr(), len);
        Ok(Buffer { start, len, capacity: len })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Buffer, Error> {
        let buffer = Buffer::new(bytes.len())?;
        // SAFETY: the buffer is new, and has the room.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.start(), bytes.len()) };
        Ok(buffer)
    }

    pub fn zeroed(len: usize) -> Result<Buffer, Error> {
        let buffer = Buffer::new(len)?;
        // SAFETY: the buffer has the room.
        unsafe { buffer.start().write_bytes(0, len) };
        Ok(buffer)
    }

    /// Gives up the allocation without freeing it.
    pub fn into_address(self) -> Address {
        ManuallyDrop::new(self).start().expose_provenance()
    }

    /// # Safety
    ///
    /// `start` must be from [`into_address`](Self::into_address) on a buffer of `capacity` bytes, or
    /// be any cache line but the null one if that is 0. `len` must be no greater.
    pub unsafe fn from_address(start: Address, len: usize, capacity: usize) -> Buffer {
        // SAFETY: the caller says that it is not null.
        let start = unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(start)) };
        Buffer { start, len, capacity }
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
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
            // SAFETY: `new` allocated `start` with this layout.
            unsafe { alloc::dealloc(self.start(), layout) };
        }
    }
}
