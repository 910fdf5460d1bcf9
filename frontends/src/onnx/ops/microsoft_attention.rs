//! The attentions that ONNX Runtime's optimiser writes.

use pdc_ir::formula::of;
use pdc_ops::nn::attention::{Attention, join_heads, split_heads, swap_heads, write_cache};
use pdc_ops::nn::rotary::rotate;
use pdc_ops::quantize::Scaling;
use pdc_ops::tensor::indexing::take_along;
use pdc_ops::tensor::{
    add_bias, parts, pick, positions, read_size, require_all, shaped, sizes, stack, to_scalar,
};

use super::attention::{extend_cache, heads_like, heads_of, nonzero, rotated_pairs};
use super::conv::positive;
use super::microsoft::DOMAIN;
use super::prelude::*;
use super::qlinear::linear;
use super::quantized::by_columns;

pub const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention)
        .ignoring("6 mask_filter_value do_rotary=0 rotary_embedding_dim")
        .in_domain(DOMAIN)
        .with_note("no rotation or 4-D mask"),
    many("QAttention", 1, quantized_attention)
        .ignoring("mask_filter_value do_rotary=0 past_present_share_buffer=0")
        .in_domain(DOMAIN)
        .with_note("no rotation, shared cache buffer or 4-D mask"),
    many("MultiHeadAttention", 1, multi_head).ignoring("8 9 mask_filter_value").in_domain(DOMAIN),
    one("RotaryEmbedding", 1, rotary_embedding)
        .ignoring("num_heads scale is_packed_batching=0")
        .in_domain(DOMAIN)
        .with_note("no packed batches"),
];

/// A key whose score is lowered by this much has no weight. It is the default penalty of a mask.
const HIDING_PENALTY: f64 = -10000.0;

/// Added to a score in `f32`, a penalty like this leaves nothing of it.
const ABSORBING_PENALTY: f64 = -1e9;

/// The keys and values of a call, after those of earlier calls.
struct Caches {
    /// As the node gives them back.
    present: [Value; 2],
    /// The positions that hold tokens, as `[batch, length, heads, width]`.
    used: [Value; 2],
    /// How many of those are from earlier calls.
    past: Dim,
}

impl Caches {
    /// With a `past_length`, the `old` caches are buffers of a fixed size, that hold so many tokens.
    fn new(
        b: &mut Builder,
        old: [Option<Value>; 2],
        new: [Value; 2],
        past_length: Option<Value>,
    ) -> Result<Caches> {
        let [batch, added, _, _] = sizes(b, new[0], "the keys")?;
        let ([Some(keys), Some(values)], Some(past_length)) = (old, past_length) else {
            let present = [extend_cache(b, old[0], new[0])?, extend_cache(b, old[1], new[1])?];
            let used = [swap_heads(b, present[0])?, swap_heads(b, present[1])?];
            return Ok(Caches { present, used, past: b.shape(present[0])[2] - added });
        };
        let past = read_size(b, past_length)?;
        let start = b.dim(DType::I64, past)?;
        let starts = b.broadcast(start, &[batch])?;
        let mut present = [keys, values];
        let mut used = new;
        for (buffer, tokens) in present.iter_mut().zip(&mut used) {
            let update = swap_heads(b, *tokens)?;
            *buffer = write_cache(b, [*buffer, update], 2, starts, false)?;
            let filled = b.slice(*buffer, 2, Span::new(0, past + added))?;
            *tokens = swap_heads(b, filled)?;
        }
        Ok(Caches { present, used, past })
    }

    /// Reads each earlier token from the beam that `sources[items, beams, capacity]` names. As in
    /// ONNX Runtime, only a call with one query does so.
    fn follow_beams(&mut self, b: &mut Builder, sources: Value, queries: Dim) -> Result<()> {
        let [batch, length, _, _] = sizes(b, self.used[0], "the keys")?;
        let [items, beams, capacity] = sizes(b, sources, "the cache indirection")?;
        b.require_equal(items * beams, batch, "the cache indirection does not fit the batch")?;
        let sources = b.reshape(sources, &[batch, capacity, Dim::ONE, Dim::ONE])?;
        let sources = b.slice(sources, 1, Span::new(0, length))?;
        let own = positions(b, 4, 0, batch)?;
        let own_beam = || of(own) % beams.max(1);
        let is_followed = of(positions(b, 4, 1, length)?).less(queries.equal_flag(1) * self.past);
        let beam = is_followed.select(of(sources).cast(DType::I64), own_beam()).build(b)?;
        let is_beam = of(beam).at_least(0.0) & of(beam).less(beams);
        require_all(b, is_beam, "the cache indirection names a beam that does not exist")?;
        let rows = (of(own) - own_beam() + beam).build(b)?;
        for tokens in &mut self.used {
            let rows = b.broadcast(rows, &b.ty(*tokens).shape.clone())?;
            *tokens = take_along(b, *tokens, 0, rows)?;
        }
        Ok(())
    }
}

