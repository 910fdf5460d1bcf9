//! Making views again inside a region, where capturing them would store them whole.

use pdc_ir::{Builder, Graph, Op, OpClass, Result, Value};

/// Some values, each as a chain of views of another.
pub(super) struct Recipe {
    /// What a region must capture: one value for each.
    pub sources: Vec<Value>,
    /// The ops that lead from each source, the last one first.
    chains: Vec<Vec<Op>>,
}

impl Recipe {
    pub(super) fn of(graph: &Graph, values: &[Value]) -> Recipe {
        let (sources, chains) = values.iter().map(|&value| trace(graph, value)).unzip();
        Recipe { sources, chains }
    }

    /// Builds the values from what stands for the sources.
    pub(super) fn follow(&self, b: &mut Builder, sources: &[Value]) -> Result<Vec<Value>> {
        let build = |(chain, &source): (&Vec<Op>, &Value)| {
            chain.iter().rev().try_fold(source, |x, op| b.apply(op.clone(), &[x]))
        };
        self.chains.iter().zip(sources).map(build).collect()
    }
}

/// The value that `value` is a view of, and the ops between them. Those include barriers, which
/// recomputation puts after views.
fn trace(graph: &Graph, mut value: Value) -> (Value, Vec<Op>) {
    let mut chain = Vec::new();
    let is_view = |op: &Op| op.class() == OpClass::View || *op == Op::Barrier;
    while let Some(node) = graph.producer(value).filter(|node| is_view(&node.op)) {
        chain.push(node.op.clone());
        value = node.operands[0];
    }
    (value, chain)
}
