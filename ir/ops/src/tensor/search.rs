//! Finding elements by their values.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Condition, DType, Dim, Op, ReduceOp, Result, Span, Type, Value};

use super::indexing::take_along;
use super::lists::{flatten, read_size};
use super::reduce::collapse;
use super::shape::narrow_positions;
use super::slice::stack;
use crate::loops::repeat;
use crate::math::is_nan;

/// The position of the first, or the last, least or greatest element along an axis, which keeps
/// size 1. A NaN wins over any number.
pub fn arg_extreme(
    b: &mut Builder,
    x: Value,
    axis: usize,
    op: ReduceOp,
    last: bool,
) -> Result<Value> {
    let length = b.size(x, axis)?;
    let best = b.reduce(op, x, &[axis])?;
    let needed = Condition::at_most(b.ty(best).count().min(1), length);
    b.require(needed, format!("axis {axis} of {} has no element to choose", b.ty(x)))?;
    let mut wins = of(x).equal(best);
    if b.dtype(x).is_float() {
        wins = wins | is_nan(x);
    }
    let position = of(narrow_positions(b, b.rank(x), axis, length)?);
    let (loser, choose) =
        if last { (Dim::ZERO, ReduceOp::Max) } else { (length - 1, ReduceOp::Min) };
    let candidates = wins.select(position, loser).build(b)?;
    let chosen = b.reduce(choose, candidates, &[axis])?;
    b.cast(chosen, DType::I64)
}

/// Whether `x` is the element that a maximum took, which is a NaN if it met one.
pub(crate) fn attains(x: Value, greatest: Value) -> Formula {
    of(x).equal(greatest) | is_nan(x)
}

/// The first position along an axis at which a condition holds, or the size of the axis if there is
/// none. `positions` numbers that axis, which keeps size 1.
pub fn first_where(
    b: &mut Builder,
    holds: Formula,
    positions: Value,
    axis: usize,
) -> Result<Value> {
    let candidates = holds.select(positions, b.size(positions, axis)?).build(b)?;
    b.reduce(ReduceOp::Min, candidates, &[axis])
}

/// The least of the `numbers` at which a condition holds, along `axes`, which are removed.
pub(crate) fn least_where(
    b: &mut Builder,
    holds: Formula,
    numbers: Value,
    axes: &[usize],
) -> Result<Value> {
    let nowhere = b.scalar(DType::I64, i64::MAX);
    let candidates = holds.select(numbers, nowhere).build(b)?;
    collapse(b, ReduceOp::Min, candidates, axes)
}

/// The `count` greatest or least elements along an axis, in order, and their positions.
pub fn top_k(
    b: &mut Builder,
    x: Value,
    axis: usize,
    count: Dim,
    greatest: bool,
) -> Result<[Value; 2]> {
    let message = format!("axis {axis} of {} does not have {count} elements", b.ty(x));
    b.require(Condition::at_most(count, b.size(x, axis)?), message)?;
    let order = b.apply(Op::ArgSort { axis, descending: greatest }, &[x])?;
    let indices = b.slice(order, axis, Span::new(0, count))?;
    Ok([take_along(b, x, axis, indices)?, indices])
}

/// The row-major positions of the elements that are not zero.
pub fn nonzero_positions(b: &mut Builder, x: Value) -> Result<Value> {
    let flat = flatten(b, x)?;
    let is_set = b.cast(flat, DType::Bool)?;
    let ones = b.cast(is_set, DType::I64)?;
    let total = b.reduce(ReduceOp::Sum, ones, &[0])?;
    let count = read_size(b, total)?;
    // Counting from 1 leaves slot 0 for all the others to write to.
    let counted = b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[ones])?;
    let slots = b.mul(counted, ones)?;
    let empty = b.full(&Type::new(DType::I64, [count + 1]), 0)?;
    let all = b.iota(&[b.shape(flat)[0]], 0)?;
    let filled = b.scatter(empty, 0, slots, all, None)?;
    b.slice(filled, 0, Span::new(1, count))
}

