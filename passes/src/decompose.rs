//! Replaces each op that no schedule claims by its definition in simpler ops.

use pdc_ir::{DType, Graph, Op, Result, Rewriter};

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let mut changed = false;
    let lowered = Rewriter::run(graph, &mut |b, node, operands| {
        let has_schedule = match node.op {
            _ if node.op.is_packed() => true,
            // It has a pass of its own, after the last that merges values.
            Op::Barrier => true,
            Op::Attention { .. } => b.dtype(operands[0]) == DType::F32,
            _ => false,
        };
        let result = if has_schedule { None } else { b.decompose(&node.op, operands)? };
        changed |= result.is_some();
        Ok(result.map(|result| vec![result]))
    })?;
    // A definition uses only ops below the one that it defines, and there are few levels.
    if changed { run(&lowered) } else { Ok(lowered) }
}

pub(crate) fn drop_barriers(graph: &Graph) -> Result<Graph> {
    Rewriter::run(graph, &mut |_, node, operands| {
        Ok((node.op == Op::Barrier).then(|| operands.to_vec()))
    })
}
