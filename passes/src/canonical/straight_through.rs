//! Removes the arithmetic that takes a gradient past a quantisation.
//!
//! Training for quantisation writes `x + stop_gradient(y - x)`, where `y` is `x` after rounding. By
//! now any gradient has been taken, and the sum only hides `y` from the lowerings to integers.

use pdc_ir::{BinaryOp, Graph, Op, Result, Value};

use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rebuild(graph, run, |rewriter, node, operands| {
        let (Op::Binary(BinaryOp::Add), &[x, error]) = (&node.op, operands) else {
            return Ok(None);
        };
        Ok(rounded_form(rewriter.builder.graph(), x, error))
    })
}

/// The `y` of an `error` that is `stop_gradient(y - x)`, if that is dequantised.
fn rounded_form(graph: &Graph, x: Value, error: Value) -> Option<Value> {
    let stop = graph.producer(error).filter(|node| node.op == Op::StopGradient)?;
    let difference = graph.producer(stop.operands[0])?;
    let (Op::Binary(BinaryOp::Sub), &[y, subtracted]) = (&difference.op, &difference.operands[..])
    else {
        return None;
    };
    (subtracted == x && matches!(graph.producer(y)?.op, Op::Dequantize(_))).then_some(y)
}
