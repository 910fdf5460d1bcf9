//! Moves convolutions and pools into the concat or the pad that alone reads them. Each then writes its
//! result straight into its place in the whole, which saves a copy.
//!
//! ```text
//! %a = fused { conv %x, %w; relu }
//! %b = fused { pool %x }                   =>    %y = fused { conv %x, %w; relu; pool %x; concat }
//! %y = fused { concat %a, %b }
//! ```
//!
//! They run where the concat stood, so none passes a node that could change what it reads.

use std::collections::HashMap;

use pdc_ir::{DType, Graph, Node, Op, OpClass, Result, Value};

use super::{Group, Kernels, body_of};

pub(super) fn groups(kernels: &Kernels) -> Result<Vec<Group>> {
    let nodes = kernels.graph.nodes();
    let mut groups = Vec::new();
    // The kernels since the last node that none may pass, by their results.
    let mut movable = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        if matches!(node.op, Op::Constant(_) | Op::Reshape(_) | Op::Require(_)) {
            continue;
        }
        let Some(body) = body_of(node).filter(|_| !kernels.is_update(node)) else {
            movable.clear();
            continue;
        };
        if can_be_placed(body) {
            movable.insert(node.results[0], position);
        }
        let Some(root) = plain_join(body) else { continue };
        let uses = body.use_counts();
        // A pad's other operand is its fill.
        let pieces =
            if matches!(root.op, Op::Pad(_)) { &root.operands[..1] } else { &root.operands };
        let is_part = |input: &Value| pieces.contains(input) && uses[input.index()] == 1;
        let parts = body.inputs().iter().zip(&node.operands).filter(|(input, _)| is_part(input));
        let own = parts.filter(|(_, part)| kernels.readers[part.index()] == [position]);
        let mut members = Vec::from_iter(own.filter_map(|(_, part)| movable.get(part).copied()));
        members.sort_unstable();
        members.push(position);
        groups.push(Group { members, results: node.results.clone(), host: position });
    }
    Ok(groups)
}

/// The concat or the pad that a kernel ends with, if it has no other output.
fn plain_join(body: &Graph) -> Option<&Node> {
    let &[output] = body.outputs() else { return None };
    body.producer(output).filter(|root| matches!(root.op, Op::Concat { .. } | Op::Pad(_)))
}

/// Whether a kernel is a convolution or a pool that has one output, and checks no index or divisor.
fn can_be_placed(body: &Graph) -> bool {
    let is_plain = |node: &Node| {
        let is_view = matches!(node.op, Op::Constant(_)) || node.op.class() == OpClass::View;
        let is_float = matches!(body.ty(node.results[0]).dtype, DType::F32 | DType::Bool);
        is_float && (is_view || node.op.class() == OpClass::Elementwise || is_placed(&node.op))
    };
    body.outputs().len() == 1
        && body.nodes().iter().any(|node| is_placed(&node.op))
        && body.nodes().iter().all(is_plain)
}

/// Whether the schedule of an op can write a part of a larger output.
pub fn is_placed(op: &Op) -> bool {
    matches!(op, Op::PackedConv { .. } | Op::WinogradConv { .. } | Op::PlanarConv(_) | Op::Pool(_))
}
