//! Turning products of queries and keys into scores: the scale, the cap, the bias, and minus
//! infinity past the last key and outside each query's range.
//!
//! A bias that is the same for every query, such as a mask of padding, is computed once for each
//! key and kept in shared memory. Any other is computed for each score:
//!
//! ```text
//! if the warp's keys all exist, and each comparison of positions has one outcome for all its scores:
//!     compute the bias with those outcomes, and with no bounds checks
//! else:
//!     compute it in full
//! ```
//!
//! Keys that such a bias hides still take their turn: a NaN among them or their values must reach
//! the result, as in the op's definition.

use std::cell::RefCell;

use pdc_ir::{Attention, CompareOp, DType, Dim, Graph, UnaryOp, Value};

use super::Block;
use super::blocking::KEYS_PER_THREAD;
use super::mixture::Units;
use super::positions::{self, Comparison};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::gpu::accumulator::{Accumulator, UNIT};
use crate::schedule::gpu::{COLUMNS, ROWS, coordinates, extent_in_tile};

pub(super) struct Bias<'a> {
    body: &'a Graph,
    value: Option<Value>,
    is_per_key: bool,
    comparisons: Vec<Comparison>,
    form: Attention,
    units: Units,
}

/// The bias of one step's keys.
pub(super) struct StepBias<'a> {
    bias: &'a Bias<'a>,
    block: &'a Block<'a>,
    first_key: Dim,
    /// How many of the step's keys exist.
    keys: Dim,
    /// Where the first column's is in shared memory, if there is one for each key.
    stored: Option<(Buffer, Dim)>,
}

impl<'a> Bias<'a> {
    pub fn new(body: &'a Graph, value: Option<Value>, form: Attention, units: Units) -> Bias<'a> {
        let (is_per_key, comparisons) =
            value.map(|value| positions::analyse(body, value)).unwrap_or_default();
        Bias { body, value, is_per_key, comparisons, form, units }
    }

    /// Prepares for a `step`, which is counted from the block's `first`. A barrier must follow.
    pub fn prepare(
        &'a self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        block: &'a Block<'a>,
        first: Dim,
        step: Dim,
    ) -> StepBias<'a> {
        let first_key = k.named_position("first_key", (first + step) * block.blocking.keys);
        let keys = extent_in_tile(block.keys.count, first + step, block.blocking.keys);
        let mut bias = StepBias { bias: self, block, first_key, keys, stored: None };
        if !self.is_per_key {
            return bias;
        }
        // The threads wait for these loads, so they make them for several steps at once.
        let threads = k.threads();
        let max_keys = block.keys.count.range().1.clamp(1, KEYS_PER_THREAD * threads);
        let rounds = (max_keys + threads - 1) / threads;
        let buffer = k.shared("bias", DType::F32, rounds * threads);
        let steps = rounds * threads / block.blocking.keys;
        let [_, turn] = coordinates(k, step, [("", block.keys.count + 2), ("turn", steps.into())]);
        k.within(&[(turn, Dim::ONE)], |k, _| {
            k.barrier();
            let thread = k.thread();
            let remaining = (block.keys.count - first_key).clamp(0, rounds * threads);
            k.unrolled(rounds, |k, round| {
                let column = round * threads + thread;
                let key = block.key_at(k, column);
                let position = [Dim::ZERO, k.clamped(key, remaining)];
                let element = bias.element(k, evaluator, position);
                let element = unless_past_end(k, (key, remaining), element);
                k.store(buffer, column, element);
            });
        });
        bias.stored = Some((buffer, turn * block.blocking.keys));
        bias
    }
}

