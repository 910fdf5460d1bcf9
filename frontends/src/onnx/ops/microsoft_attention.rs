//! The attentions that ONNX Runtime's optimiser writes.

use super::attention::{extend_cache, heads_like, heads_of, nonzero, rotated_pairs};
use super::conv::positive;
use super::microsoft::{DOMAIN, refuse};
use super::prelude::*;
use crate::lowering::attention::{Attention, rotate, split_heads, swap_heads, write_cache};
use crate::lowering::formula::of;
use crate::lowering::layer::{add_bias, line, parts, pick, positions, shaped, sizes, stack};
use crate::lowering::to_scalar;

pub const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention)
        .in_domain(DOMAIN)
        .with_note("no rotation, shared cache buffer or 4-D mask"),
    many("MultiHeadAttention", 1, multi_head)
        .in_domain(DOMAIN)
        .with_note("no packed inputs, shared cache buffer or `qk` output"),
    many("GroupQueryAttention", 1, group_query)
        .in_domain(DOMAIN)
        .with_note("causal, with a plain cache; no head sinks, smooth softmax or norms"),
    one("RotaryEmbedding", 1, rotary_embedding).in_domain(DOMAIN).with_note("no packed batches"),
];

/// Attends from `queries` to the caches `present`, in which they follow so many `past` keys.
/// The node's mask and bias are the inputs at these `places`.
fn attend(
    b: &mut Builder,
    n: &Node,
    queries: Value,
    present: [Value; 2],
    past: Dim,
    places: [usize; 2],
) -> Result<Value> {
    let operands = [queries, swap_heads(b, present[0])?, swap_heads(b, present[1])?];
    let mut attention = Attention::new(b, operands, nonzero(n, "scale")?)?;
    if let Some(mask) = n.optional(places[0])? {
        let visible = visible_keys(b, &attention, mask)?;
        let penalty = n.float("mask_filter_value", -10000.0)?;
        attention.add_finite(b, of(visible).select(0.0, penalty))?;
    }
    if let Some(bias) = n.optional(places[1])? {
        attention.add_finite(b, of(bias))?;
    }
    if n.flag("unidirectional", false)? {
        attention.causal(b, past)?;
    }
    let y = attention.result(b, None)?;
    heads_like(b, y, n.input(0)?)
}

/// A mask is a flag for each key or for each query and key, or else it lists where each sequence
/// ends, and then perhaps where each starts.
fn visible_keys(b: &mut Builder, attention: &Attention, mask: Value) -> Result<Value> {
    let [batch, _, _, keys] = attention.shape(b);
    let flags = match *b.shape(mask) {
        [count] => {
            let message = format!(
                "a mask of {} has neither one nor two entries for each sequence",
                b.ty(mask)
            );
            b.require(Condition::equal((count - batch) * (count - batch * 2), 0), message)?;
            let bounds = b.pad_axis(mask, 0, Dim::ZERO, batch * 2 - count)?;
            let bounds = b.cast(bounds, DType::I64)?;
            let bounds = b.reshape(bounds, &[&[2.into()], &line(4, 0, batch)[..]].concat())?;
            let (end, start, key) =
                (pick(b, bounds, 0, 0)?, pick(b, bounds, 0, 1)?, positions(b, 4, 3, keys)?);
            return (of(key).less(end) & of(key).at_least(start)).build(b);
        }
        [rows, columns] => b.reshape(mask, &[rows, Dim::ONE, Dim::ONE, columns])?,
        [_, _, _] => b.unsqueeze(mask, 1)?,
        _ => return Err(b.error(format!("a mask of {} is not supported", b.ty(mask)))),
    };
    of(flags).greater(0.0).build(b)
}

fn attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    refuse(n, &[], &["do_rotary", "past_present_share_buffer"])?;
    let [x, weights] = n.inputs()?;
    let [_, columns] = sizes(b, weights, "the weights")?;
    let widths = match n.get::<Vec<usize>>("qkv_hidden_sizes")?.as_deref() {
        None | Some([]) => [columns.floor_div(3); 3],
        Some(&[q, k, v]) => [q, k, v].map(Dim::from),
        Some(_) => return Err(n.error("attribute \"qkv_hidden_sizes\" must be three integers")),
    };
    let projected = b.matmul(x, weights)?;
    let projected = add_bias(b, projected, n.optional(2)?, 2)?;
    let heads = positive(n, "num_heads", None)?.into();
    let [q, k, v] = parts(b, projected, 2, widths)?.map(|part| split_heads(b, part, heads));

    let mut cache = |index: usize, new: Value| {
        let past = n.optional(4)?.map(|both| pick(b, both, 0, index)).transpose()?;
        extend_cache(b, past, new)
    };
    let present = [cache(0, k?)?, cache(1, v?)?];
    let past = b.shape(present[0])[2] - b.shape(x)[1];
    let mut outputs = vec![attend(b, n, q?, present, past, [3, 5])?];
    if n.wants(1) {
        outputs.push(stack(b, &present, 0)?);
    }
    Ok(outputs)
}

