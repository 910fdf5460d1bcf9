//! [`Op::FillCache`](crate::Op::FillCache): its type and its definition.

use crate::error::ensure;
use crate::formula::of;
use crate::{Builder, DType, Dim, Result, Type, Value};

/// The axes of a cache, which is `[batch, heads, positions, width]`.
const BATCH: usize = 0;
const HEADS: usize = 1;
const POSITIONS: usize = 2;

pub(crate) fn filled_type(added: Dim, [cache, new, starts]: [&Type; 3]) -> Result<Type> {
    let fits = cache.rank() == 4
        && new.rank() == 4
        && *cache == new.with_dim(POSITIONS, cache.shape[POSITIONS])
        && *starts == Type::new(DType::I64, [cache.shape[BATCH]]);
    ensure!(fits, Type, "cannot fill the cache {cache} with {new} from the positions {starts}");
    Ok(cache.with_dim(POSITIONS, cache.shape[POSITIONS] + added))
}

impl Builder {
    pub(crate) fn define_fill_cache(
        &mut self,
        added: Dim,
        [cache, new, starts]: [Value; 3],
    ) -> Result<Value> {
        let shape = self.shape(cache).to_vec();
        let position = self.iota(&[Dim::ONE, Dim::ONE, shape[POSITIONS], Dim::ONE], POSITIONS)?;
        let start = self.reshape(starts, &[shape[BATCH], Dim::ONE, Dim::ONE, Dim::ONE])?;
        let kept = of(position).less(start).select(cache, 0.0).build(self)?;
        let grown = self.pad_axis(kept, POSITIONS, Dim::ZERO, added)?;
        self.write_positions(grown, [BATCH, HEADS, POSITIONS], new, starts)
    }

    /// Writes `new[batch, heads, count, width]` over the positions of a cache that begin at each
    /// sequence's own of `starts[batch]`. The cache may be stored with its first three axes in
    /// another order: its axis `i` is axis `order[i]` of `new`.
    pub fn write_positions(
        &mut self,
        cache: Value,
        order: [usize; 3],
        new: Value,
        starts: Value,
    ) -> Result<Value> {
        let shape = self.shape(cache).to_vec();
        let mut strides = [Dim::ONE; 3];
        strides[order[1]] = shape[2];
        strides[order[0]] = shape[1] * shape[2];

        let lines = self.shape(new)[..3].to_vec();
        let start = self.reshape(starts, &[lines[BATCH], Dim::ONE, Dim::ONE])?;
        let mut rows = of(start) * strides[POSITIONS];
        for (axis, stride) in strides.into_iter().enumerate() {
            rows = rows + of(self.iota(&lines, axis)?) * stride;
        }
        let rows = rows.build(self)?;
        let flat = self.reshape(cache, &[shape[0] * shape[1] * shape[2], shape[3]])?;
        let written = self.scatter(flat, 0, rows, new, None)?;
        self.reshape(written, &shape)
    }
}
