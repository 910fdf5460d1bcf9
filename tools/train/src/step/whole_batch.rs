//! Giving each worker the sums of the whole batch, where a model adds up over its examples.
//!
//! A *summary* is a value that depends on the batch but has no axis of it, such as a batch norm's
//! mean, a count of tokens or a loss. Each is computed twice. Sizes and indices keep the worker's
//! own, and arithmetic on floats takes the whole batch's, in which every sum has been all-reduced.
//! So the workers compute what one would, whatever the model does with its sums.

use std::collections::{HashMap, HashSet};

use pdc_ir::formula::of;
use pdc_ir::{
    BinaryOp, Builder, DType, Dim, Error, Graph, Node, Op, OpClass, Program, ReduceOp, Result,
    Rewriter, Symbol, Value,
};
use pdc_ops::math::working_type;

use super::examples::{Sizes, Symbols, mentions};
use super::graphs::{behind, find_node, number, rewrite};
use super::parallel::position_of;
use super::weights::stored_inputs;
use super::{Recipe, Step};
use crate::Loss;
use crate::optimiser::setting::refusal;

fn mixing(node: &Node) -> Error {
    let message = "the node mixes examples in a way that workers cannot share: train on one";
    refusal(message).at(&node.origin)
}

/// Rewrites a prepared model and loss for one of several workers. `weights` are not the batch's.
pub(super) fn share_sums(
    program: &Program,
    recipe: &Recipe,
    weights: &[String],
) -> Result<Program> {
    let stored = stored_inputs(program).map(|(_, name, _)| name);
    let weights: HashSet<&str> = weights.iter().map(String::as_str).chain(stored).collect();
    let given = program.inputs().iter().enumerate().filter(|(_, it)| !weights.contains(&*it.name));
    let given: Vec<usize> = given.map(|(position, _)| position).collect();
    let sizes = Sizes::of(program, &given);
    let is_own_loss = recipe.loss == Loss::Output;
    if let Some(examples) = sizes.fixed {
        if is_own_loss && !is_mean(program.graph(), examples) {
            return Err(refusal(
                "the loss is no plain mean, and with a fixed batch size the workers cannot tell how \
                 to add it up: export the model with a symbolic first axis, or train on one",
            ));
        }
        return Ok(program.clone());
    }

    let program = rewrite(program, |rewriter, node| {
        if node.op.class() != OpClass::Composite || !sizes.is_along_examples(rewriter.source, node)
        {
            return Ok(false);
        }
        let operands = rewriter.enter(node);
        let result = rewriter.builder.decompose(&node.op, &operands)?;
        rewriter.replace(&node.results, result.as_slice());
        Ok(result.is_some())
    })?;
    let main = program.graph();
    let analysis = Analysis::new(main, &given, &sizes)?;
    let mixes = |graph: &Graph, node: &Node| {
        let is_shared = std::ptr::eq(graph, main) && analysis.is_summary(node);
        sizes.pairs_examples(graph, node)
            || sizes.moves_examples(graph, node)
            || sizes.indexes_examples(graph, node)
            || (sizes.is_along_examples(graph, node) && !is_shared)
    };
    if let Some(node) = find_node(&program, mixes) {
        return Err(mixing(node));
    }

    // The means of a loss that has labels stay the worker's own, and are weighted by its share.
    let own_outputs = if is_own_loss { 0 } else { program.outputs().len() };
    let whole_outputs = &main.outputs()[own_outputs..];
    let wanted = analysis.wanted(whole_outputs);
    let mut sharing = Sharing::new(&program, &analysis, recipe.workers);
    for node in main.nodes() {
        sharing.add(node, node.results.iter().any(|it| wanted.contains(it)))?;
    }
    let mut outputs = sharing.rewriter.values(&main.outputs()[..own_outputs]);
    outputs.extend(whole_outputs.iter().map(|&output| sharing.whole(output)));
    program.with_graph(sharing.rewriter.builder.finish_graph(&outputs))
}

