//! Non-maximum suppression.
//!
//! The boxes that have a score are *ranked* by it. They are also laid out in *slots* from left to
//! right, and each *shelf* of a few slots knows how far its boxes reach to either side. So a box that
//! is kept passes over the shelves that it cannot overlap, many at a time.
//!
//! ```text
//! parallel for image, class:
//!     rank the boxes, and lay them out
//!     for box in the order of ranks, until there are enough:
//!         if it is not dropped:
//!             keep it
//!             for shelf that it reaches into:  drop the boxes there that it overlaps too much
//! ```

use pdc_ir::{CompareOp, DType, Dim, Graph, Node, ReduceOp, Suppress, UnaryOp, Value};

use super::ranking::{Ranking, key_of};
use super::{Widths, parallel_for};
use crate::kernel::{Buffer, KernelBuilder, MAX_LANES, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::{Cost, Scheduled, element_work, launch};

/// The slots on a shelf.
const SHELF: usize = MAX_LANES;

/// The positions of a box's left and right sides among its four.
const LEFT: usize = 0;
const RIGHT: usize = 2;

/// The cost model's work for each score. Few of them usually belong to a box that is ranked.
const SCORE_WORK: i64 = 16;

type Sides<T> = [T; 4];

struct Suppression {
    form: Suppress,
    corners: Value,
    scores: Value,
    overlap: Value,
    /// The boxes in an image.
    count: Dim,
    widths: Widths,
}

/// A task's boxes, in scratch memory.
struct Slots {
    /// How many boxes are ranked.
    ranked: Dim,
    /// For each rank, its box and its slot.
    boxes: Buffer,
    places: Buffer,
    /// For each slot.
    sides: Sides<Buffer>,
    is_dropped: Buffer,
    /// For each shelf, its leftmost and its rightmost side.
    reach: [Buffer; 2],
}

pub(super) fn schedule(body: &Graph, widths: Widths, root: &Node, form: Suppress) -> Scheduled {
    let &[corners, scores, overlap] = &root.operands[..] else {
        unreachable!("the op has three operands")
    };
    let [images, classes, count] = [0, 1, 2].map(|axis| body.shape(scores)[axis]);
    let suppression = Suppression { form, corners, scores, overlap, count, widths };
    launch("suppress", body, |k, evaluator| {
        let tasks = parallel_for(k, [images, classes], |k, group| {
            let slots = suppression.lay_out(k, evaluator, group);
            suppression.pick(k, evaluator, group, &slots);
        });
        let work = element_work(body) + SCORE_WORK;
        Cost::of_elements(body, tasks, body.ty(scores).count(), work.into())
    })
}

impl Suppression {
    fn lay_out(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        [image, class]: [Dim; 2],
    ) -> Slots {
        let count = self.count;
        let ranking = Ranking::new(k, count);
        LoopRange::whole(count).for_vectors(k, self.widths.fold, |k, position| {
            let score = evaluator.at(k, self.scores, &[image, class, position]);
            let is_number = k.compare(CompareOp::Equal, score, score);
            // Only the vectors that have a score need keys, so this is read again there.
            let held = k.local(score);
            let keys = |k: &mut KernelBuilder| {
                let score = k.read(held);
                key_of(k, score, true)
            };
            ranking.push_where(k, is_number, position, keys, |_| {});
        });
        let ranked = ranking.len(k);
        ranking.sort(k, ranked);

        let dtype = evaluator.body.ty(self.corners).dtype;
        let most_shelves = count.ceil_div(SHELF);
        let slots = Slots {
            ranked,
            boxes: k.scratch(DType::I64, count),
            places: k.scratch(DType::I64, count),
            sides: [(); 4].map(|()| k.scratch(dtype, most_shelves * SHELF)),
            is_dropped: k.scratch(DType::I32, most_shelves * SHELF),
            reach: [(); 2].map(|()| k.scratch(dtype, most_shelves)),
        };
        k.for_range(Dim::ZERO, ranked, count, |k, rank| {
            let number = ranking.position(k, rank);
            k.store(slots.boxes, rank, number);
            let number = k.position(number, count);
            let left = evaluator.at(k, self.corners, &[image, number, LEFT.into()]);
            let key = key_of(k, left, false);
            ranking.set(k, rank, rank, key);
        });
        ranking.sort(k, ranked);

        let zero = k.constant(DType::I32, 0);
        let lane = k.lane(SHELF);
        k.for_range(Dim::ZERO, ranked.ceil_div(SHELF), most_shelves, |k, shelf| {
            k.for_each(SHELF.into(), |k, within| {
                // The last shelf is filled up with copies of its last box.
                let slot = shelf * SHELF + within;
                let place = slot.min(ranked - 1);
                let rank = ranking.position(k, place);
                let rank = k.position(rank, count);
                let place = k.index(place);
                k.store(slots.places, rank, place);
                let number = k.load(slots.boxes, rank);
                let number = k.position(number, count);
                for (side, &buffer) in slots.sides.iter().enumerate() {
                    let element = evaluator.at(k, self.corners, &[image, number, side.into()]);
                    k.store(buffer, slot, element);
                }
            });
            k.store(slots.is_dropped, shelf * SHELF + lane, zero);
            let ends = [(LEFT, ReduceOp::Min), (RIGHT, ReduceOp::Max)];
            for ((side, op), reach) in ends.into_iter().zip(slots.reach) {
                let sides = k.load(slots.sides[side], shelf * SHELF + lane);
                let end = k.reduce_lanes(op, sides);
                k.store(reach, shelf, end);
            }
        });
        slots
    }

    fn pick(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        [image, class]: [Dim; 2],
        slots: &Slots,
    ) {
        let rounds = self.form.rounds;
        let none = k.index(self.count);
        let none = k.cast(none, DType::I32);
        LoopRange::whole(rounds).for_vectors(k, self.widths.fold, |k, round| {
            evaluator.store(k, &[image, class, round], none);
        });
        let most_overlap = evaluator.at(k, self.overlap, &[]);
        let [zero, limit] = [Dim::ZERO, rounds].map(|dim| k.index(dim));
        let picked = k.local(zero);
        k.for_range(Dim::ZERO, slots.ranked, self.count, |k, rank| {
            let slot = k.load(slots.places, rank);
            let slot = k.position(slot, self.count);
            let is_dropped = k.load(slots.is_dropped, slot);
            let is_dropped = k.cast(is_dropped, DType::Bool);
            let remains = k.unary(UnaryOp::Not, is_dropped);
            let round = k.read(picked);
            let has_room = k.less(round, limit);
            let is_kept = k.and(remains, has_room);
            let keep = |k: &mut KernelBuilder| {
                let round = k.position(round, rounds);
                let number = k.load(slots.boxes, rank);
                let number = k.cast(number, DType::I32);
                evaluator.store(k, &[image, class, round], number);
                let next = k.index(round + 1);
                k.assign(picked, next);
                let sides = slots.sides.map(|buffer| k.load(buffer, slot));
                self.drop_overlapping(k, slots, sides, most_overlap);
            };
            k.if_else(is_kept, keep, |_| {});
        });
    }

    fn drop_overlapping(
        &self,
        k: &mut KernelBuilder,
        slots: &Slots,
        kept: Sides<Var>,
        most_overlap: Var,
    ) {
        let zero = k.constant_like(most_overlap, 0);
        let spares_disjoint = k.compare(CompareOp::LessEqual, zero, most_overlap);
        // A NaN among a shelf's sides makes it reach everywhere.
        let if_reached = |k: &mut KernelBuilder, shelf: Dim, then: &dyn Fn(&mut KernelBuilder)| {
            let [left, right] = slots.reach.map(|buffer| k.load(buffer, shelf));
            let is_after = k.less(kept[RIGHT], left);
            let is_before = k.less(right, kept[LEFT]);
            let is_apart = k.or(is_after, is_before);
            let are_apart = k.reduce_lanes(ReduceOp::Min, is_apart);
            let is_spared = k.and(are_apart, spares_disjoint);
            k.if_else(is_spared, |_| {}, then);
        };
        let on_shelf = |k: &mut KernelBuilder, shelf: Dim| {
            let lanes = self.widths.map;
            LoopRange::whole(SHELF.into()).for_vectors(k, lanes, |k, within| {
                let slot = shelf * SHELF + within;
                let other = slots.sides.map(|buffer| k.load(buffer, slot));
                let overlap = self.overlap(k, kept, other);
                let is_above = k.less(most_overlap, overlap);
                let is_above = k.cast(is_above, DType::I32);
                let was_dropped = k.load(slots.is_dropped, slot);
                let is_dropped = k.or(was_dropped, is_above);
                k.store(slots.is_dropped, slot, is_dropped);
            });
        };
        LoopRange::whole(slots.ranked.ceil_div(SHELF)).for_vectors(k, MAX_LANES, |k, shelves| {
            let lanes = k.lanes_of(shelves);
            let first = shelves - k.lane(lanes);
            if_reached(k, shelves, &|k| match lanes {
                1 => on_shelf(k, first),
                _ => k.for_each(lanes.into(), |k, step| {
                    if_reached(k, first + step, &|k| on_shelf(k, first + step));
                }),
            });
        });
    }

    /// The intersection over union.
    fn overlap(&self, k: &mut KernelBuilder, p: Sides<Var>, q: Sides<Var>) -> Var {
        let [zero, one] = [0, 1].map(|number| k.constant_like(p[0], number));
        let area = |k: &mut KernelBuilder, sides: Sides<Var>| {
            let [width, height] = [0, 1].map(|axis| {
                let difference = k.sub(sides[axis + 2], sides[axis]);
                if !self.form.in_pixels {
                    return k.max(difference, zero);
                }
                let is_reversed = k.less(difference, zero);
                let pixels = k.add(difference, one);
                k.select(is_reversed, zero, pixels)
            });
            k.mul(width, height)
        };
        let shared = [k.max(p[0], q[0]), k.max(p[1], q[1]), k.min(p[2], q[2]), k.min(p[3], q[3])];
        let [intersection, first, second] = [shared, p, q].map(|sides| area(k, sides));
        let both = k.add(first, second);
        let union = k.sub(both, intersection);
        k.div(intersection, union)
    }
}
