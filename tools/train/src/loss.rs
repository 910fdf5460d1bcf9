//! Losses. Each function gives one loss for each label, and [`Loss`] takes their mean.

use pdc_ir::formula::{Formula, of};
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, Condition, DType, Dim, Op, ReduceOp, Result, Type, Value};
use pdc_ops::math::{widen, working_type};
use pdc_ops::tensor::search::first_where;
use pdc_ops::tensor::{collapse, collapse_all, pick};
use pdc_ops::training::loss as ops;

use crate::optimiser::setting;

/// What training minimises: the mean of a function of one output and a label.
///
/// Unless a variant says otherwise, the label is a float tensor with the output's shape. The label
/// of a ragged output is ragged too, with the same offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Loss {
    /// [`softmax_cross_entropy`]. The label is `i64`, without the output's last axis.
    CrossEntropy,
    /// [`sigmoid_cross_entropy`], with labels from 0 to 1.
    SigmoidCrossEntropy,
    /// [`squared_error`].
    SquaredError,
    /// [`huber`], with this `delta`.
    Huber { delta: f64 },
    /// [`modified_huber`], with labels of 0 or 1.
    ModifiedHuber,
    /// [`margin_rank`] of the two scores on the output's last axis, with this `margin`. The label
    /// is 1 or -1, without that axis.
    MarginRank { margin: f64 },
    /// [`Ragged::ctc_loss`] with this `blank`, of ragged logits `[frames, classes]` or dense ones
    /// `[sequences, frames, classes]`. The label is a ragged `i64` vector, with offsets of its own.
    Ctc { blank: usize },
    /// The output is the loss, and must be a scalar. There is no label.
    Output,
}

/// Minus the log-probability that the softmax of `logits[..., classes]` gives each of `labels[...]`.
/// A label that is no class fails the run.
pub fn softmax_cross_entropy(b: &mut Builder, logits: Value, labels: Value) -> Result<Value> {
    let classes = b.size(logits, b.rank(logits).max(1) - 1)?;
    require_classes(b, labels, classes)?;
    unchecked_cross_entropy(b, logits, labels)
}

fn unchecked_cross_entropy(b: &mut Builder, logits: Value, labels: Value) -> Result<Value> {
    let shape = b.shape(logits).to_vec();
    let axis = shape.len() - 1;
    let labels = fit(b, labels, &Type::new(DType::I64, shape[..axis].iter().copied()))?;
    let column = b.unsqueeze(labels, axis)?;
    let classes = b.iota(&shape, axis)?;
    let log_probabilities = b.apply(Op::LogSoftmax { axis }, &[logits])?;
    // Unlike a gather, a mask has a gradient that fuses with the softmax's.
    let picked = of(classes).equal(column).select(-of(log_probabilities), 0.0).build(b)?;
    collapse(b, ReduceOp::Sum, picked, &[axis])
}

/// The cross-entropy between the sigmoid of `logits` and the probabilities in `labels`.
pub fn sigmoid_cross_entropy(b: &mut Builder, logits: Value, labels: Value) -> Result<Value> {
    let labels = fit_like(b, labels, logits)?;
    // One test decides both terms, so that their slopes add up rightly at 0.
    let is_negative = of(logits).less(0.0).build(b)?;
    let tail = of(is_negative).select(logits, -of(logits)).exp().log1p();
    (of(is_negative).select(0.0, logits) - of(logits) * labels + tail).build(b)
}

/// `(x - label)^2`
pub fn squared_error(b: &mut Builder, x: Value, labels: Value) -> Result<Value> {
    let labels = fit_like(b, labels, x)?;
    let residual = b.sub(x, labels)?;
    b.mul(residual, residual)
}

/// `r^2 / 2` where the residual `r` is within `delta`, and `delta * (|r| - delta / 2)` beyond.
pub fn huber(b: &mut Builder, x: Value, labels: Value, delta: f64) -> Result<Value> {
    setting::positive("the delta of the Huber loss", delta)?;
    let labels = fit_like(b, labels, x)?;
    ops::huber(b.sub(x, labels)?, delta).build(b)
}

/// With `z = x * (2 * label - 1)`: `-4z` below -1, `(1 - z)^2` up to 1, and 0 from there.
pub fn modified_huber(b: &mut Builder, x: Value, labels: Value) -> Result<Value> {
    let labels = fit_like(b, labels, x)?;
    ops::modified_huber(ops::agreement(x, labels).build(b)?).build(b)
}

