//! Finds the reads that fusion must not delay, because a later node overwrites their buffer.
//!
//! Inlining a node moves it down to where its kernel runs. That can take it past the update of a
//! state, or past a scatter, both of which are meant to work in place:
//!
//! ```text
//! %old  = exp %state
//! %next = add %state, %step     // the state's next value, which takes over its buffer
//! %y    = mul %old, %next
//! ```
//!
//! With `exp` inside the kernel of `%y`, `%state` would have to outlive `%next`, and the update
//! would need a second buffer. So `%old` is stored instead.

use pdc_ir::{Graph, Node, Op, OpClass, Value};

use crate::rebuild::{buffer, state_updates};

/// The in-place updates that a graph is expected to make.
pub(super) struct Overwrites<'a> {
    graph: &'a Graph,
    /// For each value, the later value that is to overwrite its buffer. A view has its operand's.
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

    /// Whether a node reads a buffer that a later node overwrites.
    pub fn is_pending(&self, node: &Node) -> bool {
        node.operands.iter().any(|operand| self.successors[operand.index()].is_some())
    }

    /// Whether a node reads a buffer that will be gone, or half written, when `kernel` runs.
    pub fn must_precede(&self, node: &Node, kernel: Value) -> bool {
        let root = self.graph.producer(kernel);
        let scatters = root.is_some_and(|root| matches!(root.op, Op::Scatter { .. }));
        let successors =
            node.operands.iter().filter_map(|operand| self.successors[operand.index()]);
        // Values are numbered in the order of their nodes, so this looks for an update between the
        // node and the kernel. The kernel may itself be the update, unless it scatters: then it
        // could read an element that it has already overwritten.
        successors
            .filter(|&successor| node.results[0] < successor)
            .any(|successor| successor < kernel || (successor == kernel && scatters))
    }
}
