//! The cache of keys or values of a decoder, in which each sequence has its own length.

use pdc_ir::{Builder, Dim, Op, Result, Value};

use super::attention::swap_heads;
use crate::tensor::shaped;

/// A cache `[batch, heads, positions, width]` of at least `total` positions. Each sequence has the
/// first `cached[batch]` positions of `old`, then `new[batch, length, heads, width]`, then zeros.
///
/// The caller must check that `old` has those positions, and that `total` has room for the new ones.
pub fn fill_cache(
    b: &mut Builder,
    old: Option<Value>,
    new: Value,
    cached: Value,
    total: Dim,
) -> Result<Value> {
    let new = swap_heads(b, new)?;
    let Some(old) = old else {
        return b.pad_axis(new, 2, Dim::ZERO, total - b.shape(new)[2]);
    };
    let capacity = b.size(old, 2)?;
    let shape = b.ty(new).with_dim(2, capacity).shape;
    let old = shaped(b, old, &shape, "the cache")?;
    // A layer that shares another's cache adds nothing to it.
    if b.shape(new)[2] == Dim::ZERO {
        return b.pad_axis(old, 2, Dim::ZERO, (total - capacity).max(0));
    }
    let cached = shaped(b, cached, &shape[..1], "the lengths of the cache")?;
    b.apply(Op::FillCache { added: (total - capacity).max(0) }, &[old, new, cached])
}