/// `max(0, margin - label * (first - second))`: a label of 1 ranks `first` higher, and -1 `second`.
pub fn margin_rank(
    b: &mut Builder,
    [first, second]: [Value; 2],
    labels: Value,
    margin: f64,
) -> Result<Value> {
    setting::not_negative("the margin", margin)?;
    let lead = b.sub(first, second)?;
    let labels = fit_like(b, labels, lead)?;
    ops::hinge(of(labels) * lead, margin).build(b)
}

/// The mean of all elements, as a scalar.
pub fn mean(b: &mut Builder, x: Value) -> Result<Value> {
    let mean = b.mean(x, &Vec::from_iter(0..b.rank(x)))?;
    b.reshape(mean, &[])
}

/// Like [`mean`], but 0 if there are no elements.
fn mean_or_zero(b: &mut Builder, x: Value) -> Result<Value> {
    let count = b.ty(x).count();
    let sum = collapse_all(b, ReduceOp::Sum, x)?;
    (of(sum) / of(count).max(1.0)).build(b)
}

/// Labels never broadcast: `[n]` against `[n, 1]` would quietly compare every pair.
fn fit(b: &mut Builder, labels: Value, ty: &Type) -> Result<Value> {
    let message = format!("the labels are {}, but the loss needs {ty}", b.ty(labels));
    let labels = b.conform(labels, &ty.shape, &message)?;
    b.cast(labels, ty.dtype)
}

fn fit_like(b: &mut Builder, labels: Value, like: Value) -> Result<Value> {
    fit(b, labels, &b.ty(like).clone())
}

/// The least or greatest of 0 and the elements of an `i64` tensor, as a symbol that errors show.
fn extreme(b: &mut Builder, x: Value, op: ReduceOp, name: &str) -> Result<Dim> {
    let found = b.reduce(op, x, &Vec::from_iter(0..b.rank(x)))?;
    let found = b.reshape(found, &[Dim::ONE])?;
    let zero = b.scalar(DType::I64, 0);
    let found = b.binary(op.binary(), found, zero)?;
    let symbol = b.fresh_symbol(name, i64::MIN, i64::MAX);
    b.push(Op::Bind(vec![symbol]), &[found])?;
    Ok(symbol.into())
}

/// Fails the run, before any node that is added later, unless each label is in `0..classes`.
pub(crate) fn require_classes(b: &mut Builder, labels: Value, classes: Dim) -> Result<()> {
    if !b.dtype(labels).is_integer() {
        return Err(b.error(format!("class labels must be integers, not {}", b.ty(labels))));
    }
    let labels = b.cast(labels, DType::I64)?;
    let message = format!("a label is out of range: the classes are 0 to {}", classes - 1);
    let least = extreme(b, labels, ReduceOp::Min, "least_label")?;
    b.require(Condition::at_most(0, least), &message)?;
    let greatest = extreme(b, labels, ReduceOp::Max, "greatest_label")?;
    b.require(Condition::at_most(greatest, classes - 1), message)
}

fn require_labels(b: &mut Builder, is_valid: Formula, range: &str) -> Result<()> {
    b.require_all(is_valid, "position", &format!("a label is out of range: it must be {range}"))
}

impl Loss {
    /// How many levels of offsets the label has, if the output has so many.
    pub(crate) fn label_levels(self, levels: usize) -> usize {
        if matches!(self, Loss::Ctc { .. }) { levels.max(1) } else { levels }
    }

    /// The type of the label for an output of this type and so many `levels`, if there is a label.
    pub(crate) fn label_type(self, output: &Type, levels: usize) -> Result<Option<Type>> {
        let refuse =
            |need: &str| Err(setting::refusal(format!("{need}, but the output is {output}")));
        if !output.dtype.is_float() {
            return refuse("a loss needs floats");
        }
        let dtype = working_type(output.dtype);
        let without_last = |dtype, rest: &[Dim]| Ok(Some(Type::new(dtype, rest.iter().copied())));
        match (self, output.shape.split_last()) {
            (Loss::Output, _) if output.count() == Dim::ONE => Ok(None),
            (Loss::Output, _) => refuse("the loss must be a scalar"),
            (Loss::CrossEntropy, Some((classes, rest))) if classes.at_most(1) != Some(true) => {
                without_last(DType::I64, rest)
            }
            (Loss::CrossEntropy, _) => {
                refuse("cross-entropy needs 2 or more classes on the last axis")
            }
            (Loss::MarginRank { .. }, Some((&scores, rest))) if scores == 2.into() => {
                without_last(dtype, rest)
            }
            (Loss::MarginRank { .. }, _) => refuse("ranking needs 2 scores on the last axis"),
            (Loss::Ctc { .. }, _) if output.rank() + levels.min(1) == 3 => {
                // No input has this size, so the label gets one of its own.
                without_last(DType::I64, &[Dim::named("@labelled")])
            }
            (Loss::Ctc { .. }, _) => {
                refuse("CTC needs a ragged [frames, classes], or [sequences, frames, classes]")
            }
            _ => Ok(Some(output.with_dtype(dtype))),
        }
    }

