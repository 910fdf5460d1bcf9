//! Which values of a program depend on the batch but have no axis of it.

use std::collections::HashSet;

use pdc_ir::{Graph, Node, Op, ReduceOp, Result, Symbol, Value};

use super::elements::Cause;
use super::examples::{Sizes, Symbols, mentions};
use super::trace::Trace;
use crate::step::graphs::for_each_node;
use crate::step::objective::LOSS_ORIGIN;

/// Which values of the main graph are summaries.
pub(super) struct Summaries<'a> {
    graph: &'a Graph,
    /// What is known of a dense batch.
    trace: Option<&'a Trace>,
    /// The sizes that may differ between workers.
    local: Symbols,
    /// Those that add up to the whole batch's.
    pub counts: Symbols,
    /// The values that depend on the elements of the batch.
    from_data: HashSet<Value>,
    summaries: HashSet<Value>,
}

impl<'a> Summaries<'a> {
    pub fn new(
        graph: &'a Graph,
        given: &[usize],
        sizes: &Sizes,
        trace: Option<&'a Trace>,
    ) -> Result<Summaries<'a>> {
        let mut it = Summaries {
            graph,
            trace,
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
                return Err(Cause::Moves.at(node));
            }
            self.counts.extend(symbols);
        }
        Ok(())
    }

    fn has_local_axis(&self, value: Value) -> bool {
        mentions(self.graph.shape(value), &self.local)
            || self.trace.is_some_and(|trace| trace.batch.contains(&value))
    }

    /// Whether a value is this worker's part of one that spans the batch.
    pub fn is_batch(&self, value: Value) -> bool {
        mentions(self.graph.shape(value), &self.counts)
            || (self.has_local_axis(value) && self.from_data.contains(&value))
    }

    pub fn is_summary(&self, node: &Node) -> bool {
        node.results.iter().any(|result| self.summaries.contains(result))
    }

    /// Whether a node reads the whole batch's value of an operand, though it works on its own part.
    pub fn takes_whole(&self, node: &Node, operand: Value) -> bool {
        // Ragged operators and loops find their own rows and their own length by integer summaries.
        let is_arithmetic = |trace: &Trace| {
            self.from_data.contains(&operand)
                && !matches!(node.op, Op::While(_))
                && !node.results.iter().any(|result| trace.own.contains(result))
        };
        self.summaries.contains(&operand)
            && !self.trace.is_some_and(|trace| trace.own.contains(&operand))
            && (self.graph.ty(operand).dtype.is_float() || self.trace.is_some_and(is_arithmetic))
            && node.results.iter().any(|&result| self.has_local_axis(result))
    }

    /// Whether one from the data, such as the greatest length, sets a size or ends a loop. A worker
    /// takes its own there, which is right only if the model masks what the others would add.
    pub fn decide_sizes(&self) -> bool {
        let mut sizes = Symbols::new();
        for_each_node(self.graph, &mut |_, node| {
            if !matches!(node.op, Op::Require(_)) {
                for dim in node.op.dims() {
                    dim.for_each_symbol(&mut |it| sizes.extend([it.name()]));
                }
            }
        });
        let is_own = |value: &Value| {
            self.summaries.contains(value)
                && self.from_data.contains(value)
                && !self.graph.ty(*value).dtype.is_float()
        };
        self.graph.nodes().iter().filter(|node| node.origin.kind() != LOSS_ORIGIN).any(|node| {
            let decides = match &node.op {
                Op::Bind(symbols) => symbols.iter().any(|it| sizes.contains(it.name())),
                op => matches!(op, Op::While(_)),
            };
            decides && node.operands.iter().any(is_own)
        })
    }

    /// The summaries whose whole values are needed.
    pub fn wanted(&self, outputs: &[Value]) -> HashSet<Value> {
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
