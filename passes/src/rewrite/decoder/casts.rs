//! Drops the casts around a cache, which would copy all of it in each step.
//!
//! A model that is converted to 16 bits may keep the types of its inputs and outputs. It then
//! narrows each cache as it takes it, and widens it as it gives it back.

use pdc_ir::{Builder, DType, Op, Result, Rewriter, Value};

use super::interface::{Interface, Role};
use super::splice::settle;
use crate::rebuild::buffer;

/// The same decoder, but it takes and gives each such cache in the type that it computes with.
pub(super) fn without_casts(mut decoder: Interface) -> Result<Interface> {
    let graph = &decoder.graph;
    let mut outputs = graph.outputs().to_vec();
    let mut b = Builder::trusting();
    let mut inputs = Vec::new();
    for (input, &value) in decoder.inputs.iter().zip(graph.inputs()) {
        let mut ty = graph.ty(value).clone();
        if let Role::Cache(key) = &input.role
            && let Some(position) = decoder.present(key)
            && let Some((inner, dtype)) = inside_casts(&decoder, value, outputs[position])
        {
            ty.dtype = dtype;
            outputs[position] = inner;
        }
        inputs.push(b.parameter(ty));
    }
    if outputs == graph.outputs() {
        return Ok(decoder);
    }
    let mut rewriter = Rewriter::with_inputs(graph, b, &inputs);
    for node in graph.nodes() {
        let operands = rewriter.enter(node);
        match node.op {
            Op::Cast(to) if rewriter.builder.dtype(operands[0]) == to => {
                rewriter.replace(&node.results, &operands);
            }
            _ => rewriter.copy(node)?,
        }
    }
    let outputs = rewriter.values(&outputs);
    decoder.graph = settle(&rewriter.builder.finish_graph(&outputs))?;
    Ok(decoder)
}

/// What `present` is widened from and the type of that, if `past` is only ever narrowed to the same.
fn inside_casts(decoder: &Interface, past: Value, present: Value) -> Option<(Value, DType)> {
    let graph = &decoder.graph;
    let widening = graph.producer(buffer(graph, present))?;
    let (Op::Cast(DType::F32), &[inner]) = (&widening.op, &widening.operands[..]) else {
        return None;
    };
    let dtype = graph.ty(inner).dtype;
    let mut readers = graph.nodes().iter().filter(|node| node.operands.contains(&past));
    let is_wrapped = dtype.is_half()
        && graph.ty(inner).rank() == graph.ty(present).rank()
        && readers.all(|node| node.op == Op::Cast(dtype));
    is_wrapped.then_some((inner, dtype))
}
