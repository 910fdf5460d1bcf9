//! The best sequence of tags under a linear-chain model.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, ReduceOp, Result, Type, Value};

use crate::loops::repeat;
use crate::tensor::indexing::take_along;
use crate::tensor::search::arg_extreme;
use crate::tensor::{collapse, require_all, shaped, sizes, to_indices};

/// The scores that do not depend on the input.
#[derive(Clone, Copy)]
pub struct Chain {
    /// `[tags, tags]`: that of going from one tag to the next.
    pub transitions: Value,
    /// `[tags]` each: those of the first tag and of the last.
    pub ends: [Value; 2],
}

impl Chain {
    /// For `emissions[batch, steps, tags]`, the best score of each sequence, and the tags that reach
    /// it as `[batch, steps]`, which are 0 past its length.
    pub fn decode(self, b: &mut Builder, emissions: Value, lengths: Value) -> Result<[Value; 2]> {
        let [batch, steps, tags] = sizes(b, emissions, "the emissions")?;
        let transitions = shaped(b, self.transitions, &[tags, tags], "the transitions")?;
        let lengths = to_indices(b, lengths)?;
        let lengths = b.reshape(lengths, &[batch, Dim::ONE])?;
        let fits = of(lengths).at_least(0.0) & of(lengths).at_most(steps);
        require_all(b, fits, "a sequence length is negative or above the number of steps")?;

        // A finished sequence keeps its scores, and each tag is its own predecessor.
        let entering = b.broadcast(self.ends[0], &[batch, tags])?;
        let links = b.iota(&[steps, batch, tags], 2)?;
        let captured = [emissions, transitions, lengths];
        let [scores, links] =
            repeat(b, steps, [entering, links], captured, |b, time, now, given| {
                let [scores, links] = now;
                let [emissions, transitions, lengths] = given;
                let options = (of(b.unsqueeze(scores, 2)?) + transitions).build(b)?;
                let best = collapse(b, ReduceOp::Max, options, &[1])?;
                let from = best_of(b, options)?;
                let reached =
                    of(time).equal(0.0).select(scores, best) + b.gather(emissions, 1, time)?;
                let is_alive = || of(time).less(lengths);
                let from = is_alive().select(from, b.iota(&[batch, tags], 1)?).build(b)?;
                let scores = is_alive().select(reached, scores).build(b)?;
                Ok([scores, b.scatter(links, 0, time, from, None)?])
            })?;
        let scores = b.add(scores, self.ends[1])?;

        let last = arg_extreme(b, scores, 1, ReduceOp::Max, false)?;
        let path = b.full(&Type::new(b.dtype(last), [batch, steps]), 0)?;
        let [_, path] =
            repeat(b, steps, [last, path], [links], |b, done, [tag, path], [links]| {
                let time = (of(steps - 1) - done).build(b)?;
                let column = b.squeeze(tag, &[1])?;
                let links = b.gather(links, 0, time)?;
                Ok([take_along(b, links, 1, tag)?, b.scatter(path, 1, time, column, None)?])
            })?;
        let path = of(b.iota(&[batch, steps], 1)?).less(lengths).select(path, 0.0).build(b)?;
        Ok([collapse(b, ReduceOp::Max, scores, &[1])?, path])
    }
}

fn best_of(b: &mut Builder, options: Value) -> Result<Value> {
    let best = arg_extreme(b, options, 1, ReduceOp::Max, false)?;
    b.squeeze(best, &[1])
}
