//! An allocator that counts, for a test program to install as its global one.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Counting {
    held: AtomicUsize,
}

impl Counting {
    pub const fn new() -> Counting {
        Counting { held: AtomicUsize::new(0) }
    }

    /// The bytes that all threads have allocated and not freed.
    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }
}

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.held.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.held.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` had the pointer from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
