//! Replaces each op that no schedule claims by its definition in simpler ops.

use pdc_ir::{Dim, Graph, Op, OpClass, Result, Rewriter};

use crate::Processor;

pub(crate) fn run(graph: &Graph, processor: Processor) -> Result<Graph> {
    let mut changed = false;
    let lowered = Rewriter::run(graph, &mut |b, node, operands| {
        let stays = match node.op.class() {
            // It has a pass of its own, after the last that merges values.
            _ if node.op == Op::Barrier => true,
            // With a depth of 1 there is no sum, and what is left fuses with its neighbours.
            _ if processor.is_gpu()
                && node.op == Op::MatMul
                && b.shape(operands[0]).last() == Some(&Dim::ONE) =>
            {
                false
            }
            OpClass::Composite | OpClass::Reduction => {
                processor.schedules(&node.op, &node.op.infer(&b.graph().types(operands))?[0])
            }
            _ => true,
        };
        let result = if stays { None } else { b.decompose(&node.op, operands)? };
        changed |= result.is_some();
        Ok(result.map(|result| vec![result]))
    })?;
    // A definition uses only ops below the one that it defines, and there are few levels.
    if changed { run(&lowered, processor) } else { Ok(lowered) }
}

pub(crate) fn drop_barriers(graph: &Graph) -> Result<Graph> {
    Rewriter::run(graph, &mut |_, node, operands| {
        Ok((node.op == Op::Barrier).then(|| operands.to_vec()))
    })
}
