//! Quantisation, and products of quantised tensors.

use pdc_ir::formula::of;
use pdc_ops::quantize::{Quantization, centred, per_axis, per_block, round_and_shift};
use pdc_ops::tensor::{broadcast_like, to_scalar};

use super::conv::convolve;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("QuantizeLinear", 10, quantize)
        .ignoring("saturate")
        .with_note("to integers of 8 bits or more"),
    one("DequantizeLinear", 10, dequantize),
    many("DynamicQuantizeLinear", 11, dynamic_quantize),
    one("MatMulInteger", 10, |b, n| matmul(b, n.inputs()?, [n.optional(2)?, n.optional(3)?])),
    one("ConvInteger", 10, |b, n| conv(b, n, n.inputs()?, [n.optional(2)?, n.optional(3)?], None)),
    one("QLinearMatMul", 10, qlinear_matmul),
    one("QLinearConv", 10, qlinear_conv),
];

/// An attribute that names an element type, where 0 names none.
fn stated_type(n: &Node, name: &str) -> Result<Option<DType>> {
    if n.int(name, 0)? == 0 { Ok(None) } else { n.get(name) }
}

/// The second and third inputs, shaped to broadcast against the first.
fn quantization(b: &mut Builder, n: &Node) -> Result<Quantization> {
    let [x, scale] = n.inputs()?;
    let rank = b.rank(x);
    let block = n.get("block_size")?.unwrap_or(0);
    // The axis does not matter, and need not exist, if there is one scale for all.
    let mut spread = |parameter: Value| match n.axis("axis", 1, rank) {
        Ok(axis) if block > 0 && b.rank(parameter) > 0 => per_block(b, parameter, x, axis, block),
        Ok(axis) => per_axis(b, parameter, rank, axis),
        Err(error) if b.ty(parameter).count().equals(1) == Some(false) => Err(error),
        Err(_) => to_scalar(b, parameter),
    };
    Ok(Quantization { scale: spread(scale)?, zero: n.optional(2)?.map(spread).transpose()? })
}

fn quantize(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut quantization = quantization(b, n)?;
    let zero_type = quantization.zero.map(|zero| b.dtype(zero));
    let dtype = stated_type(n, "output_dtype")?.or(zero_type).unwrap_or(DType::U8);
    if zero_type.is_some_and(|zero_type| zero_type != dtype) {
        return Err(n.error(format!("the zero point does not have the output's type, {dtype}")));
    }
    let scale_type = Some(b.dtype(quantization.scale)).filter(|dtype| dtype.is_float());
    let precision = stated_type(n, "precision")?.or(scale_type).unwrap_or(DType::F64);
    quantization.scale = b.cast(quantization.scale, precision)?;
    quantization.quantize(b, n.input(0)?, dtype)
}

fn dequantize(b: &mut Builder, n: &Node) -> Result<Value> {
    let quantization = quantization(b, n)?;
    let dtype = stated_type(n, "output_dtype")?.unwrap_or(b.dtype(quantization.scale));
    quantization.dequantize(b, n.input(0)?, dtype)
}

fn dynamic_quantize(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let (scale, zero) = Quantization::fitting(b, x)?;
    let q = Quantization { scale, zero: Some(zero) }.quantize(b, x, DType::U8)?;
    Ok(vec![q, scale, zero])
}

/// Shapes a parameter of the left side of a product, of which a vector has one for each row.
fn per_row(b: &mut Builder, parameter: Value) -> Result<Value> {
    if b.rank(parameter) == 1 { per_axis(b, parameter, 2, 0) } else { Ok(parameter) }
}

fn matmul(b: &mut Builder, [left, right]: [Value; 2], zeros: [Option<Value>; 2]) -> Result<Value> {
    let left_zero = zeros[0].map(|zero| per_row(b, zero)).transpose()?;
    let left = centred(b, left, left_zero)?;
    let right = centred(b, right, zeros[1])?;
    b.matmul(left, right)
}

fn conv(
    b: &mut Builder,
    n: &Node,
    [x, filter]: [Value; 2],
    zeros: [Option<Value>; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let input_zero = zeros[0].map(|zero| to_scalar(b, zero)).transpose()?;
    let filter_zero = zeros[1].map(|zero| per_axis(b, zero, b.rank(filter), 0)).transpose()?;
    let operands = [centred(b, x, input_zero)?, centred(b, filter, filter_zero)?];
    convolve(b, n, operands, bias)
}

/// Quantises sums of products, given the scales of the two sides and of the result.
fn requantize(b: &mut Builder, sums: Value, scales: [Value; 3], zero: Value) -> Result<Value> {
    let [left, right, result] = scales.map(|scale| of(scale).cast(DType::F32));
    let factor = (left * right / result).build(b)?;
    let steps = (of(sums).cast(DType::F32) * broadcast_like(b, factor, sums)?).build(b)?;
    round_and_shift(b, steps, Some(zero), b.dtype(zero))
}

fn qlinear_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let [left, left_scale, left_zero, right, right_scale, right_zero, scale, zero] = n.inputs()?;
    let sums = matmul(b, [left, right], [Some(left_zero), Some(right_zero)])?;
    let scales = [per_row(b, left_scale)?, right_scale, per_row(b, scale)?];
    let zero = per_row(b, zero)?;
    requantize(b, sums, scales, zero)
}

fn qlinear_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, input_scale, input_zero, filter, filter_scale, filter_zero, scale, zero] =
        n.inputs()?;
    let sums = conv(b, n, [x, filter], [Some(input_zero), Some(filter_zero)], n.optional(8)?)?;
    let filter_scale = per_axis(b, filter_scale, b.rank(sums), 1)?;
    let scales = [to_scalar(b, input_scale)?, filter_scale, to_scalar(b, scale)?];
    let zero = to_scalar(b, zero)?;
    requantize(b, sums, scales, zero)
}
