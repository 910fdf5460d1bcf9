//! Computes only the rows that are used. A slice moves up through each op whose rows are
//! independent, for as long as no other reader needs the rest.
//!
//! ```text
//! slice(matmul(tanh(x), w))    =>    matmul(tanh(slice(x)), w)
//! ```
//!
//! So a decoder that gives the logits of its last token takes only that token through its last
//! attention and feed-forward block.

use pdc_ir::{Builder, Dim, Granularity, Graph, Node, Op, OpClass, Result, Span, Value};

use crate::Processor;
use crate::canonical::dce;
use crate::canonical::simplify::may_fail;
use crate::rebuild::{any_op, rebuild};

/// Some positions of one axis, and all of the others.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cut {
    axis: usize,
    span: Span,
}

/// What the readers of a value need of it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Nothing,
    Only(Cut),
    All,
}

pub(crate) fn run(graph: &Graph, processor: Processor) -> Result<Graph> {
    if !any_op(graph, &|op| matches!(op, Op::Slice(_))) {
        return Ok(graph.clone());
    }
    let needs = needs(graph, processor);
    // Each value is still copied whole. Where its part has been computed here, that is dead code.
    let mut parts: Vec<Option<Value>> = vec![None; graph.value_count()];
    let recurse = |region: &Graph| run(region, processor);
    let rebuilt = rebuild(graph, recurse, |rewriter, node, operands| {
        if let Op::Slice(_) = node.op {
            return Ok(parts[node.operands[0].index()]);
        }
        let Need::Only(cut) = needs[node.results[0].index()] else { return Ok(None) };
        let Some(axes) = operand_axes(graph, node, cut.axis) else { return Ok(None) };
        let b = &mut rewriter.builder;
        let mut pieces = Vec::new();
        for ((old, &whole), axis) in node.operands.iter().zip(operands).zip(axes) {
            pieces.push(match (parts[old.index()], axis) {
                (Some(part), _) => part,
                (None, Some(axis)) => take(b, whole, Cut { axis, ..cut })?,
                (None, None) => whole,
            });
        }
        parts[node.results[0].index()] = Some(apply_to_part(b, &node.op, cut, &pieces)?);
        Ok(None)
    })?;
    dce::run(&rebuilt)
}

fn needs(graph: &Graph, processor: Processor) -> Vec<Need> {
    let mut needs = vec![Need::Nothing; graph.value_count()];
    graph.outputs().iter().for_each(|output| needs[output.index()] = Need::All);
    for node in graph.nodes().iter().rev() {
        let cuts = match (&node.op, node.results.first().map(|result| needs[result.index()])) {
            (Op::Slice(spans), _) => {
                // A slice that ends up after a product parts it from its epilogue. On a CPU that
                // would cost more than a crop saves.
                let pays = |cut: &Cut| processor.is_gpu() || cut.span.size == Dim::ONE;
                vec![only_cut(spans, graph.shape(node.operands[0])).filter(pays)]
            }
            (_, Some(Need::Only(cut))) => {
                let axes = operand_axes(graph, node, cut.axis).into_iter().flatten();
                axes.map(|axis| Some(Cut { axis: axis?, ..cut })).collect()
            }
            _ => Vec::new(),
        };
        for (position, operand) in node.operands.iter().enumerate() {
            let added = cuts.get(position).copied().flatten().map_or(Need::All, Need::Only);
            let need = &mut needs[operand.index()];
            *need = if *need == Need::Nothing || *need == added { added } else { Need::All };
        }
    }
    needs
}

/// The cut that a slice makes, if it is along one axis and may be made earlier. That is before the
/// slice's own checks, and perhaps before a symbol is bound, so it may depend only on the axis.
fn only_cut(spans: &[Span], shape: &[Dim]) -> Option<Cut> {
    let mut axes = (0..shape.len()).filter(|&axis| spans[axis] != Span::new(0, shape[axis]));
    let (Some(axis), None) = (axes.next(), axes.next()) else { return None };
    let span @ Span { start, step, size } = spans[axis];
    let mut is_early = true;
    for dim in [start, size] {
        dim.for_each_symbol(&mut |symbol| is_early &= shape[axis].mentions(symbol));
    }
    let bounds = [(Dim::ZERO, start), (Dim::ZERO, size), (start + size, shape[axis])];
    let is_inside = bounds.iter().all(|&(low, high)| low.at_most(high) == Some(true));
    (step == Dim::ONE && is_early && is_inside).then_some(Cut { axis, span })
}

