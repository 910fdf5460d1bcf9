//! Operations that combine the rows of each sequence.

use super::Ragged;
use super::indices::{per_row, rows_or};
use crate::formula::of;
use crate::{Builder, DType, Op, ReduceOp, Result, Scalar, Value};

/// How to make one row of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    /// The sum of its rows.
    Sum,
    /// The sum, divided by its length.
    Average,
    /// The sum, divided by the square root of its length.
    Sqrt,
    /// The greatest in each column.
    Max,
    /// Its first row.
    First,
    /// Its last row.
    Last,
}

impl Ragged {
    /// One row for each sequence, and so one level fewer. An empty sequence gives zeros.
    pub fn pool(&self, b: &mut Builder, pool: Pool) -> Result<Ragged> {
        self.pool_or(b, pool, 0)
    }

    /// Like [`pool`](Self::pool), with another value for an `empty` sequence.
    pub fn pool_or(&self, b: &mut Builder, pool: Pool, empty: impl Into<Scalar>) -> Result<Ragged> {
        let level = self.innermost(b)?;
        let dtype = b.dtype(self.rows);
        let lengths = level.lengths(b)?;
        let empty = b.scalar(dtype, empty);
        let column = per_row(b, lengths, self.rows)?;
        let combined = match pool {
            Pool::First | Pool::Last => {
                let sources = match pool {
                    Pool::First => level.starts(b)?,
                    _ => (of(level.ends(b)?) - 1.0).build(b)?,
                };
                rows_or(b, self.rows, of(lengths).greater(0.0), sources, empty)?
            }
            Pool::Sum => self.reduce(b, ReduceOp::Sum)?,
            Pool::Max => self.reduce(b, ReduceOp::Max)?,
            Pool::Average | Pool::Sqrt => {
                let wide = self.widened(b)?;
                let length = of(column).max(1.0).cast(b.dtype(wide.rows));
                let divisor = if pool == Pool::Sqrt { length.sqrt() } else { length };
                (of(wide.reduce(b, ReduceOp::Sum)?) / divisor).cast(dtype).build(b)?
            }
        };
        let rows = of(column).greater(0.0).select(combined, empty).build(b)?;
        Ok(Ragged::new(rows, self.outer().to_vec()))
    }

    /// The softmax of each column within each sequence.
    pub fn softmax(&self, b: &mut Builder) -> Result<Ragged> {
        let level = self.innermost(b)?;
        let wide = self.widened(b)?;
        let greatest = wide.reduce(b, ReduceOp::Max)?;
        let greatest = b.stop_gradient(greatest)?;
        let exponentials = (of(wide.rows) - level.spread(b, greatest)?).exp().build(b)?;
        let totals = self.with_rows(exponentials).reduce(b, ReduceOp::Sum)?;
        let shares = of(exponentials) / level.spread(b, totals)?;
        Ok(self.with_rows(shares.cast(b.dtype(self.rows)).build(b)?))
    }

    /// An empty sequence gives the identity.
    pub(super) fn reduce(&self, b: &mut Builder, op: ReduceOp) -> Result<Value> {
        b.apply(Op::SegmentReduce(op), &[self.rows, self.innermost(b)?.offsets])
    }

    /// A 16-bit float holds neither a long sum nor its count.
    pub(super) fn widened(&self, b: &mut Builder) -> Result<Ragged> {
        let dtype = b.dtype(self.rows);
        Ok(self.with_rows(b.cast(self.rows, if dtype.is_half() { DType::F32 } else { dtype })?))
    }
}
