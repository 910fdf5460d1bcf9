//! Scaled dot-product attention.
//!
//! Queries, keys, values and results are `[batch, length, heads, width]`. Scores and what is added
//! to them are `[batch, heads, queries, keys]`.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{
    AttentionOperands, AttentionStages, Builder, Condition, DType, Dim, ReduceOp, Result, Value,
};

use crate::math::widen;
use crate::tensor::{line, positions, require_all, serial_numbers, shaped, sizes};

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

/// Fails unless each of the `given` heads can serve the same number of `heads`.
fn require_groups(b: &mut Builder, heads: Dim, given: Dim) -> Result<()> {
    let message = format!("{heads} heads cannot share {given} evenly");
    b.require(Condition::equal(heads.modulo(given), 0), message)
}

/// Repeats each head on an axis in turn, to make so many.
pub fn repeat_heads(b: &mut Builder, x: Value, axis: usize, heads: Dim) -> Result<Value> {
    let given = b.size(x, axis)?;
    if given == heads {
        return Ok(x);
    }
    require_groups(b, heads, given)?;
    let owner = (of(b.iota(&[heads], 0)?) / heads.floor_div(given).max(1)).build(b)?;
    b.gather(x, axis, owner)
}

/// An attention that is being put together, in at least `f32` and with sizes that agree.
///
/// Say which keys a query sees by its range wherever that is possible, and not by a mask: kernels
/// skip the keys outside a range, and no tensor grows with the square of the length.
#[derive(Clone)]
pub struct Attention {
    op: pdc_ir::Attention,
    /// Its bias and its ranges need only broadcast to their shapes.
    operands: AttentionOperands,
    /// Whether the bias may hide every key from a query.
    has_mask: bool,
}

impl Attention {
    /// Keys and values may have fewer heads, which queries share. The default `scale` is one over
    /// the root of the width.
    pub fn new(b: &mut Builder, [q, k, v]: [Value; 3], scale: Option<f64>) -> Result<Attention> {
        let [batch, _, heads, depth] = sizes(b, q, "the queries")?;
        let [_, length, groups, width] = sizes(b, v, "the values")?;
        let mut queries = widen(b, q)?;
        let dtype = b.dtype(queries);
        let mut grouped = |x, width, role| {
            let x = shaped(b, x, &[batch, length, groups, width], role)?;
            let x = b.cast(x, dtype)?;
            match heads.as_size().zip(groups.as_size()) {
                Some((1.., 1..)) => require_groups(b, heads, groups).map(|()| x),
                // The op needs to know the size of a group.
                _ => repeat_heads(b, x, 2, heads),
            }
        };
        let keys = grouped(k, depth, "the keys")?;
        let values = grouped(v, width, "the values")?;
        let scale =
            scale.or_else(|| depth.as_size().map(|depth| (depth.max(1) as f64).sqrt().recip()));
        if scale.is_none() {
            queries = (of(queries) / of(depth).sqrt()).build(b)?;
        }
        let op = pdc_ir::Attention::new(scale.unwrap_or(1.0));
        let operands = AttentionOperands::new([queries, keys, values]);
        Ok(Attention { op, operands, has_mask: false })
    }

    /// The shape of the scores.
    pub fn shape(&self, b: &Builder) -> [Dim; 4] {
        let queries = b.shape(self.operands.queries);
        [queries[0], queries[2], queries[1], b.shape(self.operands.keys)[1]]
    }

    /// The position of each query among the queries, as `i64[1, queries]`.
    pub fn query_positions(&self, b: &mut Builder) -> Result<Value> {
        positions(b, 2, 1, self.shape(b)[2])
    }

    /// The first key that each query sees, and the one after its last. Both are `i64`, and
    /// broadcast to `[batch, queries]`.
    pub fn ranges(&self, b: &mut Builder) -> Result<[Value; 2]> {
        match self.operands.ranges {
            Some(ranges) => Ok(ranges),
            None => Ok([b.scalar(DType::I64, 0), b.dim(DType::I64, self.shape(b)[3])?]),
        }
    }

    /// Hides the keys before `first`, which broadcasts to `[batch, queries]`.
    pub fn hide_before(&mut self, b: &mut Builder, first: Formula) -> Result<()> {
        let [earlier, end] = self.ranges(b)?;
        self.operands.ranges = Some([first.cast(DType::I64).max(earlier).build(b)?, end]);
        Ok(())
    }

    /// Hides the keys from `end` on, which broadcasts to `[batch, queries]`.
    pub fn hide_from(&mut self, b: &mut Builder, end: Formula) -> Result<()> {
        let [first, later] = self.ranges(b)?;
        self.operands.ranges = Some([first, end.cast(DType::I64).min(later).build(b)?]);
        Ok(())
    }

    /// Hides the keys after each query, where the first query is at position `past` among them.
    pub fn causal(&mut self, b: &mut Builder, past: Dim) -> Result<()> {
        let query = self.query_positions(b)?;
        self.hide_from(b, of(query) + (past + 1))
    }

    /// Adds a bias to the scores that leaves each query at least one key to see.
    pub fn add_bias(&mut self, b: &mut Builder, bias: Formula) -> Result<()> {
        let bias = bias.cast(b.dtype(self.operands.queries));
        let sum = self.operands.bias.into_iter().fold(bias, |sum, earlier| sum + earlier);
        self.operands.bias = Some(sum.build(b)?);
        Ok(())
    }

