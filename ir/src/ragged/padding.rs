//! Between ragged tensors and padded ones.

use super::Ragged;
use super::indices::{range, rows_or, vector, with_count};
use super::partition::ranges;
use crate::formula::{Formula, of};
use crate::{Builder, Dim, Result, Value};

impl Ragged {
    /// The dense tensor `[sequences, length, ...]`, with `fill`, a scalar or a row, after the end
    /// of each sequence. The length is by default the longest's, and the run fails if it is less.
    pub fn pad(&self, b: &mut Builder, length: Option<Dim>, fill: Value) -> Result<Value> {
        let level = self.innermost(b)?;
        let length = match length {
            None => self.longest(b)?,
            Some(length) => {
                let fits = of(level.lengths(b)?).at_most(length);
                let message = format!("a sequence is too long to be padded to {length}");
                b.require_all(fits, "sequence", &message)?;
                length
            }
        };
        let starts = level.starts(b)?;
        let sources = (of(b.unsqueeze(starts, 1)?) + range(b, length)?).build(b)?;
        let is_inside = self.mask(b, length)?;
        rows_or(b, self.rows, is_inside, sources, fill)
    }

    /// Where `[sequences, length]` is not padding.
    pub(super) fn mask(&self, b: &mut Builder, length: Dim) -> Result<Formula> {
        let lengths = self.lengths(b)?;
        Ok(of(range(b, length)?).less(b.unsqueeze(lengths, 1)?))
    }

    /// The first `lengths[i]` rows of each `padded[i]`.
    pub fn unpad(b: &mut Builder, padded: Value, lengths: Value) -> Result<Ragged> {
        let (rows, [count, length]) = all_rows(b, padded)?;
        let lengths = vector(b, lengths, "lengths")?;
        let lengths = with_count(b, lengths, count, "the lengths are not one for each sequence")?;
        let fits = of(lengths).at_least(0.0) & of(lengths).at_most(length);
        b.require_all(fits, "sequence", &format!("a sequence length is not from 0 to {length}"))?;
        let starts = (of(range(b, count)?) * length).build(b)?;
        let picked = ranges(b, starts, lengths)?;
        Ragged::from(rows).picking(b, &picked)
    }

    /// These sequences, with the rows of a tensor that is laid out as [`pad`](Self::pad) would.
    pub fn with_padded(&self, b: &mut Builder, padded: Value) -> Result<Ragged> {
        let level = self.innermost(b)?;
        let (rows, [count, length]) = all_rows(b, padded)?;
        let message = format!("{} does not hold these sequences", b.ty(padded));
        b.require_equal(count, level.count, &message)?;
        let fits = of(level.lengths(b)?).at_most(length);
        b.require_all(fits, "sequence", &message)?;
        let sources = (of(level.owners(b)?) * length + level.positions(b)?).build(b)?;
        Ok(self.with_rows(b.gather(rows, 0, sources)?))
    }
}

/// A padded tensor with its first two axes as one, and their sizes.
fn all_rows(b: &mut Builder, padded: Value) -> Result<(Value, [Dim; 2])> {
    let [count, length] = [b.size(padded, 0)?, b.size(padded, 1)?];
    let shape = [&[count * length], &b.shape(padded)[2..]].concat();
    Ok((b.reshape(padded, &shape)?, [count, length]))
}
