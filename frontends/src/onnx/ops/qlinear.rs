//! ONNX Runtime's operators on 8-bit tensors. Each is a float operator between a `Dequantize` of
//! its inputs and, if its result is quantised too, a `Quantize`.

use pdc_ops::math::scaled;
use pdc_ops::nn::activation::Activation;
use pdc_ops::quantize::{Scaling, integer_code, rounded_to_bytes};
use pdc_ops::spatial::pool::spatial_axes;
use pdc_ops::tensor::{add_bias, broadcast_like, sizes, transpose_matrices};

use super::activation::along_axis_in;
use super::microsoft::{DOMAIN, last_axis};
use super::pool::pool_of;
use super::prelude::*;
use super::quantized::{by_columns, by_rows, integer_bias, qlinear_conv};

pub const OPERATORS: &[Operator] = &[
    one("QLinearAdd", 1, |b, n| binary(b, n, BinaryOp::Add)).in_domain(DOMAIN),
    one("QLinearMul", 1, |b, n| binary(b, n, BinaryOp::Mul)).in_domain(DOMAIN),
    one("QLinearSigmoid", 1, |b, n| activation(b, n, Activation::Sigmoid)).in_domain(DOMAIN),
    one("QLinearLeakyRelu", 1, leaky_relu).in_domain(DOMAIN),
    one("QLinearSoftmax", 1, softmax).in_domain(DOMAIN),
    one("QLinearWhere", 1, select).in_domain(DOMAIN),
    one("QLinearConcat", 1, concat).in_domain(DOMAIN),
    one("QLinearReduceMean", 1, reduce_mean).in_domain(DOMAIN),
    one("QLinearAveragePool", 1, average_pool).in_domain(DOMAIN),
    one("QLinearGlobalAveragePool", 1, global_average_pool).in_domain(DOMAIN),
    one("NhwcMaxPool", 1, max_pool).in_domain(DOMAIN),
    one("QLinearConv", 1, conv).in_domain(DOMAIN),
    one("QGemm", 1, gemm).in_domain(DOMAIN),
    one("MatMulIntegerToFloat", 1, matmul_to_float).in_domain(DOMAIN),
    one("DynamicQuantizeMatMul", 1, dynamic_matmul).in_domain(DOMAIN),
];

/// The floats of the input at `first`, which its scale and its zero point follow.
fn dequantized(b: &mut Builder, n: &Node, first: usize) -> Result<Value> {
    let scaling = Scaling::per_tensor(b, n.input(first + 1)?, n.optional(first + 2)?)?;
    scaling.to_f32(b, n.input(first)?)
}

/// Quantises a result by the scale at `scale` and the zero point after it. Without that zero point,
/// the codes are like those of the first input.
fn quantized(b: &mut Builder, n: &Node, y: Value, scale: usize) -> Result<Value> {
    let zero = n.optional(scale + 1)?;
    let code = integer_code(b, zero.map_or_else(|| n.input(0), Ok)?)?;
    Scaling::per_tensor(b, n.input(scale)?, zero)?.quantize(b, y, code)
}

fn unary(
    b: &mut Builder,
    n: &Node,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let x = dequantized(b, n, 0)?;
    let y = function(b, x)?;
    quantized(b, n, y, 3)
}

fn binary(b: &mut Builder, n: &Node, op: BinaryOp) -> Result<Value> {
    let left = dequantized(b, n, 0)?;
    let right = dequantized(b, n, 3)?;
    let y = b.binary(op, left, right)?;
    quantized(b, n, y, 6)
}

fn activation(b: &mut Builder, n: &Node, activation: Activation) -> Result<Value> {
    unary(b, n, |b, x| activation.apply(b, x))
}

fn leaky_relu(b: &mut Builder, n: &Node) -> Result<Value> {
    activation(b, n, Activation::LeakyRelu { alpha: n.float("alpha", 0.01)? })
}

/// The attribute `opset` says which version of the standard's softmax it stands for.
fn softmax(b: &mut Builder, n: &Node) -> Result<Value> {
    let softmax = |b: &mut Builder, x, axis| b.apply(Op::Softmax { axis }, &[x]);
    unary(b, n, |b, x| along_axis_in(n.required("opset")?, b, n, x, softmax))
}

fn select(b: &mut Builder, n: &Node) -> Result<Value> {
    let then = dequantized(b, n, 1)?;
    let otherwise = dequantized(b, n, 4)?;
    let y = b.select(n.input(0)?, then, otherwise)?;
    quantized(b, n, y, 7)
}

