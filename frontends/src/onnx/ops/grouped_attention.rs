//! ONNX Runtime's attention for decoders, in which each sequence of a batch has its own length.

use pdc_ir::formula::of;
use pdc_ops::math::is_nan;
use pdc_ops::nn::attention::{Attention, rotate, split_heads, swap_heads, write_cache};
use pdc_ops::tensor::{
    collapse_all, flatten, line, parts, positions, read_size, require_all, shaped, sizes,
};

use super::attention::{heads_like, nonzero};
use super::conv::positive;
use super::microsoft::{DOMAIN, refuse_inputs};
use super::prelude::*;
use crate::items::{Item, branch};

pub const OPERATORS: &[Operator] = &[many("GroupQueryAttention", 1, group_query)
    .in_domain(DOMAIN)
    .ignoring(
        "7 8 9 rotary_interleaved qk_norm_epsilon q_norm_epsilon k_norm_epsilon qk_output=0 \
         sliding_window_cache=0 k_quant_type=NONE v_quant_type=NONE kv_cache_bit_width",
    )
    .with_note("no quantised or windowed cache, norms, `query_seqlens` or `qk` output")];

/// Where the tokens of one call lie in their sequences. The tensors are `i64[batch]`.
struct Sequences {
    batch: Dim,
    /// How many queries each sequence has, padding included.
    length: Dim,
    /// The length of the longest sequence, with those.
    total: Dim,
    /// The position of each sequence's first query.
    start: Value,
    /// That of its last real token.
    last: Value,
    /// How many of its keys come from the cache.
    cached: Value,
}

impl Sequences {
    fn new(b: &mut Builder, n: &Node, queries: Value, keys: Value) -> Result<Sequences> {
        let [batch, length, _, _] = sizes(b, queries, "the queries")?;
        let new_keys = b.shape(keys)[1];
        let message = "there must be a key for each query, or no keys";
        b.require(Condition::equal(new_keys * (new_keys - length), 0), message)?;
        let total = read_size(b, n.input(6)?)?;
        let last = b.reshape(n.input(5)?, &[batch])?;
        let last = b.cast(last, DType::I64)?;

        // A first prompt is padded at its end. Later tokens are the last of their sequences.
        let start = of(total).equal(length).select(0.0, of(last) + 1.0 - length).build(b)?;
        // A layer with no keys of its own reads a cache that another has filled.
        let cached = of(new_keys).equal(0.0).select(of(last) + 1.0, start).build(b)?;

        let capacity = n.optional(3)?.map_or(Ok(Dim::ZERO), |cache| b.size(cache, 2))?;
        let is_inside = of(start).min(last).at_least(0.0) & of(last).less(total);
        let message = "seqlens_k does not fit the queries, the cache and total_sequence_length";
        require_all(b, is_inside & of(cached).at_most(capacity), message)?;
        Ok(Sequences { batch, length, total, start, last, cached })
    }

    /// One of its tensors, shaped to broadcast against tensors of heads and against scores.
    fn spread(&self, b: &mut Builder, each: Value) -> Result<Value> {
        b.reshape(each, &line(4, 0, self.batch))
    }

    /// The position `[batch, length]` by which each query is rotated.
    fn positions(&self, b: &mut Builder, given: Option<Value>) -> Result<Value> {
        let shape = [self.batch, self.length];
        let offsets = b.iota(&shape, 1)?;
        let Some(given) = given else {
            return (of(b.unsqueeze(self.start, 1)?) + offsets).build(b);
        };
        // Every sequence of a first prompt counts on from the first of all the given positions.
        let is_first = || of(self.total).equal(self.length);
        let places = is_first().select(0.0, of(b.iota(&shape, 0)?) * self.length + offsets);
        let places = places.build(b)?;
        let given = flatten(b, given)?;
        let positions = of(b.gather(given, 0, places)?).cast(DType::I64);
        let positions = (positions + is_first().select(offsets, 0.0)).build(b)?;
        require_all(b, of(positions).at_least(0.0), "a position is negative")?;
        Ok(positions)
    }

