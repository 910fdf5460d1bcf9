//! Where a rewrite may not change rounding.
//!
//! Models rely on arithmetic being exact when it can be: `floor(41 / 41)` is 1, and a count of
//! whole numbers is whole. A rewrite that only rounds differently turns that into 0.99999994, and
//! a *step* such as `floor` then makes the error large.

use pdc_ir::formula::of;
use pdc_ir::{
    BinaryOp, Builder, DType, Graph, Op, OpClass, ReduceOp, Result, Tensor, UnaryOp, Value,
};

/// A weight is *coarse* if so many times it is whole. Counts, masks and binomial filters are, and
/// learned weights are not. A sum of products can only be exact if all its weights are coarse.
const COARSE_STEPS: f64 = 4096.0;

/// Whether the result may jump when a float operand changes in its last bit.
pub(crate) fn is_step(op: &Op) -> bool {
    match op {
        Op::Unary(op) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round),
        Op::Cast(to) => !to.is_float(),
        Op::Quantize(_) => true,
        Op::Binary(BinaryOp::Rem) | Op::Compare(_) | Op::Bitcast(_) => true,
        Op::ArgSort { .. } | Op::TopK { .. } | Op::Suppress(_) | Op::Forest(_) => true,
        _ => false,
    }
}

/// For each value, whether its last bit may decide a step, or may leave the graph for one. That
/// ends at a product by learned weights or an exponential, whose last bit nobody can rely on.
pub(crate) fn sensitive_to_rounding(graph: &Graph) -> Vec<bool> {
    let mut sensitive = vec![false; graph.value_count()];
    graph.outputs().iter().for_each(|output| sensitive[output.index()] = true);
    for node in graph.nodes().iter().rev() {
        let op = &node.op;
        let passes_on = match op.class() {
            _ if op.is_product() && node.operands.iter().take(2).any(|&x| is_learned(graph, x)) => {
                false
            }
            _ if matches!(op, Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::Gelu { .. }) => {
                false
            }
            OpClass::Nested => true,
            _ if is_step(op) || matches!(op, Op::Custom(_)) => true,
            _ => node.results.iter().any(|result| sensitive[result.index()]),
        };
        node.operands.iter().for_each(|operand| sensitive[operand.index()] |= passes_on);
    }
    sensitive
}

/// Whether a value shows a constant with which no product is exact.
fn is_learned(graph: &Graph, mut value: Value) -> bool {
    while let Some(node) = graph.producer(value) {
        match &node.op {
            Op::Constant(weights) => return !has_exact_column(weights),
            Op::Dequantize(_) => return graph.constant(node.operands[1]).is_some_and(is_fine),
            Op::Pad(_) | Op::Cast(_) => value = node.operands[0],
            op if op.class() == OpClass::View => value = node.operands[0],
            _ => break,
        }
    }
    false
}

/// Whether the scales of quantised values are learned ones, of which only a few are coarse by chance.
fn is_fine(scales: &Tensor) -> bool {
    scales.scalars().any(|scale| (scale.to_f64() * COARSE_STEPS).fract() != 0.0)
}

/// Whether some position on the last axis has only coarse weights, and not only zeros.
pub(crate) fn has_exact_column(weights: &Tensor) -> bool {
    let columns = weights.shape().last().copied().unwrap_or(1);
    // Learned weights settle it in their first row or two, so this reads few of them.
    (0..columns).any(|column| {
        let mut is_zero = true;
        let mut elements = (column..weights.count()).step_by(columns);
        let is_coarse = elements.all(|at| {
            let weight = weights.get(at).to_f64();
            is_zero &= weight == 0.0;
            (weight * COARSE_STEPS).fract() == 0.0
        });
        is_coarse && !is_zero
    })
}

/// A scalar that is true if no column of the `f32` weights is exact, and no weight is NaN or beyond
/// `limit`. Constant weights are judged now, and give `None` if they fail. Others are judged by
/// each run.
pub(crate) fn learned_flag(b: &mut Builder, weights: Value, limit: f64) -> Result<Option<Value>> {
    let Some(constant) = b.graph().constant(weights) else {
        return learned_flag_in_run(b, weights, limit).map(Some);
    };
    let is_moderate = |&bytes: &[u8; 4]| f32::from_le_bytes(bytes).abs() < limit as f32;
    let is_learned =
        constant.bytes().as_chunks().0.iter().all(is_moderate) && !has_exact_column(constant);
    Ok(is_learned.then(|| b.constant(Tensor::scalar(DType::Bool, true))))
}

/// The test of [`has_exact_column`] as ops. It is stricter, since a column of zeros fails it too.
fn learned_flag_in_run(b: &mut Builder, weights: Value, limit: f64) -> Result<Value> {
    let scaled = of(weights) * COARSE_STEPS;
    let fineness = (scaled.clone().round() - scaled).abs();
    let not_a_number = b.scalar_like(weights, f64::NAN);
    let fineness = of(weights).abs().less(limit).select(fineness, not_a_number).build(b)?;
    let rows = Vec::from_iter(0..b.rank(weights) - 1);
    let by_column = b.reduce(ReduceOp::Max, fineness, &rows)?;
    let least = b.reduce(ReduceOp::Min, by_column, &[rows.len()])?;
    let is_learned = of(least).greater(0.0).build(b)?;
    b.reshape(is_learned, &[])
}
