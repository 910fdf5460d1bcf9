//! The running softmax: what some keys have contributed to each of a block's queries.
//!
//! ```text
//! greatest = max(scores so far)
//! total    = sum(exp(scores so far - greatest))
//! sums     = exp(scores so far - greatest) . values
//! ```
//!
//! Weights are relative to the greatest score, so that `exp` cannot overflow. When that grows, what
//! was summed under the old one is scaled down. Mixtures of different keys join in the same way.

use std::f64::consts::LOG2_E;

use pdc_ir::{DType, Dim, ReduceOp};
use pdc_passes::processor::gpu::WARP;

use super::blocking::Blocking;
use crate::kernel::{KernelBuilder, Kind, Registers, Var};
use crate::schedule::gpu::accumulator::{Accumulator, UNIT};
use crate::schedule::gpu::split::{PartReader, Partial, Workspace};
use crate::schedule::gpu::{COLUMNS, ROWS};

/// The bits in which the positions of a quad's threads differ. They have the same rows.
const QUAD: u32 = 0b11;

/// The arrays of a mixture, as indices into [`Partial::arrays`].
const SUMS: usize = 0;
const GREATEST: usize = 1;
const TOTALS: usize = 2;

/// The base of the power that turns a score into a weight.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Units {
    Natural,
    /// The scale and the bias carry a factor of `log2(e)`, which saves a product for each score.
    Binary,
}

impl Units {
    /// Binary units, unless they could make a finite score infinite. A mask is often the lowest
    /// number of its type, and a query with only such scores has equal weights. `is_adjusted` says
    /// whether there is more to the scores than their scale.
    pub fn new(dtype: DType, scale: f64, is_adjusted: bool) -> Units {
        let has_room = if dtype == DType::F16 {
            scale.abs() < 1e9
        } else {
            !is_adjusted && scale.abs() * LOG2_E <= 1.0
        };
        if has_room { Units::Binary } else { Units::Natural }
    }

    /// What a natural score is multiplied by.
    pub fn factor(self) -> f64 {
        if self == Units::Binary { LOG2_E } else { 1.0 }
    }

    /// The weight of a `score`, relative to that of the `greatest`.
    fn weight(self, k: &mut KernelBuilder, score: Var, greatest: Var) -> Var {
        let mut exponent = k.sub(score, greatest);
        if self == Units::Natural {
            let factor = k.constant(DType::F32, LOG2_E);
            exponent = k.mul(exponent, factor);
        }
        k.exp2_quick(exponent)
    }
}

pub(super) struct Mixture {
    pub sums: Accumulator,
    /// For each of the thread's rows. It is never minus infinity, so that a key that is masked out
    /// has the weight zero even while all are.
    greatest: Registers,
    /// For each row, the sum of this thread's share of the weights.
    totals: Registers,
    units: Units,
}

impl Mixture {
    /// The mixture of no keys, in `sums` that are zero.
    pub fn new(k: &mut KernelBuilder, sums: Accumulator, units: Units) -> Mixture {
        let kind = Kind { dtype: DType::F32, lanes: 1 };
        let [greatest, totals] =
            ["greatest", "totals"].map(|name| k.registers(name, kind, sums.row_count()));
        let mixture = Mixture { sums, greatest, totals, units };
        mixture.clear_rows(k);
        mixture
    }

    /// Turns `scores` into weights and counts them. The caller adds their values to the sums.
    pub fn weigh(&self, k: &mut KernelBuilder, scores: &Accumulator) {
        k.unrolled(scores.row_count(), |k, row| {
            let before = self.greatest.get(k, row);
            let peak = k.named_local("peak", before);
            k.unrolled(scores.column_count(), |k, column| {
                let score = k.load(scores.elements, scores.element([row, column]));
                let so_far = k.read(peak);
                let greater = k.max(so_far, score);
                k.assign(peak, greater);
            });
            let own = k.read(peak);
            let peak = k.reduce_warp(ReduceOp::Max, own, QUAD);
            self.raise(k, row, peak);

            let greatest = self.greatest.get(k, row);
            k.unrolled(scores.column_count(), |k, column| {
                let at = scores.element([row, column]);
                let score = k.load(scores.elements, at);
                let weight = self.units.weight(k, score, greatest);
                k.store(scores.elements, at, weight);
                let so_far = self.totals.get(k, row);
                let total = k.add(so_far, weight);
                self.totals.set(k, row, total);
            });
        });
    }

