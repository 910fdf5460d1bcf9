//! Which values can be computed at compile time, and which of those are worth their space.

use pdc_ir::{Dim, Graph, Node, Op, OpClass, Value};

use crate::rebuild::is_plain;

/// The largest tensor that constant folding makes, in bytes. A larger one is left to the run.
const MAX_FOLDED_BYTES: usize = 1 << 32;

/// The most multiplications in a product that is folded: about a second's worth.
const MAX_MULTIPLICATIONS: usize = 1 << 28;

/// A result with this many elements is stored, however few it was made from.
const FEW_ELEMENTS: usize = 1024;

/// How many times more elements than its operands a stored result may have.
const GROWTH: usize = 2;

/// The same for a product, which costs a run more than reading its result does.
pub(crate) const MAX_PRODUCT_GROWTH: usize = 4;

/// The same for new codes, as against all constants: a packed byte holds up to four.
const MAX_QUANTIZED_GROWTH: usize = 4;

/// The same for padding, which may fill one byte up to four rows of a whole panel.
const PADDING_GROWTH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Worth {
    /// Only the run can, or should, compute it.
    Unknown,
    /// It is larger than what it is made from, so it is only computed on the way to another value.
    Computing,
    /// It becomes a constant.
    Storing,
}

/// The worth of each value.
pub(super) fn assess(graph: &Graph) -> Vec<Worth> {
    let constants = graph.nodes().iter().filter(|node| matches!(node.op, Op::Constant(_)));
    let all_elements: usize = constants.filter_map(|node| count(graph, node.results[0])).sum();
    // Steps that each grow a little must not add up to much more than the model.
    let ceiling = PADDING_GROWTH * (all_elements + FEW_ELEMENTS);

    let mut worths = vec![Worth::Unknown; graph.value_count()];
    // How many elements would be stored for each value, if nothing after it were folded.
    let mut stored = vec![0usize; graph.value_count()];
    for node in graph.nodes() {
        let is_closed = is_plain(&node.op)
            && node.op != Op::Barrier
            && node.operands.iter().all(|operand| worths[operand.index()] != Worth::Unknown)
            && node.op.dims().iter().all(|dim| dim.as_constant().is_some());
        let Some(&result) = node.results.first().filter(|_| is_closed) else { continue };
        let Some(elements) = count(graph, result) else { continue };
        if elements > ceiling || !is_affordable(graph, node, elements) {
            continue;
        }
        let sources = node.operands.iter().map(|operand| stored[operand.index()]).sum::<usize>();
        // Nothing that is as large as weights may be stored from these, unless it is codes again.
        if node.op.expands_weights(graph.ty(result)) {
            worths[result.index()] = Worth::Computing;
            continue;
        }
        let allowed = match node.op {
            Op::Quantize(_) => elements.min(MAX_QUANTIZED_GROWTH * all_elements + FEW_ELEMENTS),
            Op::Constant(_) | Op::Dims { .. } => elements,
            Op::Pad(_) => FEW_ELEMENTS.max(PADDING_GROWTH * sources),
            Op::MatMul => FEW_ELEMENTS.max(MAX_PRODUCT_GROWTH * sources),
            _ if matches!(node.op.class(), OpClass::Source | OpClass::View) => sources,
            _ => FEW_ELEMENTS.max(GROWTH * sources),
        };
        worths[result.index()] =
            if elements <= allowed { Worth::Storing } else { Worth::Computing };
        stored[result.index()] = if elements <= allowed { elements } else { sources };
    }
    worths
}

fn count(graph: &Graph, value: Value) -> Option<usize> {
    graph.ty(value).count().as_size()
}

fn is_affordable(graph: &Graph, node: &Node, elements: usize) -> bool {
    // For the rarer products, all of the second operand is a simple bound.
    let per_element = match node.op {
        Op::Constant(_) => return true,
        Op::MatMul => graph.shape(node.operands[0]).last().copied().and_then(Dim::as_size),
        ref op if op.is_product() || op.is_attention() => count(graph, node.operands[1]),
        _ => Some(0),
    };
    elements * graph.ty(node.results[0]).dtype.size() <= MAX_FOLDED_BYTES
        && per_element.is_some_and(|work| work.saturating_mul(elements) <= MAX_MULTIPLICATIONS)
}
