//! The part of a parameter that a step updates: all of it, or the rows that it looked up.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Op, ReduceOp, Result, Value};

/// A part of a parameter, and the same part of each of its slots.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// Repeats stay, so that no size depends on the data. All of them read the same total gradient,
    /// so all write the same update.
    Rows {
        /// The rows, in ascending order.
        ids: Value,
        /// For each id, the position of the first that equals it.
        firsts: Value,
    },
}

impl Extent {
    /// The rows of a sparse gradient. Also returns each one's total at its first position, with
    /// zeros at its repeats, which has the norm of the dense gradient.
    pub fn of_rows(b: &mut Builder, indices: Value, rows: Value) -> Result<(Extent, Value)> {
        let order = b.apply(Op::ArgSort { axis: 0, descending: false }, &[indices])?;
        let ids = b.gather(indices, 0, order)?;

        let positions = b.iota(&[b.size(ids, 0)?], 0)?;
        let before = (of(positions) - 1.0).max(0.0).build(b)?;
        let previous = b.gather(ids, 0, before)?;
        let starts = of(ids).equal(previous).select(0.0, positions).build(b)?;
        let firsts = b.apply(Op::Scan { op: ReduceOp::Max, axis: 0 }, &[starts])?;

        let sorted = b.gather(rows, 0, order)?;
        let zeros = b.full(&b.ty(rows).clone(), 0)?;
        let totals = b.scatter(zeros, 0, firsts, sorted, Some(ReduceOp::Sum))?;
        Ok((Extent::Rows { ids, firsts }, totals))
    }

    /// Gives each repeat of a row the total that its first position holds.
    pub fn spread(self, b: &mut Builder, totals: Value) -> Result<Value> {
        match self {
            Extent::Whole => Ok(totals),
            Extent::Rows { firsts, .. } => b.gather(totals, 0, firsts),
        }
    }

    /// This part of a state.
    pub fn read(self, b: &mut Builder, state: Value) -> Result<Value> {
        match self {
            Extent::Whole => Ok(state),
            Extent::Rows { ids, .. } => b.gather(state, 0, ids),
        }
    }

    /// Updates this part of a state.
    pub fn write(self, b: &mut Builder, state: Value, part: Value) -> Result<()> {
        let next = match self {
            Extent::Whole => part,
            Extent::Rows { ids, .. } => b.scatter(state, 0, ids, part, None)?,
        };
        b.update(state, next)
    }
}
