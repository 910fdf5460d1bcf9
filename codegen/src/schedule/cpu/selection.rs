//! Sorts, and the selection of each line's first few elements. Both work on [keys](super::ranking).
//!
//! A sort lists every element. A selection lists only those that could still be among the first, which
//! soon become rare, so that most of a long line costs one comparison of vectors:
//!
//! ```text
//! parallel for line:
//!     for position, in vectors:
//!         list the elements whose keys are within the bound
//!         if the list is full:  keep its first `count`, and lower the bound to the last of those
//!     sort the first `count`
//! ```
//!
//! A few of a short line are kept in registers, in order, with a line in each lane:
//!
//! ```text
//! parallel for line, in vectors:
//!     for position, from the last:
//!         for each of the `count` places:  swap its key with the one in hand, if that goes first
//! ```

use pdc_ir::{CompareOp, DType, Dim, Graph, Node, ReduceOp, Value};

use super::ranking::{Ranking, SORT_WORK, key_of, key_type};
use super::serial::Lines;
use super::{Widths, either};
use crate::kernel::{KernelBuilder, MAX_LANES};
use crate::schedule::evaluator::{Evaluator, lanes_of};
use crate::schedule::loops::LoopRange;
use crate::schedule::{Scheduled, element_work};

/// How many entries a list holds beyond twice those that are wanted, so that it is seldom full.
const SPARE_ENTRIES: i64 = 32;

/// The most places that are kept in registers.
const MAX_PLACES: usize = 8;

/// In a longer line, so few elements come among the first that a list is quicker than registers.
const MAX_SHORT_LINE: i64 = 256;

/// The cost model's work to make a key and compare it.
const KEY_WORK: i64 = 6;

#[derive(Clone, Copy)]
struct Selection {
    x: Value,
    axis: usize,
    descending: bool,
    length: Dim,
    count: Dim,
}

/// The launches of an `ArgSort` or a `TopK`.
pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    root: &Node,
    axis: usize,
    descending: bool,
) -> Vec<Scheduled> {
    let x = root.operands[0];
    let length = body.shape(x)[axis];
    let count = body.shape(root.results[0])[axis];
    let selection = Selection { x, axis, descending, length, count };
    let lines = |lanes: usize, work: Dim| Lines {
        lanes: Some(lanes),
        work: work + element_work(body),
        ..Lines::new(body, widths, x, axis)
    };
    let places = count.as_size().filter(|&count| count <= MAX_PLACES);
    let places = places.filter(|_| key_type(body.ty(x).dtype) == DType::I32);
    let in_registers = || {
        lines(widths.register, count * KEY_WORK).launch("select", |k, evaluator, index| {
            selection.in_registers(k, evaluator, index, places.unwrap_or(0));
        })
    };
    let in_list = || {
        let listed = (count * 4 + SPARE_ENTRIES).min(length);
        let work = (listed * SORT_WORK).floor_div(length.max(1)) + KEY_WORK;
        lines(1, work).launch(
            if count == length { "sort" } else { "select" },
            |k, evaluator, index| {
                k.unless_empty(count, |k| selection.in_list(k, evaluator, index, widths));
            },
        )
    };
    let is_short = places.map_or(Dim::ZERO, |_| length.less_flag(MAX_SHORT_LINE + 1));
    either(is_short, in_registers, in_list)
}

impl Selection {
    fn in_list(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        mut index: Vec<Dim>,
        widths: Widths,
    ) {
        let Selection { x, axis, descending, length, count } = self;
        let dtype = key_type(evaluator.body.ty(x).dtype);
        let full = count * 2 + SPARE_ENTRIES;
        let ranking = Ranking::new(k, (full + MAX_LANES).min(length));
        let mut key_at = |k: &mut KernelBuilder, position: Dim| {
            index[axis] = position;
            let element = evaluator.at(k, x, &index);
            key_of(k, element, descending)
        };
        if length.at_most(full) == Some(true) || count == length {
            k.for_each(length, |k, position| {
                let key = key_at(k, position);
                ranking.set(k, position, position, key);
            });
            ranking.set_len(k, length);
        } else {
            let greatest = k.constant(dtype, ReduceOp::Min.identity(dtype));
            let bound = k.local(greatest);
            let lanes = if dtype == DType::I32 { widths.fold } else { 1 };
            LoopRange::whole(length).for_vectors(k, lanes, |k, position| {
                let key = key_at(k, position);
                let limit = k.read(bound);
                let is_within = k.compare(CompareOp::LessEqual, key, limit);
                let make_room = |k: &mut KernelBuilder| {
                    let [held, most] = [ranking.len(k), full].map(|dim| k.index(dim));
                    let is_full = k.compare(CompareOp::LessEqual, most, held);
                    let lower = |k: &mut KernelBuilder| {
                        ranking.keep(k, count);
                        // A later element with the same key goes after it, and so is out.
                        let last = ranking.key(k, count - 1);
                        let last = k.cast(last, dtype);
                        let one = k.constant(dtype, 1);
                        let before = k.sub(last, one);
                        let unwrapped = k.min(before, last);
                        k.assign(bound, unwrapped);
                    };
                    k.if_else(is_full, lower, |_| {});
                };
                ranking.push_where(k, is_within, position, |_| key, make_room);
            });
        }
        ranking.sort(k, count);
        k.for_each(count, |k, rank| {
            index[axis] = rank;
            let position = ranking.position(k, rank);
            evaluator.store(k, &index, position);
        });
    }

    fn in_registers(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        mut index: Vec<Dim>,
        places: usize,
    ) {
        let greatest = k.constant(DType::I32, i64::from(i32::MAX));
        let greatest = k.splat(greatest, lanes_of(k, &index));
        let places = Vec::from_iter((0..places).map(|_| [greatest; 2].map(|it| k.local(it))));
        k.for_each(self.length, |k, step| {
            index[self.axis] = self.length - 1 - step;
            let element = evaluator.at(k, self.x, &index);
            let mut key = key_of(k, element, self.descending);
            let position = k.index(index[self.axis]);
            let mut position = k.cast(position, DType::I32);
            // What is in hand wins a tie: it is earlier in the line, or comes from an earlier place.
            for &[key_place, position_place] in &places {
                let other_key = k.read(key_place);
                let other_position = k.read(position_place);
                let stays = k.less(other_key, key);
                let first_key = k.min(other_key, key);
                let first_position = k.select(stays, other_position, position);
                k.assign(key_place, first_key);
                k.assign(position_place, first_position);
                key = k.max(other_key, key);
                position = k.select(stays, position, other_position);
            }
        });
        for (rank, &[_, position_place]) in places.iter().enumerate() {
            index[self.axis] = rank.into();
            let position = k.read(position_place);
            let position = k.cast(position, DType::I64);
            evaluator.store(k, &index, position);
        }
    }
}
