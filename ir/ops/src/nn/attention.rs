//! Scaled dot-product attention, and rotary position embeddings.
//!
//! Queries, keys, values and results are `[batch, length, heads, width]`. Scores and what is added
//! to them are `[batch, heads, queries, keys]`.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Condition, Dim, Op, ReduceOp, Result, Span, Value};

use crate::math::widen;
use crate::tensor::{line, parts, positions, require_all, serial_numbers, shaped, sizes, stack};

/// Swaps the second and third axes, between the layout here and that of caches.
pub fn swap_heads(b: &mut Builder, x: Value) -> Result<Value> {
    sizes::<4>(b, x, "a tensor of heads")?;
    b.transpose(x, &[0, 2, 1, 3])
}

/// Splits `x[batch, length, heads * width]`.
pub fn split_heads(b: &mut Builder, x: Value, heads: Dim) -> Result<Value> {
    let [batch, length, hidden] = sizes(b, x, "a tensor of joined heads")?;
    let message = format!("{} does not split into {heads} heads", b.ty(x));
    b.require_equal(hidden.modulo(heads), Dim::ZERO, &message)?;
    b.reshape(x, &[batch, length, heads, hidden.floor_div(heads)])
}

/// Undoes [`split_heads`].
pub fn join_heads(b: &mut Builder, x: Value) -> Result<Value> {
    let [batch, length, heads, width] = sizes(b, x, "a tensor of heads")?;
    b.reshape(x, &[batch, length, heads * width])
}

/// Repeats each head on an axis in turn, to make so many.
pub(super) fn repeat_heads(b: &mut Builder, x: Value, axis: usize, heads: Dim) -> Result<Value> {
    let given = b.size(x, axis)?;
    if given == heads {
        return Ok(x);
    }
    let message = format!("{heads} heads cannot share {given} evenly");
    b.require(Condition::equal(heads.modulo(given), 0), message)?;
    let owner = (of(b.iota(&[heads], 0)?) / heads.floor_div(given).max(1)).build(b)?;
    b.gather(x, axis, owner)
}

/// The operands of attention, in at least `f32` and with sizes that agree.
pub struct Attention {
    queries: Value,
    keys: Value,
    values: Value,
    scale: f64,
    bias: Option<Value>,
    /// Whether the bias may hide every key from a query.
    may_hide_all: bool,
    /// Whether the score of a hidden key is replaced before the bias is added.
    drops_hidden_scores: bool,
}

/// The steps from scores to a result.
pub struct Stages {
    /// The scaled products.
    pub scores: Value,
    /// Those after the soft cap.
    pub capped: Value,
    /// Those with the bias and the masks added.
    pub biased: Value,
    /// Their softmax over the keys.
    pub weights: Value,
    /// The sums of the values by those weights.
    pub result: Value,
}

impl Attention {
    /// Keys and values may have fewer heads, which queries share. The default `scale` is one over
    /// the root of the width.
    pub fn new(b: &mut Builder, [q, k, v]: [Value; 3], scale: Option<f64>) -> Result<Attention> {
        let [batch, _, heads, depth] = sizes(b, q, "the queries")?;
        let [_, length, shared, width] = sizes(b, v, "the values")?;
        let mut queries = widen(b, q)?;
        let dtype = b.dtype(queries);
        let mut for_each_head = |x, width, role| {
            let x = shaped(b, x, &[batch, length, shared, width], role)?;
            let x = b.cast(x, dtype)?;
            repeat_heads(b, x, 2, heads)
        };
        let keys = for_each_head(k, depth, "the keys")?;
        let values = for_each_head(v, width, "the values")?;
        let scale =
            scale.or_else(|| depth.as_size().map(|depth| (depth.max(1) as f64).sqrt().recip()));
        if scale.is_none() {
            queries = (of(queries) / of(depth).sqrt()).build(b)?;
        }
        let scale = scale.unwrap_or(1.0);
        Ok(Attention {
            queries,
            keys,
            values,
            scale,
            bias: None,
            may_hide_all: false,
            drops_hidden_scores: false,
        })
    }

    /// The shape of the scores.
    pub fn shape(&self, b: &Builder) -> [Dim; 4] {
        let queries = b.shape(self.queries);
        [queries[0], queries[2], queries[1], b.shape(self.keys)[1]]
    }

    /// The position of each query and of each key, shaped to broadcast against the scores.
    pub fn positions(&self, b: &mut Builder) -> Result<(Value, Value)> {
        let [_, _, queries, keys] = self.shape(b);
        Ok((positions(b, 4, 2, queries)?, positions(b, 4, 3, keys)?))
    }

    /// Adds to the scores. A query for which this hides every key, by minus infinity, gives zeros.
    pub fn add(&mut self, b: &mut Builder, bias: Value) -> Result<()> {
        self.may_hide_all = true;
        self.add_finite(b, of(bias))
    }

