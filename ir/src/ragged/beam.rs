//! One step of beam search.

use super::indices::{flatten, histogram, range, vector, with_count};
use super::partition::offsets_of;
use super::{Pool, Ragged};
use crate::formula::of;
use crate::{Builder, Dim, Op, Result, Span, Value};

/// The prefixes that a search keeps after some step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Beam {
    /// The last token of each prefix, as `i64`, with one sequence of prefixes for each source.
    pub tokens: Ragged,
    /// The score of each prefix.
    pub scores: Value,
    /// For each prefix, the number of the one in the step before that it extends. They ascend.
    pub parents: Value,
}

impl Beam {
    /// Prefixes with these last tokens and scores, which are their own parents.
    pub fn new(b: &mut Builder, tokens: &Ragged, scores: Value) -> Result<Beam> {
        let level = tokens.innermost(b)?;
        let scores = flatten(b, scores)?;
        let scores = with_count(b, scores, level.entries, "a prefix needs one score")?;
        let tokens = Ragged::new(vector(b, tokens.rows, "tokens")?, [level.offsets]);
        Ok(Beam { tokens, scores, parents: range(b, level.entries)? })
    }

    /// Keeps each source's `width` best extensions. `scores[prefixes, candidates]` has the whole
    /// score of each, and `candidates` their tokens, which are by default the columns' numbers.
    ///
    /// A prefix that ends in `end` offers only itself again. A source that keeps nothing but those
    /// has finished, and has no prefixes from now on. A score of minus infinity is never chosen,
    /// and of equal scores the first is.
    pub fn advance(
        &self,
        b: &mut Builder,
        candidates: Option<Value>,
        scores: Value,
        width: usize,
        end: i64,
    ) -> Result<Beam> {
        let level = self.tokens.innermost(b)?;
        let shape = [level.entries, b.size(scores, 1)?];
        let message = "the scores and candidates of a beam need one row for each prefix";
        let scores = b.conform(scores, &shape, message)?;
        let columns = b.iota(&shape, 1)?;
        let candidates = b.conform(candidates.unwrap_or(columns), &shape, message)?;

        let has_ended = of(self.tokens.rows).equal(Dim::from(end)).build(b)?;
        let is_closed = b.unsqueeze(has_ended, 1)?;
        let before = b.unsqueeze(self.scores, 1)?;
        let unchanged = of(columns).equal(0.0).select(before, f64::NEG_INFINITY);
        let scores = of(is_closed).select(unchanged, scores).build(b)?;
        let tokens = of(candidates).cast(b.dtype(columns));
        let tokens = of(is_closed).select(Dim::from(end), tokens).build(b)?;

        let best = best_of_each(b, &self.tokens.with_rows(scores), width)?;
        let parents = (of(best.rows) / shape[1]).build(b)?;
        let goes_on = (!of(b.gather(has_ended, 0, parents)?)).build(b)?;
        let goes_on = best.with_rows(goes_on).pool(b, Pool::Max)?.expand(b, &best, 0)?;
        let best = best.filter(b, goes_on.rows)?;

        let tokens = flatten(b, tokens)?;
        let scores = flatten(b, scores)?;
        Ok(Beam {
            tokens: best.with_rows(b.gather(tokens, 0, best.rows)?),
            scores: b.gather(scores, 0, best.rows)?,
            parents: (of(best.rows) / shape[1]).build(b)?,
        })
    }

    /// The tokens in two levels: by source, and then by the prefix of `before` that they extend.
    pub fn by_parent(&self, b: &mut Builder, before: &Beam) -> Result<Ragged> {
        let sources = before.tokens.innermost(b)?;
        let children = histogram(b, self.parents, sources.entries)?;
        Ok(Ragged::new(self.tokens.rows, [sources.offsets, offsets_of(b, children)?]))
    }
}

/// The flat positions of the `width` best elements of each sequence: by row, and then best first.
fn best_of_each(b: &mut Builder, scores: &Ragged, width: usize) -> Result<Ragged> {
    let level = scores.innermost(b)?;
    let columns = b.shape(scores.rows)[1];
    let never = b.scalar_like(scores.rows, f64::NEG_INFINITY);
    let padded = scores.pad(b, None, never)?;
    let offered = b.shape(padded)[1] * columns;
    let padded = b.reshape(padded, &[level.count, offered])?;
    let ranking = b.apply(Op::ArgSort { axis: 1, descending: true }, &[padded])?;
    let kept = offered.min(width);
    let best = b.slice(ranking, 1, Span::new(0, kept))?;

    let firsts = of(b.iota(&[level.count, kept], 0)?) * offered;
    let starts = level.starts(b)?;
    let among_padded = (firsts + best).build(b)?;
    let padded = flatten(b, padded)?;
    let is_offered = (!of(b.gather(padded, 0, among_padded)?).equal(never)).build(b)?;
    let positions = (of(b.unsqueeze(starts, 1)?) * columns + best).build(b)?;
    let offsets = (of(range(b, level.count + 1)?) * kept).build(b)?;
    let positions = flatten(b, positions)?;
    let is_offered = flatten(b, is_offered)?;
    let best = Ragged::new(positions, [offsets]).filter(b, is_offered)?;

    let rows = (of(best.rows) / columns).build(b)?;
    let by_row = b.apply(Op::ArgSort { axis: 0, descending: false }, &[rows])?;
    Ok(best.with_rows(b.gather(best.rows, 0, by_row)?))
}