/// The result's parameters come first, and then each part with its own.
fn concat(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut parts = Vec::new();
    for first in (2..n.all_inputs()?.len().max(3)).step_by(3) {
        let part = dequantized(b, n, first)?;
        parts.push(quantized(b, n, part, 0)?);
    }
    let axis = wrap_axis(n.required("axis")?, b.rank(parts[0]))?;
    b.concat(&parts, axis)
}

fn reduce_mean(b: &mut Builder, n: &Node) -> Result<Value> {
    unary(b, n, |b, x| {
        let mut axes = wrap_axes(&n.required::<Vec<i64>>("axes")?, b.rank(x))?;
        if axes.is_empty() {
            axes.extend(0..b.rank(x));
        }
        let mean = b.mean(x, &axes)?;
        if n.flag("keepdims", true)? { Ok(mean) } else { b.squeeze(mean, &axes) }
    })
}

/// Applies a `layer` for images with their channels first to one that may have them last.
fn on_image(
    b: &mut Builder,
    x: Value,
    channels_last: bool,
    layer: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    if !channels_last {
        return layer(b, x);
    }
    let last = last_axis(b, x)?;
    let x = b.move_axis(x, last, 1)?;
    let y = layer(b, x)?;
    b.move_axis(y, 1, last)
}

fn average_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    let counts_padding = n.flag("count_include_pad", false)?;
    let mean = |b: &mut Builder, x| pool_of(b, n, x)?.mean(b, counts_padding);
    unary(b, n, |b, x| on_image(b, x, n.flag("channels_last", false)?, mean))
}

fn global_average_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    unary(b, n, |b, x| {
        let mut axes = spatial_axes(b, x)?;
        if n.flag("channels_last", false)? {
            axes.iter_mut().for_each(|axis| *axis -= 1);
        }
        b.mean(x, &axes)
    })
}

fn max_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    on_image(b, n.input(0)?, true, |b, x| pool_of(b, n, x)?.max(b))
}

fn conv(b: &mut Builder, n: &Node) -> Result<Value> {
    on_image(b, n.input(0)?, n.flag("channels_last", false)?, |b, x| qlinear_conv(b, n, x))
}

/// The bias is added to the integer sums, so `alpha` scales it too.
fn gemm(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut left = dequantized(b, n, 0)?;
    let codes = n.input(3)?;
    sizes::<2>(b, left, "the input A")?;
    sizes::<2>(b, codes, "the input B")?;
    if n.flag("transA", false)? {
        left = transpose_matrices(b, left)?;
    }
    let is_transposed = n.flag("transB", false)?;
    let scale = n.input(4)?;
    let scaling = Scaling::along(b, scale, n.optional(5)?, codes, usize::from(!is_transposed))?;
    let mut right = scaling.to_f32(b, codes)?;
    if is_transposed {
        right = transpose_matrices(b, right)?;
    }
    let mut y = b.matmul(left, right)?;
    if let Some(bias) = n.optional(6)? {
        let bias = integer_bias(b, bias, [n.input(1)?, scale])?;
        let bias = broadcast_like(b, bias, y)?;
        y = b.add(y, bias)?;
    }
    let y = scaled(b, y, n.float("alpha", 1.0)?)?;
    if n.optional(7)?.is_some() { quantized(b, n, y, 7) } else { Ok(y) }
}

/// `left right + bias`, in `f32`.
pub fn linear(b: &mut Builder, left: Value, right: Value, bias: Option<Value>) -> Result<Value> {
    let product = b.matmul(left, right)?;
    let bias = bias.map(|bias| b.cast(bias, DType::F32)).transpose()?;
    add_bias(b, product, bias, b.rank(product).saturating_sub(1))
}

fn matmul_to_float(b: &mut Builder, n: &Node) -> Result<Value> {
    let [left, right, left_scale, right_scale] = n.inputs()?;
    let left = by_rows(b, left_scale, n.optional(4)?, left)?.to_f32(b, left)?;
    let right = by_columns(b, right, right_scale, n.optional(5)?)?;
    let y = linear(b, left, right, n.optional(6)?)?;
    b.cast(y, b.dtype(left_scale))
}

fn dynamic_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, codes, scale] = n.inputs()?;
    let left = rounded_to_bytes(b, x)?;
    let right = by_columns(b, codes, scale, n.optional(3)?)?;
    linear(b, left, right, n.optional(4)?)
}
