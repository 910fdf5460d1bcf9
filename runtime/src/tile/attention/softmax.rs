//! Turns a block's products of queries and keys into softmax's numerators.

use std::ops::Range;

use pdc_format::attention::{RUN, Sight};
use pdc_format::functions::{exp_of_bounded, tanh};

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
        // SAFETY: the caller vouches for the CPU, for the panels of each row, and for the mixture.
        unsafe {
            for (row, sight) in self.sights.iter().enumerate() {
                self.finish_scores::<S>(self.scores.add(row * RUN), sight);
            }
            for row in 0..self.sights.len() {
                // This may miss a NaN, whose exponential then spoils the total all the same.
                let mut greatest = Floats::<S>::splat(f32::MIN);
                for panel in self.panels() {
                    let place = self.scores.add(row * RUN + panel * WIDTH);
                    greatest = Floats::load(place, WIDTH).max(greatest);
                }
                *self.mixture.greatest.add(row) = greatest.greatest();
            }
            for row in 0..self.sights.len() {
                let greatest = Floats::<S>::splat(*self.mixture.greatest.add(row));
                let mut totals = Floats::<S>::splat(0.0);
                for panel in self.panels() {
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

impl Softmax<'_> {
    #[inline(always)]
    fn panels(&self) -> Range<usize> {
        self.seen.start / WIDTH..self.seen.end.div_ceil(WIDTH)
    }

    /// Caps one row, adds its bias and hides what it does not see. Each has a loop of its own, since
    /// most rows need none of them.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, the row its panels, and the bias every key up to the last that is seen.
    #[inline(always)]
    unsafe fn finish_scores<S: Simd>(&self, row: *mut f32, sight: &Sight) {
        let panels = self.panels();
        let visible = seen_by(sight, self.first_key);
        // SAFETY: passed on from the caller.
        unsafe {
            if self.cap != 0.0 {
                let cap = Floats::<S>::splat(self.cap);
                for panel in panels.clone() {
                    let place = row.add(panel * WIDTH);
                    (tanh(Floats::load(place, WIDTH) / cap) * cap).store(place, WIDTH);
                }
            }
            if !self.bias.is_null() {
                let bias = self.bias.offset(sight.bias as isize);
                for panel in panels.clone() {
                    let key = panel * WIDTH;
                    let added = Floats::<S>::load(bias.add(key), self.seen.end - key);
                    (Floats::load(row.add(key), WIDTH) + added).store(row.add(key), WIDTH);
                }
            }
            if visible.start > panels.start * WIDTH || visible.end < panels.end * WIDTH {
                let hidden = Floats::<S>::splat(f32::NEG_INFINITY);
                for panel in panels {
                    let key = panel * WIDTH;
                    let scores = Floats::load(row.add(key), WIDTH);
                    let scores = hidden.spliced(visible.start.saturating_sub(key), scores);
                    let scores = scores.spliced(visible.end.saturating_sub(key), hidden);
                    scores.store(row.add(key), WIDTH);
                }
            }
        }
    }
}
