//! Runs a kernel as soon as its operands exist, if it frees at least as much memory as it takes.
//!
//! The kernels that it overtakes then run with no more in memory than before. A training step gains
//! most: each parameter is updated once its gradient exists, so the gradients are not all alive at
//! the end.
//!
//! ```text
//! for node in the original order:
//!     while some kernel has all its operands, and would free at least its result's bytes:
//!         place that kernel
//!     place node, unless it is placed already
//! ```
//!
//! Sizes may be symbolic, so a kernel moves only if the comparison is known to hold at every size.

use std::collections::{BTreeSet, HashMap};

use pdc_ir::{Dim, Graph, Node, Op, OpClass, Result, Rewriter, Value};

use crate::rebuild::{buffer, state_updates};

/// The last `states` inputs and outputs of the graph are states.
pub(crate) fn run(graph: &Graph, states: usize) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph);
    for position in Order::new(graph, states).finish() {
        let node = &graph.nodes()[position];
        copy_with_aliases(&mut rewriter, &node.operands, Some(node))?;
    }
    Ok(rewriter.finish())
}

/// Copies the constants and reshapes that give `values`, and then `node`, each unless it is there.
pub(super) fn copy_with_aliases(
    rewriter: &mut Rewriter,
    values: &[Value],
    node: Option<&Node>,
) -> Result<()> {
    let graph = rewriter.source;
    for alias in values.iter().flat_map(|&value| graph.aliases(value).into_iter().rev()) {
        copy_once(rewriter, graph.producer(alias))?;
    }
    copy_once(rewriter, node)
}

fn copy_once(rewriter: &mut Rewriter, node: Option<&Node>) -> Result<()> {
    match node {
        Some(node) if node.results.iter().all(|&result| rewriter.get(result).is_none()) => {
            rewriter.copy(node)
        }
        _ => Ok(()),
    }
}

/// Constants and reshapes do nothing at run time, and come along with a reader that moves.
fn is_passive(node: &Node) -> bool {
    matches!(node.op, Op::Constant(_) | Op::Reshape(_))
}

struct Order<'a> {
    graph: &'a Graph,
    /// For each node, the buffers that it reads.
    reads: Vec<BTreeSet<Value>>,
    /// For each buffer, the nodes that are yet to read it.
    readers: Vec<BTreeSet<usize>>,
    /// For each buffer, whether its memory is free after its last reader.
    is_freed: Vec<bool>,
    /// For each node, how many of the buffers that it reads are yet to be written.
    missing: Vec<usize>,
    /// The state that each of these buffers is the next value of.
    replaces: HashMap<Value, Value>,
    is_placed: Vec<bool>,
    placed: Vec<usize>,
}

impl<'a> Order<'a> {
    fn new(graph: &'a Graph, states: usize) -> Order<'a> {
        let is_made = |value: Value| graph.producer(value).is_some_and(|node| !is_passive(node));
        let mut readers = vec![BTreeSet::new(); graph.value_count()];
        let mut is_freed = vec![false; graph.value_count()];
        let mut reads = Vec::new();
        let mut missing = Vec::new();
        for (position, node) in graph.nodes().iter().enumerate() {
            let operands = if is_passive(node) { &[] } else { &node.operands[..] };
            let buffers = BTreeSet::from_iter(operands.iter().map(|&value| buffer(graph, value)));
            for &read in &buffers {
                readers[read.index()].insert(position);
                is_freed[read.index()] = is_made(read);
            }
            missing.push(buffers.iter().filter(|&&read| is_made(read)).count());
            reads.push(buffers);
        }
        let replaces: HashMap<Value, Value> =
            state_updates(graph, states).map(|(state, next)| (next, state)).collect();
        replaces.values().for_each(|state| is_freed[state.index()] = true);
        graph.outputs().iter().for_each(|&output| is_freed[buffer(graph, output).index()] = false);
        let is_placed = vec![false; reads.len()];
        let placed = Vec::new();
        Order { graph, reads, readers, is_freed, missing, replaces, is_placed, placed }
    }

    /// The positions of the nodes, in their new order.
    fn finish(mut self) -> Vec<usize> {
        let graph = self.graph;
        // Later kernels may rely on what a node checks or binds, so none moves above it.
        let is_fence = |node: &Node| {
            matches!(node.op, Op::Require(_)) || !graph.bound_symbols(node).is_empty()
        };
        let mut end = 0;
        for stretch in graph.nodes().split_inclusive(is_fence) {
            let positions = end..end + stretch.len();
            end = positions.end;
            let mut candidates = BTreeSet::from_iter(positions.clone());
            for position in positions {
                while let Some(candidate) = candidates.pop_first() {
                    if candidate < end && self.should_hoist(candidate) {
                        self.place(candidate, &mut candidates);
                    }
                }
                self.place(position, &mut candidates);
            }
        }
        self.placed
    }

    fn should_hoist(&self, position: usize) -> bool {
        let node = &self.graph.nodes()[position];
        let is_kernel = matches!(node.op, Op::Fused(_))
            || !(is_passive(node) || matches!(node.op.class(), OpClass::Effect | OpClass::Nested));
        if !is_kernel || self.missing[position] > 0 {
            return false;
        }
        let is_last = |read: Value| self.readers[read.index()].iter().all(|&it| it == position);
        // An update that comes before a reader of the old state cannot be in place.
        if self.replaces.get(&node.results[0]).is_some_and(|&state| !is_last(state)) {
            return false;
        }
        let dying =
            self.reads[position].iter().filter(|&&it| self.is_freed[it.index()] && is_last(it));
        let freed: Dim = dying.map(|&read| self.graph.ty(read).bytes()).sum();
        self.graph.ty(node.results[0]).bytes().at_most(freed) == Some(true)
    }

    /// Appends a node to the order, unless it is placed already. Nodes that this may let move
    /// become `candidates`: the readers of its results, and the last remaining reader of each
    /// operand.
    fn place(&mut self, position: usize, candidates: &mut BTreeSet<usize>) {
        if std::mem::replace(&mut self.is_placed[position], true) {
            return;
        }
        self.placed.push(position);
        for read in &self.reads[position] {
            let readers = &mut self.readers[read.index()];
            readers.remove(&position);
            if readers.len() == 1 {
                candidates.extend(readers.first());
            }
        }
        let node = &self.graph.nodes()[position];
        // A collective runs in the background until its result is read, so its readers are not
        // moved up: they would only wait.
        let is_ready = !is_passive(node) && !matches!(node.op, Op::Collective(_));
        for result in node.results.iter().filter(|_| is_ready) {
            for &reader in &self.readers[result.index()] {
                self.missing[reader] -= 1;
                candidates.insert(reader);
            }
        }
    }
}
