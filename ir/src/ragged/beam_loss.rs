//! The cross-entropy over a beam, which trains a search to keep the right path.

use super::indices::{flatten, range, rows_or_zeros, vector, with_count};
use super::{Pool, Ragged};
use crate::formula::of;
use crate::{Builder, DType, ReduceOp, Result, Type, UnaryOp, Value};

/// One step of a search. The first has one prefix for each sample. Any other has one for each
/// candidate that the step before chose, in that order.
#[derive(Clone, Debug)]
pub struct Expansion {
    /// One score for each candidate, with one sequence of them for each prefix.
    pub scores: Ragged,
    /// `[prefixes, width]`: the positions of the chosen candidates, or -1 for an unused place.
    pub chosen: Value,
    /// For each sample, the position of the right candidate among those of the right prefix.
    pub gold: Value,
}

/// For each sample, minus the log-probability of the right path under a softmax of the summed scores
/// of all chosen paths. That is taken at the last step, or at the first that does not choose the
/// right path, which then joins the others.
pub fn cross_entropy_over_beam(b: &mut Builder, steps: &[Expansion]) -> Result<Value> {
    let first = steps.first().ok_or_else(|| b.error("a search needs at least one step"))?;
    let samples = first.scores.count(b)?;
    let mut losses = b.full(&Type::new(b.dtype(first.scores.rows), [samples]), 0)?;
    let mut paths =
        Paths { scores: Ragged::new(losses, [range(b, samples + 1)?]), gold: range(b, samples)? };
    for step in steps {
        let (next, gold_scores) = paths.extend(b, step)?;
        let here = next.losses(b, gold_scores)?;
        losses = of(paths.gold).at_least(0.0).select(here, losses).build(b)?;
        paths = next;
    }
    Ok(losses)
}

struct Paths {
    /// One sequence for each sample.
    scores: Ragged,
    /// The number of each sample's right path, or -1 once that has been dropped.
    gold: Value,
}

impl Paths {
    /// Also gives the score of each right path, chosen or not.
    fn extend(&self, b: &mut Builder, step: &Expansion) -> Result<(Paths, Value)> {
        let samples = self.scores.innermost(b)?;
        let candidates = step.scores.innermost(b)?;
        let message = "a step needs one prefix for each candidate that the one before chose";
        b.require_equal(candidates.count, samples.entries, message)?;
        let width = b.size(step.chosen, 1)?;
        let chosen = b.conform(step.chosen, &[candidates.count, width], message)?;
        let chosen = b.cast(chosen, DType::I64)?;
        let scores = flatten(b, step.scores.rows)?;
        let scores = with_count(b, scores, candidates.entries, "a candidate needs one score")?;
        let starts = candidates.starts(b)?;
        let lengths = candidates.lengths(b)?;
        let exists = of(chosen).at_least(-1.0) & of(chosen).less(b.unsqueeze(lengths, 1)?);
        b.require_all(exists, "choice", "a chosen candidate does not exist")?;

        let gold = vector(b, step.gold, "right candidates")?;
        let gold = with_count(b, gold, samples.count, "a sample needs one right candidate")?;
        let exists = of(gold).at_least(0.0) & of(gold).less(rows_or_zeros(b, lengths, self.gold)?);
        let is_dropped = || of(self.gold).less(0.0);
        b.require_all(is_dropped() | exists, "sample", "a right candidate does not exist")?;
        let gold = is_dropped().select(-1.0, of(rows_or_zeros(b, starts, self.gold)?) + gold);
        let gold = gold.build(b)?;
        let gold_scores = of(rows_or_zeros(b, self.scores.rows, self.gold)?);
        let gold_scores = (gold_scores + rows_or_zeros(b, scores, gold)?).build(b)?;

        let chosen = flatten(b, chosen)?;
        let offsets = (of(samples.offsets) * width).build(b)?;
        let places = Ragged::new(range(b, b.shape(chosen)[0])?, [offsets]);
        let used = places.filter(b, of(chosen).at_least(0.0))?;
        let parents = (of(used.rows) / width).build(b)?;
        let picked =
            (of(b.gather(starts, 0, parents)?) + b.gather(chosen, 0, used.rows)?).build(b)?;
        let sums = of(b.gather(self.scores.rows, 0, parents)?) + b.gather(scores, 0, picked)?;

        let is_gold = of(picked).equal(used.innermost(b)?.spread(b, gold)?);
        let numbers = is_gold.select(range(b, b.shape(picked)[0])?, -1.0).build(b)?;
        let gold = used.with_rows(numbers).pool_or(b, Pool::Max, -1)?.rows;
        Ok((Paths { scores: used.with_rows(sums.build(b)?), gold }, gold_scores))
    }

    fn losses(&self, b: &mut Builder, gold_scores: Value) -> Result<Value> {
        let greatest = of(self.scores.reduce(b, ReduceOp::Max)?).max(gold_scores).build(b)?;
        let greatest = b.stop_gradient(greatest)?;
        let shifted = of(self.scores.rows) - self.scores.innermost(b)?.spread(b, greatest)?;
        let chosen = self.scores.with_rows(shifted.exp().build(b)?).reduce(b, ReduceOp::Sum)?;
        let gold = b.sub(gold_scores, greatest)?;
        let total = (of(chosen) + of(self.gold).less(0.0).select(of(gold).exp(), 0.0)).build(b)?;
        (of(b.unary(UnaryOp::Log, total)?) - gold).build(b)
    }
}
