//! What PaddleSlim puts around quantised layers.
//!
//! Paddle holds steps in floats. Here those of 8 bits or fewer are bytes that are dequantised with a
//! scale of 1, which later operators see through. So a layer has the form of any quantised one.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Code, DType, Op, Quantization, ReduceOp, Result, Value};
use pdc_ops::quantize::{Scaling, per_axis};
use pdc_ops::tensor::flatten;

use crate::paddle::invalid;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, many, one};

const LINEAR: &str = "x scale _zero_point _in_accum _in_state -> y";
const INFERENCE_ONLY: &str = "As at inference only.";

pub const OPERATORS: &[Operator] = &[
    one("quantize_linear", LINEAR, |b, n| match stored_scale(b, n)? {
        Some(scale) => steps(b, n, scale, 0),
        None => n.x(),
    })
    .ignoring("qmin qmax round_type moving_rate is_test=1")
    .with_note(INFERENCE_ONLY),
    one("dequantize_linear", LINEAR, |b, n| match stored_scale(b, n)? {
        Some(scale) => dequantize(b, n.x()?, scale, greatest_step(n)?),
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
        |b, n| steps(b, n, n.tensor("scale")?, 1),
    )
    .ignoring("moving_rate window_size is_test=1")
    .with_note(INFERENCE_ONLY),
    many("fake_quantize_abs_max", "x -> out out_scale", |b, n| {
        let scale = magnitude(b, n, None)?;
        Ok(vec![steps(b, n, scale, 1)?, flatten(b, scale)?])
    }),
    one("fake_dequantize_max_abs dequantize_abs_max", "x scale", |b, n| {
        dequantize(b, n.x()?, n.tensor("scale")?, n.float("max_range", 127.0)?)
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
fn steps(b: &mut Builder, n: &Node, scale: Value, default_rounding: i64) -> Result<Value> {
    let x = n.x()?;
    let most = greatest_step(n)?;
    let scale = of(scale).max(1e-30);
    // Paddle multiplies by a reciprocal, which decides its ties.
    let exact = of(x) * (1.0 / scale) * most;
    let nearest = match n.int("round_type", default_rounding)? {
        0 if most == f64::from(i8::MAX) => exact,
        0 => exact.round().clamp(-most - 1.0, most),
        _ => {
            let size = (exact.abs().min(most) + 0.5).floor();
            of(x).less(0.0).select(-size.clone(), size)
        }
    };
    let nearest = nearest.build(b)?;
    if most > f64::from(i8::MAX) {
        return Ok(nearest);
    }
    let bytes = to_bytes(b, nearest)?;
    Scaling::unit(b, b.dtype(x)).dequantize(b, bytes, Code::I8)
}

/// The operand `name` of a layer. In the oldest form, a layer on quantised input has steps for
/// weights, and only its result is dequantised.
pub fn layer_weights(b: &mut Builder, n: &Node, name: &str) -> Result<Value> {
    let weights = n.tensor(name)?;
    let source = b.graph().producer(n.x()?);
    let is_quantized = source.is_some_and(|node| node.origin.kind().starts_with("fake_quantize"));
    if is_quantized
        && b.known_tensor(weights).is_some_and(|it| it.dtype() == DType::F32)
        && let Some(bytes) = as_bytes(b, weights)?
    {
        return Scaling::unit(b, DType::F32).dequantize(b, bytes, Code::I8);
    }
    Ok(weights)
}

fn to_bytes(b: &mut Builder, steps: Value) -> Result<Value> {
    Scaling::unit(b, b.dtype(steps)).quantize(b, steps, Code::I8)
}

/// The bytes that some steps are known to be, or to fit if they are weights.
fn as_bytes(b: &mut Builder, steps: Value) -> Result<Option<Value>> {
    if b.dtype(steps) == DType::I8 {
        return Ok(Some(steps));
    }
    let is = |parameter: Value, number: f64| {
        b.known_splat(parameter).is_some_and(|it| it.to_f64() == number)
    };
    if let Some(node) = b.graph().producer(steps)
        && node.op == Op::Dequantize(Quantization::per_tensor(Code::I8))
        && is(node.operands[1], 1.0)
        && is(node.operands[2], 0.0)
    {
        return Ok(Some(node.operands[0]));
    }
    let is_byte = |step: f32| f32::from(step as i8) == step;
    let weights = b.known_tensor(steps).and_then(|weights| weights.to_vec());
    let are_bytes = weights.is_some_and(|weights| weights.into_iter().all(is_byte));
    are_bytes.then(|| to_bytes(b, steps)).transpose()
}

/// `steps * scale / most`, where `scale` broadcasts against the steps.
fn dequantize(b: &mut Builder, steps: Value, scale: Value, most: f64) -> Result<Value> {
    let Some(bytes) = as_bytes(b, steps)? else {
        return (of(steps).cast(b.dtype(scale)) * scale / most).build(b);
    };
    let step = (of(scale) / most).build(b)?;
    Scaling::broadcasting(b, step, None, bytes)?.dequantize(b, bytes, Code::I8)
}

/// The gradient passes as if nothing were rounded.
fn round_trip(b: &mut Builder, n: &Node, scale: Value) -> Result<Value> {
    let steps = steps(b, n, scale, 1)?;
    let rounded = dequantize(b, steps, scale, greatest_step(n)?)?;
    let error = b.sub(rounded, n.x()?)?;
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
    let mut result = x;
    for (at, &scale) in scales.iter().enumerate() {
        let scale = flatten(b, scale).and_then(|scale| per_axis(b, scale, b.rank(x), axis))?;
        result = dequantize(b, result, scale, (bits.get(at).unwrap_or(&8.0) - 1.0).exp2() - 1.0)?;
    }
    Ok(result)
}