    /// The sum of all the weights of one of the thread's rows. The whole warp must ask together.
    pub fn total(&self, k: &mut KernelBuilder, row: Dim) -> Var {
        let own = self.totals.get(k, row);
        k.reduce_warp(ReduceOp::Sum, own, QUAD)
    }

    /// The weight in one of the thread's rows of one more `score`, which is in natural units.
    pub fn weight_of(&self, k: &mut KernelBuilder, row: Dim, score: Var) -> Var {
        let score = k.cast(score, DType::F32);
        let factor = k.constant(DType::F32, self.units.factor());
        let score = k.mul(score, factor);
        let greatest = self.greatest.get(k, row);
        self.units.weight(k, score, greatest)
    }

    /// Joins the mixtures of the warps that have the same queries, in a fixed order. Each of them
    /// then has a share of the features.
    pub fn join_warps(self, k: &mut KernelBuilder, blocking: Blocking) -> Mixture {
        let Blocking { engine, queries, columns, warps, .. } = blocking;
        if warps[COLUMNS] == 1 {
            return self;
        }
        let buffer = k.shared("mixtures", DType::F32, Workspace::elements(k, &self));
        let workspace = Workspace::new(buffer, &self);
        workspace.save(k, Dim::ZERO);
        k.barrier();

        let sums = Accumulator::new(k, "joined", engine, DType::F32, [queries, columns], warps);
        let joined = Mixture::new(k, sums, self.units);
        let threads = warps[ROWS] * WARP;
        let thread = k.thread();
        let [_, rank] = k.fixed_coordinates(thread, [("", warps[COLUMNS]), ("", threads)]);
        // Such warps have one row of units, so their sums are in the order of the columns.
        let first_unit = joined.sums.corner[COLUMNS].floor_div(UNIT[COLUMNS]);
        k.unrolled(warps[COLUMNS], |k, warp| {
            joined.absorb(k, &|k, array, slot| {
                let slot = if array == SUMS { first_unit + slot } else { slot };
                workspace.load(k, [Dim::ZERO, warp * threads + rank], array, slot)
            });
        });
        joined
    }

    /// Makes a row's weights relative to a new `greatest` score.
    fn raise(&self, k: &mut KernelBuilder, row: Dim, greatest: Var) {
        let before = self.greatest.get(k, row);
        let factor = self.units.weight(k, before, greatest);
        self.greatest.set(k, row, greatest);
        let total = self.totals.get(k, row);
        let scaled = k.mul(total, factor);
        self.totals.set(k, row, scaled);
        self.sums.update_row(k, row, |k, _, sum| k.mul(sum, factor));
    }

    fn clear_rows(&self, k: &mut KernelBuilder) {
        let lowest = k.constant(DType::F32, f64::from(f32::MIN));
        let zero = k.constant(DType::F32, 0);
        k.unrolled(self.sums.row_count(), |k, row| {
            self.greatest.set(k, row, lowest);
            self.totals.set(k, row, zero);
        });
    }
}

impl Partial for Mixture {
    fn arrays(&self) -> Vec<Registers> {
        vec![self.sums.sums, self.greatest, self.totals]
    }

    fn clear(&self, k: &mut KernelBuilder) {
        self.sums.clear(k);
        self.clear_rows(k);
    }

    fn absorb(&self, k: &mut KernelBuilder, other: PartReader) {
        let vectors = k.registers("other", Kind { dtype: DType::F32, lanes: 4 }, self.sums.len());
        let others = vectors.elements(k, "each_other");
        k.unrolled(self.sums.len(), |k, slot| {
            let vector = other(k, SUMS, slot);
            vectors.set(k, slot, vector);
        });
        k.unrolled(self.sums.row_count(), |k, row| {
            let own_greatest = self.greatest.get(k, row);
            let other_greatest = other(k, GREATEST, row);
            let greatest = k.max(own_greatest, other_greatest);
            self.raise(k, row, greatest);

            let factor = self.units.weight(k, other_greatest, greatest);
            let own_total = self.totals.get(k, row);
            let other_total = other(k, TOTALS, row);
            let total = k.mul_add(other_total, factor, own_total);
            self.totals.set(k, row, total);
            self.sums.update_row(k, row, |k, column, sum| {
                let other_sum = k.load(others, self.sums.element([row, column]));
                k.mul_add(other_sum, factor, sum)
            });
        });
    }
}
