//! Reports why each kernel ends where it does. Nothing here runs in an ordinary compilation.
//!
//! The grouping is run again on the graph from before fusion, this time recording each obstacle.
//! Fusion keeps the nodes that it does not inline in their order, so those pair off one to one with
//! the nodes of the fused graph. A kernel that met no obstacle ends because its result is an
//! output, because a reader needs a buffer, or else because a long chain of views was cut there.

use std::collections::HashMap;

use pdc_ir::{Graph, Node, Op, Program, Region, Value};

use super::boundary::Boundary;
use super::grouping::{Grouping, Role, reads_memory};
use super::join;
use crate::Processor;

/// Given a program before and after the pass `fuse`, the boundary of each kernel that the pass
/// made. Later passes keep the regions of the kernels that they do not join.
pub fn fusion_boundaries(
    before: &Program,
    after: &Program,
    processor: Processor,
) -> HashMap<Region, Boundary> {
    let mut found = HashMap::new();
    explain([before.graph(), after.graph()], before.states().len(), processor, &mut found);
    found
}

/// Given a program before and after the pass `join-kernels`, adds the kernels that the pass made.
/// Each ends where the one that gave its first output did.
pub fn add_joined_boundaries(
    before: &Program,
    after: &Program,
    processor: Processor,
    found: &mut HashMap<Region, Boundary>,
) {
    let mut inherit = |new: &Region, old: &Region| {
        found.extend(found.get(old).map(|&boundary| (new.clone(), boundary)));
    };
    // A second run makes other regions, in the same places.
    if let Ok(again) =
        join::observed(before.graph(), before.states().len(), processor, &mut inherit)
    {
        pair_regions(after.graph(), &again, &mut inherit);
    }
}

fn pair_regions(first: &Graph, second: &Graph, visit: join::Observer) {
    for (first, second) in first.nodes().iter().zip(second.nodes()) {
        for (first, second) in first.op.regions().into_iter().zip(second.op.regions()) {
            visit(first, second);
            pair_regions(first, second, visit);
        }
    }
}

/// Adds the boundaries of one graph's kernels to `found`, and those within its control flow.
fn explain(
    [before, after]: [&Graph; 2],
    states: usize,
    processor: Processor,
    found: &mut HashMap<Region, Boundary>,
) {
    let mut declined = HashMap::new();
    let grouping = Grouping::of(before, states, processor, true, |node, boundary| {
        declined.insert(node.results[0], boundary);
    });
    let needs = needs_for_memory(before, &grouping);
    let kept = before.nodes().iter().filter(|node| grouping.role(node) != Role::Inlined);
    for (old, new) in kept.zip(after.nodes()) {
        match &new.op {
            Op::Fused(body) if grouping.role(old) == Role::Kernel => {
                let boundary = declined.get(&old.results[0]).or(needs.get(&old.results[0]));
                found.insert(body.clone(), boundary.copied().unwrap_or(Boundary::LongViewChain));
            }
            Op::Fused(_) => {}
            op => {
                for (old, new) in old.op.regions().into_iter().zip(op.regions()) {
                    explain([old, new], 0, processor, found);
                }
            }
        }
    }
}

/// The values that something needs in memory, whatever computes them.
fn needs_for_memory(graph: &Graph, grouping: &Grouping) -> HashMap<Value, Boundary> {
    let mut needs: HashMap<_, _> =
        graph.outputs().iter().map(|&output| (output, Boundary::Output)).collect();
    for node @ Node { op, operands, results, .. } in graph.nodes().iter().rev() {
        for (position, &operand) in operands.iter().enumerate() {
            let need = match op {
                Op::Reshape(_) if grouping.role(node) == Role::Host => {
                    needs.get(&results[0]).copied()
                }
                _ => reads_memory(op, position).then(|| Boundary::Buffer(op.name())),
            };
            if let Some(need) = need {
                needs.entry(operand).or_insert(need);
            }
        }
    }
    needs
}
