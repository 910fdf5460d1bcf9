//! Common-subexpression elimination.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use pdc_ir::{Graph, Result};

use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let mut computed = HashMap::new();
    rebuild(graph, run, |rewriter, node, operands| {
        Ok(Some(match computed.entry((node.op.clone(), operands.to_vec())) {
            Entry::Occupied(twin) => *twin.get(),
            Entry::Vacant(slot) => *slot.insert(rewriter.builder.apply(node.op.clone(), operands)?),
        }))
    })
}
