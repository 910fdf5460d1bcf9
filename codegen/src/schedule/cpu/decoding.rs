//! Attention for a query or two, as in each step of decoding. Packing the keys and values would
//! cost more than using them, so they are read where they are.

use pdc_ir::{DType, Dim, Graph, Node, ReduceOp, Value};

use super::{Widths, softmax};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{Fold, Stretch};
use crate::schedule::{Cost, Scheduled, launch};

/// With more queries than this, the tile kernels make up for the packing.
const FEW_QUERIES: i64 = 2;

/// A cache has its heads side by side in each row. A task takes enough of them to read this many
/// elements in a row, since a CPU prefetches shorter runs badly.
const SHORTEST_RUN: i64 = 384;

/// The launches of an attention: `general`, or this schedule's in the runs that have few queries.
pub(super) fn or_else(
    body: &Graph,
    widths: Widths,
    root: &Node,
    scale: f64,
    general: impl FnOnce() -> Scheduled,
) -> Vec<Scheduled> {
    let [queries, keys] = [0, 1].map(|operand| body.shape(root.operands[operand])[1]);
    // Few keys take no time either way, so an encoder is spared the second kernel.
    let is_few = if queries == keys { Dim::ZERO } else { queries.less_flag(FEW_QUERIES + 1) };
    let only_if = |flag: Dim, mut launch: Scheduled| {
        launch.cost.tasks = launch.cost.tasks * flag;
        launch
    };
    let few = (is_few != Dim::ZERO).then(|| only_if(is_few, schedule(body, widths, root, scale)));
    let many = (is_few != Dim::ONE).then(|| only_if(Dim::ONE - is_few, general()));
    few.into_iter().chain(many).collect()
}

/// One query of some adjacent heads.
struct Query<'a> {
    item: Dim,
    query: Dim,
    heads: Stretch,
    /// The most heads that a task has.
    room: Dim,
    operands: &'a [Value],
    keys: Dim,
    scores: PerHead,
    widths: Widths,
}

/// Scratch memory with a row for each head of a task.
#[derive(Clone, Copy)]
struct PerHead {
    buffer: Buffer,
    first: Dim,
    length: Dim,
}

impl PerHead {
    fn new(k: &mut KernelBuilder, heads: Stretch, room: Dim, length: Dim) -> PerHead {
        PerHead { buffer: k.scratch(DType::F32, room * length), first: heads.start, length }
    }

    fn start(self, head: Dim) -> Dim {
        (head - self.first) * self.length
    }

    fn load(self, k: &mut KernelBuilder, head: Dim, at: Dim) -> Var {
        k.load(self.buffer, self.start(head) + at)
    }

    fn store(self, k: &mut KernelBuilder, head: Dim, at: Dim, element: Var) {
        k.store(self.buffer, self.start(head) + at, element);
    }
}

fn schedule(body: &Graph, widths: Widths, root: &Node, scale: f64) -> Scheduled {
    let q = body.shape(root.operands[0]);
    let v = body.shape(root.operands[2]);
    let [batch, queries, heads, depth] = [q[0], q[1], q[2], q[3]];
    let [keys, width] = [v[1], v[3]];
    let room = Dim::from(SHORTEST_RUN).ceil_div(depth.max(1)).min(heads).max(1);
    let grid = [batch, heads.ceil_div(room), queries];
    let tasks = grid.iter().product();
    launch("decoding", body, |k, evaluator| {
        k.tasks(tasks, |k, task| {
            let cell = k.unravel(task, &grid);
            let item = cell[0];
            let heads = Stretch::piece(heads, room, cell[1]);
            let query = cell[2];
            let operands = &root.operands;
            let scores = PerHead::new(k, heads, room, keys);
            let query = Query { item, query, heads, room, operands, keys, scores, widths };
            query.score(k, evaluator, depth, scale);
            let reciprocals = PerHead::new(k, heads, room, Dim::ONE);
            heads.for_each(k, |k, head| {
                let reciprocal = query.exponentiate(k, evaluator, head);
                reciprocals.store(k, head, Dim::ZERO, reciprocal);
            });
            query.mix(k, evaluator, width, reciprocals);
        });
        // The time goes to loading, at about an element in a cycle.
        let elements = batch * heads * queries * keys * (depth + width);
        Cost { tasks, cycles: elements, flops: elements * 2 }
    })
}

impl Query<'_> {
    /// Runs `body` at each head and each vector of its so many `features`.
    fn for_features(
        &self,
        k: &mut KernelBuilder,
        features: Dim,
        mut body: impl FnMut(&mut KernelBuilder, Dim, Dim),
    ) {
        self.heads.for_each(k, |k, head| {
            Stretch::whole(features).for_vectors(k, self.widths.fold, |k, at| body(k, head, at));
        });
    }

    fn score(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, depth: Dim, scale: f64) {
        let scale = k.constant(DType::F32, scale);
        let scaled = PerHead::new(k, self.heads, self.room, depth);
        self.for_features(k, depth, |k, head, feature| {
            let element =
                evaluator.at(k, self.operands[0], &[self.item, self.query, head, feature]);
            let element = k.mul(element, scale);
            scaled.store(k, head, feature, element);
        });
        let sum = Fold { op: ReduceOp::Sum, dtype: DType::F32, outer_lanes: 1 };
        k.for_each(self.keys, |k, key| {
            self.heads.for_each(k, |k, head| {
                let score = sum.along(k, depth, self.widths.fold, &mut |k, feature| {
                    let element =
                        evaluator.at(k, self.operands[1], &[self.item, key, head, feature]);
                    let factor = scaled.load(k, head, feature);
                    k.mul(factor, element)
                });
                self.scores.store(k, head, key, score);
            });
        });
    }

    /// Turns a head's scores into softmax's numerators, and gives the reciprocal of their sum.
    fn exponentiate(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, head: Dim) -> Var {
        let scores = (self.scores.buffer, self.scores.start(head));
        softmax::exponentiate(k, self.widths, scores, self.keys, |k, key| {
            Some(evaluator.at(k, *self.operands.get(3)?, &[self.item, head, self.query, key]))
        })
    }

    fn mix(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        width: Dim,
        reciprocals: PerHead,
    ) {
        let zero = k.constant(DType::F32, 0);
        let sums = PerHead::new(k, self.heads, self.room, width);
        self.for_features(k, width, |k, head, feature| sums.store(k, head, feature, zero));
        k.for_each(self.keys, |k, key| {
            self.for_features(k, width, |k, head, feature| {
                let element = evaluator.at(k, self.operands[2], &[self.item, key, head, feature]);
                let weight = self.scores.load(k, head, key);
                let sum = sums.load(k, head, feature);
                let term = k.mul(weight, element);
                let sum = k.add(sum, term);
                sums.store(k, head, feature, sum);
            });
        });
        self.for_features(k, width, |k, head, feature| {
            let sum = sums.load(k, head, feature);
            let reciprocal = reciprocals.load(k, head, Dim::ZERO);
            let element = k.mul(sum, reciprocal);
            evaluator.store(k, &[self.item, self.query, head, feature], element);
        });
    }
}
