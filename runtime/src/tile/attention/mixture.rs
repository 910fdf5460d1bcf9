//! The running softmax: joining what two sets of keys contribute to the same rows.

use pdc_format::attention::ROW_SUMMARIES;
use pdc_format::functions::{Real, exp_of_bounded};

use crate::tile::routines::floats::{Floats, WIDTH};
use crate::tile::simd::{Simd, Work};

/// The arrays of a [mixture](pdc_format::attention).
#[derive(Clone, Copy)]
pub(super) struct Mixture {
    pub sums: *mut f32,
    pub greatest: *mut f32,
    pub totals: *mut f32,
    width: usize,
}

impl Mixture {
    pub fn len(rows: usize, width: usize) -> usize {
        rows * (width + ROW_SUMMARIES)
    }

    pub fn at(start: *mut f32, rows: usize, width: usize) -> Mixture {
        let greatest = start.wrapping_add(rows * width);
        Mixture { sums: start, greatest, totals: greatest.wrapping_add(rows), width }
    }

    /// The same without its first rows.
    pub fn skip(self, rows: usize) -> Mixture {
        Mixture {
            sums: self.sums.wrapping_add(rows * self.width),
            greatest: self.greatest.wrapping_add(rows),
            totals: self.totals.wrapping_add(rows),
            width: self.width,
        }
    }
}

/// Makes the weights of both mixtures relative to the greater of their greatest scores, and adds
/// them. A mixture of no keys changes no bit of the other.
pub(super) struct Join {
    pub into: Mixture,
    pub from: Mixture,
    pub rows: usize,
}

impl Work for Join {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        for first in (0..self.rows).step_by(WIDTH) {
            let into = self.into.skip(first);
            let from = self.from.skip(first);
            let rows = (self.rows - first).min(WIDTH);
            let mut factors = [[0.0_f32; WIDTH]; 2];
            // SAFETY: the caller vouches for the CPU, and for so many rows of whole panels in both.
            unsafe {
                let kept = Floats::<S>::load(into.greatest, rows);
                let added = Floats::<S>::load(from.greatest, rows);
                let greatest = added.max(kept);
                greatest.store(into.greatest, rows);
                for (own, factors) in [kept, added].into_iter().zip(&mut factors) {
                    exp_of_bounded(own - greatest).store(factors.as_mut_ptr(), WIDTH);
                }

                let kept = Floats::<S>::load(into.totals, rows);
                let added = Floats::<S>::load(from.totals, rows);
                let kept = kept * Floats::load(factors[0].as_ptr(), WIDTH);
                let totals = added.times_plus(Floats::load(factors[1].as_ptr(), WIDTH), kept);
                totals.store(into.totals, rows);

                for (row, (of_kept, of_added)) in (0..rows).zip(factors[0].iter().zip(&factors[1]))
                {
                    let of_kept = S::constant(of_kept.to_bits());
                    let of_added = S::constant(of_added.to_bits());
                    for at in (row * into.width..(row + 1) * into.width).step_by(S::LANES) {
                        let kept = S::mul_f32(S::load(into.sums.add(at).cast()), of_kept);
                        let sum = S::add_f32(kept, S::load(from.sums.add(at).cast()), of_added);
                        S::store(into.sums.add(at).cast(), sum);
                    }
                }
            }
        }
    }
}
