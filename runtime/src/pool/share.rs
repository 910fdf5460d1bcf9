//! The part of a launch that one thread has yet to start.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A range of chunks. Its owner takes them from the front, and thieves take halves from the back,
/// so every thread walks memory forwards, as the tile kernels' prefetching expects.
///
/// One word holds both ends, and nothing else depends on it, so relaxed ordering is enough. It is
/// aligned to two cache lines because CPUs fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Share(AtomicU64);

fn pack(chunks: Range<u32>) -> u64 {
    u64::from(chunks.end) << 32 | u64::from(chunks.start)
}

fn unpack(word: u64) -> Range<u32> {
    word as u32..(word >> 32) as u32
}

impl Share {
    /// Refills the share, which must be empty.
    pub fn set(&self, chunks: Range<u32>) {
        self.0.store(pack(chunks), Relaxed);
    }

    /// Takes the first quarter, rounded up. A claim waits for all of a thread's stores, so there are
    /// few, and they shrink so that the threads still finish together.
    pub fn take_front(&self) -> Option<Range<u32>> {
        let cut = |chunks: &Range<u32>| chunks.start + (chunks.end - chunks.start).div_ceil(4);
        let before = self.shrink(|chunks| cut(&chunks)..chunks.end)?;
        Some(before.start..cut(&before))
    }

    /// Takes the later half, rounded up.
    pub fn steal_half(&self) -> Option<Range<u32>> {
        let middle = |chunks: &Range<u32>| chunks.start.midpoint(chunks.end);
        let before = self.shrink(|chunks| chunks.start..middle(&chunks))?;
        Some(middle(&before)..before.end)
    }

    /// Unless the range is empty, replaces it with what `rest` leaves, and returns the old one.
    fn shrink(&self, rest: impl Fn(Range<u32>) -> Range<u32>) -> Option<Range<u32>> {
        let update = |word| {
            let chunks = unpack(word);
            (!chunks.is_empty()).then(|| pack(rest(chunks)))
        };
        self.0.fetch_update(Relaxed, Relaxed, update).ok().map(unpack)
    }
}
