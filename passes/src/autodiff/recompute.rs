//! Trading time for memory.
//!
//! The forward pass is cut into segments, and only the values that cross a cut are kept. When the
//! backward pass reaches a segment, that is computed again from them. The last one never is.

use std::collections::HashMap;

use pdc_ir::{Builder, Graph, Op, OpClass, Result, Value};

use super::flow::is_linear_in;
use crate::rebuild::is_plain;

/// What a symbolic size is taken for when values are weighed.
const NOMINAL_SIZE: i64 = 64;

/// Each limit on a segment's weight that is tried is this share of the one before.
const LIMIT_RATIO: f64 = 0.85;

/// How many limits are tried. The last makes some hundreds of segments.
const LIMITS: i32 = 36;

/// The forward values as the backward pass sees them.
pub(super) struct Recomputation<'a> {
    forward: &'a Graph,
    /// The first node of each segment, up to the one that the backward pass is in.
    starts: Vec<usize>,
    /// What stands for each value in that segment, unless it is the last.
    twins: Option<HashMap<Value, Value>>,
}

impl<'a> Recomputation<'a> {
    pub(super) fn plan(forward: &'a Graph, active: &[bool], enabled: bool) -> Recomputation<'a> {
        let starts = if enabled { Weights::of(forward, active).best_starts() } else { vec![0] };
        Recomputation { forward, starts, twins: None }
    }

    /// Computes the segment of a node again, if the backward pass has just entered that.
    pub(super) fn reach(&mut self, b: &mut Builder, index: usize) -> Result<()> {
        let segment = self.starts.partition_point(|&start| start <= index) - 1;
        if segment + 1 == self.starts.len() {
            return Ok(());
        }
        self.starts.truncate(segment + 1);
        self.twins = Some(HashMap::new());
        let nodes = &self.forward.nodes()[self.starts[segment]..=index];
        for node in nodes.iter().filter(|node| is_plain(&node.op)) {
            b.set_origin(node.origin.clone());
            let operands = self.values(b, &node.operands)?;
            let twin = b.apply(node.op.clone(), &operands)?;
            self.twins.get_or_insert_default().insert(node.results[0], twin);
        }
        Ok(())
    }

    /// What the backward pass is to read in place of forward values.
    pub(super) fn values(&mut self, b: &mut Builder, values: &[Value]) -> Result<Vec<Value>> {
        let Some(twins) = &mut self.twins else { return Ok(values.to_vec()) };
        let mut found = Vec::new();
        for &value in values {
            let is_known = b.known_tensor(value).is_some() || b.known_splat(value).is_some();
            let twin = match twins.get(&value) {
                Some(&twin) => twin,
                None if is_known => value,
                None => b.apply(Op::Barrier, &[value])?,
            };
            twins.insert(value, twin);
            found.push(twin);
        }
        Ok(found)
    }
}

/// Estimates of memory, in bytes.
struct Weights {
    /// For each position, the weight of the values before it that the backward pass reads.
    held: Vec<f64>,
    /// For each position, the weight of the values that a cut there keeps.
    crossing: Vec<f64>,
}

impl Weights {
    fn of(graph: &Graph, active: &[bool]) -> Weights {
        let count = graph.nodes().len();
        // A view takes no memory, but keeps the value that it shows alive.
        let mut owner: Vec<usize> = (0..graph.value_count()).collect();
        let mut last_use = vec![0; graph.value_count()];
        let mut is_held = vec![false; graph.value_count()];
        for (index, node) in graph.nodes().iter().enumerate() {
            let has_rule = node.results.iter().any(|result| active[result.index()]);
            for (position, operand) in node.operands.iter().enumerate() {
                last_use[owner[operand.index()]] = index;
                is_held[owner[operand.index()]] |= has_rule && !is_linear_in(&node.op, position);
            }
            if node.op.class() == OpClass::View {
                owner[node.results[0].index()] = owner[node.operands[0].index()];
            }
        }

        let (mut held, mut crossing) = (vec![0.0; count + 1], vec![0.0; count + 1]);
        for (index, node) in graph.nodes().iter().enumerate() {
            if matches!(node.op.class(), OpClass::View | OpClass::Source) {
                continue;
            }
            for &result in &node.results {
                let bytes = nominal_bytes(graph, result);
                held[index + 1] += if is_held[result.index()] { bytes } else { 0.0 };
                crossing[index + 1] += bytes;
                crossing[last_use[result.index()].max(index) + 1] -= bytes;
            }
        }
        for position in 1..=count {
            held[position] += held[position - 1];
            crossing[position] += crossing[position - 1];
        }
        Weights { held, crossing }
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
            let (earliest, latest) = (beyond(limit / 2.0), beyond(limit));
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
        let (mut kept, mut peak) = (0.0, 0.0f64);
        for (&start, end) in starts.iter().zip(ends) {
            kept += self.crossing[start];
            peak = peak.max(kept + self.held[end] - self.held[start]);
        }
        peak
    }
}

fn nominal_bytes(graph: &Graph, value: Value) -> f64 {
    let bytes = graph.ty(value).bytes().evaluate(&|symbol| {
        let (least, greatest) = symbol.range();
        Some(NOMINAL_SIZE.min(greatest).max(least))
    });
    bytes.unwrap_or(0).max(0) as f64
}
