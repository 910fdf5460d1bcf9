//! Merging the rows of a sparse gradient that have the same id.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Op, ReduceOp, Result, Value};

/// The rows of a table that a step touches, in ascending order.
///
/// Repeats stay, so that no size depends on the data. All of them read the same sum, so all write
/// the same update.
#[derive(Clone, Copy)]
pub(super) struct Touched {
    pub ids: Value,
    /// For each id, the position of the first that equals it.
    pub firsts: Value,
}

/// Returns the rows touched, and each one's total gradient at its first position, with zeros at
/// its repeats.
pub(super) fn merge(b: &mut Builder, indices: Value, rows: Value) -> Result<(Touched, Value)> {
    let order = b.apply(Op::ArgSort { axis: 0, descending: false }, &[indices])?;
    let ids = b.gather(indices, 0, order)?;

    let positions = b.iota(&[b.size(ids, 0)?], 0)?;
    let before = (of(positions) - 1.0).max(0.0).build(b)?;
    let previous = b.gather(ids, 0, before)?;
    let starts = of(ids).equal(previous).select(0.0, positions).build(b)?;
    let firsts = b.apply(Op::Scan { op: ReduceOp::Max, axis: 0 }, &[starts])?;

    let sorted = b.gather(rows, 0, order)?;
    let zeros = b.full(&b.ty(rows).clone(), 0)?;
    let sums = b.scatter(zeros, 0, firsts, sorted, Some(ReduceOp::Sum))?;
    Ok((Touched { ids, firsts }, sums))
}
