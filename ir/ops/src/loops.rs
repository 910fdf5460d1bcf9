//! Loops over tensors that run a known number of times.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Error, Result, Type, Value};

/// Runs `body(builder, iteration, carried, captured)` so many times, and gives the last values
/// that it carried.
pub fn repeat<const N: usize, const M: usize>(
    b: &mut Builder,
    count: Dim,
    carried: [Value; N],
    captured: [Value; M],
    body: impl Fn(&mut Builder, Value, [Value; N], [Value; M]) -> Result<[Value; N]>,
) -> Result<[Value; N]> {
    fn leading<const K: usize>(values: &[Value]) -> [Value; K] {
        std::array::from_fn(|at| values[at])
    }
    let limit = b.dim(DType::I64, count)?;
    let zero = b.scalar(DType::I64, 0);
    let first = [&[zero], &carried[..]].concat();
    let captured = [&captured[..], &[limit]].concat();
    let starts = of(zero).less(limit).build(b)?;
    let last = b.while_loop(starts, &first, &captured, |b, current, captured| {
        let iteration = current[0];
        let limit = captured[M];
        let next = body(b, iteration, leading(&current[1..]), leading(captured))?;
        let done = b.add_scalar(iteration, 1)?;
        Ok::<_, Error>((of(done).less(limit).build(b)?, [&[done], &next[..]].concat()))
    })?;
    Ok(leading(&last[1..]))
}

/// What one step of a [`Recurrence`] reads.
pub(crate) struct TimeStep<'a> {
    /// The position in time, as an `i64` scalar.
    pub time: Value,
    /// The states that the step before gave, or the initial ones.
    pub states: &'a [Value],
    /// The [`Recurrence::captured`] values.
    pub captured: &'a [Value],
}

impl TimeStep<'_> {
    /// This step's element of a sequence.
    pub fn read(&self, b: &mut Builder, sequence: Value) -> Result<Value> {
        b.gather(sequence, 0, self.time)
    }
}

/// A loop over the steps of sequences, whose first axis is time.
pub(crate) struct Recurrence<'a> {
    /// The length of the sequences.
    pub steps: Dim,
    /// Whether to run from the last step to the first.
    pub reverse: bool,
    /// The states before the first step.
    pub initial: &'a [Value],
    /// The outer values that steps read.
    pub captured: &'a [Value],
    /// The types of what each step emits.
    pub emitted: &'a [Type],
}

impl Recurrence<'_> {
    /// Runs `step`, which gives the next states followed by what it emits. Returns the last states
    /// followed by the emitted sequences.
    pub fn run(
        &self,
        b: &mut Builder,
        mut step: impl FnMut(&mut Builder, TimeStep) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let zero = b.scalar(DType::I64, 0);
        let state_count = self.initial.len();
        // Streaming models take one step a run, which needs no loop.
        if self.steps == Dim::ONE {
            let mut results =
                step(b, TimeStep { time: zero, states: self.initial, captured: self.captured })?;
            for emitted in &mut results[state_count..] {
                *emitted = b.unsqueeze(*emitted, 0)?;
            }
            return Ok(results);
        }

        let mut carried = [&[zero], self.initial].concat();
        for ty in self.emitted {
            let shape = [self.steps].into_iter().chain(ty.shape.iter().copied());
            carried.push(b.full(&Type::new(ty.dtype, shape), 0)?);
        }
        let proceed = of(zero).less(self.steps).build(b)?;
        let results = b.while_loop(proceed, &carried, self.captured, |b, carried, captured| {
            let done = carried[0];
            let (states, sequences) = carried[1..].split_at(state_count);
            let time = if self.reverse { (of(self.steps - 1) - done).build(b)? } else { done };
            let mut next = step(b, TimeStep { time, states, captured })?;
            for (emitted, &sequence) in next[state_count..].iter_mut().zip(sequences) {
                *emitted = b.scatter(sequence, 0, time, *emitted, None)?;
            }
            next.insert(0, b.add_scalar(done, 1)?);
            Ok::<_, Error>((of(next[0]).less(self.steps).build(b)?, next))
        })?;
        Ok(results[1..].to_vec())
    }
}
