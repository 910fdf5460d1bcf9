//! Connectionist temporal classification: labels for frames that are not aligned with them.
//!
//! An alignment has a class for each frame. Merging its repeats and dropping its blanks gives a label.

use super::indices::{flatten, range, vector, with_count};
use super::{Ragged, Recurrence};
use crate::formula::{Formula, of};
use crate::{Builder, Condition, DType, Dim, Op, ReduceOp, Result, Span, UnaryOp, Value};

/// The logarithm of zero. Infinity would turn the gradients of impossible states into NaN.
const NEVER: f64 = -1e30;

impl Ragged {
    /// For each sequence of logits `[frames, classes]`, minus the logarithm of the probability of
    /// all alignments of its label together. The run fails if a label has none.
    pub fn ctc_loss(&self, b: &mut Builder, labels: &Ragged, blank: usize) -> Result<Value> {
        let frames = self.innermost(b)?;
        let classes = self.classes(b, blank)?;
        let labels = checked_labels(b, labels, self, blank)?;
        let states = States::new(b, &labels, blank)?;
        let logits = self.widened(b)?.rows;
        let logarithms = of(b.apply(Op::LogSoftmax { axis: 1 }, &[logits])?).max(NEVER).build(b)?;

        // Before the first frame, all probability is on the first blank.
        let columns = b.iota(&b.ty(states.classes).shape.clone(), 1)?;
        let start = of(columns).equal(0.0).select(0.0, NEVER).cast(b.dtype(logits)).build(b)?;
        let recurrence = Recurrence::over(&Ragged::new(logarithms, [frames.offsets]))
            .starting(&[start])
            .capturing(&[states.classes, states.may_skip]);
        let (last, _) = recurrence.run(b, |b, step| {
            let [shown, may_skip] = [0, 1].map(|at| b.gather(step.captured[at], 0, step.sequences));
            let stayed = step.states[0];
            let shape = b.shape(step.states[0]).to_vec();
            let moved = shifted(b, stayed, 1)?;
            let skipped = shifted(b, stayed, 2)?;
            let skipped = of(may_skip?).select(skipped, NEVER).build(b)?;
            let emitted = (of(b.iota(&shape, 0)?) * classes + shown?).build(b)?;
            let frames = flatten(b, step.input.rows)?;
            let next = log_sum(b, &[stayed, moved, skipped])? + b.gather(frames, 0, emitted)?;
            Ok((vec![next.build(b)?], Vec::new()))
        })?;

        // An alignment ends on the last class of its label, or on the blank after that.
        let row_starts = of(range(b, frames.count)?) * b.shape(start)[1];
        let ends = (row_starts + of(labels.lengths(b)?) * 2.0).build(b)?;
        let [on_blank, on_class] = [last[0], shifted(b, last[0], 1)?].map(|table| {
            let table = flatten(b, table)?;
            b.gather(table, 0, ends)
        });
        (-log_sum(b, &[on_blank?, on_class?])?).cast(b.dtype(self.rows)).build(b)
    }

    /// The label of each alignment in a ragged vector of classes.
    pub fn ctc_collapse(&self, b: &mut Builder, blank: usize) -> Result<Ragged> {
        let classes = self.with_rows(vector(b, self.rows, "classes")?);
        let is_kept = !repeats(b, &classes)? & !of(classes.rows).equal(Dim::from(blank));
        self.filter(b, is_kept)
    }

    /// The label of the likeliest alignment of each sequence of scores `[frames, classes]`.
    pub fn ctc_greedy(&self, b: &mut Builder, blank: usize) -> Result<Ragged> {
        let classes = self.classes(b, blank)?;
        let is_less = of(self.rows).less(b.reduce(ReduceOp::Max, self.rows, &[1])?);
        let candidates = is_less.select(classes, range(b, classes)?).build(b)?;
        let likeliest = b.reduce(ReduceOp::Min, candidates, &[1])?;
        self.with_rows(b.squeeze(likeliest, &[1])?).ctc_collapse(b, blank)
    }

