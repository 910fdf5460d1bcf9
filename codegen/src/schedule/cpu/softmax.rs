//! The softmax of one query's scores, which both schedules of attention hold in scratch memory.

use pdc_ir::{DType, Dim, ReduceOp, UnaryOp};

use super::Widths;
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::loops::Fold;

/// Turns the scores from `start` on into softmax's numerators, after adding each key's `bias`, if
/// any. It gives the reciprocal of their sum, to be applied to the result.
pub(super) fn exponentiate(
    k: &mut KernelBuilder,
    widths: Widths,
    (scores, start): (Buffer, Dim),
    keys: Dim,
    mut bias: impl FnMut(&mut KernelBuilder, Dim) -> Option<Var>,
) -> Var {
    let fold = |op| Fold { op, dtype: DType::F32, outer_lanes: 1 };
    let greatest = fold(ReduceOp::Max).along(k, keys, widths.fold, &mut |k, key| {
        let mut score = k.load(scores, start + key);
        if let Some(bias) = bias(k, key) {
            score = k.add(score, bias);
            k.store(scores, start + key, score);
        }
        score
    });
    let total = fold(ReduceOp::Sum).along(k, keys, widths.map, &mut |k, key| {
        let score = k.load(scores, start + key);
        let shifted = k.sub(score, greatest);
        let weight = k.unary(UnaryOp::Exp, shifted);
        k.store(scores, start + key, weight);
        weight
    });
    // The greatest score gives 1, so this changes only the empty sum, whose result is zeros.
    let one = k.constant(DType::F32, 1);
    let total = k.max(total, one);
    k.div(one, total)
}
