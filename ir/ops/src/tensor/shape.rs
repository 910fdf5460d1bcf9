//! Checking shapes, and shaping values so that they broadcast.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Condition, DType, Dim, Result, Value};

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

/// The same as `i32`, of which a vector holds several. The size must fit that type.
pub fn narrow_positions(b: &mut Builder, rank: usize, axis: usize, size: Dim) -> Result<Value> {
    let fits = Condition::at_most(size, i64::from(i32::MAX));
    b.require(fits, format!("axis {axis} has 2^31 elements or more"))?;
    let positions = positions(b, rank, axis, size)?;
    b.cast(positions, DType::I32)
}

/// For a matrix, each element's column, and the column at which a diagonal crosses its row. The main
/// diagonal has an `offset` of 0. A crossing that is outside the matrix is just outside.
pub fn columns_and_diagonal(
    b: &mut Builder,
    [rows, columns]: [Dim; 2],
    offset: Formula,
) -> Result<[Value; 2]> {
    let rows_down = of(positions(b, 2, 0, rows)?);
    let offset = offset.cast(DType::I64).clamp(-rows, columns);
    let crossing = (rows_down + offset).clamp(-1.0, columns).cast(DType::I32).build(b)?;
    Ok([narrow_positions(b, 2, 1, columns)?, crossing])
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
