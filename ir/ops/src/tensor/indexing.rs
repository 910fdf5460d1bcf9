//! Indexing by several coordinates, as a gather or scatter on one flattened axis.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Condition, DType, Dim, Op, ReduceOp, Result, Type, Value};

use super::lists::to_indices;
use super::shape::positions;
use super::slice::pick;
use crate::math::floor_div;

/// What a scatter does with the elements that are there already.
#[derive(Clone, Copy)]
pub enum Merge {
    /// An update takes the place of the old element.
    Replace,
    /// The old element and all its updates are reduced to one.
    Combine(ReduceOp),
    /// The mean of the old element and all its updates, rounded down for integers.
    Mean,
}

/// Checked places in a tensor: row-major positions within its first `axes` axes.
pub struct Places {
    axes: usize,
    positions: Value,
}

impl Places {
    /// Each element of `indices` names the element of `x` at its own position, except on `axis`.
    pub fn along_axis(b: &mut Builder, x: Value, axis: usize, indices: Value) -> Result<Places> {
        let shape = b.shape(x).to_vec();
        let picks = b.shape(indices).to_vec();
        let message = format!("the indices {} do not fit {}", b.ty(indices), b.ty(x));
        if shape.len() != picks.len() {
            return Err(b.error(message));
        }
        let mut coordinates = Vec::new();
        for (other, (&size, &count)) in shape.iter().zip(&picks).enumerate() {
            coordinates.push(if other == axis {
                wrapped(b, indices, size)?
            } else {
                b.require(Condition::at_most(count, size), &message)?;
                positions(b, shape.len(), other, count)?
            });
        }
        Places::at(b, x, &coordinates, &picks)
    }

    /// Each row of `tuples` holds the coordinates of a slice of `x`, after `batch` shared axes.
    pub fn of_tuples(b: &mut Builder, x: Value, tuples: Value, batch: usize) -> Result<Places> {
        let shape = b.shape(x).to_vec();
        let mut picks = b.shape(tuples).to_vec();
        let message = format!("the indices {} do not fit {}", b.ty(tuples), b.ty(x));
        let width = picks.pop().ok_or_else(|| b.error(&message))?.as_size();
        let width =
            width.ok_or_else(|| b.error(format!("{message}: their last size must be fixed")))?;
        if batch > picks.len() || batch + width > shape.len() {
            return Err(b.error(message));
        }
        let mut coordinates = Vec::new();
        for axis in 0..batch {
            b.require_equal(shape[axis], picks[axis], &message)?;
            coordinates.push(positions(b, picks.len(), axis, picks[axis])?);
        }
        for column in 0..width {
            let indices = pick(b, tuples, picks.len(), column)?;
            coordinates.push(wrapped(b, indices, shape[batch + column])?);
        }
        Places::at(b, x, &coordinates, &picks)
    }

    /// From coordinates that are in range, and that broadcast to `shape`.
    pub fn at(b: &mut Builder, x: Value, coordinates: &[Value], shape: &[Dim]) -> Result<Places> {
        let mut position = match coordinates.first() {
            Some(&first) => first,
            None => b.scalar(DType::I64, 0),
        };
        for (axis, &coordinate) in coordinates.iter().enumerate().skip(1) {
            position = (of(position) * b.size(x, axis)? + coordinate).build(b)?;
        }
        Ok(Places { axes: coordinates.len(), positions: b.broadcast(position, shape)? })
    }

    fn rows(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (indexed, rest) = b.shape(x).split_at(self.axes);
        b.reshape(x, &[&[indexed.iter().product()], rest].concat())
    }

    /// What `x` holds at these places.
    pub fn gather(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let rows = self.rows(b, x)?;
        b.gather(rows, 0, self.positions)
    }

    /// `x` with `updates` merged into these places.
    pub fn scatter(
        &self,
        b: &mut Builder,
        x: Value,
        updates: Value,
        merge: Merge,
    ) -> Result<Value> {
        let combine = match merge {
            Merge::Replace => None,
            // Adding truth values is "or", and multiplying them is "and".
            Merge::Combine(ReduceOp::Sum) if b.dtype(x) == DType::Bool => Some(ReduceOp::Max),
            Merge::Combine(ReduceOp::Product) if b.dtype(x) == DType::Bool => Some(ReduceOp::Min),
            Merge::Combine(op) => Some(op),
            Merge::Mean => return self.scatter_mean(b, x, updates),
        };
        let rows = self.rows(b, x)?;
        let shape = b.shape(x).to_vec();
        let merged = b.scatter(rows, 0, self.positions, updates, combine)?;
        b.reshape(merged, &shape)
    }

    fn scatter_mean(&self, b: &mut Builder, x: Value, updates: Value) -> Result<Value> {
        let dtype = b.dtype(x);
        let wide = match dtype {
            DType::U64 => dtype,
            _ if dtype.is_float() => DType::F64,
            _ => DType::I64,
        };
        let add = Merge::Combine(ReduceOp::Sum);
        let x = b.cast(x, wide)?;
        let updates = b.cast(updates, wide)?;
        let totals = self.scatter(b, x, updates, add)?;
        let [one_each, one_per_update] = [x, updates].map(|like| Type::clone(b.ty(like)));
        let one_each = b.full(&one_each, 1)?;
        let one_per_update = b.full(&one_per_update, 1)?;
        let counts = self.scatter(b, one_each, one_per_update, add)?;
        let mean =
            if wide.is_float() { b.div(totals, counts)? } else { floor_div(b, totals, counts)? };
        b.cast(mean, dtype)
    }
}

/// Indices into an axis of this size, checked and counted from its start.
pub fn wrapped(b: &mut Builder, indices: Value, size: Dim) -> Result<Value> {
    let indices = to_indices(b, indices)?;
    b.apply(Op::WrapIndex(size), &[indices])
}

/// As numpy's `take_along_axis`.
pub fn take_along(b: &mut Builder, x: Value, axis: usize, indices: Value) -> Result<Value> {
    Places::along_axis(b, x, axis, indices)?.gather(b, x)
}
