//! Undoes outlining and packing, so that the result of any pass can be compiled again.

use pdc_ir::{Builder, Graph, Op, Result, Rewriter, Value};

pub(super) fn is_lowered(op: &Op) -> bool {
    matches!(op, Op::Fused(_)) || op.is_packed()
}

pub(super) fn flatten(graph: &Graph) -> Result<Graph> {
    Rewriter::run(graph, &mut |b, node, operands| match &node.op {
        Op::Fused(body) => inline(b, &flatten(body)?, operands).map(Some),
        op if is_lowered(op) => Ok(b.decompose(op, operands)?.map(|result| vec![result])),
        _ => Ok(None),
    })
}

fn inline(b: &mut Builder, body: &Graph, operands: &[Value]) -> Result<Vec<Value>> {
    let mut inner = Rewriter::with_inputs(body, std::mem::take(b), operands);
    body.nodes().iter().try_for_each(|node| inner.copy(node))?;
    let outputs = inner.values(body.outputs());
    *b = inner.builder;
    Ok(outputs)
}
