//! Attention, and the operators that feed it.

use pdc_ir::formula::of;
use pdc_ops::math::{widen, working_type};
use pdc_ops::nn::attention::{Attention, join_heads, split_heads, swap_heads, write_cache};
use pdc_ops::nn::linear_attention::LinearAttention;
use pdc_ops::nn::rotary::rotate;
use pdc_ops::tensor::{shaped, sizes};

use super::conv::positive;
use super::prelude::*;
use crate::onnx::proto::GraphProto;

pub const OPERATORS: &[Operator] = &[
    many("Attention", 23, attention).ignoring("q_num_heads kv_num_heads qk_matmul_output_mode"),
    one("FlexAttention", 1, flex_attention)
        .ignoring("softmax_precision")
        .in_domain("ai.onnx.preview"),
    many("LinearAttention", 27, linear_attention).ignoring("chunk_size"),
    one("RotaryEmbedding", 23, rotary_embedding).ignoring("num_heads"),
    one("TensorScatter", 24, tensor_scatter),
];

/// A float attribute for which 0 means that it is not given.
pub fn nonzero(n: &Node, name: &str) -> Result<Option<f64>> {
    Ok(n.get(name)?.filter(|&value: &f64| value != 0.0))
}

/// `x` as `[batch, length, heads, width]`. It has its heads either before its length, or joined,
/// when an attribute counts them.
pub fn heads_of(b: &mut Builder, n: &Node, x: Value, attribute: &str) -> Result<Value> {
    match b.rank(x) {
        3 => split_heads(b, x, positive(n, attribute, None)?.into()),
        _ => swap_heads(b, x),
    }
}

/// Undoes [`heads_of`], to give the layout and the element type of `like`.
pub fn heads_like(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    let x = if b.rank(like) == 3 { join_heads(b, x)? } else { swap_heads(b, x)? };
    b.cast(x, b.dtype(like))
}

/// The cache `[batch, heads, length, width]` that holds a `past` one, if there is any, and then `new`.
pub fn extend_cache(b: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
    let new = swap_heads(b, new)?;
    b.concat(&past.into_iter().chain([new]).collect::<Vec<_>>(), 2)
}

fn attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let [q, k, v] = n.inputs()?;
    let queries = heads_of(b, n, q, "q_num_heads")?;
    let keys = heads_of(b, n, k, "kv_num_heads")?;
    let values = heads_of(b, n, v, "kv_num_heads")?;
    let present =
        [extend_cache(b, n.optional(4)?, keys)?, extend_cache(b, n.optional(5)?, values)?];
    let past = b.shape(present[0])[2] - b.shape(keys)[1];

    let mut operands = [queries, swap_heads(b, present[0])?, swap_heads(b, present[1])?];
    if n.get("softmax_precision")? == Some(DType::F64) {
        operands[0] = b.cast(queries, DType::F64)?;
    }
    let mut attention =
        Attention::new(b, operands, n.get("scale")?)?.with_cap(nonzero(n, "softcap")?);
    if let Some(mask) = n.optional(3)? {
        apply_mask(b, &mut attention, mask)?;
    }
    apply_positions(b, n, &mut attention, past)?;

    let y = attention.result(b)?;
    let mut outputs = vec![heads_like(b, y, q)?, present[0], present[1]];
    if n.wants(3) {
        let stages = attention.stages(b)?;
        let mode = n.get("qk_matmul_output_mode")?.unwrap_or(0usize);
        let shown =
            [stages.scores, stages.capped, stages.biased, stages.weights].get(mode).copied();
        let shown = shown.ok_or_else(|| n.error(format!("there is no output mode {mode}")))?;
        outputs.push(b.cast(shown, b.dtype(q))?);
    }
    Ok(outputs)
}