    /// Adds a bias to the scores that leaves each query at least one key to see.
    pub fn add_finite(&mut self, b: &mut Builder, bias: Formula) -> Result<()> {
        let bias = bias.cast(b.dtype(self.queries));
        self.bias = Some(self.bias.into_iter().fold(bias, |sum, earlier| sum + earlier).build(b)?);
        Ok(())
    }

    /// Hides keys from queries unless a condition holds.
    pub fn restrict(&mut self, b: &mut Builder, visible: Formula) -> Result<()> {
        self.may_hide_all = true;
        self.add_finite(b, visible.select(0.0, f64::NEG_INFINITY))
    }

    /// Hides the keys after each query, where the first query is at position `past` among them.
    pub fn causal(&mut self, b: &mut Builder, past: Dim) -> Result<()> {
        let (query, key) = self.positions(b)?;
        self.add_finite(b, of(key).at_most(of(query) + past).select(0.0, f64::NEG_INFINITY))
    }

    /// Makes zeros of the keys and values that no query sees, by a condition that broadcasts against
    /// them. A weight of 0 alone would let a NaN among them through.
    pub fn clear_unused(&mut self, b: &mut Builder, is_used: Formula) -> Result<()> {
        let is_used = is_used.build(b)?;
        self.keys = of(is_used).select(self.keys, 0.0).build(b)?;
        self.values = of(is_used).select(self.values, 0.0).build(b)?;
        Ok(())
    }

    /// Keeps a NaN or an infinity in a key from the queries that it is hidden from. Otherwise it
    /// reaches them, since its score plus minus infinity is NaN. This keeps the scores in memory.
    pub fn drop_hidden_scores(&mut self) {
        self.drops_hidden_scores = true;
    }

    /// Gives each head one more key, whose value is 0 and whose score is the head's among `sinks`.
    /// Nothing can be added to the scores afterwards.
    pub fn add_sinks(&mut self, b: &mut Builder, sinks: Value) -> Result<()> {
        let shape @ [batch, heads, queries, _] = self.shape(b);
        let sinks = b.cast(sinks, b.dtype(self.queries))?;
        let sinks = b.broadcast(sinks, &[heads])?;
        let sinks = b.reshape(sinks, &line(4, 1, heads))?;
        let sinks = b.broadcast(sinks, &[batch, heads, queries, Dim::ONE])?;
        let bias = self.bias.unwrap_or_else(|| b.scalar_like(sinks, 0));
        let bias = b.broadcast(bias, &shape)?;
        self.bias = Some(b.concat(&[bias, sinks], 3)?);
        self.keys = b.pad_axis(self.keys, 1, Dim::ZERO, Dim::ONE)?;
        self.values = b.pad_axis(self.values, 1, Dim::ZERO, Dim::ONE)?;
        Ok(())
    }

    /// The result, from one op that keeps no scores in memory unless they are capped or dropped.
    pub fn result(&self, b: &mut Builder, cap: Option<f64>) -> Result<Value> {
        if cap.is_some() || self.drops_hidden_scores {
            return Ok(self.stages(b, cap)?.result);
        }
        let (bias, blind) = self.safe_bias(b)?;
        let operands: Vec<Value> =
            [self.queries, self.keys, self.values].into_iter().chain(bias).collect();
        let result = b.apply(Op::Attention(pdc_ir::Attention::new(self.scale)), &operands)?;
        let Some(blind) = blind else { return Ok(result) };
        of(swap_heads(b, blind)?).select(0.0, result).build(b)
    }

    /// The result with every step to it. A `cap` bounds the scores smoothly before the bias.
    pub fn stages(&self, b: &mut Builder, cap: Option<f64>) -> Result<Stages> {
        let scores = self.scores(b)?;
        let capped = cap.map_or(of(scores), |cap| (of(scores) / cap).tanh() * cap).build(b)?;
        let (safe_bias, blind) = self.safe_bias(b)?;
        let with = |b: &mut Builder, bias: Option<Value>| {
            let Some(bias) = bias else { return Ok(capped) };
            let bias = b.broadcast(bias, &self.shape(b))?;
            let scores = match self.drops_hidden_scores {
                true => of(bias).equal(f64::NEG_INFINITY).select(0.0, capped),
                false => of(capped),
            };
            (scores + bias).build(b)
        };
        let biased = with(b, self.bias)?;
        let logits = with(b, safe_bias)?;
        let mut weights = b.apply(Op::Softmax { axis: 3 }, &[logits])?;
        if let Some(blind) = blind {
            weights = of(blind).select(0.0, weights).build(b)?;
        }
        Ok(Stages { scores, capped, biased, weights, result: self.mix(b, weights)? })
    }

    /// The scaled products of queries and keys.
    pub fn scores(&self, b: &mut Builder) -> Result<Value> {
        let queries = swap_heads(b, self.queries)?;
        let keys = b.transpose(self.keys, &[0, 2, 3, 1])?;
        let products = b.matmul(queries, keys)?;
        b.mul_scalar(products, self.scale)
    }

