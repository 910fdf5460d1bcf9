//! Writes into the graph what the builder has worked out about shape arithmetic.

use pdc_ir::{Graph, Op, Result};

use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rebuild(graph, run, |rewriter, node, operands| {
        // These are as short as they get, and later passes learn from their form.
        if matches!(node.op, Op::Constant(_) | Op::Iota { .. } | Op::Broadcast(_)) {
            return Ok(None);
        }
        let b = &mut rewriter.builder;
        let value = b.apply(node.op.clone(), operands)?;
        let Some(dims) = b.known_dims(value) else { return Ok(Some(value)) };
        Ok(Some(match b.known_tensor(value) {
            Some(tensor) => b.constant(tensor.clone()),
            None if matches!(node.op, Op::Dims { .. }) => value,
            None => b.dims_like(graph.ty(node.results[0]), &dims)?,
        }))
    })
}
