//! Finds the transposed reads of an elementwise kernel: those that are contiguous along another
//! loop than the output is. Schedules stage such reads through a tile.

use std::collections::BTreeSet;

use pdc_ir::{Graph, OpClass, Value};

use super::nest::Nest;
use super::probe::Probe;

/// Values that are read across the order in which the output is written.
pub(super) struct TransposedReads {
    /// The level of the loop along which the values are contiguous. The output is contiguous along
    /// the innermost loop.
    pub contiguous_loop: usize,
    pub values: Vec<Value>,
}

impl TransposedReads {
    /// The transposed reads that `value` is an elementwise function of, if there are any. A read
    /// counts only if the innermost loop can be longer than `threshold`, and its stride in that
    /// loop can reach `threshold`.
    pub fn of(body: &Graph, value: Value, nest: &Nest, threshold: i64) -> Option<TransposedReads> {
        let (inner, _) = nest.innermost().filter(|(_, width)| width.range().1 > threshold)?;
        let loop_of = |leaf: Value| {
            let probe = Probe::of(body, &[leaf], body.shape(leaf));
            let is_contiguous =
                |&level: &usize| probe.greatest_stride(nest.fastest_axis(level)) == Some(1);
            (0..nest.depth())
                .find(is_contiguous)
                .filter(|_| probe.greatest_stride(inner) >= Some(threshold))
        };
        let reads = Vec::from_iter(
            leaves(body, value).into_iter().filter_map(|leaf| Some((loop_of(leaf)?, leaf))),
        );
        // A tile has two axes, so it serves only the reads that agree with the first one.
        let contiguous_loop = reads.first()?.0;
        let same_loop = reads.into_iter().filter(|&(level, _)| level == contiguous_loop);
        Some(TransposedReads { contiguous_loop, values: same_loop.map(|(_, leaf)| leaf).collect() })
    }
}

/// The values that `value` is an elementwise function of.
fn leaves(body: &Graph, value: Value) -> BTreeSet<Value> {
    let mut leaves = BTreeSet::from([value]);
    for node in body.nodes().iter().rev() {
        if node.op.class() == OpClass::Elementwise && leaves.remove(&node.results[0]) {
            leaves.extend(&node.operands);
        }
    }
    leaves
}
