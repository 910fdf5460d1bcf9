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

/// As in the runtime's routines.
pub(super) const SUM_BLOCK: i64 = pdc_format::routines::SUM_BLOCK as i64;

/// The lanes of the shortest vector.
const NARROW: usize = 4;

/// A shorter minimum or maximum on a CPU has only narrow vectors, since combining the lanes of a wide
/// one would cost more than it saves.
const MIN_WIDE_EXTREME: i64 = 48;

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

    /// The same for a whole axis and a `body` that may come to a position twice. The last vector then
    /// overlaps the one before, in place of a scalar tail.
    pub fn for_overlapping_vectors(
        self,
        k: &mut KernelBuilder,
        lanes: usize,
        mut body: impl FnMut(&mut KernelBuilder, Dim),
    ) {
        if lanes < NARROW || self.extent.modulo(NARROW) == Dim::ZERO {
            return self.for_vectors(k, lanes, body);
        }
        let whole = self.extent.floor_div(lanes);
        let lane = k.lane(lanes);
        k.for_each(whole, |k, step| body(k, step * lanes + lane));
        self.finish_overlapping(k, whole * lanes, &mut body);
    }

    /// Runs over a whole axis in vectors, which may overlap unless each position must come `once`.
    pub fn cover(
        self,
        k: &mut KernelBuilder,
        lanes: usize,
        once: bool,
        body: impl FnMut(&mut KernelBuilder, Dim),
    ) {
        match once {
            true => self.for_vectors(k, lanes, body),
            false => self.for_overlapping_vectors(k, lanes, body),
        }
    }

    /// Covers a whole axis from `covered` on with narrow vectors or, if it is shorter than one, with
    /// scalars.
    fn finish_overlapping(
        self,
        k: &mut KernelBuilder,
        covered: Dim,
        body: &mut dyn FnMut(&mut KernelBuilder, Dim),
    ) {
        let extent = self.extent;
        let lane = k.lane(NARROW);
        let is_short = extent.less_flag(NARROW);
        k.unless_empty(Dim::ONE - is_short, |k| {
            let [start, end] = [covered.floor_div(NARROW), extent.ceil_div(NARROW)];
            k.for_range(start, end, end, |k, step| {
                let first = k.index((step * NARROW).min(extent - NARROW));
                let first = k.distinct_position(first, extent - NARROW + 1);
                body(k, first + lane);
            });
        });
        k.unless_empty(is_short, |k| k.for_each(extent, |k, position| body(k, position)));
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
        let narrow = if widest > 8 && self.extent.modulo(8) == Dim::ZERO { 8 } else { NARROW };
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
        let is_extreme = matches!(self.op, ReduceOp::Min | ReduceOp::Max);
        if is_extreme && lanes > NARROW && !k.is_for_gpu() && extent.modulo(lanes) != Dim::ZERO {
            return self.extreme(k, extent, lanes, element);
        }
        if self.op != ReduceOp::Sum || !self.dtype.is_float() || extent.range().1 <= SUM_BLOCK {
            return self.reduce_range(k, LoopRange::whole(extent), lanes, element);
        }
        self.reduce_range(k, LoopRange::whole(extent.ceil_div(SUM_BLOCK)), 1, &mut |k, block| {
            self.reduce_range(k, LoopRange::piece(extent, SUM_BLOCK.into(), block), lanes, element)
        })
    }

    /// A minimum or a maximum, which an element may go into twice.
    fn extreme(
        self,
        k: &mut KernelBuilder,
        extent: Dim,
        lanes: usize,
        element: &mut dyn FnMut(&mut KernelBuilder, Dim) -> Var,
    ) -> Var {
        let identity = k.constant(self.dtype, self.op.identity(self.dtype));
        let identities = k.splat(identity, NARROW);
        let accumulator = k.named_local("partial", identities);
        let is_long = Dim::ONE - extent.less_flag(MIN_WIDE_EXTREME);
        let covered = extent.floor_div(lanes) * lanes;
        k.unless_empty(is_long, |k| {
            let total = self.reduce_range(k, LoopRange::whole(covered), lanes, element);
            k.assign(accumulator, total);
        });
        LoopRange::whole(extent).finish_overlapping(k, covered * is_long, &mut |k, position| {
            let next = element(k, position);
            let so_far = k.read(accumulator);
            let combined = k.binary(self.op.binary(), so_far, next);
            k.assign(accumulator, combined);
        });
        let totals = k.read(accumulator);
        k.reduce_lanes(self.op, totals)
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
