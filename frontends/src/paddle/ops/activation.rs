//! Activation functions, and dropout.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Dim, Op, ReduceOp, Result, Value};
use pdc_ops::math::{in_floats, log};
use pdc_ops::nn::activation::{Activation, leaky};
use pdc_ops::tensor::{along, broadcast_like, collapse, flatten, parts};

use super::channel_axis;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, one};

const NO_FLOOR: &str = "Exact, where Paddle's CPU kernel floors `x - max` at -64.";

pub const OPERATORS: &[Operator] = &[
    one("relu", "x", |b, n| Activation::Relu.apply(b, n.x()?)),
    one("relu6", "x", |b, n| of(n.x()?).clamp(0.0, n.float("threshold", 6.0)?).build(b)),
    one("hardtanh / brelu", "x", |b, n| {
        of(n.x()?).clamp(n.float("t_min", 0.0)?, n.float("t_max", 24.0)?).build(b)
    }),
    one("leaky_relu", "x ; alpha|negative_slope", |b, n| {
        Activation::LeakyRelu { alpha: n.float("alpha", 0.02)? }.apply(b, n.x()?)
    }),
    one("prelu", "x alpha", prelu).ignoring("data_format"),
    one("rrelu", "x", |b, n| match n.flag("is_test", false)? {
        true => {
            leaky(n.x()?, (n.float("lower", 0.125)? + n.float("upper", 1.0 / 3.0)?) / 2.0).build(b)
        }
        false => Err(b.error("random slopes are not supported")),
    })
    .with_note("As at inference only."),
    one("thresholded_relu", "x", |b, n| {
        let is_above = of(n.x()?).greater(n.float("threshold", 1.0)?);
        is_above.select(n.x()?, n.float("value", 0.0)?).build(b)
    }),
    one("elu", "x", |b, n| Activation::Elu { alpha: n.float("alpha", 1.0)? }.apply(b, n.x()?)),
    one("celu", "x", |b, n| Activation::Celu { alpha: n.float("alpha", 1.0)? }.apply(b, n.x()?)),
    one("selu", "x", |b, n| {
        let alpha = n.float("alpha", 1.673_263_242)?;
        let gamma = n.float("scale", 1.050_700_987)?;
        Activation::Selu { alpha, gamma }.apply(b, n.x()?)
    }),
    one("gelu", "x", |b, n| {
        Activation::Gelu { tanh: n.flag("approximate", false)? }.apply(b, n.x()?)
    }),
    one("sigmoid", "x", |b, n| Activation::Sigmoid.apply(b, n.x()?)),
    one("logsigmoid", "x", |b, n| {
        let negated = (-of(n.x()?)).build(b)?;
        (-of(Activation::Softplus.apply(b, negated)?)).build(b)
    }),
    one("logit", "x", logit),
    one("hardsigmoid / hard_sigmoid", "x", |b, n| {
        let alpha = n.float("slope", 0.2)?;
        let beta = n.float("offset", 0.5)?;
        Activation::HardSigmoid { alpha, beta }.apply(b, n.x()?)
    }),
    one("hardswish / hard_swish", "x", |b, n| {
        let gate = (of(n.x()?) + n.float("offset", 3.0)?).clamp(0.0, n.float("threshold", 6.0)?);
        (gate * (1.0 / n.float("scale", 6.0)?) * n.x()?).build(b)
    }),
    one("swish silu", "x", |b, n| {
        Activation::Swish { alpha: n.float("beta", 1.0)? }.apply(b, n.x()?)
    }),
    one("swiglu", "x y", swiglu),
    one("mish", "x ; threshold|lambda", mish),
    one("tanh", "x", |b, n| Activation::Tanh.apply(b, n.x()?)),
    one("stanh", "x", |b, n| {
        let alpha = n.float("scale_b", 1.7159)?;
        let beta = n.float("scale_a", 0.67)?;
        Activation::ScaledTanh { alpha, beta }.apply(b, n.x()?)
    }),
    one("tanh_shrink", "x", |b, n| (of(n.x()?) - Activation::Tanh.apply(b, n.x()?)?).build(b)),
    one("hardshrink / hard_shrink", "x", |b, n| {
        Activation::Shrink { threshold: n.float("threshold", 0.5)?, bias: 0.0 }.apply(b, n.x()?)
    }),
    one("softshrink", "x ; threshold|lambda", |b, n| {
        let threshold = n.float("threshold", 0.5)?;
        Activation::Shrink { threshold, bias: threshold }.apply(b, n.x()?)
    }),
    one("softsign", "x", |b, n| Activation::Softsign.apply(b, n.x()?)),
    one("softplus", "x", softplus),
    one("softmax", "x", |b, n| along_axis(b, n, |axis| Op::Softmax { axis }))
        .ignoring("data_format")
        .with_note(NO_FLOOR),
    one("log_softmax", "x", |b, n| along_axis(b, n, |axis| Op::LogSoftmax { axis }))
        .with_note(NO_FLOOR),
    one("maxout", "x", maxout),
    one("dropout", "x _seed p|dropout_prob ; mode|dropout_implementation", dropout)
        .ignoring("seed fix_seed")
        .with_note("In training mode, the random numbers are not Paddle's."),
];