    /// A cache of at least `total` positions: those that are kept of `old`, then `new`, then zeros.
    fn fill_cache(&self, b: &mut Builder, old: Option<Value>, new: Value) -> Result<Value> {
        let new = swap_heads(b, new)?;
        let kept = match old {
            Some(old) => {
                let capacity = b.size(old, 2)?;
                let old = shaped(b, old, &b.ty(new).with_dim(2, capacity).shape, "the cache")?;
                let is_kept = of(positions(b, 4, 2, capacity)?).less(self.spread(b, self.cached)?);
                let kept = is_kept.select(old, 0.0).build(b)?;
                b.pad_axis(kept, 2, Dim::ZERO, (self.total - capacity).max(0))?
            }
            None => b.full(&b.ty(new).with_dim(2, self.total), 0)?,
        };
        write_cache(b, [kept, new], 2, self.cached, false)
    }
}

fn group_query(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let names = ["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];
    refuse_inputs(n, 12, &names)?;
    if n.optional(3)?.is_some() != n.optional(4)?.is_some() {
        return Err(n.error("past keys and past values must come together"));
    }
    let [mut queries, mut keys, values] = grouped_heads(b, n)?;
    let sequences = Sequences::new(b, n, queries, keys)?;
    if n.flag("do_rotary", false)? {
        let positions = sequences.positions(b, n.optional(9)?)?;
        queries = rotated(b, n, queries, positions)?;
        keys = rotated(b, n, keys, positions)?;
    }
    let present_keys = sequences.fill_cache(b, n.optional(3)?, keys)?;
    let present_values = sequences.fill_cache(b, n.optional(4)?, values)?;

    let operands = Operands {
        queries,
        keys: present_keys,
        values: present_values,
        start: sequences.start,
        last: sequences.last,
        bias: n.optional(10)?,
        sinks: n.optional(11)?,
    };
    let y = attend(b, n, &sequences, operands)?;
    Ok(vec![heads_like(b, y, n.input(0)?)?, present_keys, present_values])
}

/// The tensors that the attention itself reads.
#[derive(Clone, Copy)]
struct Operands {
    queries: Value,
    /// The caches, with the new tokens in them.
    keys: Value,
    values: Value,
    /// As in [`Sequences`].
    start: Value,
    last: Value,
    bias: Option<Value>,
    sinks: Option<Value>,
}

impl Operands {
    /// A result and these, for a branch to capture.
    fn to_items(self, result: Value) -> Vec<Item> {
        let required = [result, self.queries, self.keys, self.values, self.start, self.last];
        let optional = [self.bias, self.sinks].map(|it| it.map_or(Item::Nothing, Item::from));
        required.map(Item::from).into_iter().chain(optional).collect()
    }

    /// Undoes [`to_items`](Self::to_items), without the result.
    fn from_items(items: &[Item]) -> Result<Operands> {
        let [_, queries, keys, values, start, last, bias, sinks] = items else {
            unreachable!("a branch keeps the items that it captures")
        };
        Ok(Operands {
            queries: queries.tensor()?,
            keys: keys.tensor()?,
            values: values.tensor()?,
            start: start.tensor()?,
            last: last.tensor()?,
            bias: bias.tensor().ok(),
            sinks: sinks.tensor().ok(),
        })
    }
}

/// ONNX Runtime ignores the scores of the keys that are hidden from a query, so a NaN or an infinity
/// in a later key does not reach it. The fused op adds minus infinity to them, which lets it through.
/// Ignoring them is much slower, so it is done only if the fused op's result has a NaN.
fn attend(b: &mut Builder, n: &Node, sequences: &Sequences, operands: Operands) -> Result<Value> {
    let cap = n.get::<f64>("softcap")?.filter(|&cap| cap > 0.0);
    let exact = |b: &mut Builder, operands: Operands| {
        let mut attention = masked(b, n, sequences, operands)?;
        attention.drop_hidden_scores();
        attention.result(b, cap)
    };
    let is_causal = n.flag("causal", true)?;
    if is_causal && cap.is_some() {
        // Capped scores are in memory anyway.
        return exact(b, operands);
    }
    let fused = masked(b, n, sequences, operands)?.result(b, cap)?;
    // With no causality or one query, a hidden key is hidden from all, and `mask` has cleared it.
    if !is_causal {
        return Ok(fused);
    }
    let has_several_queries = b.dim(DType::Bool, Dim::ONE.less_flag(sequences.length))?;
    replace_if(b, has_several_queries, &operands.to_items(fused), |b, items| {
        let nans = is_nan(items[0].tensor()?).build(b)?;
        let has_nan = collapse_all(b, ReduceOp::Max, nans)?;
        replace_if(b, has_nan, items, |b, items| exact(b, Operands::from_items(items)?))
    })
}

/// The first of the `items` or, if a condition holds, what `replace` makes of them.
fn replace_if(
    b: &mut Builder,
    condition: Value,
    items: &[Item],
    replace: impl Fn(&mut Builder, &[Item]) -> Result<Value>,
) -> Result<Value> {
    let results = branch(b, condition, items, |b, holds, items| {
        Ok(vec![if holds { replace(b, &items)?.into() } else { items[0].clone() }])
    })?;
    results[0].tensor()
}

/// The attention of the queries to the used part of the caches, with its mask and its sinks.
fn masked(
    b: &mut Builder,
    n: &Node,
    sequences: &Sequences,
    operands: Operands,
) -> Result<Attention> {
    let mut used = |cache: Value| {
        let used = b.slice(cache, 2, Span::new(0, sequences.total))?;
        swap_heads(b, used)
    };
    let heads = [operands.queries, used(operands.keys)?, used(operands.values)?];
    let mut attention = Attention::new(b, heads, nonzero(n, "scale")?)?;
    mask(b, n, sequences, operands, &mut attention)?;
    // The smooth softmax is a sink whose score is 0.
    let is_smooth = n.int("smooth_softmax", 0)? == 1;
    if let Some(sinks) = operands.sinks.or_else(|| is_smooth.then(|| b.scalar(DType::F32, 0))) {
        attention.add_sinks(b, sinks)?;
    }
    Ok(attention)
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

fn rotated(b: &mut Builder, n: &Node, heads: Value, positions: Value) -> Result<Value> {
    let positions = b.slice(positions, 1, Span::new(0, b.shape(heads)[1]))?;
    let tables = [b.gather(n.input(7)?, 0, positions)?, b.gather(n.input(8)?, 0, positions)?];
    let pairs = b.size(tables[0], 2)?;
    rotate(b, heads, tables, pairs, n.flag("rotary_interleaved", false)?)
}

/// Lets each query see its own part of its sequence, with the node's bias.
fn mask(
    b: &mut Builder,
    n: &Node,
    sequences: &Sequences,
    operands: Operands,
    attention: &mut Attention,
) -> Result<()> {
    let start = sequences.spread(b, operands.start)?;
    let last = sequences.spread(b, operands.last)?;
    let (query, key) = attention.positions(b)?;
    let is_causal = n.flag("causal", true)?;
    let age = of(start) + query - key;
    let mut is_visible = of(key).at_most(last);
    if is_causal {
        is_visible = is_visible & age.clone().at_least(0.0);
    }

    let row = positions(b, 4, 1, sequences.total)?;
    let mut is_used = of(row).at_most(last);
    if let window @ 0.. = n.int("local_window_size", -1)? {
        if !is_causal {
            return Err(n.error("only causal attention can have a local window"));
        }
        is_visible = is_visible & age.less(Dim::from(window));
        is_used = is_used & (of(start) - row).less(Dim::from(window));
    }
    attention.clear_unused(b, is_used)?;

    let Some(bias) = operands.bias else { return attention.restrict(b, is_visible) };
    sizes::<4>(b, bias, "the attention bias")?;
    let bias = b.slice(bias, 3, Span::new(0, sequences.total))?;
    let bias = is_visible.select(bias, f64::NEG_INFINITY).build(b)?;
    attention.add(b, bias)
}
