//! The standard's quantisation, and its products of quantised tensors.

use pdc_ir::formula::of;
use pdc_ir::{Code, Granularity};
use pdc_ops::quantize::{Scaling, centred, integer_code, per_axis};
use pdc_ops::tensor::{flatten, to_scalar};

use super::conv::convolve;
use super::microsoft::DOMAIN;
use super::prelude::*;
use crate::items::Item;
use crate::onnx::coded::ElementType;
use crate::onnx::table::items;

const QUANTIZE: Operator = items("QuantizeLinear", 10, |b, n| Ok(vec![quantize(b, n)?]));
const DEQUANTIZE: Operator = one("DequantizeLinear", 10, dequantize);

pub const OPERATORS: &[Operator] = &[
    QUANTIZE,
    DEQUANTIZE,
    QUANTIZE.in_domain(DOMAIN).since(1),
    DEQUANTIZE.in_domain(DOMAIN).since(1),
    many("DynamicQuantizeLinear", 11, dynamic_quantize),
    one("MatMulInteger", 10, matmul_integer),
    one("ConvInteger", 10, conv_integer),
    items("QLinearMatMul", 10, |b, n| Ok(vec![qlinear_matmul(b, n)?])),
    one("QLinearConv", 10, |b, n| qlinear_conv(b, n, n.input(0)?)),
];

/// An attribute that names an element type, where 0 names none.
fn stated_type(n: &Node, name: &str) -> Result<Option<ElementType>> {
    if n.int(name, 0)? == 0 { Ok(None) } else { n.get(name) }
}

/// The scale and the zero point of a `QuantizeLinear` or a `DequantizeLinear` of `x`.
fn scaling(b: &mut Builder, n: &Node, x: Value) -> Result<Scaling> {
    let scale = n.item(1)?.numbers(b)?;
    let zero = n.optional_item(2).map(|zero| zero.numbers(b)).transpose()?;
    let size = n.get("block_size")?.unwrap_or(0);
    // The axis does not matter, and need not exist, if there is one scale for all.
    match n.axis("axis", 1, b.rank(x)) {
        Ok(axis) if size > 0 && b.rank(scale) > 0 => {
            Ok(Scaling { scale, zero, granularity: Granularity::Blocks { axis, size } })
        }
        Ok(axis) => Scaling::along(b, scale, zero, x, axis),
        Err(error) if b.ty(scale).count().equals(1) == Some(false) => Err(error),
        Err(_) => Scaling::per_tensor(b, scale, zero),
    }
}

/// The type of the codes: the one that is `stated`, which the zero point must have too.
pub fn codes_type(
    b: &Builder,
    stated: Option<ElementType>,
    zero: Option<&Item>,
) -> Result<(ElementType, Code)> {
    let of_zero = zero.map(|zero| zero.elements(b)).transpose()?.map(|(_, ty)| ty);
    let ty = stated.or(of_zero).unwrap_or(ElementType::Plain(DType::U8));
    let name = ty.name();
    if let Some(other) = of_zero.filter(|&other| other != ty) {
        return Err(b.error(format!("the zero point is {}, but the codes {name}", other.name())));
    }
    Ok((ty, ty.code().ok_or_else(|| b.error(format!("quantized values cannot be {name}")))?))
}

fn quantize(b: &mut Builder, n: &Node) -> Result<Item> {
    let x = n.input(0)?;
    let (ty, code) = codes_type(b, stated_type(n, "output_dtype")?, n.optional_item(2))?;
    let scaling = scaling(b, n, x)?;
    let scale_type = Some(b.dtype(scaling.scale)).filter(|dtype| dtype.is_float());
    let stated = stated_type(n, "precision")?.map(ElementType::dtype);
    let scaling = scaling.cast(b, stated.or(scale_type).unwrap_or(DType::F64))?;
    let saturates = n.flag("saturate", true)?;
    let quantize = if saturates { Scaling::quantize } else { Scaling::quantize_or_overflow };
    Ok(ty.item(quantize(scaling, b, x, code)?))
}

fn dequantize(b: &mut Builder, n: &Node) -> Result<Value> {
    let (codes, ty) = n.item(0)?.elements(b)?;
    let (_, code) = codes_type(b, Some(ty), n.optional_item(2))?;
    let scaling = scaling(b, n, codes)?;
    let scale_type = b.dtype(scaling.scale);
    let dtype = match stated_type(n, "output_dtype")? {
        None => scale_type,
        Some(ElementType::Plain(dtype)) if dtype.is_float() => dtype,
        Some(other) => return Err(n.error(format!("cannot dequantize to {}", other.name()))),
    };
    let working = if dtype == scale_type || dtype == DType::F64 { dtype } else { DType::F32 };
    let floats = scaling.cast(b, working)?.dequantize(b, codes, code)?;
    b.cast(floats, dtype)
}

