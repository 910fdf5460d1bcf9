//! One vector of offsets, and what follows from it.

use super::Ragged;
use super::indices::{histogram, leading, range, running_sums, size};
use crate::{Builder, Dim, Result, Span, Value};

/// Divides so many `entries` into `count` sequences.
#[derive(Clone, Copy)]
pub(super) struct Partition {
    pub offsets: Value,
    pub count: Dim,
    pub entries: Dim,
}

/// The offsets of sequences of these lengths.
pub(super) fn offsets_of(b: &mut Builder, lengths: Value) -> Result<Value> {
    let ends = running_sums(b, lengths)?;
    b.pad_axis(ends, 0, Dim::ONE, Dim::ZERO)
}

/// For each `i`, the sequence of `lengths[i]` numbers that counts up from `starts[i]`.
pub(super) fn ranges(b: &mut Builder, starts: Value, lengths: Value) -> Result<Ragged> {
    let level = Partition::from_lengths(b, lengths)?;
    let starts = level.spread(b, starts)?;
    let positions = level.positions(b)?;
    Ok(Ragged::new(b.add(starts, positions)?, [level.offsets]))
}

impl Partition {
    pub fn from_lengths(b: &mut Builder, lengths: Value) -> Result<Partition> {
        let offsets = offsets_of(b, lengths)?;
        let count = b.shape(lengths)[0];
        let end = b.slice(offsets, 0, Span::new(count, 1))?;
        Ok(Partition { offsets, count, entries: size(b, end)? })
    }

    pub fn starts(self, b: &mut Builder) -> Result<Value> {
        leading(b, self.offsets, self.count)
    }

    pub fn ends(self, b: &mut Builder) -> Result<Value> {
        b.slice(self.offsets, 0, Span::new(1, self.count))
    }

    pub fn lengths(self, b: &mut Builder) -> Result<Value> {
        let starts = self.starts(b)?;
        let ends = self.ends(b)?;
        b.sub(ends, starts)
    }

    /// An entry's sequence is the number of those that have ended by then.
    pub fn owners(self, b: &mut Builder) -> Result<Value> {
        let ends = self.ends(b)?;
        let endings = histogram(b, ends, self.entries + 1)?;
        let endings = leading(b, endings, self.entries)?;
        running_sums(b, endings)
    }

    /// Gives each entry the row of `x` that belongs to its sequence.
    pub fn spread(self, b: &mut Builder, x: Value) -> Result<Value> {
        let owners = self.owners(b)?;
        b.gather(x, 0, owners)
    }

    /// For each entry, where its sequence starts and ends.
    pub fn bounds(self, b: &mut Builder) -> Result<[Value; 2]> {
        let starts = self.starts(b)?;
        let ends = self.ends(b)?;
        Ok([self.spread(b, starts)?, self.spread(b, ends)?])
    }

    pub fn positions(self, b: &mut Builder) -> Result<Value> {
        let entries = range(b, self.entries)?;
        let starts = self.spread(b, self.offsets)?;
        b.sub(entries, starts)
    }

    /// The entries of some sequences.
    pub fn members(self, b: &mut Builder, sequences: Value) -> Result<Ragged> {
        let starts = self.starts(b)?;
        let lengths = self.lengths(b)?;
        let starts = b.gather(starts, 0, sequences)?;
        let lengths = b.gather(lengths, 0, sequences)?;
        ranges(b, starts, lengths)
    }
}