/// The coordinates of the elements that are not zero, as `[rank, count]`.
pub fn nonzero(b: &mut Builder, x: Value) -> Result<Value> {
    let shape = b.shape(x).to_vec();
    let found = nonzero_positions(b, x)?;
    if shape.is_empty() {
        return b.iota(&[Dim::ZERO, b.shape(found)[0]], 0);
    }
    let mut coordinates = Vec::new();
    for (axis, size) in shape.iter().enumerate() {
        let stride: Dim = shape[axis + 1..].iter().product();
        coordinates.push((of(found) / stride.max(1) % size.max(1)).build(b)?);
    }
    stack(b, &coordinates, 0)
}

/// The distinct slices of an axis.
pub struct Distinct {
    /// Where each first occurs.
    pub first: Value,
    /// For each slice of the axis, which of them it is.
    pub inverse: Value,
    /// How often each occurs.
    pub counts: Value,
}

impl Distinct {
    /// The distinct slices in ascending order.
    pub fn of(b: &mut Builder, x: Value, axis: usize) -> Result<Distinct> {
        let moved = b.move_axis(x, axis, 0)?;
        let length = b.shape(moved)[0];
        let rows = b.reshape(moved, &[length, b.shape(moved)[1..].iter().product()])?;
        let order = sort_rows(b, rows)?;

        let position = b.iota(&[length], 0)?;
        let before = (of(position) - 1.0).build(b)?;
        let sorted = b.gather(rows, 0, order)?;
        let previous = b.gather(sorted, 0, before)?;
        let mut same = of(sorted).equal(previous);
        if b.dtype(x).is_float() {
            same = same | (is_nan(sorted) & is_nan(previous));
        }
        let differs = (!same).build(b)?;
        let differs = collapse(b, ReduceOp::Max, differs, &[1])?;
        let is_new = (of(differs) | of(position).equal(0.0)).cast(DType::I64).build(b)?;

        let starts = nonzero_positions(b, is_new)?;
        let seen = b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[is_new])?;
        let group = (of(seen) - 1.0).build(b)?;
        let zeros = b.full(&b.ty(starts).clone(), 0)?;
        let ones = b.full(&b.ty(group).clone(), 1)?;
        Ok(Distinct {
            first: b.gather(order, 0, starts)?,
            inverse: b.scatter(position, 0, order, group, None)?,
            counts: b.scatter(zeros, 0, group, ones, Some(ReduceOp::Sum))?,
        })
    }

    /// The same slices in the order in which they first occur.
    pub fn by_occurrence(self, b: &mut Builder) -> Result<Distinct> {
        let order = ascending(b, self.first)?;
        let new_places = ascending(b, order)?;
        Ok(Distinct {
            first: b.gather(self.first, 0, order)?,
            inverse: b.gather(new_places, 0, self.inverse)?,
            counts: b.gather(self.counts, 0, order)?,
        })
    }
}

fn ascending(b: &mut Builder, vector: Value) -> Result<Value> {
    b.apply(Op::ArgSort { axis: 0, descending: false }, &[vector])
}

/// The order that sorts a matrix's rows lexicographically: a stable sort by each column, the last first.
fn sort_rows(b: &mut Builder, rows: Value) -> Result<Value> {
    let length = b.shape(rows)[0];
    let width = b.shape(rows)[1];
    if width == Dim::ONE {
        let column = flatten(b, rows)?;
        return ascending(b, column);
    }
    let unsorted = b.iota(&[length], 0)?;
    let [order] = repeat(b, width, [unsorted], [rows], |b, step, [order], [rows]| {
        let from_end = (-1.0 - of(step)).build(b)?;
        let column = b.gather(rows, 1, from_end)?;
        let keys = b.gather(column, 0, order)?;
        let sorting = ascending(b, keys)?;
        Ok([b.gather(order, 0, sorting)?])
    })?;
    Ok(order)
}
