//! Turning a model's raw scores into probabilities and labels.

use std::f64::consts::{PI, SQRT_2};

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Op, ReduceOp, Result, Tensor, Value};

use crate::math::log;
use crate::tensor::flatten;
use crate::tensor::search::arg_extreme;

/// A score that is no further from 0 than this counts as absent.
const ABSENT_SCORE: f64 = 1e-7;

/// The constant in Winitzki's approximation of the inverse error function.
const WINITZKI: f64 = 0.147;

/// What a classifier gives.
pub struct Classified {
    /// The `i64` label of each row.
    pub labels: Value,
    /// `f32[rows, scores]`
    pub scores: Value,
}

/// A function of each row of scores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    /// The scores as they are.
    Identity,
    /// Their softmax.
    Softmax,
    /// The sigmoid of each.
    Logistic,
    /// The softmax of those that are not zero.
    SoftmaxOfNonzero,
    /// The normal quantile of each, to about three digits.
    Probit,
}

impl Transform {
    /// Transforms `scores[rows, columns]`.
    pub fn apply(self, b: &mut Builder, scores: Value) -> Result<Value> {
        match self {
            Transform::Identity => Ok(scores),
            Transform::Softmax => b.apply(Op::Softmax { axis: 1 }, &[scores]),
            Transform::Logistic => of(scores).sigmoid().build(b),
            Transform::SoftmaxOfNonzero => {
                let is_absent = of(scores).abs().at_most(ABSENT_SCORE);
                let present = is_absent.select(f64::NEG_INFINITY, scores).build(b)?;
                Transform::Softmax.apply(b, present)
            }
            Transform::Probit => probit(b, scores),
        }
    }

    /// The scores of two classes, from `score[rows, 1]` of the second. The first gets the rest of a
    /// probability, or the negation of a margin. A softmax is not applied.
    pub(super) fn of_two_classes(
        self,
        b: &mut Builder,
        score: Value,
        is_probability: bool,
    ) -> Result<Value> {
        let (transform, is_probability) = match self {
            Transform::Logistic => (self, false),
            Transform::Probit => (self, true),
            _ => (Transform::Identity, is_probability),
        };
        let first = if is_probability { 1.0 - of(score) } else { -of(score) };
        let is_first = of(b.iota(&[2.into()], 0)?).equal(0.0);
        let both = is_first.select(first, score).build(b)?;
        transform.apply(b, both)
    }
}

/// The approximation is the one by which other runtimes define this transform.
fn probit(b: &mut Builder, probability: Value) -> Result<Value> {
    let centred = (of(probability) * 2.0 - 1.0).build(b)?;
    let logarithm = log((1.0 - of(centred)) * (1.0 + of(centred))).build(b)?;
    let middle = (of(logarithm) * 0.5 + 2.0 / (PI * WINITZKI)).build(b)?;
    let root = (of(middle) * middle - of(logarithm) / WINITZKI).sqrt();
    let size = ((root - middle).max(0.0).sqrt() * SQRT_2).build(b)?;
    of(centred).less(0.0).select(-of(size), size).build(b)
}

/// The label of the first greatest score in each row.
pub(super) fn best_label(b: &mut Builder, scores: Value, labels: &[i64]) -> Result<Value> {
    let columns = b.shape(scores)[1];
    let message = format!("there are {} labels for {columns} scores", labels.len());
    b.require_equal(columns, labels.len().into(), &message)?;
    let best = arg_extreme(b, scores, 1, ReduceOp::Max, false)?;
    let best = flatten(b, best)?;
    let labels = b.constant(Tensor::vector(labels));
    b.gather(labels, 0, best)
}

/// The second label where `score[rows, 1]` is above the threshold, and elsewhere the first.
pub(super) fn either_label(
    b: &mut Builder,
    score: Value,
    threshold: f64,
    labels: [i64; 2],
) -> Result<Value> {
    let score = flatten(b, score)?;
    let [first, second] = labels.map(|label| b.scalar(DType::I64, label));
    of(score).greater(threshold).select(second, first).build(b)
}
