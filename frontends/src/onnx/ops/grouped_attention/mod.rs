//! ONNX Runtime's attention for decoders, in which each sequence of a batch has its own length.

mod coding;
mod eviction;
mod sequences;

use pdc_ir::formula::of;
use pdc_ops::nn::attention::{Attention, split_heads, swap_heads};
use pdc_ops::nn::cache::fill_cache;
use pdc_ops::nn::norm::{Affine, rms_norm};
use pdc_ops::nn::rotary::rotate;
use pdc_ops::tensor::{parts, sizes};

use super::attention::{heads_like, nonzero, window};
use super::conv::positive;
use super::microsoft::DOMAIN;
use super::prelude::*;
use coding::Coding;
use eviction::Eviction;
use sequences::Sequences;

pub const OPERATORS: &[Operator] = &[many("GroupQueryAttention", 1, group_query)
    .in_domain(DOMAIN)
    .ignoring(
        "7 8 9 12 13 rotary_interleaved qk_norm_epsilon q_norm_epsilon k_norm_epsilon qk_output \
         kv_cache_bit_width",
    )
    .with_note("no cache of 8-bit floats")];

/// The positions of the optional inputs. Where keys and values have one each, theirs are adjacent.
mod input {
    pub const PAST_KEYS: usize = 3;
    pub const LAST_POSITIONS: usize = 5;
    pub const TOTAL_LENGTH: usize = 6;
    pub const COSINES: usize = 7;
    pub const SINES: usize = 8;
    pub const POSITION_IDS: usize = 9;
    pub const BIAS: usize = 10;
    pub const SINKS: usize = 11;
    pub const KEY_SCALE: usize = 12;
    pub const QUERY_NORM: usize = 14;
    pub const KEY_NORM: usize = 15;
    pub const QUERY_COUNTS: usize = 16;
}

/// The position of the output that shows the scores or the weights.
const QK_OUTPUT: usize = 3;

fn group_query(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let old = [n.optional(input::PAST_KEYS)?, n.optional(input::PAST_KEYS + 1)?];
    if old[0].is_some() != old[1].is_some() {
        return Err(n.error("past keys and past values must come together"));
    }
    let [queries, keys, values] = grouped_heads(b, n)?;
    let mut queries = normalised(b, n, queries, input::QUERY_NORM, "q_norm_epsilon")?;
    let mut keys = normalised(b, n, keys, input::KEY_NORM, "k_norm_epsilon")?;
    let eviction = Eviction::of(b, n, old[0])?;
    let sequences = Sequences::new(b, n, queries, keys, eviction)?;
    if n.flag("do_rotary", false)? {
        let positions = sequences.positions(b, n.optional(input::POSITION_IDS)?)?;
        queries = rotated(b, n, queries, positions)?;
        keys = rotated(b, n, keys, positions)?;
    }

    let mut present = Vec::new();
    let mut used = Vec::new();
    let codings = [Coding::of(b, n, 0, keys)?, Coding::of(b, n, 1, values)?];
    for ((coding, old), new) in codings.into_iter().zip(old).zip([keys, values]) {
        let new = coding.encode(b, new)?;
        let new = sequences.without_padding(b, new)?;
        let filled = fill_cache(b, old, new, sequences.cached, sequences.rows)?;
        let tokens = b.slice(filled, 2, Span::new(0, sequences.rows))?;
        let tokens = swap_heads(b, tokens)?;
        used.push(coding.multiples(b, tokens)?);
        present.push(eviction.map_or(Ok(filled), |it| it.survivors(b, filled, &sequences))?);
    }

    let scaled_queries = codings[0].scaled(b, queries)?;
    let attention = masked(b, n, &sequences, [scaled_queries, used[0], used[1]])?;
    let y = attention.result(b)?;
    let y = codings[1].scaled(b, y)?;
    let mut outputs = vec![heads_like(b, y, n.input(0)?)?, present[0], present[1]];
    if n.wants(QK_OUTPUT) {
        let shown = shown_scores(b, n, &attention)?;
        outputs.push(b.cast(shown, b.dtype(queries))?);
    }
    Ok(outputs)
}

/// How many keys a query sees at most. Any negative number means all.
fn local_window(n: &Node) -> Result<Option<Dim>> {
    const NAME: &str = "local_window_size";
    if n.int(NAME, -1)? < 0 { Ok(None) } else { window(n, NAME) }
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

/// The RMS norm of each head, if the node has weights for it.
fn normalised(
    b: &mut Builder,
    n: &Node,
    heads: Value,
    weights: usize,
    own_epsilon: &str,
) -> Result<Value> {
    let Some(scale) = n.optional(weights)? else { return Ok(heads) };
    let epsilon = n.float(own_epsilon, n.float("qk_norm_epsilon", 1e-6)?)?;
    rms_norm(b, heads, &[3], Affine { scale, shift: None }, epsilon)
}

fn rotated(b: &mut Builder, n: &Node, heads: Value, positions: Value) -> Result<Value> {
    let positions = b.slice(positions, 1, Span::new(0, b.shape(heads)[1]))?;
    let cos = b.gather(n.input(input::COSINES)?, 0, positions)?;
    let sin = b.gather(n.input(input::SINES)?, 0, positions)?;
    let pairs = b.size(cos, 2)?;
    rotate(b, heads, [cos, sin], pairs, n.flag("rotary_interleaved", false)?)
}

/// Lets each query see its own part of its sequence, with the node's cap, bias and sinks.
fn masked(
    b: &mut Builder,
    n: &Node,
    sequences: &Sequences,
    operands: [Value; 3],
) -> Result<Attention> {
    let cap = n.get::<f64>("softcap")?.filter(|&cap| cap > 0.0);
    let mut attention = Attention::new(b, operands, nonzero(n, "scale")?)?.with_cap(cap);
    let [start, end] = sequences.new_rows(b)?;
    let row = of(start) + attention.query_positions(b)?;
    attention.hide_from(b, of(end))?;
    let is_causal = n.flag("causal", true)?;
    if is_causal {
        attention.hide_from(b, row.clone() + 1.0)?;
    }
    if let Some(window) = local_window(n)? {
        if !is_causal {
            return Err(n.error("only causal attention can have a local window"));
        }
        attention.hide_before(b, row - (window - 1))?;
    }

    if let Some(bias) = n.optional(input::BIAS)? {
        sizes::<4>(b, bias, "the attention bias")?;
        let bias = sequences.columns_of_rows(b, bias)?;
        attention.add_mask(b, bias)?;
    }
    // The smooth softmax is a sink whose score is 0.
    let is_smooth = n.int("smooth_softmax", 0)? == 1;
    let sinks = n.optional(input::SINKS)?;
    if let Some(sinks) = sinks.or_else(|| is_smooth.then(|| b.scalar(DType::F32, 0))) {
        attention.add_sinks(b, sinks)?;
    }
    Ok(attention)
}

/// The scores before or after the softmax. Either is 0 for a key that is hidden.
fn shown_scores(b: &mut Builder, n: &Node, attention: &Attention) -> Result<Value> {
    let stages = attention.stages(b)?;
    match n.int("qk_output", 0)? {
        1 => of(attention.visible_keys(b)?).select(stages.biased, 0.0).build(b),
        2 => Ok(stages.weights),
        _ => Err(n.error("attribute \"qk_output\" must be 1 or 2 for the node's last output")),
    }
}
