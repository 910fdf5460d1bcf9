//! Attention within each sequence.

use super::indices::{greatest, with_count};
use super::{Ragged, require_same};
use crate::formula::of;
use crate::{Attention, Builder, DType, Op, Real, ReduceOp, Result, Type, Value};

impl Ragged {
    /// Lets each sequence of queries `[rows, heads, depth]` attend to the same one of the `keys`
    /// and `values`, which may have another length. With no keys the result is zero.
    pub fn attend(
        &self,
        b: &mut Builder,
        keys: &Ragged,
        values: &Ragged,
        scale: f64,
    ) -> Result<Ragged> {
        require_same(b, self.outer(), keys.outer())?;
        let of_queries = self.innermost(b)?;
        let of_keys = keys.innermost(b)?;
        let message = format!("{} sequences cannot attend to {}", of_queries.count, of_keys.count);
        let of_keys = with_count(b, of_keys.offsets, of_queries.count + 1, &message)?;
        let operands = [self.rows, keys.rows, keys.align(b, values)?, of_queries.offsets, of_keys];
        Ok(self.with_rows(b.apply(Op::SegmentAttention { scale: scale.into() }, &operands)?))
    }
}

/// [`Op::SegmentAttention`] is defined as [`Op::Attention`] on padded sequences.
pub(crate) fn definition(b: &mut Builder, operands: [Value; 5], scale: Real) -> Result<Value> {
    let [q, k, v, of_queries, of_keys] = operands;
    let ragged = [(q, of_queries), (k, of_keys), (v, of_keys)]
        .map(|(rows, offsets)| Ragged::new(rows, [offsets]));
    // To count the rows, rather than subtract offsets, has the run check those.
    let mut longest = |x: &Ragged| {
        let ones = b.full(&Type::new(DType::I64, [b.size(x.rows, 0)?]), 1)?;
        let lengths = x.with_rows(ones).reduce(b, ReduceOp::Sum)?;
        greatest(b, lengths)
    };
    let queries = longest(&ragged[0])?;
    let keys = longest(&ragged[1])?;
    let zero = b.scalar_like(q, 0);
    let q = ragged[0].pad(b, Some(queries), zero)?;
    let [k, v] = [1, 2].map(|at| ragged[at].pad(b, Some(keys), zero));

    // A sequence with no keys sees its padding, whose values are zero.
    let count = b.shape(q)[0];
    let heads = b.size(q, 2)?;
    let lengths = ragged[1].lengths(b)?;
    let is_seen = ragged[1].mask(b, keys)? | of(b.unsqueeze(lengths, 1)?).equal(0.0);
    let bias = is_seen.select(zero, f64::NEG_INFINITY).build(b)?;
    let bias = b.reshape(bias, &[count, 1.into(), 1.into(), keys])?;
    let bias = b.broadcast(bias, &[count, heads, queries, keys])?;
    let mixed = b.apply(Op::Attention(Attention::new(scale.get())), &[q, k?, v?, bias])?;
    Ok(ragged[0].with_padded(b, mixed)?.rows)
}
