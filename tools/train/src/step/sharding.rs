//! The parameter-server pass: each worker keeps a block of a table's rows, and serves the others.
//!
//! A lookup asks the owners for the distinct rows that it needs. Its gradient is the same route
//! backwards, so each owner updates its rows and their slots as one worker would a whole table.

use std::ops::Range;

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Op, Program, ReduceOp, Result, Rewriter, Tensor, Type, Value};

use super::recipe::Recipe;
use super::routing::{Route, total};
use super::splice::name_outputs;
use super::weights::matches;
use crate::optimiser::setting::refusal;

/// A parameter whose rows are divided between the workers, in consecutive blocks.
///
/// The step's states for it and its slots each hold one block, padded with zeros to the size of the
/// first. They all start as zeros, so that every worker has the same program: before the first step,
/// a worker must set the parameter's to its rows of [`initial`](Self::initial).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Table {
    /// The name of the parameter.
    pub name: String,
    /// Its whole value before training.
    pub initial: Tensor,
}

impl Table {
    /// Which of so many `rows` a worker keeps.
    pub fn block(rows: usize, rank: usize, workers: usize) -> Range<usize> {
        let size = rows.div_ceil(workers);
        (rank * size).min(rows)..((rank + 1) * size).min(rows)
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.initial.shape()[0]
    }

    fn block_type(&self, workers: usize) -> Type {
        self.initial.ty().with_dim(0, self.rows().div_ceil(workers).into())
    }
}

/// The tables that a recipe shards, among the `trainable` states of a program.
pub(super) fn chosen(program: &Program, trainable: &[&str], recipe: &Recipe) -> Result<Vec<Table>> {
    if let Some(pattern) =
        recipe.shard.iter().find(|pattern| !trainable.iter().any(|name| matches(pattern, name)))
    {
        return Err(refusal(format!("there is no parameter to shard that matches {pattern:?}")));
    }
    let mut tables = Vec::new();
    for state in program.states().iter().filter(|state| trainable.contains(&&*state.name)) {
        if recipe.shard.iter().any(|pattern| matches(pattern, &state.name)) {
            let name = state.name.clone();
            let initial = state.initial.clone();
            if initial.shape().first().is_none_or(|&rows| rows == 0) {
                return Err(refusal(format!("{name:?} cannot be sharded: it has no rows")));
            }
            tables.push(Table { name, initial });
        }
    }
    Ok(if recipe.workers > 1 { tables } else { Vec::new() })
}

/// Cuts each input or state that is one of the tables down to a block, and rewrites its lookups.
pub(super) fn shard(program: &Program, tables: &[Table], workers: usize) -> Result<Program> {
    let graph = program.graph();
    let mut b = Builder::trusting();
    b.reserve_symbols(graph);
    let table = |name: &str| tables.iter().find(|table| table.name == name);
    let mut inputs: Vec<(Value, Option<&Table>)> = Vec::new();
    for (input, ty) in program.typed_inputs() {
        let name = &input.name;
        let table = table(&input.name);
        let value = match (table, &input.default) {
            (Some(table), _) => b.input(name, table.block_type(workers)),
            (None, Some(default)) => b.optional_input(name, ty.clone(), default.clone()),
            (None, None) => b.input(name, ty.clone()),
        };
        inputs.push((value?, table));
    }
    for (state, ty) in program.typed_states() {
        let name = &state.name;
        let table = table(&state.name);
        let value = match table {
            Some(table) => b.state(name, crate::optimiser::zeros(&table.block_type(workers))?),
            None => b.state_of_type(name, ty.clone(), state.initial.clone()),
        };
        inputs.push((value?, table));
    }

    let values: Vec<Value> = inputs.iter().map(|&(value, _)| value).collect();
    let sharded: Vec<_> = inputs.iter().filter_map(|&(value, it)| Some((value, it?))).collect();
    let mut rewriter = Rewriter::with_inputs(graph, b, &values);
    for node in graph.nodes() {
        let operands = rewriter.enter(node);
        match (sharded.iter().find(|(block, _)| operands.contains(block)), &node.op) {
            (None, _) => rewriter.copy(node)?,
            (Some(&(block, table)), Op::Gather { axis: 0 }) => {
                let rows = look_up(&mut rewriter.builder, block, table, operands[1], workers)?;
                rewriter.replace(&node.results, &[rows]);
            }
            (Some((_, Table { name, .. })), op) => {
                let message = format!(
                    "{name:?} cannot be sharded, since {} reads it: a sharded table is only looked \
                     up by row, outside loops and branches",
                    op.name()
                );
                return Err(refusal(message).at(&node.origin));
            }
        }
    }
    let mut outputs = rewriter.values(graph.outputs());
    let mut b = rewriter.builder;
    let updates = outputs.split_off(program.outputs().len());
    for (&state, next) in values[program.inputs().len()..].iter().zip(updates) {
        b.update(state, next)?;
    }
    name_outputs(b, program, &outputs)
}

/// The rows that `ids` pick from a table, of which this worker has a `block`.
fn look_up(
    b: &mut Builder,
    block: Value,
    table: &Table,
    ids: Value,
    workers: usize,
) -> Result<Value> {
    let ids = b.apply(Op::WrapIndex(table.rows().into()), &[ids])?;
    let (wanted, places) = distinct(b, ids)?;
    let count = b.size(wanted, 0)?;
    let block_rows = b.size(block, 0)?;

    // The ids ascend, so those of each owner are together already.
    let owners = (of(wanted) / block_rows).build(b)?;
    let zeros = integers(b, workers.into(), 0)?;
    let ones = integers(b, count, 1)?;
    let sent = b.scatter(zeros, 0, owners, ones, Some(ReduceOp::Sum))?;
    let route = Route::announce(b, sent, count)?;

    let within_blocks = (of(wanted) - of(owners) * block_rows).build(b)?;
    let asked = route.send(b, within_blocks)?;
    let served = b.gather(block, 0, asked)?;
    let fetched = route.reply(b, served)?;
    b.gather(fetched, 0, places)
}

/// The distinct elements of a vector in ascending order, and the place of each element among them.
fn distinct(b: &mut Builder, ids: Value) -> Result<(Value, Value)> {
    let count = b.size(ids, 0)?;
    let order = b.apply(Op::ArgSort { axis: 0, descending: false }, &[ids])?;
    let sorted = b.gather(ids, 0, order)?;
    let positions = b.iota(&[count], 0)?;
    let before = (of(positions) - 1.0).max(0.0).build(b)?;
    let repeats = of(positions).greater(0.0) & of(sorted).equal(b.gather(sorted, 0, before)?);
    let is_first = (!repeats).cast(DType::I64).build(b)?;
    let seen = b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[is_first])?;
    let places = b.add_scalar(seen, -1)?;

    let kinds = total(b, is_first)?;
    let few = integers(b, kinds, 0)?;
    let all = integers(b, count, 0)?;
    Ok((b.scatter(few, 0, places, sorted, None)?, b.scatter(all, 0, order, places, None)?))
}

fn integers(b: &mut Builder, count: Dim, value: i64) -> Result<Value> {
    b.full(&Type::new(DType::I64, [count]), value)
}