    /// The weighted sums of the values, for `weights` that have the shape of the scores.
    pub fn mix(&self, b: &mut Builder, weights: Value) -> Result<Value> {
        let weights = b.cast(weights, b.dtype(self.values))?;
        let values = swap_heads(b, self.values)?;
        let sums = b.matmul(weights, values)?;
        swap_heads(b, sums)
    }

    /// The bias in the scores' shape, and which queries see no key. Those get no bias, as a NaN in
    /// their weights would reach the gradients even though their results are replaced.
    fn safe_bias(&self, b: &mut Builder) -> Result<(Option<Value>, Option<Value>)> {
        let Some(mut bias) = self.bias else { return Ok((None, None)) };
        let shape = self.shape(b);
        let mut blind = None;
        if self.may_hide_all {
            let aligned = Builder::broadcast_shapes(b.shape(bias), &[Dim::ONE; 4]);
            bias = b.reshape(bias, &aligned)?;
            let is_blind =
                of(b.reduce(ReduceOp::Max, bias, &[3])?).equal(f64::NEG_INFINITY).build(b)?;
            bias = of(is_blind).select(0.0, bias).build(b)?;
            blind = Some(b.broadcast(is_blind, &[shape[0], shape[1], shape[2], Dim::ONE])?);
        }
        Ok((Some(b.broadcast(bias, &shape)?), blind))
    }
}

/// Turns pairs of the first elements of each head by angles whose `cos` and `sin` broadcast to
/// `[batch, length, pairs]`. A pair is two neighbours if `interleaved`, or else from the two halves.
pub fn rotate(
    b: &mut Builder,
    x: Value,
    [cos, sin]: [Value; 2],
    pairs: Dim,
    interleaved: bool,
) -> Result<Value> {
    let [batch, length, heads, width] = sizes(b, x, "the input")?;
    let wide = widen(b, x)?;
    let [turning, rest] = parts(b, wide, 3, [pairs * 2, width - pairs * 2])?;
    let [first, second] = if interleaved {
        let every_other = |start: i64| Span { start: start.into(), step: 2.into(), size: pairs };
        [b.slice(turning, 3, every_other(0))?, b.slice(turning, 3, every_other(1))?]
    } else {
        parts(b, turning, 3, [pairs; 2])?
    };
    let mut for_each_head = |table: Value| {
        let [.., given] = sizes::<3>(b, table, "a table of rotations")?;
        b.require_equal(given, pairs, &format!("{} does not turn {pairs} pairs", b.ty(table)))?;
        let table = b.broadcast(table, &[batch, length, pairs])?;
        let table = b.unsqueeze(table, 2)?;
        b.cast(table, b.dtype(wide))
    };
    let cos = for_each_head(cos)?;
    let sin = for_each_head(sin)?;
    let turned = [
        (of(first) * cos - of(second) * sin).build(b)?,
        (of(first) * sin + of(second) * cos).build(b)?,
    ];
    let turned = stack(b, &turned, if interleaved { 4 } else { 3 })?;
    let mut y = b.reshape(turned, &[batch, length, heads, pairs * 2])?;
    if b.shape(rest)[3] != Dim::ZERO {
        y = b.concat(&[y, rest], 3)?;
    }
    b.cast(y, b.dtype(x))
}

/// Writes `update` into `cache` along an axis, from position `starts[batch]` for each of the batch.
/// With `circular` it wraps round the end.
pub fn write_cache(
    b: &mut Builder,
    [cache, update]: [Value; 2],
    axis: usize,
    starts: Value,
    circular: bool,
) -> Result<Value> {
    let shape = b.shape(cache).to_vec();
    let count = b.size(update, axis)?;
    let capacity = b.size(cache, axis)?;
    let update = shaped(b, update, &b.ty(cache).with_dim(axis, count).shape, "the update")?;
    let starts = shaped(b, starts, &shape[..1], "the positions to write at")?;
    let starts = b.reshape(starts, &line(axis + 1, 0, shape[0]))?;
    let mut place = of(starts) + positions(b, axis + 1, axis, count)?;
    if circular {
        place = (place % capacity + capacity) % capacity;
    } else {
        let fits = of(starts).at_least(0.0) & of(starts).at_most(capacity - count);
        require_all(b, fits, "the update does not fit the cache")?;
    }
    let lines = serial_numbers(b, &[&shape[..axis], &[Dim::ONE]].concat())?;
    let rows = (of(lines) * capacity + place).build(b)?;
    let flat =
        b.reshape(cache, &[&[shape[..=axis].iter().product()], &shape[axis + 1..]].concat())?;
    let written = b.scatter(flat, 0, rows, update, None)?;
    b.reshape(written, &shape)
}
