//! Losses.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Value};

use crate::math::widen;
use crate::tensor::{collapse_all, image_sizes, require_all, serial_numbers, shaped};

/// How the losses of single labels combine.
#[derive(Clone, Copy)]
pub enum Reduction {
    /// They stay apart.
    None,
    /// Their sum.
    Sum,
    /// The sum over that of the labels' weights.
    Mean,
}

/// The true classes, and how much each counts.
#[derive(Clone, Copy)]
pub struct Labels {
    /// Integers `[n, positions...]`.
    pub classes: Value,
    /// A weight for each class.
    pub weights: Option<Value>,
    /// A label that counts for nothing, which need not be a class.
    pub ignored: Option<i64>,
}

/// Minus the weighted element of `log_probabilities[n, classes, positions...]` that each label picks.
pub fn negative_log_likelihood(
    b: &mut Builder,
    log_probabilities: Value,
    labels: Labels,
    reduction: Reduction,
) -> Result<Value> {
    let (batch, class_count, positions) = image_sizes(b, log_probabilities)?;
    let shape = [&[batch], &positions[..]].concat();
    let wide = widen(b, log_probabilities)?;
    let dtype = b.dtype(wide);

    let classes = shaped(b, labels.classes, &shape, "the labels")?;
    let classes = b.cast(classes, DType::I64)?;
    let is_ignored = match labels.ignored {
        Some(ignored) => of(classes).equal(Dim::from(ignored)).build(b)?,
        None => b.scalar(DType::Bool, false),
    };
    let classes = of(is_ignored).select(0.0, classes).build(b)?;
    let is_class = of(classes).at_least(0.0) & of(classes).less(class_count);
    require_all(b, is_class, "a label is not one of the classes")?;

    let rows = b.move_axis(wide, 1, shape.len())?;
    let rows = b.reshape(rows, &[b.ty(rows).count()])?;
    let places = (of(serial_numbers(b, &shape)?) * class_count + classes).build(b)?;
    let picked = b.gather(rows, 0, places)?;
    let weights = match labels.weights {
        Some(weights) => {
            let weights = shaped(b, weights, &[class_count], "the weights")?;
            b.gather(weights, 0, classes)?
        }
        None => b.full(&b.ty(picked).clone(), 1)?,
    };
    let weights = of(is_ignored).select(0.0, weights).cast(dtype).build(b)?;
    let losses = of(is_ignored).select(0.0, -of(picked) * weights).build(b)?;
    let loss = match reduction {
        Reduction::None => of(losses),
        Reduction::Sum => of(collapse_all(b, ReduceOp::Sum, losses)?),
        Reduction::Mean => {
            of(collapse_all(b, ReduceOp::Sum, losses)?) / collapse_all(b, ReduceOp::Sum, weights)?
        }
    };
    loss.cast(b.dtype(log_probabilities)).build(b)
}

/// `r^2 / 2` where the residual `r` is within `delta`, and `delta * (|r| - delta / 2)` beyond.
pub fn huber(residual: Value, delta: f64) -> Formula {
    let near = of(residual) * residual * 0.5;
    let far = (of(residual).abs() - delta / 2.0) * delta;
    of(residual).abs().at_most(delta).select(near, far)
}

/// The scores, with their signs flipped where a label is 0 and not 1.
pub fn agreement(scores: Value, labels: Value) -> Formula {
    of(scores) * (of(labels) * 2.0 - 1.0)
}

/// `max(0, margin - lead)`: by how much a lead falls short of a margin.
pub fn hinge(lead: impl Into<Formula>, margin: f64) -> Formula {
    (margin - of(lead)).max(0.0)
}

/// Of an [`agreement`] `z`: `-4z` below -1, `(1 - z)^2` up to 1, and 0 from there.
pub fn modified_huber(z: Value) -> Formula {
    of(z).less(-1.0).select(of(z) * -4.0, hinge(z, 1.0) * hinge(z, 1.0))
}