/// Whether a graph's first output is a sum over so many `examples`, divided by a count of its terms.
fn is_mean(graph: &Graph, examples: usize) -> bool {
    let producer = |value| graph.producer(behind(graph, value));
    let quotient = || {
        let node = producer(graph.outputs()[0])?;
        let &[sum, factor] = &node.operands[..] else { return None };
        let divisor = match node.op {
            Op::Binary(BinaryOp::Div) => number(graph, factor)?,
            Op::Binary(BinaryOp::Mul) => 1.0 / number(graph, factor)?,
            _ => return None,
        };
        let sum =
            producer(sum).filter(|it| matches!(it.op, Op::Reduce { op: ReduceOp::Sum, .. }))?;
        Some((graph.ty(sum.operands[0]).count().as_size()?, divisor))
    };
    quotient().is_some_and(|(terms, divisor)| {
        let whole = divisor.round() as usize;
        let is_whole = (divisor / divisor.round() - 1.0).abs() < 1e-6;
        is_whole && whole.is_multiple_of(examples) && terms.is_multiple_of(whole)
    })
}

/// Which values of the main graph are summaries.
struct Analysis<'a> {
    graph: &'a Graph,
    /// The sizes that may differ between workers.
    local: Symbols,
    /// Those that add up to the whole batch's.
    counts: Symbols,
    /// The values that depend on the elements of the batch.
    from_data: HashSet<Value>,
    summaries: HashSet<Value>,
}

impl<'a> Analysis<'a> {
    fn new(graph: &'a Graph, given: &[usize], sizes: &Sizes) -> Result<Analysis<'a>> {
        let mut it = Analysis {
            graph,
            local: sizes.counts.clone(),
            counts: sizes.counts.clone(),
            from_data: given.iter().map(|&position| graph.inputs()[position]).collect(),
            summaries: HashSet::new(),
        };
        let mut varying = it.from_data.clone();
        for node in graph.nodes() {
            if node.operands.iter().any(|operand| it.from_data.contains(operand)) {
                it.from_data.extend(&node.results);
            }
            let reads = node.operands.iter().any(|operand| varying.contains(operand));
            if reads || mentions(&node.op.dims(), &it.local) {
                varying.extend(&node.results);
                it.local.extend(graph.bound_symbols(node).into_iter().map(Symbol::name));
            }
            it.count_selection(node, sizes)?;
        }
        for node in graph.nodes() {
            let is_count =
                matches!(node.op, Op::Dims { .. }) && mentions(&node.op.dims(), &it.counts);
            let reads = |&operand: &Value| it.summaries.contains(&operand) || it.is_batch(operand);
            if is_count || node.operands.iter().any(reads) {
                let results = node.results.iter().filter(|&&result| !it.has_local_axis(result));
                it.summaries.extend(Vec::from_iter(results));
            }
        }
        Ok(it)
    }

    /// A size that the run binds counts too if a float is summed over it alone, as `x[mask]` is.
    fn count_selection(&mut self, node: &Node, sizes: &Sizes) -> Result<()> {
        let Op::Reduce { op: ReduceOp::Sum, .. } = node.op else { return Ok(()) };
        let ty = self.graph.ty(node.operands[0]);
        let is_total = self.is_batch(node.operands[0]) && !self.has_local_axis(node.results[0]);
        if is_total && ty.dtype.is_float() && !mentions(&ty.shape, &sizes.counts) {
            let mut symbols = Symbols::new();
            ty.count().for_each_symbol(&mut |it| symbols.extend(self.local.get(it.name())));
            if symbols.len() > 1 {
                return Err(mixing(node));
            }
            self.counts.extend(symbols);
        }
        Ok(())
    }

    fn has_local_axis(&self, value: Value) -> bool {
        mentions(self.graph.shape(value), &self.local)
    }

    /// Whether a value is this worker's part of one that spans the batch.
    fn is_batch(&self, value: Value) -> bool {
        mentions(self.graph.shape(value), &self.counts)
            || (self.has_local_axis(value) && self.from_data.contains(&value))
    }

    fn is_summary(&self, node: &Node) -> bool {
        node.results.iter().any(|result| self.summaries.contains(result))
    }

    /// Whether a node reads the whole batch's value of an operand, though it works on its own part.
    fn takes_whole(&self, node: &Node, operand: Value) -> bool {
        self.summaries.contains(&operand)
            && self.graph.ty(operand).dtype.is_float()
            && node.results.iter().any(|&result| self.has_local_axis(result))
    }

    /// The summaries whose whole values are needed.
    fn wanted(&self, outputs: &[Value]) -> HashSet<Value> {
        let is_summary = |value: &&Value| self.summaries.contains(value);
        let mut wanted: HashSet<Value> = outputs.iter().filter(is_summary).copied().collect();
        for node in self.graph.nodes().iter().rev() {
            let is_wanted = node.results.iter().any(|result| wanted.contains(result));
            let operands = node.operands.iter().filter(is_summary);
            wanted.extend(operands.filter(|&&it| is_wanted || self.takes_whole(node, it)));
        }
        wanted
    }
}

/// The graph being rebuilt, with both values of each summary.
struct Sharing<'a> {
    analysis: &'a Analysis<'a>,
    rewriter: Rewriter<'a>,
    wholes: HashMap<Value, Value>,
    totals: HashMap<Symbol, Dim>,
    examples: Value,
    rank: Value,
    workers: usize,
}

