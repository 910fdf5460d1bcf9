//! Reads that must not be put off, since a later node is to write over what they read.
//!
//! Fusion moves a node down into the kernel that uses it. Past the update of a state or a scatter,
//! that would keep the old contents alive, and the whole buffer would be copied.

use pdc_ir::{Graph, Node, Op, OpClass, Value};

use crate::rebuild::{buffer, state_updates};

pub(super) struct Overwrites<'a> {
    graph: &'a Graph,
    /// For each value, the one that is to take over the buffer that it is a view of.
    successors: Vec<Option<Value>>,
}

impl<'a> Overwrites<'a> {
    pub fn of(graph: &'a Graph, states: usize) -> Overwrites<'a> {
        let mut successors = vec![None; graph.value_count()];
        for (state, next) in state_updates(graph, states) {
            successors[state.index()] = Some(next);
        }
        for node in graph.nodes().iter().filter(|node| matches!(node.op, Op::Scatter { .. })) {
            successors[buffer(graph, node.operands[0]).index()] = Some(node.results[0]);
        }
        for node in graph.nodes().iter().filter(|node| node.op.class() == OpClass::View) {
            successors[node.results[0].index()] = successors[node.operands[0].index()];
        }
        Overwrites { graph, successors }
    }

    /// Whether a node reads a buffer that will be gone, or half written, when `kernel` runs.
    pub fn must_precede(&self, node: &Node, kernel: Value) -> bool {
        let root = self.graph.producer(kernel);
        let scatters = root.is_some_and(|root| matches!(root.op, Op::Scatter { .. }));
        let successors =
            node.operands.iter().filter_map(|operand| self.successors[operand.index()]);
        successors
            .filter(|&successor| node.results[0] < successor)
            .any(|successor| successor < kernel || (successor == kernel && scatters))
    }
}
