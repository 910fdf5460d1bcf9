//! A loop over the time steps of a ragged batch, which steps only the sequences that are alive.
//!
//! Sequences are taken longest first, so those alive at any step are the leading ones, and their
//! states shrink by a slice.

use std::borrow::BorrowMut;

use super::Ragged;
use super::indices::{greatest, histogram, leading, running_sums, size, with_count};
use crate::builder::{Guest, hosting};
use crate::formula::of;
use crate::{Builder, DType, Dim, Op, ReduceOp, Result, Span, Type, Value};

/// The order in which a sequence is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// From its first entry to its last.
    #[default]
    Forward,
    /// From its last entry to its first.
    Backward,
}

/// A dynamic RNN over the outermost sequences of a ragged tensor.
///
/// ```
/// # use pdc_ir::ragged::{Ragged, Recurrence};
/// # use pdc_ir::{Builder, DType, Dim, Type};
/// # let mut b = Builder::new();
/// # let rows = Type::new(DType::F32, [Dim::named("rows")]);
/// # let batch = Dim::named("batch");
/// let x = Ragged::input(&mut b, "x", rows, &[batch])?;
/// let zeros = b.full(&Type::new(DType::F32, [batch]), 0)?;
/// let (totals, running) = Recurrence::over(&x).starting(&[zeros]).run(&mut b, |b, step| {
///     let sum = b.add(step.states[0], step.input.rows)?;
///     Ok((vec![sum], vec![sum.into()]))
/// })?;
/// assert_eq!((b.shape(totals[0]), &running[0].offsets), (&[batch][..], &x.offsets));
/// # Ok::<(), pdc_ir::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Recurrence {
    input: Ragged,
    initial: Vec<Value>,
    captured: Vec<Value>,
    direction: Direction,
}

/// What a cell sees of one time step. All but `captured` have one entry for each living sequence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TimeStep {
    /// The current entries: rows or, if the input has more levels, whole inner sequences.
    pub input: Ragged,
    /// The states after the step before.
    pub states: Vec<Value>,
    /// The cell's own handles on the captured values.
    pub captured: Vec<Value>,
    /// The numbers of the living sequences, to pick what belongs to them from a captured value.
    pub sequences: Value,
    /// The numbers of the current entries, likewise.
    pub entries: Value,
}

/// States and outputs.
type Results = (Vec<Value>, Vec<Ragged>);

impl Recurrence {
    /// A forward recurrence with no states.
    pub fn over(input: &Ragged) -> Recurrence {
        let (initial, captured, direction) = Default::default();
        Recurrence { input: input.clone(), initial, captured, direction }
    }

    /// Sets the first states, each with one row for each sequence.
    pub fn starting(self, states: &[Value]) -> Recurrence {
        Recurrence { initial: states.to_vec(), ..self }
    }

    /// Sets the other values that the cell reads, such as its weights.
    pub fn capturing(self, values: &[Value]) -> Recurrence {
        Recurrence { captured: values.to_vec(), ..self }
    }

    /// Sets the direction. Either way, each output lies where its input did.
    pub fn going(self, direction: Direction) -> Recurrence {
        Recurrence { direction, ..self }
    }

    /// Adds the loop to `host`: a builder, or what holds one. `cell`, which is called several
    /// times, gives the next states and the step's outputs. An output has a row for each living
    /// sequence, or has the first levels of the step's input.
    ///
    /// Returns the last states and the outputs of all steps, in the order of the input.
    pub fn run<H: BorrowMut<Builder>>(
        &self,
        host: &mut H,
        cell: impl FnMut(&mut H, &TimeStep) -> Result<Results>,
    ) -> Result<Results> {
        hosting(host, cell, |b, cell| self.build(b, cell))
    }

    fn build(&self, b: &mut Builder, cell: Guest<TimeStep, Results>) -> Result<Results> {
        let (timetable, longest) = Timetable::new(b, &self.input, self.direction)?;
        let Timetable { order, first_entries, living } = timetable;
        let count = b.shape(order)[0];
        let states = self.initial.len();
        let input = [&[self.input.rows], &self.input.offsets[1..]].concat();
        let captured = [&[order, first_entries, living], &input[..], &self.captured].concat();

        // The loop carries the time, the living states, the last ones, and the outputs so far.
        let mut carried = vec![b.scalar(DType::I64, 0)];
        for &state in &self.initial {
            let state = with_count(b, state, count, "a state needs one row for each sequence")?;
            carried.push(b.gather(state, 0, order)?);
        }
        // A trial step tells the types of the outputs.
        let mut depths = Vec::new();
        let trial = b.branch(&[&carried[..], &captured].concat(), |b, values| -> Result<_> {
            let (carried, captured) = values.split_at(carried.len());
            let outputs = self.step(b, carried, captured, cell)?.1;
            depths.extend(outputs.iter().map(|output| output.depth));
            Ok(outputs.iter().map(|output| output.rows).collect())
        })?;
        let mut blanks: Vec<Type> = b.graph().types(&carried[1..]).into_iter().cloned().collect();
        for (ty, &depth) in trial.types(trial.outputs()).into_iter().zip(&depths) {
            blanks.push(ty.with_dim(0, self.input.entries(b, depth + 1)?));
        }
        for blank in &blanks {
            carried.push(b.full(blank, 0)?);
        }

        let proceed = of(carried[0]).less(longest).build(b)?;
        let results = b.while_loop(proceed, &carried, &captured, |b, carried, captured| {
            let (current, kept) = carried.split_at(1 + states);
            let (mut next, outputs) = self.step(b, current, captured, cell)?;
            for (at, &last) in kept[..states].iter().enumerate() {
                let living = b.shape(next[at])[0];
                next.push(retire(b, last, current[1 + at], captured[0], living)?);
            }
            for (&all, output) in kept[states..].iter().zip(outputs) {
                next.push(deposit(b, all, output.places, output.rows)?);
            }
            next.insert(0, b.add_scalar(current[0], 1)?);
            of(next[0]).less(longest).build(b).map(|proceed| (proceed, next))
        })?;

        let (states, outputs) = results[1..].split_at(2 * states);
        let (living, last) = states.split_at(states.len() / 2);
        let last = last.iter().zip(living).map(|(&last, &x)| retire(b, last, x, order, Dim::ZERO));
        let last = last.collect::<Result<_>>()?;
        let divide =
            |(&rows, depth): (_, usize)| Ragged::new(rows, self.input.offsets[..=depth].to_vec());
        Ok((last, outputs.iter().zip(depths).map(divide).collect()))
    }

