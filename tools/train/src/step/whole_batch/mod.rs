//! Making the workers compute what one would on the whole batch, or refusing the model.
//!
//! A *summary* is a value that depends on the batch but has no axis of it, such as a batch norm's
//! mean, a count of tokens or a loss. Each is computed twice. Sizes keep the worker's own, and
//! arithmetic takes the whole batch's, in which every sum has been all-reduced. Any other way to
//! mix examples is an error, which [`Trace`] finds in a dense batch and [`ragged`] in a ragged one.
//! The latter knows where a position comes from, but not its value, so it leaves a model [`Unproven`].

mod affine;
mod elements;
mod examples;
mod fixed;
mod layout;
mod ragged;
mod summaries;
mod trace;

use std::collections::{HashMap, HashSet};

use pdc_ir::formula::{Formula, of};
use pdc_ir::{
    Builder, DType, Dim, Graph, Node, Op, OpClass, Program, ReduceOp, Result, Rewriter, Symbol,
    Value,
};
use pdc_ops::math::working_type;

use super::graphs::{find_node, prepare, prune, rewrite};
use super::names;
use super::parallel::position_of;
use super::recipe::Recipe;
use super::weights::stored_inputs;
use crate::Loss;
pub(super) use elements::Cause;
use examples::Sizes;
use summaries::Summaries;
use trace::Trace;

/// A model in which no node is known to mix examples, but which must be [probed](super::probe).
#[derive(Clone, Copy, Debug)]
pub(super) struct Unproven {
    /// The number of a worker's examples, if the model fixes it.
    pub fixed: Option<usize>,
}

/// Prepares a model and its loss for one of several workers. `weights` are not the batch's.
pub(super) fn share_sums(
    objective: &Program,
    recipe: &Recipe,
    weights: &[String],
) -> Result<(Program, Option<Unproven>)> {
    let program = prepare(objective)?;
    let stored = stored_inputs(&program).map(|(_, name, _)| name);
    let weights: HashSet<&str> = weights.iter().map(String::as_str).chain(stored).collect();
    let given = program.inputs().iter().enumerate().filter(|(_, it)| !weights.contains(&*it.name));
    let given: Vec<usize> = given.map(|(position, _)| position).collect();
    let sizes = Sizes::of(&program, &given, &recipe.label);
    let is_own_loss = recipe.loss == Loss::Output;
    let unproven = Unproven { fixed: sizes.fixed };
    if let Some(examples) = sizes.fixed.filter(|&examples| examples <= 1 || sizes.is_ragged) {
        fixed::refuse_sums(&prune(objective.clone())?, &program, &given, &sizes, is_own_loss)?;
        ragged::refuse_mixing(&program, &given, &sizes)?;
        return Ok((program, (examples > 1).then_some(unproven)));
    }

    let trace = |program: &Program| {
        (!sizes.is_ragged).then(|| Trace::of(program, &given, &sizes, recipe.loss)).transpose()
    };
    let program = expose_sums(&program, &sizes, &trace(&program)?.unwrap_or_default())?;
    let trace = trace(&program)?;
    ragged::refuse_mixing(&program, &given, &sizes)?;
    let main = program.graph();
    let summaries = Summaries::new(main, &given, &sizes, trace.as_ref())?;
    let mixes = |graph: &Graph, node: &Node| {
        let is_shared = std::ptr::eq(graph, main) && summaries.is_summary(node);
        sizes.pairs_examples(graph, node) || (sizes.is_along_examples(graph, node) && !is_shared)
    };
    if let Some(node) = find_node(&program, mixes) {
        return Err(Cause::Moves.at(node));
    }

    // The means of a loss that has labels stay the worker's own, and are weighted by its share.
    let own_outputs = if is_own_loss { 0 } else { program.outputs().len() };
    let whole_outputs = &main.outputs()[own_outputs..];
    let wanted = summaries.wanted(whole_outputs);
    let corrections = match sizes.fixed {
        Some(examples) => fixed::corrections(main, &summaries, &wanted, examples, recipe.workers)?,
        None => HashMap::new(),
    };
    let mut sharing = Sharing::new(&program, &summaries, recipe.workers);
    for node in main.nodes() {
        let correction = node.results.first().and_then(|result| corrections.get(result));
        sharing.add(node, node.results.iter().any(|it| wanted.contains(it)), correction)?;
    }
    let mut outputs = sharing.rewriter.values(&main.outputs()[..own_outputs]);
    outputs.extend(whole_outputs.iter().map(|&output| sharing.whole(output)));
    let shared = prune(program.with_graph(sharing.rewriter.builder.finish_graph(&outputs))?)?;
    Ok((shared, (sizes.is_ragged || summaries.decide_sizes()).then_some(unproven)))
}

