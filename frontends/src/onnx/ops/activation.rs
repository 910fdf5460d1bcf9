//! Activations, and the softmax family.

use pdc_ir::formula::of;
use pdc_ir::{bf16, f16};
use pdc_ops::math::widen;
use pdc_ops::nn::activation::{Activation, hardmax, leaky};
use pdc_ops::quantize::per_axis;
use pdc_ops::tensor::{broadcast_like, shaped, to_scalar};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Sigmoid", 1, |b, n| named(b, n, "Sigmoid")),
    one("Tanh", 1, |b, n| named(b, n, "Tanh")),
    one("Softplus", 1, |b, n| named(b, n, "Softplus")),
    one("Softsign", 1, |b, n| named(b, n, "Softsign")),
    one("LeakyRelu", 1, |b, n| named(b, n, "LeakyRelu")),
    one("ThresholdedRelu", 10, |b, n| named(b, n, "ThresholdedRelu")),
    one("Elu", 1, |b, n| named(b, n, "Elu")),
    one("HardSigmoid", 1, |b, n| named(b, n, "HardSigmoid")),
    one("HardSwish", 14, |b, n| Activation::HardSwish.apply(b, n.input(0)?)),
    one("Mish", 18, |b, n| Activation::Mish.apply(b, n.input(0)?)),
    one("Celu", 12, |b, n| {
        Activation::Celu { alpha: n.float("alpha", 1.0)? }.apply(b, n.input(0)?)
    }),
    one("Selu", 1, |b, n| named(b, n, "Selu")),
    one("Shrink", 9, shrink),
    one("Swish", 24, swish),
    one("Gelu", 20, gelu),
    one("SwiGLU", 28, |b, n| gated(b, n, swish)),
    one("GeGLU", 29, |b, n| gated(b, n, gelu)),
    one("PRelu", 1, prelu),
    one("Clip", 1, clip),
    one("Softmax", 1, |b, n| along_axis(b, n, |b, x, axis| b.apply(Op::Softmax { axis }, &[x]))),
    one("LogSoftmax", 1, |b, n| {
        along_axis(b, n, |b, x, axis| b.apply(Op::LogSoftmax { axis }, &[x]))
    }),
    one("Hardmax", 1, |b, n| along_axis(b, n, hardmax)),
];

/// The activations that recurrent and fused layers name too. `parameter` gives the value of one such
/// as `"alpha"` from its default.
pub fn by_name(
    n: &Node,
    name: &str,
    mut parameter: impl FnMut(&str, f64) -> Result<f64>,
) -> Result<Activation> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "relu" => Activation::Relu,
        "tanh" => Activation::Tanh,
        "sigmoid" => Activation::Sigmoid,
        "softsign" => Activation::Softsign,
        "softplus" => Activation::Softplus,
        "leakyrelu" => Activation::LeakyRelu { alpha: parameter("alpha", 0.01)? },
        "thresholdedrelu" => Activation::ThresholdedRelu { alpha: parameter("alpha", 1.0)? },
        "elu" => Activation::Elu { alpha: parameter("alpha", 1.0)? },
        "hardsigmoid" => Activation::HardSigmoid {
            alpha: parameter("alpha", 0.2)?,
            beta: parameter("beta", 0.5)?,
        },
        "affine" => {
            Activation::Affine { alpha: parameter("alpha", 1.0)?, beta: parameter("beta", 0.0)? }
        }
        "scaledtanh" => Activation::ScaledTanh {
            alpha: parameter("alpha", 1.0)?,
            beta: parameter("beta", 1.0)?,
        },
        "hardswish" => Activation::HardSwish,
        "selu" => {
            let is_rounded = n.proto.op_type == "Selu" && n.opset < 6;
            Activation::Selu {
                alpha: parameter("alpha", if is_rounded { 1.6732 } else { 1.673_263_192 })?,
                gamma: parameter("gamma", if is_rounded { 1.0507 } else { 1.050_701_022 })?,
            }
        }
        "parametricsoftplus" => Activation::ScaledSoftplus {
            alpha: parameter("alpha", 1.0)?,
            beta: parameter("beta", 1.0)?,
        },
        _ => return Err(n.error(format!("the activation {name:?} is unknown"))),
    })
}

