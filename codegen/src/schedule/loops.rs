//! One vectorised loop, and one reduction along it.
//!
//! A loop becomes up to three, called *tiers*, each of which starts where the last one stopped.
//! A tier is left out if the sizes show that it would never run.
//!
//! ```text
//! for each whole vector of the full width:  body
//! for each whole vector of 4 or 8 lanes:    body
//! for each remaining element:               body
//! ```

use pdc_ir::{DType, Dim, ReduceOp};

use crate::kernel::{KernelBuilder, Var};

/// A longer float sum is taken in blocks of this many elements, whose totals are then added. That
/// keeps its rounding error small.
pub(super) const SUM_BLOCK: i64 = 1 << 12;

/// The positions `start..end` of an axis of size `extent`.
///
/// `start` is a multiple of the lanes, and so is `end` unless it is `extent`.
#[derive(Clone, Copy)]
pub(super) struct LoopRange {
    pub start: Dim,
    pub end: Dim,
    pub extent: Dim,
}

/// A loop over vectors of one width, counted in vectors.
struct Tier {
    lanes: usize,
    steps: LoopRange,
}

impl LoopRange {
    pub fn whole(extent: Dim) -> LoopRange {
        LoopRange { start: Dim::ZERO, end: extent, extent }
    }

    /// The piece with this number, when an axis is cut into pieces of `length`. The last may be
    /// shorter.
    pub fn piece(extent: Dim, length: Dim, number: Dim) -> LoopRange {
        let start = number * length;
        let is_even = extent.modulo(length) == Dim::ZERO;
        LoopRange {
            start,
            end: if is_even { start + length } else { (start + length).min(extent) },
            extent,
        }
    }

    pub fn len(self) -> Dim {
        self.end - self.start
    }

    /// Runs `body` at each position.
    pub fn for_each(self, k: &mut KernelBuilder, body: impl FnOnce(&mut KernelBuilder, Dim)) {
        k.for_range(self.start, self.end, self.extent, body);
    }

    /// Runs `body` at each position, up to `lanes` at a time.
    pub fn for_vectors(
        self,
        k: &mut KernelBuilder,
        lanes: usize,
        mut body: impl FnMut(&mut KernelBuilder, Dim),
    ) {
        self.unless_empty(k, |k| {
            self.tiers(lanes).into_iter().for_each(|tier| tier.run(k, &mut body));
        });
    }

    /// The lanes of each loop that [`for_vectors`](Self::for_vectors) writes.
    pub fn vector_widths(self, lanes: usize) -> Vec<usize> {
        self.tiers(lanes).iter().map(|tier| tier.lanes).collect()
    }

    /// Skips `body` if the range is empty. Only a whole axis needs the test, because an empty
    /// axis is cut into no pieces.
    fn unless_empty(self, k: &mut KernelBuilder, body: impl FnOnce(&mut KernelBuilder)) {
        if self.len() == self.extent { k.unless_empty(self.extent, body) } else { body(k) }
    }

    /// The loops that cover the range, widest first.
    fn tiers(self, widest: usize) -> Vec<Tier> {
        let mut tiers: Vec<Tier> = Vec::new();
        let mut covered = self.start;
        // If the extent is a multiple of 8, vectors of 8 finish the loop with no scalar tail.
        let narrow = if widest > 8 && self.extent.modulo(8) == Dim::ZERO { 8 } else { 4 };
        for lanes in [widest, widest.min(narrow), 1] {
            let is_done =
                tiers.last().is_some_and(|last| self.extent.modulo(last.lanes) == Dim::ZERO);
            let [start, end, extent] =
                [covered, self.end, self.extent].map(|dim| dim.floor_div(lanes));
            if !is_done && (end - start).range().1 > 0 && extent.range().1 > 0 {
                tiers.push(Tier { lanes, steps: LoopRange { start, end, extent } });
                covered = end * lanes;
            }
        }
        tiers
    }
}

impl Tier {
    fn run(&self, k: &mut KernelBuilder, body: &mut impl FnMut(&mut KernelBuilder, Dim)) {
        let lane = k.lane(self.lanes);
        self.steps.for_each(k, |k, step| body(k, step * self.lanes + lane));
    }
}

/// How to write a reduction: its operator, and the type and width of its accumulator.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub op: ReduceOp,
    pub dtype: DType,
    /// The vector width of the result. Each of its lanes is a separate reduction.
    pub outer_lanes: usize,
}

impl Fold {
    /// Combines `element` at each position below `extent`, up to `lanes` at a time. The order
    /// depends only on those two, so the result is the same at any thread count.
    pub fn reduce_axis(
        self,
        k: &mut KernelBuilder,
        extent: Dim,
        lanes: usize,
        element: &mut dyn FnMut(&mut KernelBuilder, Dim) -> Var,
    ) -> Var {
        if self.op != ReduceOp::Sum || !self.dtype.is_float() || extent.range().1 <= SUM_BLOCK {
            return self.reduce_range(k, LoopRange::whole(extent), lanes, element);
        }
        self.reduce_range(k, LoopRange::whole(extent.ceil_div(SUM_BLOCK)), 1, &mut |k, block| {
            self.reduce_range(k, LoopRange::piece(extent, SUM_BLOCK.into(), block), lanes, element)
        })
    }

    /// Reduces one range. Each tier has its own accumulator, since their widths differ.
    fn reduce_range(
        self,
        k: &mut KernelBuilder,
        range: LoopRange,
        lanes: usize,
        element: &mut dyn FnMut(&mut KernelBuilder, Dim) -> Var,
    ) -> Var {
        let identity = k.constant(self.dtype, self.op.identity(self.dtype));
        let mut tiers = Vec::new();
        for tier in range.tiers(lanes) {
            let initial = k.splat(identity, tier.lanes.max(self.outer_lanes));
            tiers.push((tier, k.named_local("partial", initial)));
        }
        range.unless_empty(k, |k| {
            for &(ref tier, accumulator) in &tiers {
                tier.run(k, &mut |k, position| {
                    let next = element(k, position);
                    let so_far = k.read(accumulator);
                    let combined = k.binary(self.op.binary(), so_far, next);
                    k.assign(accumulator, combined);
                });
            }
        });
        let mut totals = Vec::new();
        for (tier, accumulator) in tiers {
            let total = k.read(accumulator);
            totals.push(if tier.lanes > 1 { k.reduce_lanes(self.op, total) } else { total });
        }
        self.of_values(k, totals)
    }

    /// Combines some values from first to last. With none, the result is the identity.
    pub fn of_values(self, k: &mut KernelBuilder, values: Vec<Var>) -> Var {
        let combined =
            values.into_iter().reduce(|total, next| k.binary(self.op.binary(), total, next));
        combined.unwrap_or_else(|| k.constant(self.dtype, self.op.identity(self.dtype)))
    }
}
