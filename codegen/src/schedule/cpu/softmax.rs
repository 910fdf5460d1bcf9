//! The softmax of one query's scores, which both schedules of attention hold in scratch memory.
//!
//! ```text
//! for key:  scores[key] += bias[key];  greatest = max(greatest, scores[key])
//! for key:  scores[key] = exp(scores[key] - greatest);  total += scores[key]
//! return 1 / total
//! ```
//!
//! Subtracting the greatest score keeps `exp` from overflowing. The division is left to the caller,
//! who applies it to the weighted sum of the values, and so needs no third pass over the scores.

use pdc_ir::{DType, Dim, ReduceOp, UnaryOp};

use super::Widths;
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::loops::Fold;

/// Turns the `keys` scores from `start` on into softmax's numerators, after adding each key's
/// `bias`, if there is one. Returns the reciprocal of their sum.
pub(super) fn exponentiate(
    k: &mut KernelBuilder,
    widths: Widths,
    scores: Buffer,
    start: Dim,
    keys: Dim,
    mut bias: impl FnMut(&mut KernelBuilder, Dim) -> Option<Var>,
) -> Var {
    let fold = |op| Fold { op, dtype: DType::F32, outer_lanes: 1 };
    let greatest = fold(ReduceOp::Max).reduce_axis(k, keys, widths.fold, &mut |k, key| {
        let mut score = k.load(scores, start + key);
        if let Some(bias) = bias(k, key) {
            score = k.add(score, bias);
            k.store(scores, start + key, score);
        }
        score
    });
    let total = fold(ReduceOp::Sum).reduce_axis(k, keys, widths.map, &mut |k, key| {
        let score = k.load(scores, start + key);
        let shifted = k.sub(score, greatest);
        let weight = k.unary(UnaryOp::Exp, shifted);
        k.store(scores, start + key, weight);
        weight
    });
    // The greatest score contributes 1, so the total is below 1 only if there are no keys. Raising
    // it to 1 then makes the output zero instead of NaN.
    let one = k.constant(DType::F32, 1);
    let total = k.max(total, one);
    k.div(one, total)
}