fn named(b: &mut Builder, n: &Node, name: &str) -> Result<Value> {
    by_name(n, name, |attribute, default| n.float(attribute, default))?.apply(b, n.input(0)?)
}

fn shrink(b: &mut Builder, n: &Node) -> Result<Value> {
    Activation::Shrink { threshold: n.float("lambd", 0.5)?, bias: n.float("bias", 0.0)? }
        .apply(b, n.input(0)?)
}

fn swish(b: &mut Builder, n: &Node) -> Result<Value> {
    Activation::Swish { alpha: n.float("alpha", 1.0)? }.apply(b, n.input(0)?)
}

fn gelu(b: &mut Builder, n: &Node) -> Result<Value> {
    let tanh = n.choice("approximate", &[("none", false), ("tanh", true)])?;
    Activation::Gelu { tanh }.apply(b, n.input(0)?)
}

fn gated(
    b: &mut Builder,
    n: &Node,
    gate: fn(&mut Builder, &Node) -> Result<Value>,
) -> Result<Value> {
    let gate = gate(b, n)?;
    let value = shaped(b, n.input(1)?, &b.ty(gate).clone().shape, "the gated input")?;
    b.mul(gate, value)
}

fn prelu(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, mut slope] = n.inputs()?;
    // Before broadcasting, a vector had one slope for each channel.
    if n.opset < 7 && b.rank(slope) == 1 && b.rank(x) > 1 {
        slope = per_axis(b, slope, b.rank(x), 1)?;
    }
    leaky(x, broadcast_like(b, slope, x)?).build(b)
}

fn clip(b: &mut Builder, n: &Node) -> Result<Value> {
    let dtype = b.dtype(n.input(0)?);
    let mut x = if dtype.is_float() { widen(b, n.input(0)?)? } else { n.input(0)? };
    for (name, index, op, sign) in [("min", 1, BinaryOp::Max, -1.0), ("max", 2, BinaryOp::Min, 1.0)]
    {
        // A bound that is left out is the end of the finite range.
        let bound = match (n.operand(b, name, index)?, dtype) {
            (Some(bound), _) => of(to_scalar(b, bound)?).cast(dtype).cast(b.dtype(x)).build(b)?,
            // Within a chain an `f16` may be finite beyond its range, so only an infinity moves.
            (None, DType::F16) => {
                let end = b.scalar_like(x, sign * f64::from(f16::MAX));
                x = of(x).equal(sign * f64::INFINITY).select(end, x).build(b)?;
                continue;
            }
            (None, DType::BF16) => b.scalar_like(x, sign * f64::from(bf16::MAX)),
            (None, DType::F32) => b.scalar_like(x, sign * f64::from(f32::MAX)),
            (None, DType::F64) => b.scalar_like(x, sign * f64::MAX),
            (None, _) => continue,
        };
        x = b.binary(op, x, bound)?;
    }
    b.cast(x, dtype)
}

type AlongAxis = fn(&mut Builder, Value, usize) -> Result<Value>;

fn along_axis(b: &mut Builder, n: &Node, function: AlongAxis) -> Result<Value> {
    along_axis_in(n.opset, b, n, n.input(0)?, function)
}

/// Applies a function such as softmax along the node's axis, as that `opset` defines it.
pub fn along_axis_in(
    opset: i64,
    b: &mut Builder,
    n: &Node,
    x: Value,
    function: AlongAxis,
) -> Result<Value> {
    let shape = b.shape(x).to_vec();
    if opset >= 13 {
        return function(b, x, n.axis("axis", -1, shape.len())?);
    }
    // Before opset 13, all axes from `axis` on count as one.
    let axis = n.axis("axis", 1, shape.len())?;
    let rows = b.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
    let result = function(b, rows, axis)?;
    b.reshape(result, &shape)
}