/// The attention of `queries` to the caches, with the node's mask and bias.
fn attend(
    b: &mut Builder,
    n: &Node,
    queries: Value,
    caches: &Caches,
    [mask, bias]: [Option<Value>; 2],
) -> Result<Attention> {
    let unmasked = |b: &mut Builder, queries: Value| -> Result<Attention> {
        let operands = [queries, caches.used[0], caches.used[1]];
        let mut attention = Attention::new(b, operands, nonzero(n, "scale")?)?;
        if n.flag("unidirectional", false)? {
            look_back(b, &mut attention, caches.past)?;
        }
        Ok(attention)
    };
    let mut attention = unmasked(b, queries)?;
    let [batch, _, length, keys] = attention.shape(b);
    let penalty = n.float("mask_filter_value", HIDING_PENALTY)?;
    // The mask only lowers scores. A bias could make up for that, and the `qk` output shows it.
    let hides = penalty <= HIDING_PENALTY && bias.is_none() && !n.wants(3);
    match mask {
        Some(mask) if hides && b.rank(mask) == 1 => {
            let [start, end] = sequence_bounds(b, mask, batch)?;
            let [_, reach] = attention.ranges(b)?;
            // A query that has only padding to look at sees all of it.
            let sees_tokens = of(start).max(0.0).less(of(end).min(reach)).build(b)?;
            if penalty <= ABSORBING_PENALTY {
                let keeps_scores = b.broadcast(sees_tokens, &[batch, length])?;
                let keeps_scores = b.reshape(keeps_scores, &[batch, length, Dim::ONE, Dim::ONE])?;
                let queries = of(keeps_scores).select(queries, 0.0).build(b)?;
                attention = unmasked(b, queries)?;
            }
            attention.hide_before(b, of(sees_tokens).select(start, 0.0))?;
            attention.hide_from(b, of(sees_tokens).select(end, keys))?;
        }
        Some(mask) => {
            let visible = visible_keys(b, mask, batch, keys)?;
            attention.add_bias(b, of(visible).select(0.0, penalty))?;
        }
        None => {}
    }
    if let Some(bias) = bias {
        attention.add_bias(b, of(bias))?;
    }
    Ok(attention)
}

/// Hides the keys after each query, but none from the last, even if more keys than queries are new.
fn look_back(b: &mut Builder, attention: &mut Attention, past: Dim) -> Result<()> {
    let [_, _, queries, keys] = attention.shape(b);
    if keys == past + queries {
        return attention.causal(b, past);
    }
    let query = attention.query_positions(b)?;
    attention.hide_from(b, of(query).equal(queries - 1).select(keys, of(query) + (past + 1)))
}

/// Where each sequence starts and ends, both as `i64[batch, 1]`. The `mask` lists the ends, and then
/// perhaps the starts or, for GPU kernels, two lists of offsets.
fn sequence_bounds(b: &mut Builder, mask: Value, batch: Dim) -> Result<[Value; 2]> {
    let count = b.size(mask, 0)?;
    let has_starts = count.equal_flag(batch * 2);
    let is_packed = count.equal_flag(batch * 3 + 2);
    let forms = count.equal_flag(batch) + has_starts + is_packed;
    let message = format!("a mask of {} does not fit the batch", b.ty(mask));
    b.require(Condition::at_most(1, forms), message)?;
    let stated = has_starts.select(batch * 2, batch);
    let bounds = b.slice(mask, 0, Span::new(0, stated))?;
    let bounds = b.pad_axis(bounds, 0, Dim::ZERO, batch * 2 - stated)?;
    let bounds = b.cast(bounds, DType::I64)?;
    let bounds = b.reshape(bounds, &[2.into(), batch, Dim::ONE])?;
    Ok([pick(b, bounds, 0, 1)?, pick(b, bounds, 0, 0)?])
}

