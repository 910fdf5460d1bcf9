//! The softmax of some rows of scores, which both schedules of attention hold in scratch memory.
//!
//! ```text
//! for row:
//!     for key:  scores[key] += bias[key];  greatest = max(greatest, scores[key])
//!     for key:  scores[key] = exp(scores[key] - greatest);  total += scores[key]
//!     reciprocals[row] = 1 / total
//! ```
//!
//! Subtracting the greatest score keeps `exp` from overflowing. The division is left to the caller,
//! who applies it to the weighted sum of the values, and so needs no third pass over the scores.
//! If there are [routines](super::routines), one of them does all this.

use pdc_format::abi::Tile;
use pdc_ir::{DType, Dim, ReduceOp, UnaryOp, Value};

use super::Widths;
use super::routines::{Call, Matcher, Rows};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{Fold, LoopRange};
use crate::schedule::views::{broadcast_index, ravel};

/// The bias is `[batch, heads, queries, keys]`.
pub(super) const HEAD_AXIS: usize = 1;
pub(super) const QUERY_AXIS: usize = 2;

pub(super) struct Softmax {
    pub scores: Rows,
    /// The heads or the queries that the rows are for.
    pub rows: LoopRange,
    /// Which of those two.
    pub row_axis: usize,
    /// The sequence, the head and the query of the first row.
    pub first: [Dim; 3],
    pub keys: Dim,
    pub bias: Option<Value>,
    /// Gets the reciprocal of the sum of each row.
    pub reciprocals: Buffer,
}

impl Softmax {
    /// Turns the scores into softmax's numerators.
    pub fn exponentiate(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, widths: Widths) {
        if !widths.has_routines {
            return self.for_each_row(k, |k, row| self.exponentiate_row(k, evaluator, widths, row));
        }
        let addend = self.bias_in_memory(k, evaluator);
        if addend.is_none() && self.bias.is_some() {
            self.for_each_row(k, |k, row| {
                LoopRange::whole(self.keys).for_vectors(k, widths.fold, |k, key| {
                    self.add_bias(k, evaluator, row, key);
                });
            });
        }
        let call =
            Call::new(Tile::SoftmaxParts, self.scores, self.scores, [self.rows.len(), self.keys]);
        Call { addend, summary: Some(self.reciprocals), ..call }.write(k);
    }

    fn for_each_row(&self, k: &mut KernelBuilder, body: impl FnOnce(&mut KernelBuilder, Dim)) {
        self.rows.for_each(k, |k, row| body(k, row - self.rows.start));
    }

    fn bias_index(&self, row: Dim, key: Dim) -> [Dim; 4] {
        let [sequence, head, query] = self.first;
        let mut index = [sequence, head, query, key];
        index[self.row_axis] = index[self.row_axis] + row;
        index
    }

    /// The rows of the bias, if it is an input with all the keys, which may be broadcast otherwise.
    fn bias_in_memory(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Option<Rows> {
        let body = evaluator.body;
        let bias = self.bias?;
        let stored = Matcher(body).broadcast(bias).unwrap_or(bias);
        let shape = body.shape(stored);
        let input = Matcher(body).input(stored).filter(|_| shape.last() == Some(&self.keys))?;
        let [start, next] = [Dim::ZERO, Dim::ONE].map(|row| {
            let index = self.bias_index(row, Dim::ZERO);
            ravel(&broadcast_index(&index, shape, body.shape(bias)), shape)
        });
        Some(Rows { buffer: evaluator.input(k, input), start, stride: next - start })
    }

    /// Adds any bias to a score, and returns the result.
    fn add_bias(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        row: Dim,
        key: Dim,
    ) -> Var {
        let offset = self.scores.offset(row, key);
        let score = k.load(self.scores.buffer, offset);
        let Some(bias) = self.bias else { return score };
        let bias = evaluator.at(k, bias, &self.bias_index(row, key));
        let score = k.add(score, bias);
        k.store(self.scores.buffer, offset, score);
        score
    }

    fn exponentiate_row(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        widths: Widths,
        row: Dim,
    ) {
        let fold = |op| Fold { op, dtype: DType::F32, outer_lanes: 1 };
        let greatest = fold(ReduceOp::Max).reduce_axis(k, self.keys, widths.fold, &mut |k, key| {
            self.add_bias(k, evaluator, row, key)
        });
        let total = fold(ReduceOp::Sum).reduce_axis(k, self.keys, widths.map, &mut |k, key| {
            let offset = self.scores.offset(row, key);
            let score = k.load(self.scores.buffer, offset);
            let shifted = k.sub(score, greatest);
            let weight = k.unary(UnaryOp::Exp, shifted);
            k.store(self.scores.buffer, offset, weight);
            weight
        });
        // The greatest score contributes 1, so the total is below 1 only if there are no keys.
        // Raising it to 1 then makes the output zero instead of NaN.
        let one = k.constant(DType::F32, 1);
        let total = k.max(total, one);
        let reciprocal = k.div(one, total);
        k.store(self.reciprocals, row, reciprocal);
    }
}
