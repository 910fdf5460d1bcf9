//! The part of a launch that one thread has yet to start.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A range of chunks. Its owner takes them from the front, and thieves take halves from the back,
/// so every thread walks memory forwards, as the tile kernels' prefetching expects.
///
/// One word holds both ends and the number of the job that they are for. Nothing else depends on
/// it, so relaxed ordering is enough.
#[derive(Default)]
pub(super) struct Share(AtomicU64);

/// A share in one job. While its word is of an earlier job it is whole, so no caller has to fill it.
pub(super) struct Claims<'a> {
    pub share: &'a Share,
    /// The low half of the job's number, which is not 0.
    pub job: u32,
    pub whole: Range<u16>,
}

impl Share {
    /// Makes it whole for every job.
    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }
}

impl Claims<'_> {
    /// Refills the share, which must be empty.
    pub fn set(&self, chunks: Range<u16>) {
        self.share.0.store(self.pack(chunks), Relaxed);
    }

    /// Takes the first quarter, rounded up. A claim waits for all of a thread's stores, so there are
    /// few, and they shrink so that the threads still finish together.
    pub fn take_front(&self) -> Option<Range<u16>> {
        let cut = |chunks: &Range<u16>| chunks.start + (chunks.end - chunks.start).div_ceil(4);
        let before = self.shrink(|chunks| cut(&chunks)..chunks.end)?;
        Some(before.start..cut(&before))
    }

    /// Takes the later half, rounded up.
    pub fn steal_half(&self) -> Option<Range<u16>> {
        let middle = |chunks: &Range<u16>| chunks.start.midpoint(chunks.end);
        let before = self.shrink(|chunks| chunks.start..middle(&chunks))?;
        Some(middle(&before)..before.end)
    }

    /// Unless the range is empty, replaces it with what `rest` leaves, and returns the old one.
    fn shrink(&self, rest: impl Fn(Range<u16>) -> Range<u16>) -> Option<Range<u16>> {
        let update = |word| {
            let chunks = self.unpack(word);
            (!chunks.is_empty()).then(|| self.pack(rest(chunks)))
        };
        self.share.0.fetch_update(Relaxed, Relaxed, update).ok().map(|word| self.unpack(word))
    }

    fn pack(&self, chunks: Range<u16>) -> u64 {
        u64::from(self.job) << 32 | u64::from(chunks.end) << 16 | u64::from(chunks.start)
    }

    fn unpack(&self, word: u64) -> Range<u16> {
        let is_current = (word >> 32) as u32 == self.job;
        if is_current { word as u16..(word >> 16) as u16 } else { self.whole.clone() }
    }
}
