//! Keeps `f16` weights in 16 bits, where folding would store them as the `f32` that a CPU computes in.
//!
//! ```text
//! matmul x, cast(w)      =>  matmul x, cast(barrier(w))
//! gather cast(w), rows   =>  cast(gather(w, rows))
//! ```
//!
//! A tile kernel then widens each weight as it loads it, which changes no result.

use pdc_ir::{Builder, DType, Graph, Op, OpClass, Result, Value};

use super::winograd;
use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let is_constant = winograd::constant_values(graph);
    rebuild(graph, run, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let (&[left, right], &[old_left, old_right]) = (operands, &node.operands[..]) else {
            return Ok(None);
        };
        let result = graph.shape(node.results[0]);
        let position =
            match (&node.op, is_constant[old_left.index()], is_constant[old_right.index()]) {
                (Op::MatMul | Op::Gather { .. }, true, false) => 0,
                (Op::MatMul, false, true) => 1,
                (Op::Conv(conv), false, true) => {
                    let channels = b.shape(left)[b.rank(left) - 1];
                    // No depthwise kernel widens, and Winograd's method has weights of its own.
                    if conv.is_depthwise(channels, result[result.len() - 1])
                        || winograd::tiling(b, conv, right, result, true).is_some()
                    {
                        return Ok(None);
                    }
                    1
                }
                _ => return Ok(None),
            };
        let Some(halves) = halves(b, operands[position])? else { return Ok(None) };
        if matches!(node.op, Op::Gather { .. }) {
            let rows = b.apply(node.op.clone(), &[halves, right])?;
            return b.cast(rows, DType::F32).map(Some);
        }
        let mut operands = [left, right];
        let unfolded = b.apply(Op::Barrier, &[halves])?;
        operands[position] = b.cast(unfolded, DType::F32)?;
        b.apply(node.op.clone(), &operands).map(Some)
    })
}

/// The same elements in `f16`, if an `f32` value is a view of such that are widened and would fold.
fn halves(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some(node) = b.graph().producer(value).cloned() else { return Ok(None) };
    let &[x] = &node.operands[..] else { return Ok(None) };
    if node.op.class() == OpClass::View {
        return halves(b, x)?.map(|halves| b.apply(node.op, &[halves])).transpose();
    }
    let is_kept = b.graph().producer(x).is_some_and(|node| node.op == Op::Barrier);
    Ok((node.op == Op::Cast(DType::F32) && b.dtype(x) == DType::F16 && !is_kept).then_some(x))
}