impl StepBias<'_> {
    /// Turns products into scores.
    pub fn apply(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, scores: &Accumulator) {
        self.scale_and_add(k, evaluator, scores);
        if self.bias.form.has_ranges {
            k.unrolled(scores.row_count(), |k, row| self.hide(k, evaluator, scores, row));
        }
    }

    /// Replaces the scores of the keys that one of the thread's rows does not see. Only the steps at
    /// the ends of its range have any.
    fn hide(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        scores: &Accumulator,
        row: Dim,
    ) {
        let block = self.block;
        let start = block.keys.position(self.first_key);
        let [first, end] = block.seen_keys(k, evaluator, scores.row(row));
        let is_seen = |k: &mut KernelBuilder, key: Dim| {
            let key = k.index(start + key);
            let has_begun = k.compare(CompareOp::LessEqual, first, key);
            let goes_on = k.less(key, end);
            k.and(has_begun, goes_on)
        };
        let sees_first = is_seen(k, Dim::ZERO);
        let sees_last = is_seen(k, (block.blocking.keys - 1).into());
        let sees_all = k.and(sees_first, sees_last);
        let replace = |k: &mut KernelBuilder| {
            scores.update_row(k, row, |k, column, score| {
                let key = block.key_at(k, scores.column(column));
                let is_kept = is_seen(k, key);
                let never = k.constant(DType::F32, f64::NEG_INFINITY);
                k.select(is_kept, score, never)
            });
        };
        k.if_else(sees_all, |_| {}, replace);
    }

    /// Past the last key a product is zero, unless the query is not finite. Its weights are then NaN
    /// in any case.
    fn scale_and_add(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        scores: &Accumulator,
    ) {
        if let Some((buffer, first)) = self.stored {
            return self.add(k, scores, |k, _, pair, in_pair| {
                let offset = first + pair + k.lane(2);
                let both = k.load(buffer, offset);
                k.lane_of(both, in_pair)
            });
        }
        let block = self.block;
        let queries = extent_in_tile(block.queries.count, block.row, block.blocking.queries);
        let index = self.index(k, [Dim::ZERO; 2]);
        let shape = [block.blocking.queries, block.blocking.keys];
        let comparisons = self.bias.comparisons.iter();
        let placed =
            Vec::from_iter(comparisons.map(|it| it.place(k, self.bias.body, index, shape)));

        let extents = [ROWS, COLUMNS].map(|axis| scores.units[axis] * UNIT[axis]);
        let end = k.index(scores.corner[COLUMNS] + extents[COLUMNS]);
        let keys = k.index(self.keys);
        let mut is_plain = k.compare(CompareOp::LessEqual, end, keys);
        let mut outcomes = Vec::new();
        let corner = [k.clamped(scores.corner[ROWS], queries), scores.corner[COLUMNS]];
        for comparison in &placed {
            let [least, most] = comparison.extremes(k, corner, extents);
            let is_decided = k.compare(CompareOp::Equal, least, most);
            is_plain = k.and(is_plain, is_decided);
            outcomes.push((comparison.value(), Resident::Var(least)));
        }

        // Both branches need it, one after the other.
        let evaluator = RefCell::new(evaluator);
        let plainly = |k: &mut KernelBuilder| {
            let evaluator = &mut **evaluator.borrow_mut();
            evaluator.residents.extend(outcomes);
            self.add(k, scores, |k, row, pair, in_pair| {
                let position = [k.clamped(row, queries), block.key_at(k, pair + in_pair)];
                self.element(k, evaluator, position)
            });
        };
        let in_full = |k: &mut KernelBuilder| {
            let evaluator = &mut **evaluator.borrow_mut();
            self.add(k, scores, |k, row, pair, in_pair| {
                let key = block.key_at(k, pair + in_pair);
                let position = [k.clamped(row, queries), k.clamped(key, self.keys)];
                for comparison in &placed {
                    let outcome = Resident::Var(comparison.outcome(k, position));
                    evaluator.residents.insert(comparison.value(), outcome);
                }
                let element = self.element(k, evaluator, position);
                unless_past_end(k, (key, self.keys), element)
            });
        };
        k.if_else(is_plain, plainly, in_full);
        evaluator.into_inner().residents.clear();
    }

    /// Scales and caps each product, and adds what `bias` gives for its row in the block, the first column
    /// of its pair, and its place in that.
    fn add(
        &self,
        k: &mut KernelBuilder,
        scores: &Accumulator,
        mut bias: impl FnMut(&mut KernelBuilder, Dim, Dim, Dim) -> Var,
    ) {
        let Attention { scale, cap, .. } = self.bias.form;
        let factor = k.constant(DType::F32, cap.unwrap_or(scale).get() * self.bias.units.factor());
        k.unrolled(scores.units[COLUMNS], |k, unit| {
            k.unrolled(2, |k, in_pair| {
                k.unrolled(scores.row_count(), |k, row| {
                    let added = bias(k, scores.row(row), scores.column(unit * 2), in_pair);
                    let at = scores.element([row, unit * 2]) + in_pair;
                    let mut product = k.load(scores.elements, at);
                    if let Some(cap) = cap {
                        let slope = k.constant(DType::F32, scale.get() / cap.get());
                        let argument = k.mul(product, slope);
                        product = k.unary(UnaryOp::Tanh, argument);
                    }
                    let score = k.mul_add(product, factor, added);
                    k.store(scores.elements, at, score);
                });
            });
        });
    }

    /// The index in the bias of a query and a key that exist, counted from the block's first query
    /// and the step's first key.
    fn index(&self, k: &mut KernelBuilder, [query, key]: [Dim; 2]) -> [Dim; 4] {
        let block = self.block;
        let query = k.assume(block.row * block.blocking.queries + query, block.queries.count);
        let key = k.assume(block.keys.position(self.first_key + key), block.all_keys.count);
        [block.sequence, block.head, query, key]
    }

    /// The bias at such a `position`, in the units of the scores.
    fn element(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, position: [Dim; 2]) -> Var {
        let Bias { value, units, .. } = *self.bias;
        let Some(value) = value else { return k.constant(DType::F32, 0) };
        let index = self.index(k, position);
        let element = evaluator.at(k, value, &index);
        let wide = k.cast(element, DType::F32);
        let factor = k.constant(DType::F32, units.factor());
        if units == Units::Natural { wide } else { k.mul(wide, factor) }
    }
}

/// A `key`'s `bias`, or minus infinity unless it is among so many `keys`.
fn unless_past_end(k: &mut KernelBuilder, (key, keys): (Dim, Dim), bias: Var) -> Var {
    let [key, keys] = [key, keys].map(|dim| k.index(dim));
    let exists = k.less(key, keys);
    let never = k.constant(DType::F32, f64::NEG_INFINITY);
    k.select(exists, bias, never)
}
