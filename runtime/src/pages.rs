//! Memory that grows without a copy, since the system moves its pages instead.
//!
//! A page takes room only once it is written, so spare capacity costs nothing.

use std::ptr;

use crate::Error;
use crate::device::{Address, pointer};

/// Below this size a copy is quick, and a process may have only so many mappings.
pub(crate) const MIN_BYTES: usize = 64 << 10;

fn address_of(start: *mut libc::c_void, bytes: usize) -> Result<Address, Error> {
    if start == libc::MAP_FAILED {
        return Err(Error::OutOfMemory { bytes, origin: String::new() });
    }
    Ok(start.expose_provenance())
}

pub(crate) fn map(bytes: usize) -> Result<Address, Error> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping touches no other memory.
    let start =
        address_of(unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) }, bytes)?;
    // A model has dozens of caches, and a huge page at the end of each would be mostly empty.
    // SAFETY: the range is the mapping, and the advice changes none of its contents.
    unsafe { libc::madvise(pointer(start).cast(), bytes, libc::MADV_NOHUGEPAGE) };
    Ok(start)
}

/// Gives a mapping another size, and perhaps another address. If that fails, it stays as it was.
///
/// # Safety
///
/// It must be from this module and have `old_bytes`, and nothing may borrow from it.
pub(crate) unsafe fn remap(
    start: Address,
    old_bytes: usize,
    bytes: usize,
) -> Result<Address, Error> {
    // SAFETY: passed on from the caller.
    let moved =
        unsafe { libc::mremap(pointer(start).cast(), old_bytes, bytes, libc::MREMAP_MAYMOVE) };
    address_of(moved, bytes)
}

/// Readies the pages that a mapping's contents will grow into, a stretch at a time. That takes far
/// less time than a fault for each.
///
/// # Safety
///
/// It must be from this module and have `capacity` bytes, which is at least `len`.
pub(crate) unsafe fn populate(start: Address, capacity: usize, old_len: usize, len: usize) {
    let from = old_len.next_multiple_of(MIN_BYTES);
    let to = len.next_multiple_of(MIN_BYTES).min(capacity);
    if from < to {
        // SAFETY: the range is in the mapping, and the advice changes none of its contents.
        unsafe {
            libc::madvise(pointer(start + from).cast(), to - from, libc::MADV_POPULATE_WRITE)
        };
    }
}

/// # Safety
///
/// As for [`remap`].
pub(crate) unsafe fn unmap(start: Address, bytes: usize) {
    // SAFETY: passed on from the caller.
    unsafe { libc::munmap(pointer(start).cast(), bytes) };
}