/// A mask is a list of bounds, or a flag for each key, or one for each query and key.
fn visible_keys(b: &mut Builder, mask: Value, batch: Dim, keys: Dim) -> Result<Value> {
    let flags = match *b.shape(mask) {
        [_] => {
            let bounds = sequence_bounds(b, mask, batch)?;
            return b.visible_keys(bounds, keys);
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
    let past = n.optional(4)?;
    let is_shared = n.flag("past_present_share_buffer", false)? && past.is_some();
    let past_length = is_shared.then(|| n.input(6)).transpose()?;
    self_attention(b, n, projected, [past, past_length], [n.optional(3)?, n.optional(5)?])
}

/// Only the projection is quantised.
fn quantized_attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let [x, weights, bias, input_scale, weight_scale] = n.inputs()?;
    sizes::<2>(b, weights, "the weights")?;
    let x = Scaling::per_tensor(b, input_scale, n.optional(6)?)?.to_f32(b, x)?;
    let weights = by_columns(b, weights, weight_scale, n.optional(7)?)?;
    let projected = linear(b, x, weights, Some(bias))?;
    let projected = b.cast(projected, b.dtype(bias))?;
    self_attention(b, n, projected, [n.optional(8)?, None], [n.optional(5)?, None])
}

/// The queries, keys and values lie side by side in `projected`, and both caches in `past`.
fn self_attention(
    b: &mut Builder,
    n: &Node,
    projected: Value,
    [past, past_length]: [Option<Value>; 2],
    mask_and_bias: [Option<Value>; 2],
) -> Result<Vec<Value>> {
    let [_, _, columns] = sizes(b, projected, "the input")?;
    let widths = match n.get::<Vec<usize>>("qkv_hidden_sizes")?.as_deref() {
        None | Some([]) => [columns.floor_div(3); 3],
        Some(&[q, k, v]) => [q, k, v].map(Dim::from),
        Some(_) => return Err(n.error("attribute \"qkv_hidden_sizes\" must be three integers")),
    };
    let heads = positive(n, "num_heads", None)?.into();
    let [q, k, v] = parts(b, projected, 2, widths)?.map(|part| split_heads(b, part, heads));

    let [keys, values] = [0, 1].map(|index| past.map(|both| pick(b, both, 0, index)).transpose());
    let caches = Caches::new(b, [keys?, values?], [k?, v?], past_length)?;
    let y = attend(b, n, q?, &caches, mask_and_bias)?.result(b)?;
    let mut outputs = vec![heads_like(b, y, projected)?];
    if n.wants(1) {
        outputs.push(stack(b, &caches.present, 0)?);
    }
    Ok(outputs)
}

fn multi_head(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let mut inputs = separate_inputs(b, n)?;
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
    let old = [n.optional(6)?, n.optional(7)?];
    let past_length = n.optional(8)?.filter(|_| old[0].is_some());
    let mut caches = Caches::new(b, old, [k?, v?], past_length)?;
    if let Some(sources) = n.optional(9)?.filter(|_| past_length.is_some()) {
        caches.follow_beams(b, sources, b.shape(q)[1])?;
    }
    let attention = attend(b, n, q, &caches, [n.optional(4)?, n.optional(5)?])?;
    let y = attention.result(b)?;
    let mut outputs = vec![heads_like(b, y, inputs[0])?, caches.present[0], caches.present[1]];
    if n.wants(3) {
        // ONNX Runtime shows a hidden key by the lowest finite score.
        let scores = of(attention.stages(b)?.biased).max(f64::from(f32::MIN));
        outputs.push(scores.cast(b.dtype(q)).build(b)?);
    }
    Ok(outputs)
}

/// The queries, keys and values. The last that is given may hold the later ones too, as
/// `[batch, length, heads, parts, width]`.
fn separate_inputs(b: &mut Builder, n: &Node) -> Result<[Value; 3]> {
    if n.optional(2)?.is_some() {
        return n.inputs();
    }
    let place = usize::from(n.optional(1)?.is_some());
    let packed = n.input(place)?;
    let [batch, length, heads, _, width] = sizes(b, packed, "a packed input")?;
    let shape = [batch, length, heads, Dim::from(3 - place), width];
    let packed = shaped(b, packed, &shape, "a packed input")?;
    let mut inputs = [n.input(0)?; 3];
    for (index, input) in inputs[place..].iter_mut().enumerate() {
        let part = pick(b, packed, 3, index)?;
        *input = join_heads(b, part)?;
    }
    Ok(inputs)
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