fn apply_mask(b: &mut Builder, attention: &mut Attention, mask: Value) -> Result<()> {
    let mut bias = match b.dtype(mask) {
        DType::Bool => of(mask).select(of(0.0).cast(DType::F32), f64::NEG_INFINITY).build(b)?,
        _ => widen(b, mask)?,
    };
    // A mask that is shorter than the keys hides the rest.
    if let Some(&length) = b.shape(mask).last() {
        let missing = attention.shape(b)[3] - length;
        b.require(Condition::at_most(0, missing), "the mask is longer than the keys")?;
        let mut amounts = vec![(Dim::ZERO, Dim::ZERO); b.rank(mask) - 1];
        amounts.push((Dim::ZERO, missing));
        let hidden = b.scalar_like(bias, f64::NEG_INFINITY);
        bias = b.pad(bias, &amounts, hidden)?;
    }
    attention.add_mask(b, bias)
}

/// Hides padding, and the keys that are too far before or after a query.
fn apply_positions(b: &mut Builder, n: &Node, attention: &mut Attention, past: Dim) -> Result<()> {
    let [batch, _, queries, _] = attention.shape(b);
    let query = attention.query_positions(b)?;
    let mut position = of(query) + past;
    if let Some(lengths) = n.optional(6)? {
        if n.optional(4)?.is_some() {
            return Err(n.error("the lengths of an outside cache cannot go with past keys"));
        }
        let lengths = shaped(b, lengths, &[batch], "the lengths of the keys")?;
        let lengths = b.unsqueeze(lengths, 1)?;
        attention.hide_from(b, of(lengths))?;
        position = of(query) + lengths - queries;
    }
    if n.flag("is_causal", false)? {
        attention.hide_from(b, position.clone() + 1.0)?;
    }
    if let Some(reach) = window(n, "left_window_size")? {
        attention.hide_before(b, position.clone() - reach)?;
    }
    if let Some(reach) = window(n, "right_window_size")? {
        attention.hide_from(b, position + (reach + 1))?;
    }
    Ok(())
}

/// The size of a window, which an attribute of -1 leaves out.
pub fn window(n: &Node, name: &str) -> Result<Option<Dim>> {
    /// No sequence is as long, and sums of positions with it cannot overflow.
    const BOUNDLESS: i64 = 1 << 48;
    match n.int(name, -1)? {
        -1 => Ok(None),
        size @ 0.. => Ok(Some(size.min(BOUNDLESS).into())),
        _ => Err(n.error(format!("attribute {name:?} is below -1"))),
    }
}

fn flex_attention(b: &mut Builder, n: &Node) -> Result<Value> {
    let [q, k, v] = n.inputs()?;
    let operands = [swap_heads(b, q)?, swap_heads(b, k)?, swap_heads(b, v)?];
    let attention = Attention::new(b, operands, n.get("scale")?)?;
    if !n.has("score_mod") && !n.has("prob_mod") {
        let y = attention.result(b)?;
        return heads_like(b, y, q);
    }
    let modify = |b: &mut Builder, name: &str, x: Value| {
        let Some(graph) = n.get::<&GraphProto>(name)? else { return Ok(x) };
        match &n.scope.subgraph(b, graph, [], vec![x.into()])?[..] {
            [modified] => shaped(b, modified.tensor()?, &attention.shape(b), name),
            _ => Err(n.error(format!("{name} must give one value"))),
        }
    };
    let scores = attention.stages(b)?.scores;
    let scores = b.cast(scores, n.get("softmax_precision")?.unwrap_or(b.dtype(scores)))?;
    let scores = modify(b, "score_mod", scores)?;
    let weights = b.apply(Op::Softmax { axis: 3 }, &[scores])?;
    let weights = modify(b, "prob_mod", weights)?;
    let y = attention.mix(b, weights)?;
    heads_like(b, y, q)
}