    fn classes(&self, b: &mut Builder, blank: usize) -> Result<Dim> {
        let &[_, classes] = b.shape(self.rows) else {
            return Err(b.error(format!("CTC needs [frames, classes], not {}", b.ty(self.rows))));
        };
        let message = format!("the blank, {blank}, is not among the {classes} classes");
        b.require(Condition::at_most(blank, classes - 1), message)?;
        Ok(classes)
    }
}

/// The labels as one level of `i64`, once each is known to have an alignment.
fn checked_labels(
    b: &mut Builder,
    labels: &Ragged,
    logits: &Ragged,
    blank: usize,
) -> Result<Ragged> {
    let count = logits.count(b)?;
    let classes = b.shape(logits.rows)[1];
    let offsets = labels.innermost(b)?.offsets;
    let offsets = with_count(b, offsets, count + 1, "CTC needs one label for each sequence")?;
    let labels = Ragged::new(vector(b, labels.rows, "labels")?, [offsets]);
    let class = || of(labels.rows);
    let is_class = class().at_least(0.0) & class().less(classes) & !class().equal(Dim::from(blank));
    let message = format!("a CTC label has the blank, {blank}, or a class outside 0..{classes}");
    b.require_all(is_class, "row", &message)?;

    let frames = (repeats(b, &labels)?.cast(DType::I64) + 1.0).build(b)?;
    let fits = of(labels.with_rows(frames).reduce(b, ReduceOp::Sum)?).at_most(logits.lengths(b)?);
    let message =
        "a CTC label is longer than its input, with a blank between each two equal classes";
    b.require_all(fits, "sequence", message)?;
    Ok(labels)
}

/// Whether each element of a ragged vector equals the one before it in its sequence.
fn repeats(b: &mut Builder, x: &Ragged) -> Result<Formula> {
    let before = (of(range(b, b.shape(x.rows)[0])?) - 1.0).build(b)?;
    Ok(of(x.positions(b)?).greater(0.0) & of(x.rows).equal(b.gather(x.rows, 0, before)?))
}

/// Each label with a blank around each class, padded with blanks, as `[sequences, states]`.
struct States {
    classes: Value,
    /// Whether an alignment may leave out the state before.
    may_skip: Value,
}

impl States {
    fn new(b: &mut Builder, labels: &Ragged, blank: usize) -> Result<States> {
        let blank = b.dim(DType::I64, blank.into())?;
        let padded = labels.pad(b, None, blank)?;
        let &[count, longest] = b.shape(padded) else { unreachable!("a label is a vector") };
        let none = (Dim::ZERO, Dim::ZERO);
        let before = (Dim::ONE, Dim::ZERO);
        let after = (Dim::ZERO, Dim::ONE);
        let pairs = b.unsqueeze(padded, 2)?;
        let pairs = b.pad(pairs, &[none, none, before], blank)?;
        let classes = b.reshape(pairs, &[count, longest * 2])?;
        let classes = b.pad(classes, &[none, after], blank)?;
        let earlier = b.pad(classes, &[none, (2.into(), (-2).into())], blank)?;
        Ok(States { classes, may_skip: (!of(classes).equal(earlier)).build(b)? })
    }
}

/// For each state, the logarithm at so many `places` before it.
fn shifted(b: &mut Builder, table: Value, places: usize) -> Result<Value> {
    let never = b.scalar_like(table, NEVER);
    let states = b.shape(table)[1];
    let padded = b.pad(table, &[(Dim::ZERO, Dim::ZERO), (places.into(), Dim::ZERO)], never)?;
    b.slice(padded, 1, Span::new(0, states))
}

/// The logarithm of the sum of the exponentials.
fn log_sum(b: &mut Builder, terms: &[Value]) -> Result<Formula> {
    let greatest = terms[1..].iter().fold(of(terms[0]), |all, &term| all.max(term)).build(b)?;
    let greatest = b.stop_gradient(greatest)?;
    let share = |&term: &Value| (of(term) - greatest).exp();
    let total = terms[1..].iter().map(share).fold(share(&terms[0]), |all, next| all + next);
    let total = total.build(b)?;
    Ok(of(b.unary(UnaryOp::Log, total)?) + greatest)
}
