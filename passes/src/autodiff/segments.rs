//! Where to cut the forward pass, so that recomputation leaves the least in memory at once.

use pdc_ir::{BinaryOp, Builder, Graph, Node, Op, OpClass, UnaryOp, Value};

use super::flow::is_linear_in;
use crate::processor::typical;

/// Each limit on a segment's weight that is tried is this share of the one before.
const LIMIT_RATIO: f64 = 0.85;

/// How many limits are tried. The last makes some hundreds of segments.
const LIMITS: i32 = 36;

/// The first node of each segment of the graph built so far.
pub(super) fn starts(b: &Builder, active: &[bool]) -> Vec<usize> {
    Estimates::of(b, active).best_starts()
}

/// The values that the rule of a node reads. A wrong guess here costs only memory.
fn held_for(b: &Builder, node: &Node, active: &[bool]) -> Vec<Value> {
    use UnaryOp::{Exp, Expm1, Sigmoid, Sqrt, Tanh};
    let operands = &node.operands;
    let is_windows = |x| b.graph().producer(x).is_some_and(|it| matches!(it.op, Op::Unfold { .. }));
    match node.op {
        _ if !node.results.iter().any(|result| active[result.index()]) => Vec::new(),
        Op::Binary(BinaryOp::Mul) | Op::MatMul | Op::Conv(_) => {
            (0..2).filter(|at| active[operands[1 - at].index()]).map(|at| operands[at]).collect()
        }
        Op::Unary(Exp | Expm1 | Sigmoid | Sqrt | Tanh)
        | Op::Softmax { .. }
        | Op::LogSoftmax { .. }
        | Op::LayerNorm { .. } => node.results.clone(),
        Op::Binary(BinaryOp::Min | BinaryOp::Max)
            if operands.iter().any(|&operand| b.known_splat(operand).is_some()) =>
        {
            node.results.clone()
        }
        Op::Reduce { .. } if is_windows(operands[0]) => Vec::new(),
        _ => (0..operands.len())
            .filter(|&at| !is_linear_in(&node.op, at))
            .map(|at| operands[at])
            .collect(),
    }
}

/// Estimates of memory, in bytes.
struct Estimates {
    /// For each position, the weight of the values before it that the backward pass reads.
    held: Vec<f64>,
    /// For each position, the weight of the values that a cut there keeps.
    crossing: Vec<f64>,
}

impl Estimates {
    fn of(b: &Builder, active: &[bool]) -> Estimates {
        let graph = b.graph();
        let count = b.graph().nodes().len();
        // A view takes no memory, but keeps the value that it shows alive.
        let mut owner: Vec<usize> = (0..graph.value_count()).collect();
        let mut last_use = vec![0; graph.value_count()];
        let mut is_held = vec![false; graph.value_count()];
        for (index, node) in graph.nodes().iter().enumerate() {
            node.operands.iter().for_each(|operand| last_use[owner[operand.index()]] = index);
            held_for(b, node, active).iter().for_each(|it| is_held[owner[it.index()]] = true);
            if node.op.class() == OpClass::View {
                owner[node.results[0].index()] = owner[node.operands[0].index()];
            }
        }

        let mut held = vec![0.0; count + 1];
        let mut crossing = vec![0.0; count + 1];
        for (index, node) in graph.nodes().iter().enumerate() {
            if matches!(node.op.class(), OpClass::View | OpClass::Source) {
                continue;
            }
            for &result in &node.results {
                let bytes = typical_bytes(graph, result);
                held[index + 1] += if is_held[result.index()] { bytes } else { 0.0 };
                crossing[index + 1] += bytes;
                crossing[last_use[result.index()].max(index) + 1] -= bytes;
            }
        }
        for position in 1..=count {
            held[position] += held[position - 1];
            crossing[position] += crossing[position - 1];
        }
        Estimates { held, crossing }
    }

    fn best_starts(&self) -> Vec<usize> {
        let total = self.held[self.held.len() - 1];
        let choices = (0..LIMITS).map(|step| self.starts_within(total * LIMIT_RATIO.powi(step)));
        let best = choices.min_by(|a, b| self.peak(a).total_cmp(&self.peak(b)));
        best.expect("some limits are tried")
    }

    /// Ends each segment where that keeps the least, once it has half of the weight that it may.
    fn starts_within(&self, limit: f64) -> Vec<usize> {
        let mut starts = vec![0];
        loop {
            let start = starts[starts.len() - 1];
            let beyond =
                |weight| self.held.partition_point(|&sum| sum <= self.held[start] + weight);
            let earliest = beyond(limit / 2.0);
            let latest = beyond(limit);
            if latest == self.held.len() {
                return starts;
            }
            let cuts = earliest..latest.max(earliest + 1);
            starts.extend(cuts.min_by(|&a, &b| self.crossing[a].total_cmp(&self.crossing[b])));
        }
    }

    /// The most that is alive at once: one segment, and what the cuts before it keep.
    fn peak(&self, starts: &[usize]) -> f64 {
        let ends = starts[1..].iter().copied().chain([self.held.len() - 1]);
        let mut kept = 0.0;
        let mut peak = 0.0f64;
        for (&start, end) in starts.iter().zip(ends) {
            kept += self.crossing[start];
            peak = peak.max(kept + self.held[end] - self.held[start]);
        }
        peak
    }
}

fn typical_bytes(graph: &Graph, value: Value) -> f64 {
    typical::bytes(graph.ty(value).bytes()).unwrap_or(0).max(0) as f64
}
