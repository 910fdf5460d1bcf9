//! The steps that prepare features for a model.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Scalar, Tensor, Value};

use super::lookup::look_up;
use super::operands::{per_column, samples};
use crate::math::{is_nan, widen};
use crate::tensor::to_matrix;

/// One number for each feature of `x`, or one for them all.
fn per_feature(b: &mut Builder, numbers: &Tensor, x: Value, role: &str) -> Result<Value> {
    match numbers.count() {
        1 => Ok(b.scalar_like(x, numbers.get(0))),
        _ => per_column(b, numbers, x, role),
    }
}

/// `(x - offsets) * scales`, as `f32`. Each has a number for every feature, or one for all.
pub fn standardise(b: &mut Builder, x: Value, offsets: &[f64], scales: &[f64]) -> Result<Value> {
    let x = widen(b, x)?;
    let offsets = per_feature(b, &Tensor::vector(offsets), x, "offsets")?;
    let scales = per_feature(b, &Tensor::vector(scales), x, "scales")?;
    ((of(x) - offsets) * scales).cast(DType::F32).build(b)
}

/// Replaces the elements that are `missing`, which may be NaN. There is a replacement for every
/// feature, or one for all.
pub fn impute(b: &mut Builder, x: Value, missing: Scalar, replacements: &Tensor) -> Result<Value> {
    let replacements = per_feature(b, replacements, x, "replacements")?;
    let is_missing = match missing.to_f64().is_nan() {
        true => is_nan(x),
        false => of(x).equal(b.scalar_like(x, missing)),
    };
    is_missing.select(replacements, x).build(b)
}

/// The size of a row.
#[derive(Clone, Copy)]
pub enum RowNorm {
    /// Its greatest element, with its sign.
    Max,
    /// The sum of its magnitudes.
    L1,
    /// Its length.
    L2,
}

/// Divides each row by its size, unless that is 0. The result is `f32`.
pub fn normalise(b: &mut Builder, x: Value, norm: RowNorm) -> Result<Value> {
    let rows = samples(b, x, DType::F32)?;
    let size = match norm {
        RowNorm::Max => b.reduce(ReduceOp::Max, rows, &[1])?,
        RowNorm::L1 => {
            let magnitudes = of(rows).abs().build(b)?;
            b.reduce(ReduceOp::Sum, magnitudes, &[1])?
        }
        RowNorm::L2 => {
            let squares = b.mul(rows, rows)?;
            of(b.reduce(ReduceOp::Sum, squares, &[1])?).sqrt().build(b)?
        }
    };
    let normalised = (of(rows) / of(size).equal(0.0).select(1.0, size)).build(b)?;
    let shape = b.shape(x).to_vec();
    b.reshape(normalised, &shape)
}

/// Adds an `f32` axis that has 1 at each element's category, and 0 at the others. Floats are
/// rounded toward zero. An element of no category fails the run unless `allows_unknown`.
pub fn one_hot(
    b: &mut Builder,
    x: Value,
    categories: &[i64],
    allows_unknown: bool,
) -> Result<Value> {
    let numbers = Tensor::from_fn(DType::I32, &[categories.len()], |at| (at as i64).into());
    let integers = b.cast(x, DType::I64)?;
    let mut number = look_up(b, integers, &Tensor::vector(categories), &numbers, (-1).into())?;
    if b.dtype(x).is_float() {
        // The cast has made it 0.
        number = is_nan(x).select(-1.0, number).build(b)?;
    }
    if !allows_unknown {
        b.require_all(of(number).at_least(0.0), "element", "an element is in no category")?;
    }
    let number = b.unsqueeze(number, b.rank(x))?;
    of(number).equal(b.constant(numbers)).cast(DType::F32).build(b)
}

/// Joins the features of several inputs, as `f32[rows, features]`. Each is first cut, or padded
/// with zeros, to its width.
pub fn join_features(b: &mut Builder, inputs: &[Value], widths: &[usize]) -> Result<Value> {
    if inputs.len() != widths.len() {
        return Err(b.error(format!("{} inputs have {} widths", inputs.len(), widths.len())));
    }
    let mut parts = Vec::new();
    for (&x, &width) in inputs.iter().zip(widths) {
        let x = if b.rank(x) > 2 { to_matrix(b, x, 1)? } else { x };
        let x = samples(b, x, DType::F32)?;
        parts.push(b.pad_axis(x, 1, Dim::ZERO, Dim::from(width) - b.shape(x)[1])?);
    }
    b.concat(&parts, 1)
}
