//! Attention for a query or two, as in each step of decoding. Packing the keys and values would
//! cost more than using them, so they are read where they are.

use pdc_ir::{DType, Dim, Graph, Node, ReduceOp, UnaryOp, Value};

use super::Widths;
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{Fold, Stretch};
use crate::schedule::{Cost, Scheduled, launch};

/// With more queries than this, the tile kernels make up for the packing.
const FEW_QUERIES: i64 = 2;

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

/// One query of one head.
struct Query<'a> {
    item: Dim,
    head: Dim,
    query: Dim,
    operands: &'a [Value],
    keys: Dim,
    scores: Buffer,
    widths: Widths,
}

fn schedule(body: &Graph, widths: Widths, root: &Node, scale: f64) -> Scheduled {
    let (q, v) = (body.shape(root.operands[0]), body.shape(root.operands[2]));
    let ([batch, queries, heads, depth], [keys, width]) = ([q[0], q[1], q[2], q[3]], [v[1], v[3]]);
    let grid = [batch, heads, queries];
    let tasks = grid.iter().product();
    launch("decoding", body, |k, evaluator| {
        k.tasks(tasks, |k, task| {
            let (cell, scores) = (k.unravel(task, &grid), k.scratch(DType::F32, keys));
            let (item, head, query) = (cell[0], cell[1], cell[2]);
            let query = Query { item, head, query, operands: &root.operands, keys, scores, widths };
            query.score(k, evaluator, depth, scale);
            let reciprocal = query.exponentiate(k, evaluator);
            query.mix(k, evaluator, width, reciprocal);
        });
        // The time goes to loading, at about an element in a cycle.
        let elements = tasks * keys * (depth + width);
        Cost { tasks, cycles: elements, flops: elements * 2 }
    })
}

fn fold(op: ReduceOp, outer_lanes: usize) -> Fold {
    Fold { op, dtype: DType::F32, outer_lanes }
}

impl Query<'_> {
    /// Where a feature of this head is, in the queries, keys, values or results.
    fn index(&self, position: Dim, feature: Dim) -> [Dim; 4] {
        [self.item, position, self.head, feature]
    }

    fn score(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, depth: Dim, scale: f64) {
        let (scale, scaled) = (k.constant(DType::F32, scale), k.scratch(DType::F32, depth));
        Stretch::whole(depth).for_vectors(k, self.widths.fold, |k, feature| {
            let element = evaluator.at(k, self.operands[0], &self.index(self.query, feature));
            let element = k.mul(element, scale);
            k.store(scaled, feature, element);
        });
        k.for_each(self.keys, |k, key| {
            let score =
                fold(ReduceOp::Sum, 1).along(k, depth, self.widths.fold, &mut |k, feature| {
                    let element = evaluator.at(k, self.operands[1], &self.index(key, feature));
                    let factor = k.load(scaled, feature);
                    k.mul(factor, element)
                });
            k.store(self.scores, key, score);
        });
    }

    /// Turns the scores into softmax's numerators, and gives the reciprocal of its denominator.
    fn exponentiate(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Var {
        let greatest =
            fold(ReduceOp::Max, 1).along(k, self.keys, self.widths.fold, &mut |k, key| {
                let mut score = k.load(self.scores, key);
                if let Some(&bias) = self.operands.get(3) {
                    let bias = evaluator.at(k, bias, &[self.item, self.head, self.query, key]);
                    score = k.add(score, bias);
                    k.store(self.scores, key, score);
                }
                score
            });
        let total = fold(ReduceOp::Sum, 1).along(k, self.keys, self.widths.map, &mut |k, key| {
            let score = k.load(self.scores, key);
            let shifted = k.sub(score, greatest);
            let weight = k.unary(UnaryOp::Exp, shifted);
            k.store(self.scores, key, weight);
            weight
        });
        // The greatest score gives 1, so this changes only the empty sum, whose result is zeros.
        let one = k.constant(DType::F32, 1);
        let total = k.max(total, one);
        k.div(one, total)
    }

    fn mix(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, width: Dim, reciprocal: Var) {
        Stretch::whole(width).for_vectors(k, self.widths.fold, |k, feature| {
            let sum =
                fold(ReduceOp::Sum, k.lanes_of(feature)).along(k, self.keys, 1, &mut |k, key| {
                    let element = evaluator.at(k, self.operands[2], &self.index(key, feature));
                    let weight = k.load(self.scores, key);
                    k.mul(weight, element)
                });
            let element = k.mul(sum, reciprocal);
            evaluator.store(k, &self.index(self.query, feature), element);
        });
    }
}
