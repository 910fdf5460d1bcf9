//! The CRC-32 of an artifact's weights, at about the speed of memory.
//!
//! A mapped file is summed where it is. If the system caches it in large pages, the faults cost next
//! to nothing and reading it into a buffer takes twice as long; with small pages both take as long.

use std::iter;
use std::sync::OnceLock;

use crc32fast::Hasher;

use crate::pool::Pool;

/// What a thread has resident at a time: one huge page, which a single fault can map.
const PIECE_BYTES: usize = 2 << 20;

/// Summing this takes several times as long as starting a thread.
const BYTES_PER_THREAD: usize = 8 << 20;

/// More would only wait for memory, and for each other's changes to the page tables.
const MOST_THREADS: usize = 8;

/// Sums a `part` of an image on at most so many `threads`. It calls `after_reading` with each piece.
pub(crate) fn crc32(part: &[u8], threads: usize, after_reading: impl Fn(&[u8]) + Sync) -> u32 {
    let (first, rest) = part.split_at(part.as_ptr().align_offset(PIECE_BYTES).min(part.len()));
    let pieces = Vec::from_iter(iter::once(first).chain(rest.chunks(PIECE_BYTES)));
    let sums = vec![OnceLock::new(); pieces.len()];
    let sum_of = |index: usize| {
        sums[index].get_or_init(|| {
            let mut sum = Hasher::new();
            sum.update(pieces[index]);
            after_reading(pieces[index]);
            sum
        })
    };

    // Not the model's pool: these threads end here, so an embedder can still choose to have none.
    let pool = Pool::new(threads.min(part.len() / BYTES_PER_THREAD).min(MOST_THREADS));
    if let Some(mut team) = pool.team(pool.threads()) {
        team.run(pieces.len(), pieces.len(), &|_, share| share.for_each(|index| _ = sum_of(index)));
    }
    let mut total = Hasher::new();
    (0..pieces.len()).for_each(|index| total.combine(sum_of(index)));
    total.finalize()
}
