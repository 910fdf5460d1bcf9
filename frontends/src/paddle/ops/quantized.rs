//! What PaddleSlim puts around quantised layers. The steps stay floats, as they do in Paddle.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, ReduceOp, Result, Value};
use pdc_ops::quantize::per_axis;
use pdc_ops::tensor::flatten;

use crate::paddle::invalid;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, many, one};

const LINEAR: &str = "x scale _zero_point _in_accum _in_state -> y";
const INFERENCE_ONLY: &str = "As at inference only.";

pub const OPERATORS: &[Operator] = &[
    one("quantize_linear", LINEAR, |b, n| match stored_scale(b, n)? {
        Some(scale) => steps(n, scale, 0)?.build(b),
        None => n.x(),
    })
    .ignoring("qmin qmax round_type moving_rate is_test=1")
    .with_note(INFERENCE_ONLY),
    one("dequantize_linear", LINEAR, |b, n| match stored_scale(b, n)? {
        Some(scale) => (of(n.x()?).cast(b.dtype(scale)) * scale / greatest_step(n)?).build(b),
        None => n.x(),
    })
    .ignoring("qmin qmax round_type moving_rate"),
    one(
        "fake_quantize_dequantize_moving_average_abs_max",
        "x scale|in_scale _in_accum _in_state",
        |b, n| round_trip(b, n, n.tensor("scale")?),
    )
    .ignoring("moving_rate is_test=1")
    .with_note(INFERENCE_ONLY),
    one(
        "fake_quantize_moving_average_abs_max fake_quantize_range_abs_max",
        "x scale|in_scale _in_accum|iter _in_state",
        |b, n| steps(n, n.tensor("scale")?, 1)?.build(b),
    )
    .ignoring("moving_rate window_size is_test=1")
    .with_note(INFERENCE_ONLY),
    many("fake_quantize_abs_max", "x -> out out_scale", |b, n| {
        let scale = magnitude(b, n, None)?;
        Ok(vec![steps(n, scale, 1)?.build(b)?, flatten(b, scale)?])
    }),
    one("fake_dequantize_max_abs dequantize_abs_max", "x scale", |b, n| {
        let scale = n.tensor("scale")?;
        (of(n.x()?).cast(b.dtype(scale)) * scale / n.float("max_range", 127.0)?).build(b)
    }),
    one("fake_channel_wise_dequantize_max_abs", "x scales", dequantize_channels)
        .ignoring("quant_axis x_num_col_dims"),
    one("moving_average_abs_max_scale", "x _in_accum _in_state", |_, n| n.x())
        .ignoring("moving_rate"),
    one("fake_quantize_dequantize_abs_max", "x", |b, n| by_magnitude(b, n, None)),
    one("fake_channel_wise_quantize_dequantize_abs_max", "x", |b, n| {
        by_magnitude(b, n, Some(n.axis("quant_axis", 0, b.rank(n.x()?))?))
    }),
];

/// The magnitude that the greatest step stands for, unless the operator only observes.
fn stored_scale(b: &mut Builder, n: &Node) -> Result<Option<Value>> {
    let scale = flatten(b, n.tensor("scale")?)?;
    let axis = n.int("quant_axis", 0)?.max(0) as usize;
    let scale = per_axis(b, scale, b.rank(n.x()?), axis)?;
    Ok((!n.flag("only_observer", false)?).then_some(scale))
}

fn greatest_step(n: &Node) -> Result<f64> {
    let most = (n.float("bit_length", 8.0)? - 1.0).exp2() - 1.0;
    match n.float("qmax", most)? == most {
        true => Ok(most),
        false => Err(invalid("only steps that fill a signed integer of bit_length are supported")),
    }
}

/// Rounding 0 takes ties to even, and has one more step below zero. Rounding 1 takes them outwards.
fn steps(n: &Node, scale: Value, default_rounding: i64) -> Result<Formula> {
    let most = greatest_step(n)?;
    let scale = of(scale).max(1e-30);
    let exact = of(n.x()?) * (1.0 / scale) * most;
    Ok(match n.int("round_type", default_rounding)? {
        0 => exact.round().clamp(-most - 1.0, most),
        _ => {
            let size = (exact.abs().min(most) + 0.5).floor();
            of(n.x()?).less(0.0).select(-size.clone(), size)
        }
    })
}

/// The gradient passes as if nothing were rounded.
fn round_trip(b: &mut Builder, n: &Node, scale: Value) -> Result<Value> {
    let error = (steps(n, scale, 1)? * scale / greatest_step(n)? - n.x()?).build(b)?;
    (of(n.x()?) + b.stop_gradient(error)?).build(b)
}

fn by_magnitude(b: &mut Builder, n: &Node, kept: Option<usize>) -> Result<Value> {
    let scale = magnitude(b, n, kept)?;
    round_trip(b, n, scale)
}

/// The greatest in all of `x`, or at each position of one axis.
fn magnitude(b: &mut Builder, n: &Node, kept: Option<usize>) -> Result<Value> {
    let magnitudes = of(n.x()?).abs().build(b)?;
    let axes: Vec<usize> = (0..b.rank(magnitudes)).filter(|&axis| Some(axis) != kept).collect();
    b.reduce(ReduceOp::Max, magnitudes, &axes)
}

/// One scale is that of a weight's channels. Two are for a layer's result: its weight's, along the
/// channels of the result, and its input's.
fn dequantize_channels(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let scales = n.tensors("scales")?;
    let bits = n.floats("quant_bits")?;
    let axis = match scales.len() {
        1 => n.axis("quant_axis", 0, b.rank(x))?,
        _ => n.axis("x_num_col_dims", 1, b.rank(x))?,
    };
    let mut result = of(x);
    for (at, &scale) in scales.iter().enumerate() {
        let scale = flatten(b, scale).and_then(|scale| per_axis(b, scale, b.rank(x), axis))?;
        result = result * scale / ((bits.get(at).unwrap_or(&8.0) - 1.0).exp2() - 1.0);
    }
    result.build(b)
}
