//! Operations that move rows. Each works out the number of every row's source, and gathers.

use super::indices::{self, inverse, leading, range, rows_or, running_sums, vector, with_count};
use super::partition::{Partition, ranges};
use super::{Ragged, require_same};
use crate::formula::{Formula, of};
use crate::{Builder, DType, Dim, Op, ReduceOp, Result, Value};

impl Ragged {
    /// The outermost sequences with these numbers, whole. Of a dense tensor, those rows.
    pub fn take(&self, b: &mut Builder, sequences: Value) -> Result<Ragged> {
        Ok(self.trace(b, sequences)?.0)
    }

    /// What `take` gives, and the numbers of the entries that it takes at each depth.
    pub(super) fn trace(&self, b: &mut Builder, sequences: Value) -> Result<(Ragged, Vec<Value>)> {
        let mut taken = vec![vector(b, sequences, "sequences to take")?];
        let mut offsets = vec![];
        for depth in 0..self.offsets.len() {
            let members = self.level(b, depth)?.members(b, taken[depth])?;
            taken.push(members.rows);
            offsets.extend(members.offsets);
        }
        Ok((Ragged::new(b.gather(self.rows, 0, taken[offsets.len()])?, offsets), taken))
    }

    /// Repeats each outermost sequence, or each row of a dense tensor, as often as the sequence
    /// with its number at this `level` of `like` is long.
    pub fn expand(&self, b: &mut Builder, like: &Ragged, level: usize) -> Result<Ragged> {
        let level = like.level(b, level)?;
        let count = self.entries(b, 0)?;
        let message = format!("cannot expand {count} entries to {} sequences", level.count);
        b.require_equal(count, level.count, &message)?;
        let owners = level.owners(b)?;
        self.take(b, owners)
    }

    /// Joins the first sequences of all parts, then the second ones, and so on.
    pub fn concat(b: &mut Builder, parts: &[Ragged]) -> Result<Ragged> {
        let first = parts.first().ok_or_else(|| b.error("there is nothing to join"))?;
        let count = first.count(b)?;
        let mut levels = Vec::new();
        for part in parts {
            require_same(b, first.outer(), part.outer())?;
            let level = part.innermost(b)?;
            let message = format!("cannot join {count} sequences to {}", level.count);
            let offsets = with_count(b, level.offsets, count + 1, &message)?;
            levels.push(Partition { offsets, count, ..level });
        }
        let mut offsets = levels[0].offsets;
        for level in &levels[1..] {
            offsets = b.add(offsets, level.offsets)?;
        }
        let mut free = leading(b, offsets, count)?;
        let mut places = Vec::new();
        for level in levels {
            places.push((of(level.spread(b, free)?) + level.positions(b)?).build(b)?);
            free = (of(free) + level.lengths(b)?).build(b)?;
        }
        let rows = b.concat(&Vec::from_iter(parts.iter().map(|part| part.rows)), 0)?;
        let places = b.concat(&places, 0)?;
        let sources = inverse(b, places, b.shape(rows)[0])?;
        first.with_rows(rows).picking(b, &Ragged::new(sources, [offsets]))
    }

    /// Of each sequence `i`, the `lengths[i]` rows from its position `starts[i]`.
    pub fn slice(&self, b: &mut Builder, starts: Value, lengths: Value) -> Result<Ragged> {
        let level = self.innermost(b)?;
        let mut each = |x, what| {
            let x = vector(b, x, what)?;
            with_count(b, x, level.count, &format!("the {what} are not one for each sequence"))
        };
        let starts = each(starts, "starts")?;
        let lengths = each(lengths, "lengths")?;
        let room = of(level.lengths(b)?) - starts;
        let fits = of(starts).min(lengths).at_least(0.0) & of(lengths).at_most(room);
        b.require_all(fits, "sequence", "a slice does not lie within its sequence")?;
        let starts = (of(level.starts(b)?) + starts).build(b)?;
        let picked = ranges(b, starts, lengths)?;
        self.picking(b, &picked)
    }

    /// Each sequence from its last row to its first.
    pub fn reverse(&self, b: &mut Builder) -> Result<Ragged> {
        let level = self.innermost(b)?;
        let [start, end] = level.bounds(b)?;
        let sources = (of(start) + end - 1.0 - range(b, level.entries)?).build(b)?;
        Ok(self.with_rows(b.gather(self.rows, 0, sources)?))
    }

    /// Only the rows for which a `bool` vector holds.
    pub fn filter(&self, b: &mut Builder, keep: impl Into<Formula>) -> Result<Ragged> {
        let level = self.innermost(b)?;
        let keep = of(keep).build(b)?;
        let keep = b.conform(keep, &[level.entries], "a filter needs one flag for each row")?;
        let ones = b.cast(keep, DType::I64)?;
        let lengths = b.apply(Op::SegmentReduce(ReduceOp::Sum), &[ones, level.offsets])?;
        let kept = Partition::from_lengths(b, lengths)?;
        // The others all go to one more place, which is cut off.
        let places = of(keep).select(of(running_sums(b, ones)?) - 1.0, kept.entries).build(b)?;
        let sources = inverse(b, places, kept.entries + 1)?;
        let sources = leading(b, sources, kept.entries)?;
        self.picking(b, &Ragged::new(sources, [kept.offsets]))
    }

    /// For each row, the `taps` rows from `start` places after it, as `[rows, taps, ...]`. Those
    /// outside its sequence are zero.
    pub fn windows(&self, b: &mut Builder, start: i64, taps: Dim) -> Result<Ragged> {
        let level = self.innermost(b)?;
        let shape = [level.entries, taps];
        let sources = (of(b.iota(&shape, 0)?) + b.iota(&shape, 1)? + Dim::from(start)).build(b)?;
        let [first, end] = level.bounds(b)?.map(|bound| indices::per_row(b, bound, sources));
        let is_inside = of(sources).at_least(first?) & of(sources).less(end?);
        let zero = b.scalar_like(self.rows, 0);
        Ok(self.with_rows(rows_or(b, self.rows, is_inside, sources, zero)?))
    }

    /// Convolves each sequence of `[rows, channels]` with `filter[taps, channels, outputs]`, over
    /// the [`windows`](Self::windows) from `start`.
    pub fn conv(&self, b: &mut Builder, filter: Value, start: i64) -> Result<Ragged> {
        let message = format!("cannot convolve {} with {}", b.ty(self.rows), b.ty(filter));
        let (&[rows, width], &[taps, channels, outputs]) = (b.shape(self.rows), b.shape(filter))
        else {
            return Err(b.error(message));
        };
        let depth = taps * b.require_equal(width, channels, &message)?;
        let windows = self.windows(b, start, taps)?.rows;
        let windows = b.reshape(windows, &[rows, depth])?;
        let filter = b.reshape(filter, &[depth, outputs])?;
        Ok(self.with_rows(b.matmul(windows, filter)?))
    }
}
