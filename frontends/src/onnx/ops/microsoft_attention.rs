//! The attentions that ONNX Runtime's optimiser writes.

use pdc_ir::formula::of;
use pdc_ops::nn::attention::{Attention, rotate, split_heads, swap_heads};
use pdc_ops::quantize::Scaling;
use pdc_ops::tensor::{add_bias, line, parts, pick, positions, sizes, stack, to_scalar};

use super::attention::{extend_cache, heads_like, heads_of, nonzero, rotated_pairs};
use super::conv::positive;
use super::microsoft::{DOMAIN, refuse_inputs};
use super::prelude::*;
use super::qlinear::linear;
use super::quantized::by_columns;

pub const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention)
        .ignoring(
            "6 mask_filter_value do_rotary=0 rotary_embedding_dim past_present_share_buffer=0",
        )
        .in_domain(DOMAIN)
        .with_note("no rotation, shared cache buffer or 4-D mask"),
    many("QAttention", 1, quantized_attention)
        .ignoring("mask_filter_value do_rotary=0 past_present_share_buffer=0")
        .in_domain(DOMAIN)
        .with_note("as for Attention"),
    many("MultiHeadAttention", 1, multi_head)
        .ignoring("mask_filter_value")
        .in_domain(DOMAIN)
        .with_note("no packed inputs, shared cache buffer or `qk` output"),
    one("RotaryEmbedding", 1, rotary_embedding)
        .ignoring("num_heads scale is_packed_batching=0")
        .in_domain(DOMAIN)
        .with_note("no packed batches"),
];

/// Attends from `queries` to the caches `present`, in which they follow so many `past` keys.
/// The result is split into heads.
fn attend(
    b: &mut Builder,
    n: &Node,
    queries: Value,
    present: [Value; 2],
    past: Dim,
    [mask, bias]: [Option<Value>; 2],
) -> Result<Value> {
    let operands = [queries, swap_heads(b, present[0])?, swap_heads(b, present[1])?];
    let mut attention = Attention::new(b, operands, nonzero(n, "scale")?)?;
    if let Some(mask) = mask {
        let visible = visible_keys(b, &attention, mask)?;
        let penalty = n.float("mask_filter_value", -10000.0)?;
        attention.add_finite(b, of(visible).select(0.0, penalty))?;
    }
    if let Some(bias) = bias {
        attention.add_finite(b, of(bias))?;
    }
    if n.flag("unidirectional", false)? {
        look_back(b, &mut attention, past)?;
    }
    attention.result(b, None)
}

/// Hides the keys after each query, but none from the last, even if more keys than queries are new.
fn look_back(b: &mut Builder, attention: &mut Attention, past: Dim) -> Result<()> {
    let [_, _, queries, keys] = attention.shape(b);
    if keys == past + queries {
        return attention.causal(b, past);
    }
    let (query, key) = attention.positions(b)?;
    let is_visible = of(key).at_most(of(query) + past) | of(query).equal(queries - 1);
    attention.add_finite(b, is_visible.select(0.0, f64::NEG_INFINITY))
}

/// A mask is a flag for each key or for each query and key, or else it lists where each sequence
/// ends, and then perhaps where each starts or, for GPU kernels, two lists of offsets.
fn visible_keys(b: &mut Builder, attention: &Attention, mask: Value) -> Result<Value> {
    let [batch, _, _, keys] = attention.shape(b);
    let flags = match *b.shape(mask) {
        [count] => {
            let has_starts = count.equal_flag(batch * 2);
            let is_packed = count.equal_flag(batch * 3 + 2);
            let forms = count.equal_flag(batch) + has_starts + is_packed;
            let message = format!("a mask of {} does not fit the batch", b.ty(mask));
            b.require(Condition::at_most(1, forms), message)?;
            let stated = has_starts.select(batch * 2, batch);
            let bounds = b.slice(mask, 0, Span::new(0, stated))?;
            let bounds = b.pad_axis(bounds, 0, Dim::ZERO, batch * 2 - stated)?;
            let bounds = b.cast(bounds, DType::I64)?;
            let bounds = b.reshape(bounds, &[&[2.into()], &line(4, 0, batch)[..]].concat())?;
            let end = pick(b, bounds, 0, 0)?;
            let start = pick(b, bounds, 0, 1)?;
            let key = positions(b, 4, 3, keys)?;
            return (of(key).less(end) & of(key).at_least(start)).build(b);
        }
        [rows, columns] => b.reshape(mask, &[rows, Dim::ONE, Dim::ONE, columns])?,
        [_, _, _] => b.unsqueeze(mask, 1)?,
        _ => return Err(b.error(format!("a mask of {} is not supported", b.ty(mask)))),
    };
    of(flags).greater(0.0).build(b)
}