fn dynamic_quantize(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let scaling = Scaling::fitting(b, x)?;
    Ok(vec![scaling.quantize(b, x, Code::U8)?, scaling.scale, scaling.zero_point(b, Code::U8)?])
}

/// Shapes a parameter of the left side of a product, of which a vector has one for each row.
fn per_row(b: &mut Builder, parameter: Value) -> Result<Value> {
    if b.rank(parameter) == 1 { per_axis(b, parameter, 2, 0) } else { Ok(parameter) }
}

/// The scaling of the left side of a product, or of its result.
pub fn by_rows(b: &mut Builder, scale: Value, zero: Option<Value>, x: Value) -> Result<Scaling> {
    let scale = per_row(b, scale)?;
    let zero = zero.map(|zero| per_row(b, zero)).transpose()?;
    Scaling::broadcasting(b, scale, zero, x)?.cast(b, DType::F32)
}

/// The `f32` weights that the right side of a product stands for.
pub fn by_columns(
    b: &mut Builder,
    codes: Value,
    scale: Value,
    zero: Option<Value>,
) -> Result<Value> {
    Scaling::broadcasting(b, scale, zero, codes)?.to_f32(b, codes)
}

/// An `i32` bias as `f32`. It counts in the product of the operands' scales, along its last axis.
pub fn integer_bias(b: &mut Builder, bias: Value, scales: [Value; 2]) -> Result<Value> {
    if b.dtype(bias) != DType::I32 {
        return Err(b.error(format!("the bias must be i32, but is {}", b.ty(bias))));
    }
    let input = of(to_scalar(b, scales[0])?).cast(DType::F32);
    let weights = of(flatten(b, scales[1])?).cast(DType::F32);
    (of(bias).cast(DType::F32) * (input * weights)).build(b)
}

fn matmul_integer(b: &mut Builder, n: &Node) -> Result<Value> {
    let left_zero = n.optional(2)?.map(|zero| per_row(b, zero)).transpose()?;
    let left = centred(b, n.input(0)?, left_zero)?;
    let right = centred(b, n.input(1)?, n.optional(3)?)?;
    b.matmul(left, right)
}

fn conv_integer(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, filter] = n.inputs()?;
    let input_zero = n.optional(2)?.map(|zero| to_scalar(b, zero)).transpose()?;
    let rank = b.rank(filter);
    let filter_zero = n.optional(3)?.map(|zero| per_axis(b, zero, rank, 0)).transpose()?;
    let operands = [centred(b, x, input_zero)?, centred(b, filter, filter_zero)?];
    convolve(b, n, operands, None)
}

fn qlinear_matmul(b: &mut Builder, n: &Node) -> Result<Item> {
    let mut operand = |first: usize, scaling: ScalingOf| {
        let (codes, ty) = n.item(first)?.elements(b)?;
        let (_, code) = codes_type(b, Some(ty), Some(n.item(first + 2)?))?;
        let zero = n.item(first + 2)?.numbers(b)?;
        let scaling = scaling(b, n.input(first + 1)?, Some(zero), codes)?;
        scaling.cast(b, DType::F32)?.dequantize(b, codes, code)
    };
    let left = operand(0, by_rows)?;
    let right = operand(3, Scaling::broadcasting)?;
    let product = b.matmul(left, right)?;
    let (ty, code) = codes_type(b, None, Some(n.item(7)?))?;
    let zero = n.item(7)?.numbers(b)?;
    Ok(ty.item(by_rows(b, n.input(6)?, Some(zero), product)?.quantize(b, product, code)?))
}

type ScalingOf = fn(&mut Builder, Value, Option<Value>, Value) -> Result<Scaling>;

/// The node's convolution of the codes `x`, which have their channels first.
pub fn qlinear_conv(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let [_, input_scale, input_zero, filter, filter_scale, filter_zero, scale, zero] =
        n.inputs()?;
    let x = Scaling::per_tensor(b, input_scale, Some(input_zero))?.to_f32(b, x)?;
    let filter =
        Scaling::along(b, filter_scale, Some(filter_zero), filter, 0)?.to_f32(b, filter)?;
    let scales = [input_scale, filter_scale];
    let bias = n.optional(8)?.map(|bias| integer_bias(b, bias, scales)).transpose()?;
    let y = convolve(b, n, [x, filter], bias)?;
    let code = integer_code(b, zero)?;
    Scaling::per_tensor(b, scale, Some(zero))?.quantize(b, y, code)
}
