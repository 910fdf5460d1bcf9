//! Moves a kernel into the one that runs next, if that reads its result.
//!
//! The two must be one kernel by fusion's own rules, were it not for the result's other readers.
//! The result is then stored on the way, and not read back:
//!
//! ```text
//! %sum = fused { add %x, %residual }        %y, %sum = fused {
//! %y   = fused { layer_norm %sum }    =>      add %x, %residual; layer_norm
//! %z   = fused { .. %sum .. }               }
//! ```
//!
//! No kernel moves past another, so no read moves past a write.

use pdc_ir::{Dim, Op, Result};

use super::super::grouping::Grouping;
use super::{Group, Kernels, body_of, staging};
use crate::rebuild::buffer;

pub(super) fn groups(kernels: &Kernels) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    let mut open: Option<Group> = None;
    for (position, node) in kernels.graph.nodes().iter().enumerate() {
        if matches!(node.op, Op::Constant(_) | Op::Reshape(_) | Op::Require(_)) {
            continue;
        }
        let is_candidate = body_of(node).is_some() && !kernels.is_update(node);
        let joined = match open.as_ref().filter(|_| is_candidate) {
            Some(earlier) => join(kernels, earlier, position)?,
            None => None,
        };
        if joined.is_none() {
            groups.extend(open.take());
        }
        open = joined.or_else(|| is_candidate.then(|| Group::of_one(position, node)));
    }
    groups.extend(open);
    Ok(groups)
}

/// The group with the kernel at `position` added, if they can be one.
fn join(kernels: &Kernels, earlier: &Group, position: usize) -> Result<Option<Group>> {
    let graph = kernels.graph;
    let reader = &graph.nodes()[position];
    let is_read = reader.operands.iter().any(|&x| buffer(graph, x) == earlier.results[0]);
    // A kernel whose first output is empty is never launched.
    if !is_read || graph.ty(reader.results[0]).count() == Dim::ZERO {
        return Ok(None);
    }
    let members = [&earlier.members[..], &[position]].concat();
    let kept = earlier.results.iter().filter(|&&result| kernels.is_read_outside(result, &members));
    let results = Vec::from_iter(reader.results.iter().chain(kept).copied());

    let body = kernels.merge(&members, &results)?.body;
    let is_one = Grouping::is_one_kernel(&body, kernels.processor)
        || (results.len() == 1 && staging::pays(kernels, earlier, reader));
    Ok(is_one.then_some(Group { members, results, host: position }))
}