/// Decomposes the composites that work along the batch, and adds the checks of indices.
fn expose_sums(program: &Program, sizes: &Sizes, trace: &Trace) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let graph = rewriter.source;
        let Some(&result) = node.results.first() else { return Ok(false) };
        let operands = rewriter.enter(node);
        if let Some(check) = trace.checks.get(&(std::ptr::from_ref(graph), result)) {
            check.build(&mut rewriter.builder, &operands)?;
        }
        let is_along_batch = sizes.is_along_batch(graph, node)
            || (std::ptr::eq(graph, program.graph()) && trace.composites.contains(&result));
        if node.op.class() != OpClass::Composite || !is_along_batch {
            return Ok(false);
        }
        let result = rewriter.builder.decompose(&node.op, &operands)?;
        rewriter.replace(&node.results, result.as_slice());
        Ok(result.is_some())
    })
}

/// The graph being rebuilt, with both values of each summary.
struct Sharing<'a> {
    summaries: &'a Summaries<'a>,
    rewriter: Rewriter<'a>,
    wholes: HashMap<Value, Value>,
    totals: HashMap<Symbol, Dim>,
    examples: Value,
    rank: Value,
    workers: usize,
}

impl<'a> Sharing<'a> {
    fn new(program: &'a Program, summaries: &'a Summaries<'a>, workers: usize) -> Sharing<'a> {
        let rewriter = Rewriter::new(program.graph());
        let inputs = rewriter.values(program.graph().inputs());
        let [examples, rank] =
            [names::EXAMPLES, names::RANK].map(|it| inputs[position_of(program, it)]);
        let wholes = HashMap::new();
        let totals = HashMap::new();
        Sharing { summaries, rewriter, wholes, totals, examples, rank, workers }
    }

    fn whole(&self, value: Value) -> Value {
        self.wholes.get(&value).copied().unwrap_or_else(|| self.rewriter.values(&[value])[0])
    }

    /// Copies a node, and computes its result for the whole batch too if that `is_wanted`.
    /// A `correction` multiplies the latter.
    fn add(&mut self, node: &Node, is_wanted: bool, correction: Option<&Formula>) -> Result<()> {
        let mut operands = self.rewriter.enter(node);
        for (new, &old) in operands.iter_mut().zip(&node.operands) {
            if self.summaries.takes_whole(node, old) {
                *new = self.whole(old);
            }
        }
        let own = self.rewriter.builder.push(node.op.clone(), &operands)?;
        self.rewriter.replace(&node.results, &own);
        if !is_wanted {
            return Ok(());
        }
        let reads_batch = node.operands.iter().any(|&it| self.summaries.is_batch(it));
        let mut whole = match &node.op {
            Op::Reduce { op, .. } if reads_batch => self.combine(*op, own[0])?,
            Op::MatMul if reads_batch => self.combine(ReduceOp::Sum, own[0])?,
            Op::Dims { dims, .. } => {
                self.add_up_counts(dims)?;
                let op = node.op.map_dims(|it| it.substitute(&|it| self.totals.get(&it).copied()));
                self.rewriter.builder.apply(op, &[])?
            }
            op if reads_batch || matches!(op.class(), OpClass::Effect | OpClass::Nested) => {
                return Err(Cause::Moves.at(node));
            }
            op => {
                let operands: Vec<Value> = node.operands.iter().map(|&it| self.whole(it)).collect();
                self.rewriter.builder.apply(op.clone(), &operands)?
            }
        };
        if let Some(factor) = correction {
            whole = (of(whole) * factor.clone()).build(&mut self.rewriter.builder)?;
        }
        self.wholes.insert(node.results[0], whole);
        Ok(())
    }

    fn add_up_counts(&mut self, dims: &[Dim]) -> Result<()> {
        let mut symbols = Vec::new();
        dims.iter().for_each(|dim| dim.for_each_symbol(&mut |it| symbols.push(it)));
        for symbol in symbols {
            if self.summaries.counts.contains(symbol.name()) && !self.totals.contains_key(&symbol) {
                let own = self.rewriter.builder.dim(DType::I64, symbol.into())?;
                let total = self.combine(ReduceOp::Sum, own)?;
                self.totals.insert(symbol, self.rewriter.builder.read_sizes(total)?[0]);
            }
        }
        Ok(())
    }

    /// Reduces the workers' values. One with no examples holds a stand-in, which must not count.
    fn combine(&mut self, op: ReduceOp, own: Value) -> Result<Value> {
        let b: &mut Builder = &mut self.rewriter.builder;
        let ty = b.ty(own).clone();
        let wide = if ty.dtype.is_float() { working_type(ty.dtype) } else { DType::I64 };
        let nothing = b.scalar(ty.dtype, op.identity(ty.dtype));
        let part = of(self.examples).greater(0.0).select(own, nothing).cast(wide).build(b)?;
        let whole = if op == ReduceOp::Sum {
            b.all_reduce(part)?
        } else {
            // Each worker fills a row of its own, so that adding them up gathers them.
            let rows = b.iota(&[&[self.workers.into()], &ty.shape[..]].concat(), 0)?;
            let spread = of(rows).equal(self.rank).select(part, 0.0).build(b)?;
            let gathered = b.all_reduce(spread)?;
            let reduced = b.reduce(op, gathered, &[0])?;
            b.squeeze(reduced, &[0])?
        };
        b.cast(whole, ty.dtype)
    }
}
