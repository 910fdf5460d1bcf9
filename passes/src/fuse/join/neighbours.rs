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
use super::super::outputs::Outputs;
use super::chains::Chain;
use super::{Group, Kernels, body_of, staging};

pub(super) fn groups(kernels: &Kernels) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    // The groups since the last node that no kernel may join or pass.
    let mut open: Vec<Group> = Vec::new();
    for (position, node) in kernels.graph.nodes().iter().enumerate() {
        if matches!(node.op, Op::Constant(_) | Op::Reshape(_) | Op::Require(_)) {
            continue;
        }
        if body_of(node).is_none() || kernels.is_update(node) {
            groups.append(&mut open);
            continue;
        }
        let mut group = Group::of_one(position, node);
        while let Some(earlier) = open.last()
            && let Some(joined) = join(kernels, earlier, &group)?
        {
            open.pop();
            group = joined;
        }
        open.push(group);
    }
    groups.append(&mut open);
    Ok(groups)
}

/// Two groups as one, if they can be.
fn join(kernels: &Kernels, earlier: &Group, later: &Group) -> Result<Option<Group>> {
    let readers = &kernels.readers[earlier.results[0].index()];
    let is_read = readers.iter().any(|reader| later.members.contains(reader));
    // A kernel whose first output is empty is never launched.
    if !is_read || kernels.graph.ty(later.results[0]).count() == Dim::ZERO {
        return Ok(None);
    }
    let members = [&earlier.members[..], &later.members].concat();
    let kept = earlier.results.iter().filter(|&&result| kernels.is_read_outside(result, &members));
    let results = Vec::from_iter(later.results.iter().chain(kept).copied());

    let body = kernels.merge(&members, &results)?.body;
    // A kernel with totals has other rules for what it stores, so only the next round makes one.
    if !Outputs::of(&body).totals.is_empty() {
        return Ok(None);
    }
    let is_one = Grouping::is_one_kernel(&body, kernels.processor)
        || (results == later.results && staging::pays(kernels, earlier, later))
        || (members.len() == 2 && Chain::of(&body).is_some());
    Ok(is_one.then_some(Group { members, results, host: later.host }))
}
