//! Follows a cache through a graph: through the views of it, into branches, and to the node that
//! lengthens it.

use std::collections::HashMap;

use pdc_ir::{Dim, Graph, Node, Op, Symbol, Value};

/// The axis of [`Op::FillCache`] that grows.
pub(super) const FILLED_AXIS: usize = 2;

/// All the elements of `root`, perhaps with its axes in another order.
#[derive(Clone)]
pub(super) struct View {
    pub root: Value,
    /// Axis `i` of the view is axis `axes[i]` of the root.
    pub axes: Vec<usize>,
}

/// The values of a graph that only transpose another, or restate its sizes.
pub(super) struct Views<'a> {
    graph: &'a Graph,
    views: HashMap<Value, View>,
}

impl<'a> Views<'a> {
    pub fn of(graph: &'a Graph) -> Views<'a> {
        let mut found = Views { graph, views: HashMap::new() };
        for node in graph.nodes() {
            let view = match &node.op {
                Op::Transpose(permutation) => {
                    let View { root, axes } = found.get(node.operands[0]);
                    View { root, axes: permutation.iter().map(|&axis| axes[axis]).collect() }
                }
                Op::Reshape(shape) if restates(graph.shape(node.operands[0]), shape) => {
                    found.get(node.operands[0])
                }
                _ => continue,
            };
            found.views.insert(node.results[0], view);
        }
        found
    }

    /// What a value is a view of, which may be itself.
    pub fn get(&self, value: Value) -> View {
        let itself = || View { root: value, axes: (0..self.graph.ty(value).rank()).collect() };
        self.views.get(&value).cloned().unwrap_or_else(itself)
    }

    pub fn root(&self, value: Value) -> Value {
        self.views.get(&value).map_or(value, |view| view.root)
    }

    /// Whether `value` is `root` with its axes in the same order.
    fn is_same(&self, value: Value, root: Value) -> bool {
        self.root(value) == root && self.get(value).axes.is_sorted()
    }

    /// If an `If` takes the graph's `input` and gives its `output`, their positions among the inputs
    /// and outputs of the branches.
    pub fn inside(&self, choice: &Node, input: usize, output: usize) -> Option<(usize, usize)> {
        let Op::If { .. } = choice.op else { return None };
        let input = self.graph.inputs()[input];
        let output = self.graph.outputs()[output];
        let taken = choice.operands[1..].iter().position(|&it| self.is_same(it, input))?;
        let given = choice.results.iter().position(|&it| self.is_same(output, it))?;
        Some((taken, given))
    }

    /// Whether a branch makes the `output` without reading the `input`, as a first run needs.
    pub fn has_fresh_start(&self, input: usize, output: usize) -> bool {
        let output_root = self.root(self.graph.outputs()[output]);
        let Some(choice) = self.graph.producer(output_root) else { return false };
        self.inside(choice, input, output).is_some_and(|(taken, _)| {
            choice.op.regions().iter().any(|branch| !is_read(branch, branch.inputs()[taken]))
        })
    }

    /// For each value to which a node adds along an axis of symbolic size, that axis.
    pub fn growing_axes(&self) -> HashMap<Value, usize> {
        let mut growing = HashMap::new();
        for node in self.graph.nodes() {
            for (operand, axis) in lengthened(node) {
                let View { root, axes } = self.get(operand);
                if self.graph.shape(root)[axes[axis]].as_size().is_none() {
                    growing.entry(root).or_insert(axes[axis]);
                }
            }
        }
        growing
    }
}

/// The operands that a node adds to, each with the axis.
fn lengthened(node: &Node) -> Vec<(Value, usize)> {
    match &node.op {
        &Op::Concat { axis } => vec![(node.operands[0], axis)],
        Op::FillCache { .. } => vec![(node.operands[0], FILLED_AXIS)],
        Op::If { then, otherwise, .. } => {
            let mut lengthened = Vec::new();
            for branch in [then, otherwise] {
                let growing = Views::of(branch).growing_axes();
                for (input, &operand) in branch.inputs().iter().zip(&node.operands[1..]) {
                    lengthened.extend(growing.get(input).map(|&axis| (operand, axis)));
                }
            }
            lengthened
        }
        _ => Vec::new(),
    }
}

pub(super) fn is_read(graph: &Graph, value: Value) -> bool {
    graph.outputs().contains(&value)
        || graph.nodes().iter().any(|node| node.operands.contains(&value))
}

/// Whether a reshape moves no element to another index. If all sizes but one are the same, the
/// count of elements settles the last.
fn restates(from: &[Dim], to: &[Dim]) -> bool {
    let differing = || from.iter().zip(to).filter(|&(&from, &to)| !is_same_size(from, to));
    from.len() == to.len() && differing().count() <= 1
}

/// Whether two sizes differ at most in what is known of their symbols' ranges.
pub(super) fn is_same_size(first: Dim, second: Dim) -> bool {
    let by_name = |size: Dim| size.substitute(&|it: Symbol| Some(Dim::named(it.name())));
    first == second || by_name(first) == by_name(second)
}
