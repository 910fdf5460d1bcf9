//! Matrix products. A pair of `i16` is one word, so both element types share every loop.

use std::marker::PhantomData;

use pdc_format::abi::{PANEL, TileCall};

use super::block::{Kernel, RegisterTile, Sums, ZEROS, sweep};
use super::simd::{LINE, Simd, WORD};

/// An element type of A and B.
pub(super) trait Factor {
    const BYTES: usize;
    /// Whether to take four steps a turn. Integer sums are associative, so the compiler would
    /// regroup those steps and run out of registers.
    const UNROLL: bool;

    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector;
}

pub(super) struct F32;

impl Factor for F32 {
    const BYTES: usize = 4;
    const UNROLL: bool = true;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::add_f32(sum, a, b) }
    }
}

pub(super) struct I16;

impl Factor for I16 {
    const BYTES: usize = 2;
    const UNROLL: bool = false;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::add_i16(sum, a, b) }
    }
}

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn run<S: Simd, F: Factor>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe { sweep::<S, Product<F>>(&*call, 0..((*call).columns as usize).div_ceil(PANEL)) }
}

struct Product<F>(PhantomData<F>);

impl<F: Factor> Kernel for Product<F> {
    const ELEMENT: usize = F::BYTES;

    #[inline(always)]
    unsafe fn accumulate<S: Simd, const ROWS: usize, const PANELS: usize>(
        tile: &RegisterTile,
        sums: &mut Sums<S, ROWS, PANELS>,
    ) {
        let run_words = tile.call.depth as usize * F::BYTES / WORD;
        let mut weights = Weights::<PANELS>::new(tile);
        for tap in 0..tile.call.taps as usize {
            let mut done = 0;
            while done < run_words {
                let words = (run_words - done).min(ZEROS.len());
                // SAFETY: each run, real or zero, has `words` more words, and B a line for each.
                unsafe {
                    let runs = tile.runs::<Self, ROWS>(tap, done * WORD);
                    let mut word = 0;
                    while F::UNROLL && word + 4 <= words {
                        step::<S, F, ROWS, PANELS>(sums, &runs, word, &mut weights);
                        step::<S, F, ROWS, PANELS>(sums, &runs, word + 1, &mut weights);
                        step::<S, F, ROWS, PANELS>(sums, &runs, word + 2, &mut weights);
                        step::<S, F, ROWS, PANELS>(sums, &runs, word + 3, &mut weights);
                        word += 4;
                    }
                    for word in word..words {
                        step::<S, F, ROWS, PANELS>(sums, &runs, word, &mut weights);
                    }
                }
                done += words;
            }
        }
    }
}

/// A walk down some panels of B, and through the prefetched bytes.
struct Weights<const PANELS: usize> {
    line: *const u8,
    panel_bytes: usize,
    prefetch: *const u8,
    prefetch_step: usize,
}

impl<const PANELS: usize> Weights<PANELS> {
    #[inline(always)]
    fn new(tile: &RegisterTile) -> Self {
        let RegisterTile { b, panel_bytes, prefetch, prefetch_step, .. } = *tile;
        Weights { line: b, panel_bytes, prefetch, prefetch_step: PANELS * prefetch_step }
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(&self, panel: usize, vector: usize) -> S::Vector {
        // SAFETY: the caller has not walked past the end of the panels.
        unsafe { S::load(self.line.add(panel * self.panel_bytes).add(vector * S::LANES * WORD)) }
    }

    #[inline(always)]
    unsafe fn advance<S: Simd>(&mut self) {
        for panel in 0..PANELS {
            // SAFETY: the CPU has `S`, and a prefetch never faults.
            unsafe { S::prefetch(self.prefetch.wrapping_add(panel * LINE)) };
        }
        self.prefetch = self.prefetch.wrapping_add(self.prefetch_step);
        self.line = self.line.wrapping_add(LINE);
    }
}

/// Adds the outer product of one word from each run and one line from each panel.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn step<S: Simd, F: Factor, const ROWS: usize, const PANELS: usize>(
    sums: &mut Sums<S, ROWS, PANELS>,
    runs: &[*const u8; ROWS],
    word: usize,
    weights: &mut Weights<PANELS>,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        // Not a closure, which would be compiled without the instruction set.
        macro_rules! add {
            ($row:ident, $panel:ident, $vector:ident) => {
                let a = S::splat(runs[$row].add(word * WORD));
                let sum = &mut sums[$row][$panel][$vector];
                *sum = F::add::<S>(*sum, a, weights.load::<S>($panel, $vector));
            };
        }
        // The inner loop's operands stay in registers, so it takes the side with fewer of them.
        if ROWS < PANELS * S::VECTORS {
            for panel in 0..PANELS {
                for vector in 0..S::VECTORS {
                    for row in 0..ROWS {
                        add!(row, panel, vector);
                    }
                }
            }
        } else {
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    for vector in 0..S::VECTORS {
                        add!(row, panel, vector);
                    }
                }
            }
        }
        weights.advance::<S>();
    }
}
