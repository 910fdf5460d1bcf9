//! Statements as earlier versions of pdc wrote them.

use pdc_format::abi::PANEL;

use crate::packed::points_type;
use crate::{Builder, DType, Dim, Op, Result, Span, Tensor, Value, WinogradAxis};

/// Adds the node that a statement stands for.
pub(super) fn push(b: &mut Builder, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
    match (op, operands) {
        // 0.1.0 kept only the transformed weights, and a run needs the filter too.
        (Op::WinogradConv { conv, axes, outputs }, &[x, points]) => {
            let filter = filter_of_points(b, points, &axes, outputs)?;
            b.push(Op::Conv(conv), &[x, filter])
        }
        (op, _) => b.push(op, operands),
    }
}

/// The filter `[taps..., channels, outputs]` that has these transformed weights, to rounding.
fn filter_of_points(
    b: &mut Builder,
    weights: Value,
    axes: &[WinogradAxis],
    outputs: usize,
) -> Result<Value> {
    let channels = b.size(weights, 3)?;
    let ty = points_type(axes, channels, outputs);
    if *b.ty(weights) != ty {
        return Err(b.error(format!("the weights are {}, not {ty}", b.ty(weights))));
    }
    let [blocks, points, panels] = [0, 1, 2].map(|axis| ty.shape[axis]);
    let by_point = b.transpose(weights, &[1, 3, 0, 2, 4])?;
    let by_point = b.reshape(by_point, &[points, channels * blocks * panels * PANEL])?;
    let by_point = b.cast(by_point, DType::F64)?;
    let inverse = b.constant(taps_of_points(axes));
    let by_tap = b.matmul(inverse, by_point)?;
    let by_tap = b.cast(by_tap, DType::F32)?;
    let taps = axes.iter().map(|axis| Dim::from(axis.taps()));
    let shape = Vec::from_iter(taps.chain([channels, blocks * panels * PANEL]));
    let padded = b.reshape(by_tap, &shape)?;
    b.slice(padded, axes.len() + 1, Span::new(0, outputs))
}

/// The matrix `[taps, points]` that takes transformed weights back to the filter, on all axes at
/// once. Tap `n` is a tile's first result for an input that is 1 at `n` and 0 elsewhere.
fn taps_of_points(axes: &[WinogradAxis]) -> Tensor {
    let taps = axes.iter().map(|axis| axis.taps()).product();
    let points: usize = axes.iter().map(|axis| axis.points()).product();
    Tensor::from_fn(DType::F64, &[taps, points], |at| {
        let mut outer_taps = at / points;
        let mut outer_points = at % points;
        let mut entry = 1.0;
        for axis in axes.iter().rev() {
            let tap = outer_taps % axis.taps();
            let point = outer_points % axis.points();
            // The first result sums all the points but the last, which goes to the last result.
            let counts = point + 1 < axis.points() || axis.results() == 1;
            entry *= if counts { input_transform(axis.points())[point][tap] } else { 0.0 };
            outer_taps /= axis.taps();
            outer_points /= axis.points();
        }
        entry.into()
    })
}

/// The matrix with which 0.1.0 took a tile's inputs to so many points. It defines what that
/// release's files mean, so it must stay as it is if the compiler's own transforms change.
fn input_transform(points: usize) -> &'static [&'static [f64]] {
    match points {
        1 => &[&[1.0]],
        4 => &[
            &[-1.0, 0.0, 1.0, 0.0],
            &[0.0, 1.0, 1.0, 0.0],
            &[0.0, -1.0, 1.0, 0.0],
            &[0.0, -1.0, 0.0, 1.0],
        ],
        6 => &[
            &[0.9766998291015625, 0.0, -2.5390625, 0.0, 1.0, 0.0],
            &[0.0, -1.420654296875, -2.06640625, 0.6875, 1.0, 0.0],
            &[0.0, 1.420654296875, -2.06640625, -0.6875, 1.0, 0.0],
            &[0.0, -0.679443359375, -0.47265625, 1.4375, 1.0, 0.0],
            &[0.0, 0.679443359375, -0.47265625, -1.4375, 1.0, 0.0],
            &[0.0, 0.9766998291015625, 0.0, -2.5390625, 0.0, 1.0],
        ],
        _ => &[
            &[-1.0, 0.0, 5.25, 0.0, -5.25, 0.0, 1.0, 0.0],
            &[0.0, 1.0, 1.0, -4.25, -4.25, 1.0, 1.0, 0.0],
            &[0.0, -1.0, 1.0, 4.25, -4.25, -1.0, 1.0, 0.0],
            &[0.0, 0.5, 0.25, -2.5, -1.25, 2.0, 1.0, 0.0],
            &[0.0, -0.5, 0.25, 2.5, -1.25, -2.0, 1.0, 0.0],
            &[0.0, 2.0, 4.0, -2.5, -5.0, 0.5, 1.0, 0.0],
            &[0.0, -2.0, 4.0, 2.5, -5.0, -0.5, 1.0, 0.0],
            &[0.0, -1.0, 0.0, 5.25, 0.0, -5.25, 0.0, 1.0],
        ],
    }
}