impl<'a> Sharing<'a> {
    fn new(program: &'a Program, analysis: &'a Analysis<'a>, workers: usize) -> Sharing<'a> {
        let rewriter = Rewriter::new(program.graph());
        let inputs = rewriter.values(program.graph().inputs());
        let [examples, rank] =
            [Step::EXAMPLES, Step::RANK].map(|it| inputs[position_of(program, it)]);
        let wholes = HashMap::new();
        let totals = HashMap::new();
        Sharing { analysis, rewriter, wholes, totals, examples, rank, workers }
    }

    fn whole(&self, value: Value) -> Value {
        self.wholes.get(&value).copied().unwrap_or_else(|| self.rewriter.values(&[value])[0])
    }

    /// Copies a node, and computes its result for the whole batch too if that `is_wanted`.
    fn add(&mut self, node: &Node, is_wanted: bool) -> Result<()> {
        let mut operands = self.rewriter.enter(node);
        for (new, &old) in operands.iter_mut().zip(&node.operands) {
            if self.analysis.takes_whole(node, old) {
                *new = self.whole(old);
            }
        }
        let own = self.rewriter.builder.push(node.op.clone(), &operands)?;
        self.rewriter.replace(&node.results, &own);
        if !is_wanted {
            return Ok(());
        }
        let reads_batch = node.operands.iter().any(|&it| self.analysis.is_batch(it));
        let whole = match &node.op {
            Op::Reduce { op, .. } if reads_batch => self.combine(*op, own[0])?,
            Op::MatMul if reads_batch => self.combine(ReduceOp::Sum, own[0])?,
            Op::Dims { dims, .. } => {
                self.add_up_counts(dims)?;
                let op = node.op.map_dims(|it| it.substitute(&|it| self.totals.get(&it).copied()));
                self.rewriter.builder.apply(op, &[])?
            }
            op if reads_batch || matches!(op.class(), OpClass::Effect | OpClass::Nested) => {
                return Err(mixing(node));
            }
            op => {
                let operands: Vec<Value> = node.operands.iter().map(|&it| self.whole(it)).collect();
                self.rewriter.builder.apply(op.clone(), &operands)?
            }
        };
        self.wholes.insert(node.results[0], whole);
        Ok(())
    }

    fn add_up_counts(&mut self, dims: &[Dim]) -> Result<()> {
        let mut symbols = Vec::new();
        dims.iter().for_each(|dim| dim.for_each_symbol(&mut |it| symbols.push(it)));
        for symbol in symbols {
            if self.analysis.counts.contains(symbol.name()) && !self.totals.contains_key(&symbol) {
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
