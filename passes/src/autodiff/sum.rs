//! Adding up what each use of a value contributes to its gradient.
//!
//! A use that reads a part of the value contributes just that part, so that its cost follows the
//! part's size rather than the value's.

use std::collections::HashMap;

use pdc_ir::{Builder, Dim, Op, ReduceOp, Result, Span, Value};

use super::{Gradient, zeros_like};

/// What one use contributes.
#[derive(Clone, Copy)]
pub(super) enum Share {
    Dense(Value),
    Run(Run),
    Picked(Picked),
    /// `whole`, but for the slices of `axis` that `indices` pick. It is built as late as can be:
    /// once `whole` has no other reader, that is done in place.
    Except {
        whole: Value,
        axis: usize,
        indices: Value,
    },
}

/// Consecutive slices of an axis, and zeros elsewhere.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub axis: usize,
    pub start: Dim,
    pub slices: Value,
}

/// Slices to add where a vector of indices says.
#[derive(Clone, Copy)]
pub(super) struct Picked {
    pub axis: usize,
    pub indices: Value,
    pub slices: Value,
}

/// The contributions so far.
#[derive(Clone, Default)]
pub(super) struct Sum {
    dense: Option<Value>,
    runs: Vec<Run>,
    picked: Vec<Picked>,
    excepted: Vec<(Value, usize, Value)>,
}

impl Sum {
    /// Adds a contribution to the gradient of `like`.
    pub(super) fn add(&mut self, b: &mut Builder, like: Value, share: Share) -> Result<()> {
        match share {
            Share::Dense(term) => self.add_dense(b, like, term)?,
            Share::Run(run) => self.runs.push(run),
            Share::Picked(picked) => self.picked.push(picked),
            Share::Except { whole, axis, indices } => self.excepted.push((whole, axis, indices)),
        }
        Ok(())
    }

    fn add_dense(&mut self, b: &mut Builder, like: Value, term: Value) -> Result<()> {
        // Equal sizes may have different normal forms.
        let term = b.reshape(term, &b.ty(like).shape.clone())?;
        self.dense = Some(self.dense.map_or(Ok(term), |sum| b.add(sum, term))?);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_only_picked() && self.picked.is_empty()
    }

    fn is_only_picked(&self) -> bool {
        self.dense.is_none() && self.runs.is_empty() && self.excepted.is_empty()
    }

    /// The gradient of `like`, in the leanest form.
    pub(super) fn into_gradient(self, b: &mut Builder, like: Value) -> Result<Gradient> {
        if !self.is_only_picked() || self.picked.iter().any(|picked| picked.axis != 0) {
            return self.total(b, like).map(Gradient::Dense);
        }
        let Some(Picked { indices, slices, .. }) = self.rows(b)? else { return Ok(Gradient::Zero) };
        let indices = b.apply(Op::WrapIndex(b.shape(like)[0]), &[indices])?;
        Ok(Gradient::Rows { indices, rows: slices })
    }

    /// All of a sum that has only rows, if it has any. The last to be added come first, so that
    /// a loop, which adds its rows so far at the end of an iteration, appends to those in place.
    pub(super) fn rows(self, b: &mut Builder) -> Result<Option<Picked>> {
        if self.picked.is_empty() {
            return Ok(None);
        }
        let (indices, rows): (Vec<Value>, Vec<Value>) =
            self.picked.iter().rev().map(|picked| (picked.indices, picked.slices)).unzip();
        Ok(Some(Picked { axis: 0, indices: b.concat(&indices, 0)?, slices: b.concat(&rows, 0)? }))
    }

    /// The gradient of `like`, as a tensor of its type.
    pub(super) fn total(mut self, b: &mut Builder, like: Value) -> Result<Value> {
        for (whole, axis, indices) in std::mem::take(&mut self.excepted) {
            let zeros = b.full(&b.ty(whole).with_dim(axis, b.shape(indices)[0]), 0)?;
            let term = b.scatter(whole, axis, indices, zeros, None)?;
            self.add_dense(b, like, term)?;
        }
        for chain in chains(b, &self.runs) {
            let Run { axis, start, .. } = chain[0];
            let joined = b.concat(&Vec::from_iter(chain.iter().map(|run| run.slices)), axis)?;
            let rest = b.shape(like)[axis] - start - b.shape(joined)[axis];
            let term = place(b, joined, axis, start, rest)?;
            self.add_dense(b, like, term)?;
        }
        let mut total = self.dense.map_or_else(|| zeros_like(b, like), Ok)?;
        for Picked { axis, indices, slices } in self.picked {
            total = b.scatter(total, axis, indices, slices, Some(ReduceOp::Sum))?;
        }
        Ok(total)
    }
}

/// Puts zeros around a run. An empty one may start one place outside its axis.
fn place(b: &mut Builder, slices: Value, axis: usize, before: Dim, after: Dim) -> Result<Value> {
    let length = before + b.shape(slices)[axis] + after;
    let padded = b.pad_axis(slices, axis, before.max(0), after.max(0))?;
    b.slice(padded, axis, Span::new(0, length))
}

/// Groups runs of which each starts where the one before ends, as the parts of a split do.
fn chains(b: &Builder, runs: &[Run]) -> Vec<Vec<Run>> {
    let mut runs: Vec<Run> = runs.iter().rev().copied().collect();
    runs.sort_by_key(|run| run.start.range().0);
    let mut chains: Vec<Vec<Run>> = Vec::new();
    let mut ending_at: HashMap<(usize, Dim), usize> = HashMap::new();
    for run in runs {
        let chain = ending_at.remove(&(run.axis, run.start)).unwrap_or(chains.len());
        if chain == chains.len() {
            chains.push(Vec::new());
        }
        chains[chain].push(run);
        ending_at.insert((run.axis, run.start + b.shape(run.slices)[run.axis]), chain);
    }
    chains
}