fn multi_head(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    refuse(n, &[(8, "past_sequence_length"), (9, "cache_indirection")], &[])?;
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
    let (q, k, v) = (q?, k?, v?);
    let present = [extend_cache(b, n.optional(6)?, k)?, extend_cache(b, n.optional(7)?, v)?];
    let past = b.shape(present[0])[2] - b.shape(k)[1];
    Ok(vec![attend(b, n, q, present, past, [4, 5])?, present[0], present[1]])
}

fn group_query(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let extras =
        ["head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];
    refuse(n, &Vec::from_iter((11..).zip(extras)), &["sliding_window_cache", "qk_output"])?;
    if n.int("smooth_softmax", 0)? == 1 || !n.flag("causal", true)? {
        return Err(n.error("only causal attention with the plain softmax is supported"));
    }
    let [mut q, mut k, v] = grouped_heads(b, n)?;
    let [batch, length, _, _] = sizes(b, q, "the queries")?;
    let total = to_scalar(b, n.input(6)?)?;
    let total = b.read_sizes(total)?[0];

    // A first prompt is padded at its end. Later tokens are the last of their sequences.
    let last = b.reshape(n.input(5)?, &[batch])?;
    let last = b.cast(last, DType::I64)?;
    let past = of(total).equal(length).select(0.0, of(last) + 1.0 - length).build(b)?;
    if n.flag("do_rotary", false)? {
        let positions = match n.optional(9)? {
            Some(positions) => positions,
            None => (of(b.unsqueeze(past, 1)?) + b.iota(&[length], 0)?).build(b)?,
        };
        let tables = [b.gather(n.input(7)?, 0, positions)?, b.gather(n.input(8)?, 0, positions)?];
        let (pairs, interleaved) = (b.size(tables[0], 2)?, n.flag("rotary_interleaved", false)?);
        (q, k) =
            (rotate(b, q, tables, pairs, interleaved)?, rotate(b, k, tables, pairs, interleaved)?);
    }
    let present = [
        fill_cache(b, n.optional(3)?, k, past, total)?,
        fill_cache(b, n.optional(4)?, v, past, total)?,
    ];

    let mut used = |cache: Value| {
        b.slice(cache, 2, Span::new(0, total)).and_then(|cache| swap_heads(b, cache))
    };
    let operands = [q, used(present[0])?, used(present[1])?];
    let mut attention = Attention::new(b, operands, nonzero(n, "scale")?)?;
    let (query, key) = attention.positions(b)?;
    let age = of(b.reshape(past, &line(4, 0, batch))?) + query - key;
    let mut visible =
        age.clone().at_least(0.0) & of(key).at_most(b.reshape(last, &line(4, 0, batch))?);
    if let window @ 0.. = n.int("local_window_size", -1)? {
        visible = visible & age.less(Dim::from(window));
    }
    attention.restrict(b, visible)?;
    if let Some(bias) = n.optional(10)? {
        attention.add(b, bias)?;
    }
    let y = attention.result(b, nonzero(n, "softcap")?)?;
    Ok(vec![heads_like(b, y, n.input(0)?)?, present[0], present[1]])
}

/// The queries, keys and values, which may all be in the first input.
fn grouped_heads(b: &mut Builder, n: &Node) -> Result<[Value; 3]> {
    let heads = Dim::from(positive(n, "num_heads", None)?);
    let shared = Dim::from(positive(n, "kv_num_heads", None)?);
    if n.optional(1)?.is_none() {
        let all = split_heads(b, n.input(0)?, heads + shared * 2)?;
        return parts(b, all, 2, [heads, shared, shared]);
    }
    let [q, k, v] = n.inputs()?;
    Ok([split_heads(b, q, heads)?, split_heads(b, k, shared)?, split_heads(b, v, shared)?])
}

/// A cache of at least `total` positions: the first `past[batch]` of `old`, then `new`, then zeros.
fn fill_cache(
    b: &mut Builder,
    old: Option<Value>,
    new: Value,
    past: Value,
    total: Dim,
) -> Result<Value> {
    let new = swap_heads(b, new)?;
    let kept = match old {
        Some(old) => {
            let capacity = b.size(old, 2)?;
            let old = shaped(b, old, &b.ty(new).with_dim(2, capacity).shape, "the cache")?;
            let past = b.reshape(past, &line(4, 0, b.shape(new)[0]))?;
            let kept = of(positions(b, 4, 2, capacity)?).less(past).select(old, 0.0).build(b)?;
            b.pad_axis(kept, 2, Dim::ZERO, (total - capacity).max(0))?
        }
        None => b.full(&b.ty(new).with_dim(2, total), 0)?,
    };
    write_cache(b, [kept, new], 2, past, false)
}

fn rotary_embedding(b: &mut Builder, n: &Node) -> Result<Value> {
    refuse(n, &[], &["is_packed_batching"])?;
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
