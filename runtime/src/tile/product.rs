//! Matrix products. A step takes one word of each row of A, so all element types share every loop.

use std::marker::PhantomData;

use pdc_format::abi::{PANEL, PART_DEPTH, TileCall};

use super::block::{
    Kernel, MAX_PANELS, MAX_ROWS, RegisterTile, Shapes, Sums, ZEROS, finish_of, for_each_sum, sweep,
};
use super::factors::Factors;
use super::simd::{LINE, Simd, WORD};

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn run<S: Simd, F: Factors>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe { run_as::<S, F, false>(call) }
}

/// The same for a call that may be a `FINISHED` one.
pub(super) unsafe extern "C" fn run_as<S: Simd, F: Factors, const FINISHED: bool>(
    call: *const TileCall,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        let panels = ((*call).columns as usize).div_ceil(PANEL);
        sweep(
            const { &Shapes::of::<S, Product<F>>() },
            &*call,
            finish_of::<S, FINISHED>(call),
            0..panels,
        );
    }
}

/// A tile of up to this many rows mostly waits for B, which it is the only one to read.
pub(super) const FEW_ROWS: usize = 3;

/// The most sums of a tile whose steps are over in a few cycles.
const FEW_SUMS: usize = 12;

/// How many bytes ahead a tile of few rows prefetches in each panel. This hides the memory's latency, and
/// is faster than fetching the next panels whole, which taller tiles have the time for.
pub(super) const AHEAD: usize = 2048;

struct Product<F>(PhantomData<F>);

impl<F: Factors> Kernel for Product<F> {
    const ELEMENT: usize = F::A_BYTES;
    const WEIGHT: usize = F::B_BYTES;
    const WIDTHS: [bool; MAX_PANELS] = F::WIDTHS;
    // Only floats are summed in parts.
    const TAKES_PARTS: bool = F::A_BYTES == WORD;

    #[inline(always)]
    unsafe fn compute<S: Simd, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        const { assert!(PART_DEPTH <= ZEROS.len()) };
        let part = tile.part;
        let run_words = part.depth * F::A_BYTES / WORD;
        let mut weights = Weights::<F, PANELS>::new(tile);
        // SAFETY: each run, real or zero, has `words` more words, and B a line for each.
        unsafe {
            let mut sums = [[S::zeros(); PANELS]; ROWS];
            for tap in part.first_tap..part.end_tap {
                let mut done = 0;
                loop {
                    // A run of integers may be longer than the zeros.
                    let rest = run_words - done;
                    let words = if Self::TAKES_PARTS { rest } else { rest.min(PART_DEPTH) };
                    let runs = tile.runs::<Self, ROWS>(tap, (part.skipped + done) * WORD);
                    steps::<S, F, ROWS, PANELS>(&mut sums, tile, &runs, words, &mut weights);
                    done += words;
                    if done == run_words {
                        break;
                    }
                }
            }
            tile.store::<S, ROWS, PANELS>(sums, Self::TAKES_PARTS && !part.is_first());
        }
    }
}

/// Takes a [`step`] for each of the first `words` of the runs.
#[inline(always)]
unsafe fn steps<S: Simd, F: Factors, const ROWS: usize, const PANELS: usize>(
    sums: &mut Sums<S, ROWS, PANELS>,
    tile: &RegisterTile,
    runs: &[*const u8; ROWS],
    words: usize,
    weights: &mut Weights<F, PANELS>,
) {
    // A step of many sums hides the loop's own work. So it is unrolled only in the tallest of the
    // widest tiles, where most of the time goes.
    let is_largest = ROWS == MAX_ROWS && PANELS == MAX_PANELS;
    let is_unrolled =
        ROWS <= F::UNROLLED_ROWS && (is_largest || ROWS * PANELS * S::VECTORS <= FEW_SUMS);
    let mut word = 0;
    // SAFETY: passed on from the caller.
    unsafe {
        while is_unrolled && word + 4 <= words {
            if ROWS <= FEW_ROWS {
                weights.prefetch_ahead::<S>(tile.panel_end);
            }
            step::<S, F, ROWS, PANELS>(sums, runs, word, weights);
            step::<S, F, ROWS, PANELS>(sums, runs, word + 1, weights);
            step::<S, F, ROWS, PANELS>(sums, runs, word + 2, weights);
            step::<S, F, ROWS, PANELS>(sums, runs, word + 3, weights);
            word += 4;
        }
        for word in word..words {
            step::<S, F, ROWS, PANELS>(sums, runs, word, weights);
        }
    }
}

/// A walk down some panels of B, and through the prefetched bytes.
struct Weights<F, const PANELS: usize> {
    line: *const u8,
    panel_bytes: usize,
    prefetch: *const u8,
    prefetch_step: usize,
    factors: PhantomData<F>,
}

impl<F: Factors, const PANELS: usize> Weights<F, PANELS> {
    /// The bytes of B that go into one lane.
    const LANE: usize = WORD / F::A_BYTES * F::B_BYTES;

    #[inline(always)]
    fn new(tile: &RegisterTile) -> Self {
        let RegisterTile { b, panel_bytes, prefetch, prefetch_step, .. } = *tile;
        Weights { line: b, panel_bytes, prefetch, prefetch_step, factors: PhantomData }
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(&self, panel: usize, vector: usize) -> S::Vector {
        // SAFETY: the caller has not walked past the end of the panels.
        unsafe {
            F::load::<S>(
                self.line.add(panel * self.panel_bytes).add(vector * S::LANES * Self::LANE),
            )
        }
    }

    /// Prefetches for four steps, further down the panels, the first of which has this `end`, or in the next.
    #[inline(always)]
    unsafe fn prefetch_ahead<S: Simd>(&self, end: *const u8) {
        let mut ahead = self.line.wrapping_add(AHEAD);
        if ahead >= end {
            ahead = ahead.wrapping_add((PANELS - 1) * self.panel_bytes);
        }
        for panel in 0..PANELS {
            for line in 0..4 * PANEL * Self::LANE / LINE {
                // SAFETY: the CPU has `S`, and a prefetch never faults.
                unsafe { S::prefetch(ahead.wrapping_add(panel * self.panel_bytes + line * LINE)) };
            }
        }
    }

    /// Prefetches one step's share of the next layer.
    #[inline(always)]
    unsafe fn prefetch_next<S: Simd>(&mut self) {
        for panel in 0..PANELS {
            // SAFETY: the CPU has `S`, and a prefetch never faults.
            unsafe { S::prefetch(self.prefetch.wrapping_add(panel * self.panel_bytes)) };
        }
        self.prefetch = self.prefetch.wrapping_add(self.prefetch_step);
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.line = self.line.wrapping_add(PANEL * Self::LANE);
    }
}

/// Adds the outer product of one word from each run and one line from each panel.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn step<S: Simd, F: Factors, const ROWS: usize, const PANELS: usize>(
    sums: &mut Sums<S, ROWS, PANELS>,
    runs: &[*const u8; ROWS],
    word: usize,
    weights: &mut Weights<F, PANELS>,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        for_each_sum!(row < ROWS, panel < PANELS, vector < S::VECTORS, {
            let a = S::splat(runs[row].add(word * WORD));
            let sum = &mut sums[row][panel][vector];
            *sum = F::add::<S>(*sum, a, weights.load::<S>(panel, vector));
        });
        if ROWS > FEW_ROWS || ROWS > F::UNROLLED_ROWS {
            weights.prefetch_next::<S>();
        }
        weights.advance();
    }
}
