//! Finding the reads of an elementwise kernel that go across the order in which it writes.

use std::collections::BTreeSet;

use pdc_ir::{Graph, OpClass, Value};

use super::nest::Nest;
use super::probe::Probe;

pub(super) struct Crossing {
    /// The loop along which the values are dense. The output is dense along the last.
    pub across: usize,
    pub values: Vec<Value>,
}

impl Crossing {
    /// Those of an elementwise function of views. Rows and strides shorter than `near` do no harm.
    pub fn of(body: &Graph, value: Value, nest: &Nest, near: i64) -> Option<Crossing> {
        let (inner, _) = nest.innermost().filter(|(_, width)| width.range().1 > near)?;
        let dense_loop = |leaf: Value| {
            let probe = Probe::of(body, &[leaf], body.shape(leaf));
            let is_dense = |&level: &usize| probe.only_stride(nest.fastest_axis(level)) == Some(1);
            (0..nest.depth()).find(is_dense).filter(|_| probe.only_stride(inner) >= Some(near))
        };
        let crossing = Vec::from_iter(
            leaves(body, value).into_iter().filter_map(|leaf| Some((dense_loop(leaf)?, leaf))),
        );
        let across = crossing.first()?.0;
        let alike = crossing.into_iter().filter(|&(level, _)| level == across);
        Some(Crossing { across, values: alike.map(|(_, leaf)| leaf).collect() })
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
