//! Products that read the rows of B where they lie, as [`Tile::GatheredF32`] specifies them.
//!
//! [`Tile::GatheredF32`]: pdc_format::abi::Tile::GatheredF32

use pdc_format::abi::{PANEL, PART_DEPTH, TileCall};

use super::block::{Kernel, MAX_PANELS, RegisterTile, Shapes, for_each_sum, sweep};
use super::simd::{LINE, Simd, WORD};

/// The size of an `f64`.
const DOUBLE: usize = 2 * WORD;

/// How many steps ahead B is prefetched. The rows of a wide matrix are too far apart for a CPU to
/// notice their pattern.
const STEPS_AHEAD: isize = 12;

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn singles<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let columns = (*call).columns as usize;
        let whole = columns / PANEL;
        sweep(const { &Shapes::of::<S, Gathered<WORD, false>>() }, &*call, None, 0..whole);
        if columns > whole * PANEL {
            sweep(
                const { &Shapes::of::<S, Gathered<WORD, true>>() },
                &*call,
                None,
                whole..whole + 1,
            );
        }
    }
}

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn doubles<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        // Tiles count the columns of C in words.
        let in_words = TileCall { c_stride: 2 * (*call).c_stride, ..*call };
        let panels = (2 * in_words.columns as usize).div_ceil(PANEL);
        sweep(const { &Shapes::of::<S, Gathered<DOUBLE, false>>() }, &in_words, None, 0..panels);
    }
}

/// Elements have `SIZE` bytes. `RAGGED` is for a last panel that reaches past the columns of B.
struct Gathered<const SIZE: usize, const RAGGED: bool>;

impl<const SIZE: usize, const RAGGED: bool> Kernel for Gathered<SIZE, RAGGED> {
    const ELEMENT: usize = SIZE;
    // There are no panels to walk through, or to prefetch.
    const WEIGHT: usize = 0;
    const WIDTHS: [bool; MAX_PANELS] = [true, SIZE == WORD && !RAGGED, false, !RAGGED];

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn compute<S: Simd, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        let TileCall { offsets, rows, columns, taps, depth, .. } = *tile.call;
        let terms = (taps * depth) as usize;
        let columns_left = (columns as usize).wrapping_sub(tile.column);
        // SAFETY: the rows' offsets are followed by the step and the taps' offsets. Each row of A has
        // an element for each term, and B is read within its columns unless it has whole lines.
        unsafe {
            let runs = tile.runs::<Self, ROWS>(0, 0);
            let step = *offsets.offset(rows as isize) as isize * SIZE as isize;
            let first_tap = offsets.offset(rows as isize + 1);
            let past_taps = first_tap.offset(taps as isize);
            let mut tap = first_tap;
            let mut start = tile.b.wrapping_add(tile.column * WORD);
            let mut done = 0;
            loop {
                // One long sum of doubles is accurate enough.
                let end = if SIZE == WORD { terms.min(done + PART_DEPTH) } else { terms };
                let mut sums = [[S::zeros(); PANELS]; ROWS];
                for term in done..end {
                    let line = start.wrapping_offset(*tap as isize * SIZE as isize);
                    for_each_sum!(row < ROWS, panel < PANELS, vector < S::VECTORS, {
                        let lane = vector * S::LANES;
                        let b = line.wrapping_add(panel * LINE + lane * WORD);
                        let b = match RAGGED {
                            true => S::load_first(b, columns_left.saturating_sub(lane)),
                            false => S::load(b),
                        };
                        let a = runs[row].add(term * SIZE);
                        let sum = &mut sums[row][panel][vector];
                        *sum = match SIZE {
                            WORD => S::add_f32(*sum, S::splat(a), b),
                            _ => S::add_f64(*sum, S::splat_f64(a), b),
                        };
                    });
                    tap = tap.add(1);
                    if tap == past_taps {
                        tap = first_tap;
                        start = start.wrapping_offset(step);
                        // Doubles are always staged, and so in the cache.
                        for panel in 0..if SIZE == WORD { PANELS } else { 0 } {
                            let ahead = line.wrapping_offset(step.wrapping_mul(STEPS_AHEAD));
                            S::prefetch_near(ahead.wrapping_add(panel * LINE));
                        }
                    }
                }
                tile.store::<S, ROWS, PANELS>(sums, SIZE == WORD && done > 0);
                done = end;
                if done == terms {
                    return;
                }
            }
        }
    }
}