    /// Fails the run on a label that the loss has no meaning for.
    pub(crate) fn check_labels(self, b: &mut Builder, labels: Value, output: &Type) -> Result<()> {
        let is = |value: f64| of(labels).equal(value);
        match self {
            Loss::CrossEntropy => require_classes(b, labels, output.shape[output.rank() - 1]),
            Loss::SigmoidCrossEntropy => {
                require_labels(b, of(labels).at_least(0.0) & of(labels).at_most(1.0), "from 0 to 1")
            }
            Loss::ModifiedHuber => require_labels(b, is(0.0) | is(1.0), "0 or 1"),
            Loss::MarginRank { .. } => require_labels(b, is(1.0) | is(-1.0), "1 or -1"),
            // CTC checks its labels against the lengths of the output.
            Loss::SquaredError | Loss::Huber { .. } | Loss::Ctc { .. } | Loss::Output => Ok(()),
        }
    }

    /// The mean loss and, for a loss that classifies, the share of labels that are predicted.
    pub(crate) fn measure(
        self,
        b: &mut Builder,
        output: &Ragged,
        labels: Option<&Ragged>,
    ) -> Result<(Value, Option<Value>)> {
        let x = widen(b, output.rows)?;
        let Some(ragged) = labels else { return Ok((b.reshape(x, &[])?, None)) };
        let shares_offsets = !output.offsets.is_empty() && !matches!(self, Loss::Ctc { .. });
        let labels = if shares_offsets { output.align(b, ragged)? } else { ragged.rows };
        let same_side = || of(x).greater(0.0).equal(of(labels).greater(0.5));
        let (losses, is_right) = match self {
            Loss::CrossEntropy => {
                let losses = unchecked_cross_entropy(b, x, labels)?;
                (losses, Some(of(arg_max(b, x)?).equal(labels)))
            }
            Loss::SigmoidCrossEntropy => (sigmoid_cross_entropy(b, x, labels)?, Some(same_side())),
            Loss::ModifiedHuber => (modified_huber(b, x, labels)?, Some(same_side())),
            Loss::MarginRank { margin } => {
                let axis = b.rank(x) - 1;
                let scores = [pick(b, x, axis, 0)?, pick(b, x, axis, 1)?];
                let is_right = ((of(scores[0]) - scores[1]) * labels).greater(0.0);
                (margin_rank(b, scores, labels, margin)?, Some(is_right))
            }
            Loss::Huber { delta } => (huber(b, x, labels, delta)?, None),
            Loss::SquaredError => (squared_error(b, x, labels)?, None),
            Loss::Ctc { blank } => {
                (frames(b, output.with_rows(x))?.ctc_loss(b, ragged, blank)?, None)
            }
            Loss::Output => (x, None),
        };
        let is_right = is_right.map(|is_right| is_right.cast(DType::F32).build(b)).transpose()?;
        // All the sequences of a batch may be empty.
        let average = if shares_offsets { mean_or_zero } else { mean };
        Ok((average(b, losses)?, is_right.map(|is_right| average(b, is_right)).transpose()?))
    }
}

/// Dense logits are sequences of one length.
fn frames(b: &mut Builder, logits: Ragged) -> Result<Ragged> {
    let &[sequences, length, classes] = b.shape(logits.rows) else { return Ok(logits) };
    let offsets = (of(b.iota(&[sequences + 1], 0)?) * length).build(b)?;
    Ok(Ragged::new(b.reshape(logits.rows, &[sequences * length, classes])?, [offsets]))
}

/// The first position of the greatest element along the last axis. A row with a NaN has none, and
/// so matches no label.
fn arg_max(b: &mut Builder, x: Value) -> Result<Value> {
    let shape = b.shape(x).to_vec();
    let axis = b.rank(x) - 1;
    let greatest = b.reduce(ReduceOp::Max, x, &[axis])?;
    let positions = b.iota(&shape, axis)?;
    let first = first_where(b, of(x).equal(greatest), positions, axis)?;
    b.squeeze(first, &[axis])
}
