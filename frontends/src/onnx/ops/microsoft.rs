//! The fused layers that ONNX Runtime's optimiser writes, but for its attentions and fused products.

use pdc_ir::formula::of;
use pdc_ops::math::widen;
use pdc_ops::nn::activation::Activation;
use pdc_ops::nn::norm::{Affine, Moments, inverse_deviation, layer_norm, mean_square, rms_norm};
use pdc_ops::quantize::Scaling;
use pdc_ops::tensor::{add_bias, broadcast_like, collapse, shaped, sizes};

use super::prelude::*;

pub const DOMAIN: &str = "com.microsoft";

pub const OPERATORS: &[Operator] = &[
    one("Gelu", 1, |b, n| gelu(b, n, false)).in_domain(DOMAIN),
    one("BiasGelu", 1, |b, n| gelu(b, n, false)).in_domain(DOMAIN),
    one("FastGelu", 1, |b, n| gelu(b, n, true)).in_domain(DOMAIN),
    one("QuickGelu", 1, quick_gelu).in_domain(DOMAIN),
    many("SkipLayerNormalization", 1, |b, n| skip_norm(b, n, true)).in_domain(DOMAIN),
    many("SkipSimplifiedLayerNormalization", 1, |b, n| skip_norm(b, n, false)).in_domain(DOMAIN),
    many("EmbedLayerNormalization", 1, embed).ignoring("4 mask_index_type").in_domain(DOMAIN),
    many("QEmbedLayerNormalization", 1, quantized_embed).ignoring("4 10 15").in_domain(DOMAIN),
];

const DEFAULT_EPSILON: f64 = 1e-12;

pub fn last_axis(b: &Builder, x: Value) -> Result<usize> {
    wrap_axis(-1, b.rank(x))
}

fn gelu(b: &mut Builder, n: &Node, tanh: bool) -> Result<Value> {
    let x = n.input(0)?;
    let x = add_bias(b, x, n.optional(1)?, b.rank(x).saturating_sub(1))?;
    Activation::Gelu { tanh }.apply(b, x)
}

fn quick_gelu(b: &mut Builder, n: &Node) -> Result<Value> {
    Activation::Swish { alpha: n.float("alpha", 1.702)? }.apply(b, n.input(0)?)
}

/// The simplified form, which is not `centred`, has no shift among its inputs.
fn skip_norm(b: &mut Builder, n: &Node, centred: bool) -> Result<Vec<Value>> {
    let [x, skip, scale] = n.inputs()?;
    let (shift, bias) =
        if centred { (n.optional(3)?, n.optional(4)?) } else { (None, n.optional(3)?) };
    let axis = last_axis(b, x)?;
    let epsilon = n.float("epsilon", DEFAULT_EPSILON)?;
    let wide = widen(b, x)?;
    let skip = widen(b, skip)?;
    let bias = bias.map(|bias| widen(b, bias)).transpose()?;
    let biased = add_bias(b, wide, bias, axis)?;
    let sum = (of(biased) + broadcast_like(b, skip, x)?).build(b)?;

    let norm = if centred { layer_norm } else { rms_norm };
    let y = norm(b, sum, &[axis], Affine { scale, shift }, epsilon)?;
    let mut outputs = vec![b.cast(y, b.dtype(x))?];
    if n.output_count() > 1 {
        let Moments { mean, variance } = if centred {
            Moments::of(b, sum, &[axis])?
        } else {
            let variance = mean_square(b, sum, &[axis])?;
            Moments { mean: b.full(&b.ty(variance).clone(), 0)?, variance }
        };
        let inverse = inverse_deviation(variance, epsilon).cast(DType::F32).build(b)?;
        outputs.extend([b.cast(mean, DType::F32)?, inverse, b.cast(sum, b.dtype(x))?]);
    }
    Ok(outputs)
}

fn embed(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    embed_by(b, n, n.optional(8)?, |_, index| n.input(index))
}

/// Inputs 2 to 6 are bytes, whose scales and then zero points follow the mask.
fn quantized_embed(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    embed_by(b, n, None, |b, index| {
        let scaling = Scaling::per_tensor(b, n.input(index + 6)?, n.optional(index + 11)?)?;
        scaling.to_f32(b, n.input(index)?)
    })
}

/// `weights` gives the floats of the table or the norm's parameter that is an input of the node.
fn embed_by(
    b: &mut Builder,
    n: &Node,
    positions: Option<Value>,
    weights: impl Fn(&mut Builder, usize) -> Result<Value>,
) -> Result<Vec<Value>> {
    let ids = n.input(0)?;
    let [batch, length] = sizes(b, ids, "the token ids")?;
    let words = weights(b, 2)?;
    let mut sum = b.gather(words, 0, ids)?;
    let positions = positions.map_or_else(|| b.iota(&[length], 0), Ok)?;
    let mut lookups = vec![(weights(b, 3)?, positions)];
    if let Some(segments) = n.optional(1)? {
        lookups.push((weights(b, 4)?, segments));
    }
    for (table, indices) in lookups {
        let rows = b.gather(table, 0, indices)?;
        sum = (of(sum) + broadcast_like(b, rows, sum)?).build(b)?;
    }
    let affine = Affine { scale: weights(b, 5)?, shift: Some(weights(b, 6)?) };
    let y = layer_norm(b, sum, &[2], affine, n.float("epsilon", DEFAULT_EPSILON)?)?;

    let lengths = match n.optional(7)? {
        Some(mask) => {
            let mask = shaped(b, mask, &[batch, length], "the mask")?;
            let is_token = of(mask).equal(1.0).cast(DType::I32).build(b)?;
            collapse(b, ReduceOp::Sum, is_token, &[1])?
        }
        None => b.full(&Type::new(DType::I32, [batch]), 0)?,
    };
    Ok(vec![y, lengths, sum])
}