    /// Adds to the scores. A query for which this hides every key, by minus infinity, gives zeros.
    pub fn add_mask(&mut self, b: &mut Builder, mask: Value) -> Result<()> {
        self.has_mask = true;
        self.add_bias(b, of(mask))
    }

    /// Bounds the scores smoothly, before the bias is added, if there is a `cap`.
    pub fn with_cap(mut self, cap: Option<f64>) -> Attention {
        self.op.cap = cap.map(|cap| cap.abs().into());
        self
    }

    /// Gives each head one more key, whose value is 0 and whose score is the head's among `sinks`.
    pub fn add_sinks(&mut self, b: &mut Builder, sinks: Value) -> Result<()> {
        let sinks = b.cast(sinks, b.dtype(self.operands.queries))?;
        self.operands.sinks = Some(b.broadcast(sinks, &[self.shape(b)[1]])?);
        Ok(())
    }

    /// The result, from one op that keeps no scores in memory.
    pub fn result(&self, b: &mut Builder) -> Result<Value> {
        let (operands, blind) = self.safe_operands(b)?;
        let result = b.attention(self.op, operands)?;
        let Some(blind) = blind else { return Ok(result) };
        of(swap_heads(b, blind)?).select(0.0, result).build(b)
    }

    /// The steps on the way to the result.
    pub fn stages(&self, b: &mut Builder) -> Result<AttentionStages> {
        let (operands, blind) = self.safe_operands(b)?;
        let mut weights = b.attention_stages(self.op, operands)?.weights;
        if let Some(blind) = blind {
            weights = of(blind).select(0.0, weights).build(b)?;
        }
        let operands = self.full_operands(b)?;
        Ok(AttentionStages { weights, ..b.attention_stages(self.op, operands)? })
    }

    /// Whether each query has each key in its range, as `bool[batch, 1, queries, keys]`.
    pub fn visible_keys(&self, b: &mut Builder) -> Result<Value> {
        let [batch, _, queries, keys] = self.shape(b);
        let [first, end] = self.ranges(b)?.map(|bound| b.broadcast(bound, &[batch, queries]));
        b.visible_keys([first?, end?], keys)
    }

    /// The weighted sums of the values, for `weights` that have the shape of the scores.
    pub fn mix(&self, b: &mut Builder, weights: Value) -> Result<Value> {
        let weights = b.cast(weights, b.dtype(self.operands.values))?;
        let values = swap_heads(b, self.operands.values)?;
        let sums = b.grouped_product(weights, values)?;
        swap_heads(b, sums)
    }

    /// The operands in the shapes that the op takes.
    fn full_operands(&self, b: &mut Builder) -> Result<AttentionOperands> {
        let shape @ [batch, _, queries, _] = self.shape(b);
        let mut operands = self.operands;
        for bound in operands.ranges.iter_mut().flatten() {
            *bound = b.broadcast(*bound, &[batch, queries])?;
        }
        operands.bias = operands.bias.map(|bias| b.broadcast(bias, &shape)).transpose()?;
        Ok(operands)
    }

    /// Operands for which no softmax is of minus infinity alone, and the queries whose results must
    /// then be replaced by zeros. A NaN in their weights would reach the gradients even so.
    fn safe_operands(&self, b: &mut Builder) -> Result<(AttentionOperands, Option<Value>)> {
        let operands = self.full_operands(b)?;
        let Some(mask) = self.operands.bias.filter(|_| self.has_mask) else {
            return Ok((operands, None));
        };
        let [batch, heads, queries, keys] = self.shape(b);
        let aligned = Builder::broadcast_shapes(b.shape(mask), &[Dim::ONE; 4]);
        let mask = b.broadcast(mask, &[aligned[0], aligned[1], aligned[2], keys])?;
        let mut is_seen = !of(mask).equal(f64::NEG_INFINITY);
        if self.operands.ranges.is_some() {
            is_seen = is_seen & self.visible_keys(b)?;
        }
        let is_seen = is_seen.build(b)?;
        if aligned[1] == Dim::ONE {
            let ranges = b.enclosing_ranges(is_seen)?;
            let [first, end] = ranges.map(|bound| b.broadcast(bound, &[batch, queries]));
            return Ok((AttentionOperands { ranges: Some([first?, end?]), ..operands }, None));
        }

        // A range is the same for all heads, so it cannot stand for this mask.
        let is_blind = (!of(b.reduce(ReduceOp::Max, is_seen, &[3])?)).build(b)?;
        // A finite bias keeps the mask's own shape. What it hides stays far below all else.
        let lowest = f64::from(f32::MIN);
        let is_hidden = of(mask).equal(f64::NEG_INFINITY);
        let bias = is_hidden.select(lowest, of(mask).max(lowest / 2.0)).build(b)?;
        let bias = Some(b.broadcast(bias, &[batch, heads, queries, keys])?);
        let blind = b.broadcast(is_blind, &[batch, heads, queries, Dim::ONE])?;
        Ok((AttentionOperands { bias, ..operands }, Some(blind)))
    }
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
