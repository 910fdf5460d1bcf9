//! Moves convolutions and pools into the concat or the pad that alone reads them. Each then writes its
//! result straight into its place in the whole, which saves a copy.
//!
//! ```text
//! %a = fused { conv %x, %w }
//! %b = fused { pool %x }                   =>    %y = fused { conv %x, %w; relu; pool %x; concat }
//! %y = fused { relu %a; concat }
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
        let own = |(&input, operand): (&Value, &Value)| {
            let is_only_reader = kernels.readers[operand.index()] == [position];
            Some((input, *movable.get(operand).filter(|_| is_only_reader)?))
        };
        let candidates = body.inputs().iter().zip(&node.operands).filter_map(own);
        let owners = owners(body, root);
        // A piece has one anchor.
        let by_piece = HashMap::<_, _>::from_iter(
            candidates.filter_map(|(input, member)| Some((owners[input.index()]?, member))),
        );
        let mut members = Vec::from_iter(by_piece.into_values());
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

/// For each value, the piece of the join that is its only use and could be its epilogue, if one is.
fn owners(body: &Graph, root: &Node) -> Vec<Option<usize>> {
    let mut owners = vec![None; body.value_count()];
    let (_, others) = body.nodes().split_last().expect("it has a root");
    if !others.iter().all(|node| is_plain(body, node)) {
        return owners;
    }
    let mut is_read = vec![false; body.value_count()];
    for node in body.nodes().iter().rev() {
        for (position, operand) in node.operands.iter().enumerate() {
            let owner = match node.op {
                // A pad's other operand is its fill.
                Op::Pad(_) if node.results == root.results => Some(position).filter(|&at| at == 0),
                _ if node.results == root.results => Some(position),
                _ if node.op.class() == OpClass::Elementwise => owners[node.results[0].index()],
                _ => None,
            };
            let agrees = !is_read[operand.index()] || owners[operand.index()] == owner;
            owners[operand.index()] = owner.filter(|_| agrees);
            is_read[operand.index()] = true;
        }
    }
    owners
}

/// Whether a kernel is a convolution or a pool with one output, and otherwise plain.
fn can_be_placed(body: &Graph) -> bool {
    let is_anchor =
        |node: &Node| is_placed(&node.op) && body.ty(node.results[0]).dtype == DType::F32;
    body.outputs().len() == 1
        && body.nodes().iter().any(is_anchor)
        && body.nodes().iter().all(|node| is_anchor(node) || is_plain(body, node))
}

/// Whether a node needs no loop of its own, and checks no index or divisor.
fn is_plain(body: &Graph, node: &Node) -> bool {
    let is_by_element = matches!(node.op, Op::Constant(_))
        || matches!(node.op.class(), OpClass::View | OpClass::Elementwise);
    is_by_element && matches!(body.ty(node.results[0]).dtype, DType::F32 | DType::Bool)
}

/// Whether the schedule of an op can write a part of a larger output.
pub fn is_placed(op: &Op) -> bool {
    matches!(op, Op::PackedConv { .. } | Op::WinogradConv { .. } | Op::PlanarConv(_) | Op::Pool(_))
}