    /// Runs the cell on the time and the states in `current`.
    fn step(
        &self,
        b: &mut Builder,
        current: &[Value],
        captured: &[Value],
        cell: Guest<TimeStep, Results>,
    ) -> Result<(Vec<Value>, Vec<Placed>)> {
        let (&[order, first_entries, living], captured) =
            captured.split_first_chunk().expect("the timetable is captured");
        let (input, captured) = captured.split_at(self.input.offsets.len());
        let living = b.gather(living, 0, current[0])?;
        let living = size(b, living)?;
        let first_entries = leading(b, first_entries, living)?;
        let entries = match self.direction {
            Direction::Forward => b.add(first_entries, current[0])?,
            Direction::Backward => b.sub(first_entries, current[0])?,
        };
        let (input, places) = Ragged::new(input[0], input[1..].to_vec()).trace(b, entries)?;
        let states = current[1..].iter().map(|&x| leading(b, x, living)).collect::<Result<_>>()?;
        let sequences = leading(b, order, living)?;
        let step = TimeStep { input, states, captured: captured.to_vec(), sequences, entries };

        let (next, outputs) = cell(b, &step)?;
        if next.len() != step.states.len() {
            let needed = step.states.len();
            let given = next.len();
            return Err(b.error(format!("the cell must give {needed} states, not {given}")));
        }
        let conform = |(&next, &state): (_, &Value)| {
            let message = format!("a state is {}, but the cell gives {}", b.ty(state), b.ty(next));
            b.conform(next, &b.ty(state).shape.clone(), &message)
        };
        let next = next.iter().zip(&step.states).map(conform).collect::<Result<_>>()?;
        let place = |output: Ragged| {
            let depth = output.offsets.len().min(step.input.offsets.len());
            let places = Ragged::new(places[depth], step.input.offsets[..depth].to_vec());
            Ok(Placed { rows: places.align(b, &output)?, places: places.rows, depth })
        };
        Ok((next, outputs.into_iter().map(place).collect::<Result<_>>()?))
    }
}

/// The rows of an output at one step, and where they go.
struct Placed {
    rows: Value,
    places: Value,
    /// How many levels it has within the step.
    depth: usize,
}

struct Timetable {
    /// The sequences, longest first.
    order: Value,
    /// In that order, the entry at which each starts.
    first_entries: Value,
    /// How many are alive at each step.
    living: Value,
}

impl Timetable {
    /// Also gives the number of steps.
    fn new(b: &mut Builder, input: &Ragged, direction: Direction) -> Result<(Timetable, Dim)> {
        let level = input.level(b, 0)?;
        let lengths = level.lengths(b)?;
        let longest = greatest(b, lengths)?;
        let order = b.apply(Op::ArgSort { axis: 0, descending: true }, &[lengths])?;
        let first_entries = match direction {
            Direction::Forward => level.starts(b)?,
            Direction::Backward => (of(level.ends(b)?) - 1.0).build(b)?,
        };
        let endings = histogram(b, lengths, longest + 1)?;
        let living = (of(level.count) - running_sums(b, endings)?).build(b)?;
        Ok((
            Timetable { order, first_entries: b.gather(first_entries, 0, order)?, living },
            longest,
        ))
    }
}

/// Keeps in `last` the rows of `state` that belong to sequences beyond the `living` ones.
fn retire(b: &mut Builder, last: Value, state: Value, order: Value, living: Dim) -> Result<Value> {
    let ended = Span::new(living, b.shape(state)[0] - living);
    let places = b.slice(order, 0, ended)?;
    let rows = b.slice(state, 0, ended)?;
    deposit(b, last, places, rows)
}

/// Writes rows over zeros. As a sum, its gradient need not ask whether places repeat.
fn deposit(b: &mut Builder, all: Value, places: Value, rows: Value) -> Result<Value> {
    let combine = b.dtype(all).is_float().then_some(ReduceOp::Sum);
    b.scatter(all, 0, places, rows, combine)
}