/// The function that a recurrent or a fused operator names.
pub fn named(n: &Node, argument: &str, default: &'static str) -> Result<Activation> {
    Ok(match n.text(argument, default) {
        "identity" | "" => Activation::Affine { alpha: 1.0, beta: 0.0 },
        "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        "relu" => Activation::Relu,
        _ => return Err(n.unknown(argument)),
    })
}

fn prelu(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let slopes = flatten(b, n.tensor("alpha")?)?;
    let slopes = match n.text("mode", "all") {
        "all" => b.reshape(slopes, &[])?,
        "channel" => along(b, slopes, x, channel_axis(b, n, x)?)?,
        "element" => b.reshape(slopes, &Vec::from_iter(b.shape(x).iter().copied().skip(1)))?,
        _ => return Err(n.unknown("mode")),
    };
    leaky(x, broadcast_like(b, slopes, x)?).build(b)
}

fn logit(b: &mut Builder, n: &Node) -> Result<Value> {
    let margin = n.float("eps", 1e-6)?;
    in_floats(b, n.x()?, |b, x| {
        let p: Formula = if margin == 0.0 { of(x) } else { of(x).clamp(margin, 1.0 - margin) };
        log(p.clone() / (1.0 - p)).build(b)
    })
}

fn swiglu(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let axis = n.axis("axis", -1, b.rank(n.x()?))?;
    let [gate, y] = match n.optional("y")? {
        Some(y) => [x, y],
        None => parts(b, x, axis, [b.shape(x)[axis].floor_div(2); 2])?,
    };
    (of(Activation::Swish { alpha: 1.0 }.apply(b, gate)?) * y).build(b)
}

fn softplus(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let beta = n.float("beta", 1.0)?;
    let scaled = b.mul_scalar(x, beta)?;
    let smooth = of(Activation::Softplus.apply(b, scaled)?) / beta;
    of(scaled).greater(n.float("threshold", 20.0)?).select(x, smooth).build(b)
}

/// Past the threshold the softplus is `x` itself, which from the default on it is anyway.
fn mish(b: &mut Builder, n: &Node) -> Result<Value> {
    if n.float("threshold", 20.0)? >= 20.0 {
        return Activation::Mish.apply(b, n.x()?);
    }
    (of(softplus(b, n)?).tanh() * n.x()?).build(b)
}

fn along_axis(b: &mut Builder, n: &Node, op: fn(usize) -> Op) -> Result<Value> {
    let shape = b.shape(n.x()?).to_vec();
    let x = if shape.is_empty() { flatten(b, n.x()?)? } else { n.x()? };
    let y = b.apply(op(n.axis("axis", -1, b.rank(x))?), &[x])?;
    b.reshape(y, &shape)
}

fn maxout(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut shape = b.shape(n.x()?).to_vec();
    let axis = n.axis("axis", 1, shape.len())?;
    let members = Dim::from(n.count("groups")?);
    shape.splice(axis..=axis, [shape[axis].floor_div(members), members]);
    let grouped = b.reshape(n.x()?, &shape)?;
    collapse(b, ReduceOp::Max, grouped, &[axis + 1])
}

fn dropout(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let kept = 1.0 - n.float("p", 0.5)?;
    let upscales = match n.text("mode", "downgrade_in_infer") {
        "upscale_in_train" => true,
        "downgrade_in_infer" | "downscale_in_infer" => false,
        _ => return Err(n.unknown("mode")),
    };
    let at_inference = |b: &mut Builder| if upscales { Ok(x) } else { b.mul_scalar(x, kept) };
    if n.flag("is_test", false)? {
        return at_inference(b);
    }
    let draws = b.uniform(&b.ty(x).clone(), n.int("seed", 0)? as u64)?;
    let factor = if upscales && kept > 0.0 { 1.0 / kept } else { 1.0 };
    let dropped = of(draws).less(kept).select(of(x) * factor, 0.0).build(b)?;
    b.in_training(dropped, at_inference)
}
