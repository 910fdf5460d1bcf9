//! Small steps on vectors of `i64`, from which the ragged operations are put together.

use crate::formula::{Formula, of};
use crate::{Builder, DType, Dim, Op, ReduceOp, Result, Span, Type, Value};

/// `0, 1, ..., count - 1`
pub(super) fn range(b: &mut Builder, count: Dim) -> Result<Value> {
    b.iota(&[count], 0)
}

pub(super) fn zeros(b: &mut Builder, count: Dim) -> Result<Value> {
    b.full(&Type::new(DType::I64, [count]), 0)
}

/// Integers in a vector or a column, as an `i64` vector.
pub(super) fn vector(b: &mut Builder, x: Value, what: &str) -> Result<Value> {
    match b.shape(x) {
        &[count] | &[count, Dim::ONE] if b.dtype(x).is_integer() => {
            let x = b.reshape(x, &[count])?;
            b.cast(x, DType::I64)
        }
        _ => Err(b.error(format!("the {what} must be a vector of integers, not {}", b.ty(x)))),
    }
}

pub(super) fn flatten(b: &mut Builder, x: Value) -> Result<Value> {
    b.reshape(x, &[b.ty(x).count()])
}

/// Requires `x` to have `count` rows, and says so in its type.
pub(super) fn with_count(b: &mut Builder, x: Value, count: Dim, message: &str) -> Result<Value> {
    b.size(x, 0)?;
    b.conform(x, &b.ty(x).with_dim(0, count).shape, message)
}

/// Shapes a vector so that each element broadcasts over one row of `like`.
pub(super) fn per_row(b: &mut Builder, vector: Value, like: Value) -> Result<Value> {
    let mut shape = vec![Dim::ONE; b.rank(like)];
    shape[0] = b.shape(vector)[0];
    b.reshape(vector, &shape)
}

pub(super) fn leading(b: &mut Builder, x: Value, count: Dim) -> Result<Value> {
    b.slice(x, 0, Span::new(0, count))
}

pub(super) fn running_sums(b: &mut Builder, x: Value) -> Result<Value> {
    b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[x])
}

/// How often each of `0..count` occurs in a vector.
pub(super) fn histogram(b: &mut Builder, x: Value, count: Dim) -> Result<Value> {
    let zeros = zeros(b, count)?;
    let ones = b.full(&b.ty(x).clone(), 1)?;
    b.scatter(zeros, 0, x, ones, Some(ReduceOp::Sum))
}

/// For each of `0..count`, the last position at which a vector has it.
pub(super) fn inverse(b: &mut Builder, x: Value, count: Dim) -> Result<Value> {
    let zeros = zeros(b, count)?;
    let positions = range(b, b.shape(x)[0])?;
    b.scatter(zeros, 0, x, positions, None)
}

/// A size that the run reads from a tensor with one element.
pub(super) fn size(b: &mut Builder, x: Value) -> Result<Dim> {
    Ok(b.read_sizes(x)?[0])
}

/// The greatest of 0 and the elements of a vector.
pub(super) fn greatest(b: &mut Builder, x: Value) -> Result<Dim> {
    let greatest = b.reduce(ReduceOp::Max, x, &[0])?;
    let greatest = b.relu(greatest)?;
    size(b, greatest)
}

/// The rows that `indices` pick where a condition holds, and `fill` elsewhere. `x` may be empty.
pub(super) fn rows_or(
    b: &mut Builder,
    x: Value,
    is_inside: Formula,
    indices: Value,
    fill: Value,
) -> Result<Value> {
    let count = b.size(x, 0)?;
    let fill = b.broadcast(fill, &b.ty(x).with_dim(0, Dim::ONE).shape)?;
    let extended = b.concat(&[x, fill], 0)?;
    let indices = is_inside.select(indices, count).build(b)?;
    b.gather(extended, 0, indices)
}

/// The row that each index picks, or zeros for a negative one.
pub(super) fn rows_or_zeros(b: &mut Builder, x: Value, indices: Value) -> Result<Value> {
    let zero = b.scalar_like(x, 0);
    rows_or(b, x, of(indices).at_least(0.0), indices, zero)
}
