//! Small steps that most neural-network layers share.

use pdc_ir::{Builder, Condition, DType, Dim, ReduceOp, Result, Span, Value};

use super::formula::{Formula, of};

/// The float type that a layer computes in: its intermediate values overflow or drown in 16 bits.
pub fn working_type(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// `x` in its [`working_type`].
pub fn widen(b: &mut Builder, x: Value) -> Result<Value> {
    b.cast(x, working_type(b.dtype(x)))
}

/// The sizes of `x`, which must have `N` axes. `role` names it in the error.
pub fn sizes<const N: usize>(b: &Builder, x: Value, role: &str) -> Result<[Dim; N]> {
    let wrong_rank = |_| b.error(format!("{role} must have {N} axes, but is {}", b.ty(x)));
    b.shape(x).try_into().map_err(wrong_rank)
}

/// Requires `x` to have a shape, and restates its type in those terms.
pub fn shaped(b: &mut Builder, x: Value, shape: &[Dim], role: &str) -> Result<Value> {
    let message = format!("{role} must have the shape {shape:?}, but is {}", b.ty(x));
    b.conform(x, shape, &message)
}

/// The sizes of `x[n, channels, spatial...]`.
pub fn image_sizes(b: &Builder, x: Value) -> Result<(Dim, Dim, Vec<Dim>)> {
    match b.shape(x) {
        [batch, channels, spatial @ ..] => Ok((*batch, *channels, spatial.to_vec())),
        _ => Err(b.error(format!("{} has no batch and channel axes", b.ty(x)))),
    }
}

/// The shape of a rank that has `size` on one axis and 1 on the others.
pub fn line(rank: usize, axis: usize, size: Dim) -> Vec<Dim> {
    (0..rank).map(|other| if other == axis { size } else { Dim::ONE }).collect()
}

/// `0, 1, ...` along one axis of a tensor of the given rank, as `i64`.
pub fn positions(b: &mut Builder, rank: usize, axis: usize, size: Dim) -> Result<Value> {
    b.iota(&line(rank, axis, size), axis)
}

/// The row-major position of each element of a shape.
pub fn serial_numbers(b: &mut Builder, shape: &[Dim]) -> Result<Value> {
    let numbers = b.iota(&[shape.iter().product()], 0)?;
    b.reshape(numbers, shape)
}

/// A vector with an element for each position on one axis of `x`, shaped to broadcast against it.
pub fn along(b: &mut Builder, vector: Value, x: Value, axis: usize) -> Result<Value> {
    let size = b.size(x, axis)?;
    let message = format!("{} does not fit axis {axis} of {}", b.ty(vector), b.ty(x));
    let vector = b.conform(vector, &[size], &message)?;
    b.reshape(vector, &line(b.rank(x), axis, size))
}

/// Adds a vector, if there is one, along an axis of `x`.
pub fn add_bias(b: &mut Builder, x: Value, bias: Option<Value>, axis: usize) -> Result<Value> {
    let Some(bias) = bias else { return Ok(x) };
    let bias = along(b, bias, x, axis)?;
    b.add(x, bias)
}

/// `operand` repeated to the shape of `x`, which it may not enlarge.
pub fn broadcast_like(b: &mut Builder, operand: Value, x: Value) -> Result<Value> {
    let shape = b.shape(x).to_vec();
    b.broadcast(operand, &shape)
}

/// Position `index` of an axis, without that axis.
pub fn pick(b: &mut Builder, x: Value, axis: usize, index: usize) -> Result<Value> {
    let slice = b.slice(x, axis, Span::new(index, 1))?;
    b.squeeze(slice, &[axis])
}

/// Cuts an axis into consecutive parts, which must fill it.
pub fn parts<const N: usize>(
    b: &mut Builder,
    x: Value,
    axis: usize,
    lengths: [Dim; N],
) -> Result<[Value; N]> {
    let message = format!("cannot cut axis {axis} of {} into {lengths:?}", b.ty(x));
    b.require_equal(b.size(x, axis)?, lengths.into_iter().sum(), &message)?;
    let mut parts = [x; N];
    let mut start = Dim::ZERO;
    for (part, length) in parts.iter_mut().zip(lengths) {
        *part = b.slice(x, axis, Span::new(start, length))?;
        start = start + length;
    }
    Ok(parts)
}

/// Joins values along a new axis.
pub fn stack(b: &mut Builder, values: &[Value], axis: usize) -> Result<Value> {
    let parts: Result<Vec<_>> = values.iter().map(|&value| b.unsqueeze(value, axis)).collect();
    b.concat(&parts?, axis)
}

/// Combines along `axes`, and removes them.
pub fn collapse(b: &mut Builder, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
    let reduced = b.reduce(op, x, axes)?;
    b.squeeze(reduced, axes)
}

/// Combines all elements into a scalar.
pub fn collapse_all(b: &mut Builder, op: ReduceOp, x: Value) -> Result<Value> {
    collapse(b, op, x, &Vec::from_iter(0..b.rank(x)))
}

/// The greatest of some whole numbers, or 0 if that is more, as a size.
pub fn greatest_size(b: &mut Builder, numbers: Formula) -> Result<Dim> {
    let numbers = numbers.cast(DType::I64).build(b)?;
    let greatest = collapse_all(b, ReduceOp::Max, numbers)?;
    let size = of(greatest).max(0.0).build(b)?;
    Ok(b.read_sizes(size)?[0])
}

/// Fails with `message`, now or at run time, unless a condition on data holds everywhere.
pub fn require_all(b: &mut Builder, condition: Formula, message: &str) -> Result<()> {
    let failed = greatest_size(b, !condition)?;
    b.require(Condition::equal(failed, 0), message)
}
