//! Turns a block's products of queries and keys into softmax's numerators.

use std::ops::Range;

use pdc_format::attention::{RUN, Sight};
use pdc_format::functions::{Real, exp_of_bounded, tanh};

use super::mixture::Mixture;
use super::seen_by;
use crate::tile::routines::floats::{Floats, WIDTH};
use crate::tile::simd::{Simd, Work};

pub(super) struct Softmax<'a> {
    /// `[rows][RUN]`
    pub scores: *mut f32,
    pub sights: &'a [Sight],
    pub first_key: i64,
    /// The keys that some row sees. The scores are there for whole panels around them.
    pub seen: Range<usize>,
    pub bias: *const f32,
    /// Zero for none.
    pub cap: f32,
    /// Gets each row's greatest score and its total.
    pub mixture: Mixture,
}

impl Work for Softmax<'_> {
    /// Each pass takes all the rows, so that no row waits for its own greatest score.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let panels = self.seen.start / WIDTH..self.seen.end.div_ceil(WIDTH);
        // SAFETY: the caller vouches for the CPU, for these panels of each row, for the bias up to
        // the last key that is seen, and for the mixture.
        unsafe {
            let hidden = Floats::<S>::splat(f32::NEG_INFINITY);
            for (row, sight) in self.sights.iter().enumerate() {
                let visible = seen_by(sight, self.first_key);
                // This may miss a NaN, whose exponential then spoils the total all the same.
                let mut greatest = Floats::<S>::splat(f32::MIN);
                for panel in panels.clone() {
                    let key = panel * WIDTH;
                    let place = self.scores.add(row * RUN + key);
                    let mut scores = Floats::<S>::load(place, WIDTH);
                    if self.cap != 0.0 {
                        let cap = scores.number(self.cap.into());
                        scores = tanh(scores / cap) * cap;
                    }
                    if !self.bias.is_null() {
                        let bias = self.bias.offset(sight.bias as isize + key as isize);
                        scores = scores + Floats::load(bias, self.seen.end - key);
                    }
                    if visible.start > key {
                        scores = hidden.spliced(visible.start - key, scores);
                    }
                    scores = scores.spliced(visible.end.saturating_sub(key), hidden);
                    scores.store(place, WIDTH);
                    greatest = scores.max(greatest);
                }
                *self.mixture.greatest.add(row) = greatest.greatest();
            }
            for row in 0..self.sights.len() {
                let greatest = Floats::<S>::splat(*self.mixture.greatest.add(row));
                let mut totals = Floats::<S>::splat(0.0);
                for panel in panels.clone() {
                    let place = self.scores.add(row * RUN + panel * WIDTH);
                    let weights = exp_of_bounded(Floats::load(place, WIDTH) - greatest);
                    weights.store(place, WIDTH);
                    totals = totals + weights;
                }
                *self.mixture.totals.add(row) = totals.total();
            }
        }
    }
}
