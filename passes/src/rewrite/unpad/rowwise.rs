//! The ops that keep tokens apart, and so apply to packed tensors as they do to padded ones.

use pdc_ir::{
    Builder, Dim, Granularity, Graph, Node, Op, OpClass, Result, Span, Value, inverse_permutation,
};

use super::layout::{BATCH, Layout, SEQUENCE};

/// The layout of a node's result, if it keeps tokens apart and its operand `at` has this one.
pub(super) fn result_layout(
    graph: &Graph,
    node: &Node,
    at: usize,
    layout: Layout,
) -> Option<Layout> {
    match &node.op {
        Op::Reshape(to) => layout.reshaped(graph.shape(node.operands[at]), to),
        Op::Transpose(order) => Some(layout.with_axes(|axis| inverse_permutation(order)[axis])),
        _ => layout.factors(graph.shape(*node.results.first()?)).map(|_| layout),
    }
}

/// The layout that each operand must have to give a packed result, or `None` for one that all
/// tokens read whole. Gives nothing if the node mixes tokens.
pub(super) fn operand_layouts(
    graph: &Graph,
    node: &Node,
    layout: Layout,
) -> Option<Vec<Option<Layout>>> {
    let x = graph.shape(*node.operands.first()?);
    let result = graph.shape(node.results[0]);
    let all = vec![Some(layout); node.operands.len()];
    let first = || vec![Some(layout), None];
    let changes_no_digit = |is_changed: &dyn Fn(usize) -> bool| {
        !(0..x.len()).any(|axis| layout.uses(axis) && is_changed(axis))
    };
    match &node.op {
        op if op.class() == OpClass::Elementwise => Some(all),
        Op::Gelu { .. } | Op::StopGradient | Op::Barrier => Some(all),
        Op::MayQuantize { .. } | Op::Unpack { .. } => {
            changes_no_digit(&|axis| axis + 1 == x.len()).then_some(all)
        }
        Op::Quantize(form) | Op::Dequantize(form) => match form.granularity {
            Granularity::Axis(axis) | Granularity::Blocks { axis, .. } if layout.uses(axis) => None,
            Granularity::Blocks { .. } => Some(all),
            _ => Some(vec![Some(layout), None, None]),
        },
        Op::Reshape(_) => Some(vec![Some(layout.reshaped(result, x)?)]),
        Op::Transpose(order) => Some(vec![Some(layout.with_axes(|axis| order[axis]))]),
        Op::Broadcast(_) => {
            let kept = [BATCH, SEQUENCE].into_iter().try_fold(layout, |kept, which| {
                match layout.digit(which).map(|digit| (x[digit.axis], result[digit.axis])) {
                    Some((Dim::ONE, _)) => Some(kept.without(which)),
                    Some((from, to)) if from != to => None,
                    _ => Some(kept),
                }
            });
            Some(vec![Some(kept?)])
        }
        Op::Slice(spans) => {
            changes_no_digit(&|axis| spans[axis] != Span::new(0, x[axis])).then_some(all)
        }
        Op::Pad(amounts) => {
            changes_no_digit(&|axis| amounts[axis] != (Dim::ZERO, Dim::ZERO)).then(first)
        }
        Op::Reduce { axes, .. } | Op::LayerNorm { axes, .. } => {
            changes_no_digit(&|axis| axes.contains(&axis)).then_some(all)
        }
        Op::Softmax { axis }
        | Op::LogSoftmax { axis }
        | Op::Concat { axis }
        | Op::Scan { axis, .. }
        | Op::ArgSort { axis, .. } => (!layout.uses(*axis)).then_some(all),
        &Op::Gather { axis } if !layout.uses(axis) => Some(first()),
        Op::Gather { axis: 0 } => {
            changes_no_digit(&|axis| axis > 0).then(|| vec![None, Some(layout)])
        }
        Op::MatMul => {
            (graph.shape(node.operands[1]).len() == 2 && !layout.uses(x.len() - 1)).then(first)
        }
        _ => None,
    }
}

/// Applies an op that has [`operand_layouts`] to packed operands, giving a packed `shape`.
pub(super) fn build(
    b: &mut Builder,
    op: &Op,
    layout: Layout,
    operands: &[Value],
    shape: &[Dim],
) -> Result<Value> {
    let x = operands[0];
    let mut op = op.clone();
    match &mut op {
        Op::Reshape(_) => return b.reshape(x, shape),
        Op::Broadcast(_) => return b.broadcast(x, shape),
        Op::Gather { axis: 0 } if layout.uses(0) => return b.gather(x, 0, operands[1]),
        Op::Transpose(order) => {
            order.iter_mut().for_each(|axis| *axis += 1);
            order.insert(0, 0);
        }
        Op::Slice(spans) => {
            for axis in (0..spans.len()).filter(|&axis| layout.uses(axis)) {
                spans[axis].size = shape[axis + 1];
            }
            spans.insert(0, Span::new(0, shape[0]));
        }
        Op::Quantize(form) | Op::Dequantize(form) => *form = form.map_axis(|axis| axis + 1),
        Op::Pad(amounts) => amounts.insert(0, (Dim::ZERO, Dim::ZERO)),
        Op::Reduce { axes, .. } | Op::LayerNorm { axes, .. } => {
            axes.iter_mut().for_each(|axis| *axis += 1)
        }
        Op::Softmax { axis }
        | Op::LogSoftmax { axis }
        | Op::Concat { axis }
        | Op::Gather { axis }
        | Op::Scan { axis, .. }
        | Op::ArgSort { axis, .. } => *axis += 1,
        _ => {}
    }
    b.apply(op, operands)
}
