//! Attention for a query or two, as in each step of decoding. Packing the keys and values would
//! cost more than using them, so they are read in place.
//!
//! ```text
//! parallel for sequence, group of heads, query:
//!     for key, head in group:
//!         scores[head, key] = (scale * query[head]) . keys[key, head]
//!     for head in group:
//!         scores[head] = exp(scores[head] + bias - their maximum)
//!     for key, head in group:
//!         sums[head] += scores[head, key] * values[key, head]
//!     for head in group:
//!         output[head] = sums[head] / sum(scores[head])
//! ```
//!
//! The loop over heads is inside the loop over keys, because that is their order in memory.

use pdc_ir::{DType, Dim, Graph, Node, ReduceOp};

use super::routines::Rows;
use super::softmax::{HEAD_AXIS, Softmax};
use super::{Widths, either, parallel_for};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{Fold, LoopRange};
use crate::schedule::sequences::{Operands, Sequences};
use crate::schedule::{Cost, Scheduled, launch};

/// The most queries that this schedule takes. With more, the tile kernels repay the packing.
const MAX_QUERIES: i64 = 2;

/// The heads of one key lie side by side in memory. A task takes enough heads to read this many
/// contiguous elements, since a CPU prefetches shorter runs badly.
const MIN_CONTIGUOUS_ELEMENTS: i64 = 384;

/// Queries, keys and values are `[batch, tokens, heads, features]`.
const TOKEN_AXIS: usize = 1;

/// The launches of an attention: this schedule for few queries, and `general` for more.
pub(super) fn or_else(
    body: &Graph,
    widths: Widths,
    root: &Node,
    scale: f64,
    general: impl FnOnce() -> Scheduled,
) -> Vec<Scheduled> {
    let Operands { queries, keys, .. } = Sequences::of(body, root).operands();
    let [queries, keys] = [queries, keys].map(|operand| body.shape(operand)[TOKEN_AXIS]);
    // With as many keys as queries, as in an encoder, few queries also mean few keys. That is quick
    // under either schedule, so only the general one is compiled.
    let has_few_queries =
        if queries == keys { Dim::ZERO } else { queries.less_flag(MAX_QUERIES + 1) };
    either(has_few_queries, || schedule(body, widths, root, scale), general)
}

/// The work of one task: one query, in some adjacent heads.
struct Query {
    sequence: Dim,
    query: Dim,
    heads: LoopRange,
    /// The most heads that a task has.
    heads_per_task: Dim,
    operands: Operands,
    keys: Dim,
    scores: PerHead,
    widths: Widths,
}

/// Scratch memory with a row for each head of a task.
#[derive(Clone, Copy)]
struct PerHead {
    buffer: Buffer,
    first_head: Dim,
    row_length: Dim,
}

impl PerHead {
    fn new(
        k: &mut KernelBuilder,
        heads: LoopRange,
        heads_per_task: Dim,
        row_length: Dim,
    ) -> PerHead {
        PerHead {
            buffer: k.scratch(DType::F32, heads_per_task * row_length),
            first_head: heads.start,
            row_length,
        }
    }

    fn start(self, head: Dim) -> Dim {
        (head - self.first_head) * self.row_length
    }

    fn load(self, k: &mut KernelBuilder, head: Dim, column: Dim) -> Var {
        k.load(self.buffer, self.start(head) + column)
    }

    fn store(self, k: &mut KernelBuilder, head: Dim, column: Dim, element: Var) {
        k.store(self.buffer, self.start(head) + column, element);
    }
}

