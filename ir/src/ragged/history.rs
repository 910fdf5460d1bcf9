//! What a beam search records, and the hypotheses that are traced back through it.

use super::indices::{flatten, range, rows_or_zeros, vector, with_count};
use super::partition::{Partition, offsets_of};
use super::{Beam, Ragged};
use crate::formula::of;
use crate::{Builder, DType, Dim, Op, ReduceOp, Result, Type, Value};

/// The [`Beam`] of every step, one after another. A loop can carry its four values.
#[derive(Clone, Copy, Debug)]
pub struct History {
    /// Each prefix's last token.
    pub tokens: Value,
    /// Each prefix's score.
    pub scores: Value,
    /// Each prefix's parent, numbered within the step before. The first step's are not read.
    pub parents: Value,
    /// How many prefixes there are, as `i64[steps, sources]`.
    pub counts: Value,
}

/// What a beam search finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hypotheses {
    /// Two levels: the sources, and the hypotheses of each, best first. One that has finished
    /// ends in a single end token.
    pub tokens: Ragged,
    /// For each token, the score of its hypothesis so far.
    pub scores: Value,
    /// The whole score of each hypothesis.
    pub totals: Value,
}

impl History {
    /// No steps yet, for so many sources and scores of this type.
    pub fn empty(b: &mut Builder, sources: Dim, scores: DType) -> Result<History> {
        let numbers = b.full(&Type::new(DType::I64, [0]), 0)?;
        let counts = b.full(&Type::new(DType::I64, [Dim::ZERO, sources]), 0)?;
        let scores = b.full(&Type::new(scores, [0]), 0)?;
        Ok(History { tokens: numbers, scores, parents: numbers, counts })
    }

    /// The history with one more step.
    pub fn extended(self, b: &mut Builder, beam: &Beam) -> Result<History> {
        let counts = beam.tokens.lengths(b)?;
        let counts = b.unsqueeze(counts, 0)?;
        Ok(History {
            tokens: b.concat(&[self.tokens, beam.tokens.rows], 0)?,
            scores: b.concat(&[self.scores, beam.scores], 0)?,
            parents: b.concat(&[self.parents, beam.parents], 0)?,
            counts: b.concat(&[self.counts, counts], 0)?,
        })
    }

    /// Follows the parents back from the last prefixes that each source had.
    pub fn backtrack(self, b: &mut Builder, end: i64) -> Result<Hypotheses> {
        let tokens = vector(b, self.tokens, "tokens")?;
        let steps = b.size(self.counts, 0)?;
        let entries = b.shape(tokens)[0];
        let scores = flatten(b, self.scores)?;
        let last = self.last_prefixes(b, scores)?;
        let links = self.links(b, entries)?;
        let paths = paths(b, last.rows, links, steps)?;

        let is_last = of(b.iota(&b.ty(paths).shape.clone(), 1)?).equal(steps - 1);
        let is_end = of(rows_or_zeros(b, tokens, paths)?).equal(Dim::from(end));
        let is_kept = (of(paths).at_least(0.0) & (is_last | !is_end)).build(b)?;
        let offsets = (of(range(b, b.shape(paths)[0] + 1)?) * steps).build(b)?;
        let paths = flatten(b, paths)?;
        let is_kept = flatten(b, is_kept)?;
        let paths = Ragged::new(paths, [last.offsets[0], offsets]).filter(b, is_kept)?;
        Ok(Hypotheses {
            tokens: paths.with_rows(b.gather(tokens, 0, paths.rows)?),
            scores: b.gather(scores, 0, paths.rows)?,
            totals: b.gather(scores, 0, last.rows)?,
        })
    }

    /// For each source, its prefixes in the last step at which it has any, best first.
    fn last_prefixes(self, b: &mut Builder, scores: Value) -> Result<Ragged> {
        // With one more step that is empty, there is always one to point at.
        let counts = b.pad_axis(self.counts, 0, Dim::ZERO, Dim::ONE)?;
        let shape = [b.size(counts, 0)?, b.size(counts, 1)?];
        let steps = of(counts).greater(0.0).select(b.iota(&shape, 0)?, 0.0).build(b)?;
        let last = b.reduce(ReduceOp::Max, steps, &[0])?;
        let counts = flatten(b, counts)?;
        let cells = (of(flatten(b, last)?) * shape[1] + range(b, shape[1])?).build(b)?;
        let offsets = offsets_of(b, counts)?;
        let entries = b.shape(scores)[0];
        let last = Partition { offsets, count: shape[0] * shape[1], entries }.members(b, cells)?;

        let scores = b.gather(scores, 0, last.rows)?;
        let sources = last.owners(b)?;
        let by_score = b.apply(Op::ArgSort { axis: 0, descending: true }, &[scores])?;
        let sources = b.gather(sources, 0, by_score)?;
        let by_source = b.apply(Op::ArgSort { axis: 0, descending: false }, &[sources])?;
        let order = b.gather(by_score, 0, by_source)?;
        Ok(last.with_rows(b.gather(last.rows, 0, order)?))
    }

    /// Each prefix's parent, numbered over all steps. It is -1 in the first step, and so is one
    /// more element at the end, which is therefore its own parent.
    fn links(self, b: &mut Builder, entries: Dim) -> Result<Value> {
        let parents = vector(b, self.parents, "parents")?;
        let parents = with_count(b, parents, entries, "a prefix needs one parent")?;
        let sizes = b.reduce(ReduceOp::Sum, self.counts, &[1])?;
        let sizes = flatten(b, sizes)?;
        let level = Ragged::from_lengths(b, parents, sizes)?.innermost(b)?;
        let before = (of(level.owners(b)?) - 1.0).build(b)?;
        let within_all = of(b.gather(level.offsets, 0, before)?) + parents;
        let links = of(before).less(0.0).select(-1.0, within_all).build(b)?;
        let none = b.scalar(DType::I64, -1);
        b.pad(links, &[(Dim::ZERO, Dim::ONE)], none)
    }
}

/// For each of `last`, a row of `steps` numbers that ends with it, in which each links to the one
/// before.
fn paths(b: &mut Builder, last: Value, links: Value, steps: Dim) -> Result<Value> {
    let table = b.full(&Type::new(DType::I64, [steps, b.shape(last)[0]]), 0)?;
    let step = b.dim(DType::I64, steps - 1)?;
    let proceed = of(step).at_least(0.0).build(b)?;
    let results = b.while_loop(proceed, &[step, last, table], &[links], |b, carried, links| {
        let &[step, prefixes, table] = carried else { unreachable!("it carries three") };
        let table = b.scatter(table, 0, step, prefixes, None)?;
        let next = vec![b.add_scalar(step, -1)?, b.gather(links[0], 0, prefixes)?, table];
        of(next[0]).at_least(0.0).build(b).map(|proceed| (proceed, next))
    })?;
    b.transpose(results[2], &[1, 0])
}
