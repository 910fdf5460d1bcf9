//! The last graph pass. It makes a kernel of each op that is in none yet, and adds the copies that
//! the memory plan relies on.
//!
//! At run time, an output or the initial value of a loop-carried variable is handed over by giving
//! away its buffer. So the region must own that buffer, and can give it only once. A copy is added
//! for
//!
//! - an output that is a constant, a borrowed input, or in the same buffer as an earlier output;
//! - an initial value that is a constant or a borrowed input, or that has any other use.

use std::collections::HashSet;

use pdc_ir::{Builder, Graph, Op, Result, Rewriter, Value};

use super::one_kernel_each;
use crate::Processor;
use crate::rebuild::buffer;

pub(crate) fn outline(graph: &Graph, processor: Processor) -> Result<Graph> {
    add_copies(&one_kernel_each(graph, processor)?, 0, 0)
}

/// The region owns the buffers of its first `carried` inputs, as a loop's body does. Its first
/// `borrowed` outputs are read but not handed over, as a loop's condition is.
fn add_copies(graph: &Graph, carried: usize, borrowed: usize) -> Result<Graph> {
    let owned_inputs: HashSet<Value> = graph.inputs()[..carried].iter().copied().collect();
    let is_owned = |buffer: Value| match graph.producer(buffer) {
        Some(node) => !matches!(node.op, Op::Constant(_)),
        None => owned_inputs.contains(&buffer),
    };
    let uses = graph.use_counts();

    let mut rewriter = Rewriter::new(graph);
    for node in graph.nodes() {
        let mut operands = rewriter.enter(node);
        let mut op = node.op.clone();
        match &mut op {
            Op::If { then, otherwise, .. } => {
                for branch in [then, otherwise] {
                    *branch = add_copies(branch, 0, 0)?.into();
                }
            }
            Op::While(body) => {
                *body = add_copies(body, node.results.len(), 1)?.into();
                for (position, carried) in (1..).zip(&mut operands[1..=node.results.len()]) {
                    let names = graph.aliases(node.operands[position]);
                    let is_last_use = names.iter().all(|name| uses[name.index()] == 1);
                    if !is_last_use || !is_owned(names[names.len() - 1]) {
                        *carried = copy(&mut rewriter.builder, *carried)?;
                    }
                }
            }
            _ => {}
        }
        let results = rewriter.builder.push(op, &operands)?;
        rewriter.replace(&node.results, &results);
    }

    let mut outputs = rewriter.values(graph.outputs());
    let mut given_away = HashSet::new();
    for (output, &old) in outputs.iter_mut().zip(graph.outputs()).skip(borrowed) {
        let buffer = buffer(graph, old);
        if !is_owned(buffer) || !given_away.insert(buffer) {
            let origin = graph.producer(old).map(|node| node.origin.clone());
            rewriter.builder.set_origin(origin.unwrap_or_default());
            *output = copy(&mut rewriter.builder, *output)?;
        }
    }
    Ok(rewriter.builder.finish_graph(&outputs))
}

/// A kernel that copies its operand. It costs nothing where the memory plan can run it in place.
fn copy(builder: &mut Builder, value: Value) -> Result<Value> {
    let mut body = Builder::trusting();
    let input = body.parameter(builder.ty(value).clone());
    builder.apply(Op::Fused(body.finish_graph(&[input]).into()), &[value])
}