fn schedule(body: &Graph, widths: Widths, root: &Node, scale: f64) -> Scheduled {
    let sequences = Sequences::of(body, root);
    let Sequences {
        count: batch,
        heads,
        key_width,
        value_width,
        max_queries: queries,
        max_keys: keys,
        ..
    } = sequences;
    let heads_per_task =
        Dim::from(MIN_CONTIGUOUS_ELEMENTS).ceil_div(key_width.max(1)).min(heads).max(1);
    let grid = [batch, heads.ceil_div(heads_per_task), queries];
    launch("decoding", body, |k, evaluator| {
        let tasks = parallel_for(k, grid, |k, [sequence, head_group, query]| {
            let heads = LoopRange::piece(heads, heads_per_task, head_group);
            let operands = sequences.operands();
            let scores = PerHead::new(k, heads, heads_per_task, keys);
            let query =
                Query { sequence, query, heads, heads_per_task, operands, keys, scores, widths };
            query.score(k, evaluator, key_width, scale);
            let reciprocals = PerHead::new(k, heads, heads_per_task, Dim::ONE);
            query.softmax(reciprocals).exponentiate(k, evaluator, widths);
            query.sum_values(k, evaluator, value_width, reciprocals);
        });
        // Loading the keys and values takes most of the time, at about one element a cycle.
        let elements = batch * heads * queries * keys * (key_width + value_width);
        Cost { tasks, cycles: elements, flops: elements * 2 }
    })
}

impl Query {
    /// Runs `body` for each head of the task, and each vector of its `features`.
    fn for_features(
        &self,
        k: &mut KernelBuilder,
        features: Dim,
        mut body: impl FnMut(&mut KernelBuilder, Dim, Dim),
    ) {
        self.heads.for_each(k, |k, head| {
            LoopRange::whole(features)
                .for_vectors(k, self.widths.fold, |k, feature| body(k, head, feature));
        });
    }

    /// Fills `scores` with the dot product of the scaled query and each key.
    fn score(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, key_width: Dim, scale: f64) {
        let scale = k.constant(DType::F32, scale);
        let scaled = PerHead::new(k, self.heads, self.heads_per_task, key_width);
        self.for_features(k, key_width, |k, head, feature| {
            let element =
                evaluator.at(k, self.operands.queries, &[self.sequence, self.query, head, feature]);
            let element = k.mul(element, scale);
            scaled.store(k, head, feature, element);
        });
        let sum = Fold { op: ReduceOp::Sum, dtype: DType::F32, outer_lanes: 1 };
        k.for_each(self.keys, |k, key| {
            self.heads.for_each(k, |k, head| {
                let score = sum.reduce_axis(k, key_width, self.widths.fold, &mut |k, feature| {
                    let element =
                        evaluator.at(k, self.operands.keys, &[self.sequence, key, head, feature]);
                    let factor = scaled.load(k, head, feature);
                    k.mul(factor, element)
                });
                self.scores.store(k, head, key, score);
            });
        });
    }

    fn softmax(&self, reciprocals: PerHead) -> Softmax {
        Softmax {
            scores: Rows { buffer: self.scores.buffer, start: Dim::ZERO, stride: self.keys },
            rows: self.heads,
            row_axis: HEAD_AXIS,
            first: [self.sequence, self.heads.start, self.query],
            keys: self.keys,
            bias: self.operands.bias,
            reciprocals: reciprocals.buffer,
        }
    }

    /// Sums the values, weighted by softmax's numerators, then normalises and stores the result.
    fn sum_values(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        value_width: Dim,
        reciprocals: PerHead,
    ) {
        let zero = k.constant(DType::F32, 0);
        let sums = PerHead::new(k, self.heads, self.heads_per_task, value_width);
        self.for_features(k, value_width, |k, head, feature| sums.store(k, head, feature, zero));
        k.for_each(self.keys, |k, key| {
            self.for_features(k, value_width, |k, head, feature| {
                let element =
                    evaluator.at(k, self.operands.values, &[self.sequence, key, head, feature]);
                let weight = self.scores.load(k, head, key);
                let sum = sums.load(k, head, feature);
                let sum = k.mul_add(weight, element, sum);
                sums.store(k, head, feature, sum);
            });
        });
        self.for_features(k, value_width, |k, head, feature| {
            let sum = sums.load(k, head, feature);
            let reciprocal = reciprocals.load(k, head, Dim::ZERO);
            let element = k.mul(sum, reciprocal);
            evaluator.store(k, &[self.sequence, self.query, head, feature], element);
        });
    }
}
