//! Which values have a gradient, and which the backward pass reads.

use pdc_ir::{BinaryOp, Graph, Op, OpClass, ReduceOp, UnaryOp, Value};

/// The paths along which a small change spreads. Vertices are values, then nodes.
pub(super) struct Flow {
    downstream: Vec<Vec<usize>>,
    upstream: Vec<Vec<usize>>,
}

impl Flow {
    /// Any float operand of control flow is taken to reach any of its float results.
    pub(super) fn of(graph: &Graph) -> Flow {
        Flow::through(graph, |value| graph.ty(value).dtype.is_float())
    }

    /// Also follows integers, which may be the bits of a float.
    pub(super) fn of_bits(graph: &Graph) -> Flow {
        Flow::through(graph, |_| true)
    }

    fn through(graph: &Graph, passes: impl Fn(Value) -> bool) -> Flow {
        let vertices = vec![Vec::new(); graph.value_count() + graph.nodes().len()];
        let mut flow = Flow { downstream: vertices.clone(), upstream: vertices };
        for (vertex, node) in (graph.value_count()..).zip(graph.nodes()) {
            for (position, &operand) in node.operands.iter().enumerate() {
                if passes(operand) && responds_to(&node.op, position) {
                    flow.connect(operand.index(), vertex);
                }
            }
            for result in node.results.iter().filter(|&&result| passes(result)) {
                flow.connect(vertex, result.index());
            }
        }
        flow
    }

    /// The flow through any number of iterations of a loop's body.
    pub(super) fn of_loop(body: &Graph) -> Flow {
        let mut flow = Flow::of(body);
        for (next, carried) in body.outputs()[1..].iter().zip(body.inputs()) {
            flow.connect(next.index(), carried.index());
        }
        flow
    }

    fn connect(&mut self, from: usize, to: usize) {
        self.downstream[from].push(to);
        self.upstream[to].push(from);
    }

    /// For each value, whether it lies on a path from one of `sources` to one of `sinks`.
    pub(super) fn between(&self, sources: &[Value], sinks: &[Value]) -> Vec<bool> {
        let varied = reach(&self.downstream, sources);
        let useful = reach(&self.upstream, sinks);
        varied.into_iter().zip(useful).map(|(varied, useful)| varied && useful).collect()
    }
}

fn reach(edges: &[Vec<usize>], starts: &[Value]) -> Vec<bool> {
    let mut reached = vec![false; edges.len()];
    let mut pending: Vec<usize> = starts.iter().map(|value| value.index()).collect();
    while let Some(vertex) = pending.pop() {
        if !std::mem::replace(&mut reached[vertex], true) {
            pending.extend(&edges[vertex]);
        }
    }
    reached
}

/// Whether a small change in an operand changes the result, other than at a step.
pub(super) fn responds_to(op: &Op, operand: usize) -> bool {
    match op {
        Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round) => false,
        Op::StopGradient | Op::Compare(_) | Op::ArgSort { .. } | Op::WrapIndex(_) => false,
        Op::Cast(to) => to.is_float(),
        Op::Quantize(_) | Op::TopK { .. } | Op::Suppress(_) => false,
        Op::Select | Op::If { .. } | Op::While(_) => operand != 0,
        Op::Gather { .. } | Op::Scatter { .. } => operand != 1,
        _ => true,
    }
}

/// Whether the rule of an op does without the elements of an operand, and of the result.
pub(super) fn is_linear_in(op: &Op, operand: usize) -> bool {
    let is_linear = match op {
        Op::Unary(UnaryOp::Neg) | Op::Binary(BinaryOp::Add | BinaryOp::Sub) => true,
        Op::Select | Op::Cast(_) | Op::Barrier | Op::MayQuantize { .. } => true,
        Op::Pad(_) | Op::Concat { .. } | Op::Gather { .. } => true,
        Op::Scatter { combine, .. } => matches!(combine, None | Some(ReduceOp::Sum)),
        Op::Reduce { op, .. } | Op::SegmentReduce(op) | Op::Scan { op, .. } => *op == ReduceOp::Sum,
        _ => op.class() == OpClass::View,
    };
    is_linear && responds_to(op, operand)
}

/// For each value, whether the backward pass may read it, or something computed from it.
pub(super) fn read_backward(graph: &Graph) -> Vec<bool> {
    let mut read = vec![false; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        let is_read = node.results.iter().any(|result| read[result.index()]);
        for (position, operand) in node.operands.iter().enumerate() {
            read[operand.index()] |= is_read || !is_linear_in(&node.op, position);
        }
    }
    read
}