fn linear_attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let [q, k, v] = n.inputs()?;
    let rules = [
        ("gated_delta", (true, true)),
        ("linear", (false, false)),
        ("gated", (true, false)),
        ("delta", (false, true)),
    ];
    let past = n.optional(3)?;
    let decay = n.optional(4)?;
    let rate = n.optional(5)?;
    if n.choice("update_rule", &rules)? != (decay.is_some(), rate.is_some()) {
        return Err(n.error("the update rule does not go with the decay and beta that are given"));
    }
    let key_heads = Dim::from(positive(n, "kv_num_heads", None)?);
    let heads =
        n.get::<usize>("v_num_heads")?.filter(|&heads| heads > 0).map_or(key_heads, Dim::from);
    let [batch, steps, _] = sizes(b, q, "the queries")?;
    let dtype = working_type(b.dtype(q));

    let sequence = |b: &mut Builder, x: Value, heads: Dim| {
        let x = split_heads(b, x, heads)?;
        let x = shaped(b, x, &[batch, steps, heads, b.shape(x)[3]], "a sequence")?;
        b.cast(x, dtype)
    };
    let queries = sequence(b, q, positive(n, "q_num_heads", None)?.into())?;
    let keys = sequence(b, k, key_heads)?;
    let values = sequence(b, v, heads)?;
    let depth = b.shape(queries)[3];
    let width = b.shape(values)[3];
    let keys = shaped(b, keys, &[batch, steps, key_heads, depth], "the keys")?;
    let mut spread = |x: Value, parts: Dim, width: Dim| {
        let x = sequence(b, x, parts)?;
        b.broadcast(x, &[batch, steps, heads, width])
    };
    let decay = decay.map(|decay| spread(decay, heads, depth)).transpose()?;
    let rate = rate.map(|rate| {
        b.broadcast(rate, &[batch, steps, heads]).and_then(|rate| sequence(b, rate, heads))
    });
    let layer = LinearAttention { queries, keys, values, decay, rate: rate.transpose()? };

    let state_shape = [batch, heads, depth, width];
    let state = match past {
        Some(past) => shaped(b, past, &state_shape, "the past state")?,
        None => b.full(&Type::new(b.dtype(q), state_shape), 0)?,
    };
    let wide = b.cast(state, dtype)?;
    let mut results = layer.run(b, wide, n.wants(2))?;
    let scale = nonzero(n, "scale")?.map_or(1.0 / of(depth).sqrt(), of);
    let output = (of(results.remove(1)) * scale).build(b)?;
    let mut outputs = vec![heads_like(b, output, q)?];
    for states in results {
        outputs.push(b.cast(states, b.dtype(state))?);
    }
    Ok(outputs)
}

fn rotary_embedding(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, cos, sin] = n.inputs()?;
    let tables = match n.optional(3)? {
        Some(positions) => [b.gather(cos, 0, positions)?, b.gather(sin, 0, positions)?],
        None => [cos, sin],
    };
    let heads = heads_of(b, n, x, "num_heads")?;
    let y = rotate(
        b,
        heads,
        tables,
        rotated_pairs(n, b.shape(heads)[3])?,
        n.flag("interleaved", false)?,
    )?;
    heads_like(b, y, x)
}

/// How many pairs turn in a head of this width.
pub fn rotated_pairs(n: &Node, width: Dim) -> Result<Dim> {
    let stated = n.get::<usize>("rotary_embedding_dim")?.filter(|&stated| stated > 0);
    Ok(stated.map_or(width, Dim::from).floor_div(2))
}

fn tensor_scatter(b: &mut Builder, n: &Node) -> Result<Value> {
    let [cache, update] = n.inputs()?;
    let axis = n.axis("axis", -2, b.rank(cache))?;
    if axis == 0 {
        return Err(n.error("the axis cannot be that of the batch"));
    }
    let starts = match n.optional(2)? {
        Some(starts) => starts,
        None => b.full(&Type::new(DType::I64, [b.shape(cache)[0]]), 0)?,
    };
    write_cache(
        b,
        [cache, update],
        axis,
        starts,
        n.choice("mode", &[("linear", false), ("circular", true)])?,
    )
}
