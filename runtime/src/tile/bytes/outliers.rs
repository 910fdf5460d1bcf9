//! Brings rows down to 7 bits, with which no pair of products can overflow whatever the weights.
//!
//! A quantiser's range must hold a tensor's extremes, so nearly all its bytes are close to the zero
//! point. They are clipped to 128 values around that. What the few others lose is multiplied on its
//! own, exactly, and added to the sums.
//!
//! Everything here is `#[inline(always)]`, to be compiled for its caller's instruction set. It is
//! unsafe unless the CPU has that, and the call is valid.

use std::ops::Range;

use super::output::SumsRow;
use super::rows::{Runs, Scratch};
use crate::tile::simd::{LINE, Simd, WORD};

/// Clipping is given up if more than one word in so many has an outlier. Widening is then as fast.
const WORDS_PER_OUTLIER: usize = 12;

/// What one word of a row lost.
#[derive(Clone, Copy)]
pub(super) struct Outlier {
    row: u32,
    word: u32,
    /// Of its even bytes, and of its odd ones.
    excess: [[i16; 2]; 2],
}

/// Rows that have been clipped.
pub(super) struct Clipped<'a> {
    /// What their bytes are less than those of A.
    pub shift: i32,
    /// In the order of their rows.
    pub outliers: &'a [Outlier],
}

/// Replaces each row, which must be one run, by a clipped copy, unless that leaves many outliers.
#[inline(always)]
pub(super) unsafe fn clip<'a, S: Simd>(
    runs: &Runs,
    zero: i32,
    mut scratch: Scratch,
) -> Option<Clipped<'a>> {
    let shift = (zero - 64).clamp(0, 128);
    let words = runs.length.div_ceil(WORD);
    let pitch = runs.plane() + LINE;
    let copies = scratch.take::<u8>(runs.rows * pitch);
    let capacity = runs.rows * words / WORDS_PER_OUTLIER;
    let outliers = scratch.take::<Outlier>(capacity);
    let mut count = 0;
    // SAFETY: runs can be read in whole vectors, for which the copies have room.
    unsafe {
        let shifts = shift as u32 * 0x0101_0101;
        let low = S::constant(shifts);
        let high = S::constant(shifts + 0x7f7f_7f7f);
        for row in 0..runs.rows {
            let from = runs.at(0, row);
            for first in (0..words).step_by(S::LANES) {
                let bytes = S::load(from.add(first * WORD));
                let clipped = S::clamp_u8(bytes, low, high);
                // No byte is below the shift, so none borrows from the next.
                let shifted = S::sum_i32(clipped, S::constant(shifts.wrapping_neg()));
                S::store(copies.add(row * pitch + first * WORD), shifted);
                let mut changes = [0_u32; LINE / WORD];
                S::store(changes.as_mut_ptr().cast(), S::xor(bytes, clipped));
                if changes[..S::LANES].iter().fold(0, |any, bits| any | bits) == 0 {
                    continue;
                }
                for word in first..words.min(first + S::LANES) {
                    if changes[word - first] == 0 {
                        continue;
                    }
                    if count == capacity {
                        return None;
                    }
                    let lost = |at: usize| {
                        let byte = i32::from(*from.add(word * WORD + at));
                        (byte - byte.clamp(shift, shift + 127)) as i16
                    };
                    let excess = [[lost(0), lost(2)], [lost(1), lost(3)]];
                    outliers.add(count).write(Outlier {
                        row: row as u32,
                        word: word as u32,
                        excess,
                    });
                    count += 1;
                }
            }
        }
        for row in 0..runs.rows {
            runs.replace(row, copies.add(row * pitch));
        }
        Some(Clipped { shift, outliers: std::slice::from_raw_parts(outliers, count) })
    }
}

/// Adds what these rows lost to their block of sums, for so many panels from `b` on.
#[inline(always)]
pub(super) unsafe fn add<S: Simd>(
    outliers: &[Outlier],
    rows: Range<usize>,
    sums: *mut SumsRow,
    b: *const u8,
    steps: usize,
    panels: usize,
) {
    let first = outliers.partition_point(|outlier| (outlier.row as usize) < rows.start);
    for Outlier { row, word, excess } in &outliers[first..] {
        if *row as usize >= rows.end {
            break;
        }
        // SAFETY: the block has this row, and each panel a line for this word.
        unsafe {
            let even = S::splat(excess[0].as_ptr().cast());
            let odd = S::splat(excess[1].as_ptr().cast());
            let sums = sums.add(*row as usize - rows.start).cast::<u8>();
            for panel in 0..panels {
                let line = b.add((panel * steps + *word as usize) * LINE);
                for within in (0..LINE).step_by(S::LANES * WORD) {
                    let weights = S::load(line.add(within));
                    let sum = sums.add(panel * LINE + within);
                    let with_even = S::add_i16(S::load(sum), even, S::even_i8(weights));
                    S::store(sum, S::add_i16(with_even, odd, S::odd_i8(weights)));
                }
            }
        }
    }
}
