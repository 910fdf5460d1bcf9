//! The values that a CPU stores on account of a transpose that moves the last axis.
//!
//! - The transpose itself, if its rows are gathered several times each. Every such read would otherwise
//!   take each element from another cache line.
//! - What it transposes, if that can be an anchor's epilogue. The anchor's result must be stored
//!   anyway, and a transpose with nothing else to do is the quickest.
//! - What it transposes, if that is computed from a reshape of another transpose, as after a pixel
//!   shuffle. Such reads have no even stride along either axis, and would go one by one.

use pdc_ir::{Dim, Graph, Node, Op, OpClass, Value};

use crate::Processor;
use crate::processor::{FusionClass, typical};
use crate::rebuild::buffer;

/// How many times each row must be gathered.
const MIN_READS: i64 = 2;

/// For each value, whether it is one of those.
pub(super) fn worth_storing(graph: &Graph, processor: Processor) -> Vec<bool> {
    let mut is_stored = vec![false; graph.value_count()];
    if processor.is_gpu() {
        return is_stored;
    }
    let uses = graph.use_counts();
    let mut ends_anchor = vec![false; graph.value_count()];
    let mut is_shuffled = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let (Some(&result), Some(&x)) = (node.results.first(), node.operands.first()) else {
            continue;
        };
        let is_only_reader = |x: &Value| ends_anchor[x.index()] && uses[x.index()] == 1;
        let is_epilogue = (node.op.class() == OpClass::Elementwise
            || matches!(node.op, Op::Reshape(_)))
            && node.operands.iter().any(is_only_reader);
        let follows = |op: fn(&Op) -> bool| graph.producer(x).is_some_and(|it| op(&it.op));
        is_shuffled[result.index()] = match node.op {
            Op::Reshape(_) => follows(|op| matches!(op, Op::Transpose(_))),
            _ if node.op.class() != OpClass::Elementwise => false,
            _ => node.operands.iter().any(|operand| is_shuffled[operand.index()]),
        };
        let is_computed =
            is_shuffled[x.index()] && follows(|op| op.class() == OpClass::Elementwise);
        match node.op {
            Op::Transpose(_) if turns_rows(graph, node) && (is_only_reader(&x) || is_computed) => {
                is_stored[buffer(graph, x).index()] = true;
            }
            Op::Gather { axis } if axis + 1 < graph.ty(x).rank() => {
                let [rows, reads] = [x, result].map(|it| typical::small(graph.shape(it)[axis]));
                let source = buffer(graph, x);
                is_stored[source.index()] |=
                    rows.zip(reads).is_some_and(|it| it.1 / MIN_READS >= it.0)
                        && graph.producer(source).is_some_and(|view| turns_rows(graph, view));
            }
            _ => {}
        }
        ends_anchor[result.index()] =
            is_epilogue || processor.fusion_class(node) == Some(FusionClass::Anchor);
    }
    is_stored
}

/// Whether a node is a transpose that moves the last axis that is longer than 1.
fn turns_rows(graph: &Graph, node: &Node) -> bool {
    let Op::Transpose(permutation) = &node.op else { return false };
    let shape = graph.shape(node.operands[0]);
    let long_axes = || permutation.iter().filter(|&&axis| shape[axis] != Dim::ONE);
    long_axes().next_back() != long_axes().max()
}
