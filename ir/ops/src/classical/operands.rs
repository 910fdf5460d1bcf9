//! A model's input and its parameters, as values whose shapes fit.

use pdc_ir::{Builder, DType, Dim, Result, Tensor, Value};

use crate::tensor::{shaped, sizes};

/// `x` as a matrix of `dtype`, with a row for each sample.
pub(super) fn samples(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let x = if b.rank(x) == 1 { b.unsqueeze(x, 0)? } else { x };
    sizes::<2>(b, x, "the input")?;
    b.cast(x, dtype)
}

/// The samples `x`, which must have so many features.
pub(super) fn with_features(b: &mut Builder, x: Value, features: Dim) -> Result<Value> {
    shaped(b, x, &[b.shape(x)[0], features], "the input")
}

/// Numbers as an `f32` matrix of so many rows. `role` names them in the error.
pub(super) fn matrix(b: &mut Builder, numbers: &[f64], rows: usize, role: &str) -> Result<Value> {
    if rows == 0 || numbers.is_empty() || !numbers.len().is_multiple_of(rows) {
        return Err(b.error(format!("{} {role} do not fill {rows} rows", numbers.len())));
    }
    Ok(b.constant(Tensor::new(&[rows, numbers.len() / rows], numbers)?.cast(DType::F32)))
}

/// Numbers as a vector of the type of `x`, with one for each position on its last axis.
pub(super) fn per_column(b: &mut Builder, numbers: &Tensor, x: Value, role: &str) -> Result<Value> {
    let count = numbers.count();
    let columns = b.size(x, b.rank(x).saturating_sub(1))?;
    let message = format!("there are {count} {role} for {columns} columns");
    b.require_equal(columns, count.into(), &message)?;
    let vector = b.constant(numbers.cast(b.dtype(x)));
    b.reshape(vector, &[columns])
}

/// Adds a number to each column of `x`, unless there are none.
pub(super) fn add_per_column(
    b: &mut Builder,
    x: Value,
    numbers: &[f64],
    role: &str,
) -> Result<Value> {
    if numbers.is_empty() {
        return Ok(x);
    }
    let numbers = per_column(b, &Tensor::vector(numbers), x, role)?;
    b.add(x, numbers)
}

/// The dot product of each row of `x` with each row of `vectors`.
pub(super) fn dot_products(b: &mut Builder, x: Value, vectors: Value) -> Result<Value> {
    let x = with_features(b, x, b.shape(vectors)[1])?;
    let columns = b.transpose(vectors, &[1, 0])?;
    b.matmul(x, columns)
}