/// If each position of the result along the cut axis depends only on the same position of the
/// operands, the axis that holds it in each. An operand without one is needed whole.
fn operand_axes(graph: &Graph, node: &Node, axis: usize) -> Option<Vec<Option<usize>>> {
    let first = graph.ty(*node.operands.first()?);
    let result = graph.shape(node.results[0]);
    let axes = match &node.op {
        op if op.class() == OpClass::Elementwise && !may_fail(op, first.dtype) => {
            vec![Some(axis); node.operands.len()]
        }
        Op::Broadcast(_) if first.shape[axis] == result[axis] => vec![Some(axis)],
        Op::Broadcast(_) if first.shape[axis] == Dim::ONE => vec![None],
        Op::Transpose(permutation) => vec![Some(permutation[axis])],
        Op::Reshape(_) => {
            let before: Dim = result[..axis].iter().product();
            let is_same = |&other: &usize| {
                first.shape[other] == result[axis]
                    && first.shape[..other].iter().product::<Dim>() == before
            };
            vec![Some((0..first.rank()).find(is_same)?)]
        }
        Op::Reduce { axes, .. } | Op::LayerNorm { axes, .. } if !axes.contains(&axis) => {
            vec![Some(axis)]
        }
        Op::Softmax { axis: own } | Op::LogSoftmax { axis: own } if *own != axis => {
            vec![Some(axis)]
        }
        Op::Gelu { .. } | Op::StopGradient => vec![Some(axis)],
        Op::MayQuantize { .. } if axis + 1 < result.len() => vec![Some(axis)],
        Op::Quantize(form) | Op::Dequantize(form) => match form.granularity {
            Granularity::Tensor => vec![Some(axis), None, None],
            Granularity::Axis(own) if own != axis => vec![Some(axis), None, None],
            Granularity::Axis(_) => vec![Some(axis), Some(0), Some(0)],
            Granularity::Blocks { axis: own, .. } if own != axis => vec![Some(axis); 3],
            Granularity::Blocks { .. } => return None,
        },
        Op::MatMul if axis + 1 < result.len() => {
            let is_batch = axis + 2 < graph.ty(node.operands[1]).rank();
            vec![Some(axis), is_batch.then_some(axis)]
        }
        Op::Attention(op) if axis == 1 => op.operand_axes(node.operands.len(), axis),
        _ => return None,
    };
    Some(axes)
}

/// A part of a value that is also needed whole. Lowering looks for some ops right before a product,
/// so the slice goes ahead of those.
fn take(b: &mut Builder, whole: Value, cut: Cut) -> Result<Value> {
    let is_lowered_with_reader = |node: &&Node| {
        matches!(node.op, Op::Broadcast(_) | Op::MayQuantize { .. } | Op::Dequantize(_))
    };
    let producer = b.graph().producer(whole).filter(is_lowered_with_reader).cloned();
    let axes = producer.as_ref().and_then(|node| operand_axes(b.graph(), node, cut.axis));
    let Some((node, axes)) = producer.zip(axes) else { return b.slice(whole, cut.axis, cut.span) };
    let mut pieces = Vec::new();
    for (&operand, axis) in node.operands.iter().zip(axes) {
        pieces.push(axis.map_or(Ok(operand), |axis| take(b, operand, Cut { axis, ..cut }))?);
    }
    apply_to_part(b, &node.op, cut, &pieces)
}

fn apply_to_part(b: &mut Builder, op: &Op, cut: Cut, operands: &[Value]) -> Result<Value> {
    let mut op = op.clone();
    if let Op::Broadcast(shape) | Op::Reshape(shape) = &mut op {
        shape[cut.axis] = cut.span.size;
        if b.shape(operands[0]) == shape {
            return Ok(operands[0]);
        }
    }
    b.apply(op, operands)
}