fn attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let [x, weights] = n.inputs()?;
    sizes::<2>(b, weights, "the weights")?;
    let projected = b.matmul(x, weights)?;
    let projected = add_bias(b, projected, n.optional(2)?, 2)?;
    self_attention(b, n, projected, n.optional(4)?, [n.optional(3)?, n.optional(5)?])
}

/// Only the projection is quantised.
fn quantized_attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let [x, weights, bias, input_scale, weight_scale] = n.inputs()?;
    sizes::<2>(b, weights, "the weights")?;
    let x = Scaling::per_tensor(b, input_scale, n.optional(6)?)?.to_f32(b, x)?;
    let weights = by_columns(b, weights, weight_scale, n.optional(7)?)?;
    let projected = linear(b, x, weights, Some(bias))?;
    let projected = b.cast(projected, b.dtype(bias))?;
    self_attention(b, n, projected, n.optional(8)?, [n.optional(5)?, None])
}

/// The queries, keys and values lie side by side in `projected`, and both caches in `past`.
fn self_attention(
    b: &mut Builder,
    n: &Node,
    projected: Value,
    past: Option<Value>,
    mask_and_bias: [Option<Value>; 2],
) -> Result<Vec<Value>> {
    let [_, length, columns] = sizes(b, projected, "the input")?;
    let widths = match n.get::<Vec<usize>>("qkv_hidden_sizes")?.as_deref() {
        None | Some([]) => [columns.floor_div(3); 3],
        Some(&[q, k, v]) => [q, k, v].map(Dim::from),
        Some(_) => return Err(n.error("attribute \"qkv_hidden_sizes\" must be three integers")),
    };
    let heads = positive(n, "num_heads", None)?.into();
    let [q, k, v] = parts(b, projected, 2, widths)?.map(|part| split_heads(b, part, heads));

    let mut cache = |index: usize, new: Value| {
        let past = past.map(|both| pick(b, both, 0, index)).transpose()?;
        extend_cache(b, past, new)
    };
    let present = [cache(0, k?)?, cache(1, v?)?];
    let past = b.shape(present[0])[2] - length;
    let y = attend(b, n, q?, present, past, mask_and_bias)?;
    let mut outputs = vec![heads_like(b, y, projected)?];
    if n.wants(1) {
        outputs.push(stack(b, &present, 0)?);
    }
    Ok(outputs)
}

fn multi_head(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    refuse_inputs(n, 8, &["past_sequence_length", "cache_indirection"])?;
    if n.optional(2)?.is_none() {
        return Err(n.error("packed queries, keys and values are not supported"));
    }
    let mut inputs: [Value; 3] = n.inputs()?;
    if let Some(biases) = n.optional(3)? {
        let [_, _, hidden] = sizes(b, inputs[0], "the queries")?;
        let biases = parts(b, biases, 0, [hidden, hidden, b.size(biases, 0)? - hidden * 2])?;
        // Keys and values that come split into heads are from a cache, and have their bias already.
        for (input, bias) in inputs.iter_mut().zip(biases) {
            *input = add_bias(b, *input, (b.rank(*input) == 3).then_some(bias), 2)?;
        }
    }
    let [q, k, v] = inputs.map(|input| heads_of(b, n, input, "num_heads"));
    let q = q?;
    let k = k?;
    let v = v?;
    let present = [extend_cache(b, n.optional(6)?, k)?, extend_cache(b, n.optional(7)?, v)?];
    let past = b.shape(present[0])[2] - b.shape(k)[1];
    let y = attend(b, n, q, present, past, [n.optional(4)?, n.optional(5)?])?;
    Ok(vec![heads_like(b, y, inputs[0])?, present[0], present[1]])
}

fn rotary_embedding(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, positions, cos, sin] = n.inputs()?;
    let heads = match *b.shape(x) {
        [_, _, hidden] if n.int("num_heads", 0)? == 0 => {
            split_heads(b, x, hidden.floor_div(b.size(cos, 1)? * 2))?
        }
        _ => heads_of(b, n, x, "num_heads")?,
    };
    let [_, length, _, width] = sizes(b, heads, "the input")?;
    // One number is the position of the first token.
    let positions = match b.rank(positions) {
        2 => positions,
        _ => (of(to_scalar(b, positions)?) + b.iota(&[Dim::ONE, length], 1)?).build(b)?,
    };
    let tables = [b.gather(cos, 0, positions)?, b.gather(sin, 0, positions)?];
    let y = rotate(b, heads, tables, rotated_pairs(n, width)?, n.flag("interleaved", false)?)?;
    heads_like(b, y, x)
}
