//! Where the tokens of one call lie in their sequences, and in the caches.
//!
//! All the arithmetic is on integers, so that it folds to sizes where the lengths are known.

use pdc_ir::formula::of;
use pdc_ops::tensor::indexing::take_along;
use pdc_ops::tensor::{flatten, line, positions, read_size, require_all, sizes};

use super::super::prelude::*;
use super::eviction::Eviction;
use super::input;

/// A *position* counts from the start of a sequence, and a *row* from the start of a cache. They
/// differ once tokens have been evicted. The tensors are `i64[batch]`.
pub struct Sequences {
    batch: Dim,
    /// How many queries each sequence has, padding included.
    length: Dim,
    /// How many of them are no padding, if the node says so.
    counts: Option<Value>,
    /// No sequence is longer than this, with those.
    total: Dim,
    /// The position of each sequence's first query.
    start: Value,
    /// The one after its last real token.
    pub end: Value,
    /// The position of the first row, unless that is 0.
    pub evicted: Option<Value>,
    /// How many rows come from the old cache.
    pub cached: Value,
    /// How many rows are enough for those and the new ones.
    pub rows: Dim,
}

impl Sequences {
    pub fn new(
        b: &mut Builder,
        n: &Node,
        queries: Value,
        keys: Value,
        eviction: Option<Eviction>,
    ) -> Result<Sequences> {
        let [batch, length, _, _] = sizes(b, queries, "the queries")?;
        let new_keys = b.shape(keys)[1];
        let mut for_each_sequence = |numbers: Value| {
            let numbers = b.reshape(numbers, &[batch])?;
            b.cast(numbers, DType::I64)
        };
        let last = for_each_sequence(n.input(input::LAST_POSITIONS)?)?;
        let counts = n.optional(input::QUERY_COUNTS)?.map(for_each_sequence).transpose()?;
        let total = read_size(b, n.input(input::TOTAL_LENGTH)?)?;
        if counts.is_some() || eviction.is_some() {
            b.require_equal(new_keys, length, "there must be a key for each query")?;
        } else {
            let message = "there must be a key for each query, or no keys";
            b.require(Condition::equal(new_keys * (new_keys - length), 0), message)?;
        }

        // A first prompt is padded at its end. Later tokens are the last of their sequences.
        let end = (of(last) + 1.0).build(b)?;
        let start = (of(end) - counts.map_or(of(length), of)).max(0.0).build(b)?;
        let evicted = eviction.map(|it| it.evicted(of(start)).build(b)).transpose()?;
        let cached = match evicted {
            Some(evicted) => b.sub(start, evicted)?,
            None if new_keys == length => start,
            // A layer with no keys of its own reads a cache that another has filled.
            None => of(b.dim(DType::Bool, new_keys.equal_flag(0))?).select(end, start).build(b)?,
        };
        let rows = eviction.map_or(total, |it| it.capacity + length);
        let sequences =
            Sequences { batch, length, counts, total, start, end, evicted, cached, rows };
        sequences.check(b, n, new_keys)?;
        Ok(sequences)
    }

    /// Fails a run whose lengths would make it read or write outside the caches.
    fn check(&self, b: &mut Builder, n: &Node, new_keys: Dim) -> Result<()> {
        const MESSAGE: &str =
            "seqlens_k does not fit the queries, the cache and total_sequence_length";
        let &Sequences { batch, length, total, end, cached, rows, .. } = self;
        let capacity = n.optional(input::PAST_KEYS)?.map_or(Ok(Dim::ZERO), |it| b.size(it, 2))?;
        let mut given = vec![n.input(input::LAST_POSITIONS)?];
        given.extend(n.optional(input::QUERY_COUNTS)?);
        let evicts = Dim::from(usize::from(self.evicted.is_some()));
        let sizes = vec![batch, length, new_keys, total, capacity, evicts];
        if !n.scope.is_new((MESSAGE, given, sizes)) {
            return Ok(());
        }
        let fits_queries = match self.counts {
            Some(counts) => of(counts).at_least(0.0) & of(counts).at_most(of(end).min(length)),
            None => of(b.dim(DType::Bool, total.equal_flag(length))?) | of(end).at_least(length),
        };
        let fits_total = of(end).at_least(1.0) & of(end).at_most(total);
        let fits_cache =
            of(cached).at_most(capacity) & (of(cached) + new_keys).at_most(capacity.max(rows));
        require_all(b, fits_queries & fits_total & fits_cache, MESSAGE)
    }

    /// The row of each sequence's first query, and the one after its last token, as `[batch, 1]`.
    pub fn new_rows(&self, b: &mut Builder) -> Result<[Value; 2]> {
        let mut row = |position: Value| {
            let row = self.evicted.map_or(Ok(position), |evicted| b.sub(position, evicted))?;
            b.unsqueeze(row, 1)
        };
        Ok([row(self.start)?, row(self.end)?])
    }

    /// `x[batch, length, ..]` with zeros for the tokens that the node calls padding.
    pub fn without_padding(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let Some(counts) = self.counts else { return Ok(x) };
        let rank = b.rank(x);
        let counts = b.reshape(counts, &line(rank, 0, self.batch))?;
        of(positions(b, rank, 1, self.length)?).less(counts).select(x, 0.0).build(b)
    }

    /// The position `[batch, length]` by which each query is rotated.
    pub fn positions(&self, b: &mut Builder, given: Option<Value>) -> Result<Value> {
        let shape = [self.batch, self.length];
        let offsets = b.iota(&shape, 1)?;
        let Some(given) = given else {
            let positions = (of(b.unsqueeze(self.start, 1)?) + offsets).build(b)?;
            return self.without_padding(b, positions);
        };
        // Every sequence of a first prompt counts on from the first of all the given positions.
        let is_first = self.counts.map_or(self.total.equal_flag(self.length), |_| Dim::ZERO);
        let is_first = b.dim(DType::Bool, is_first)?;
        let places = of(is_first).select(0.0, of(b.iota(&shape, 0)?) * self.length + offsets);
        let places = places.build(b)?;
        let given = flatten(b, given)?;
        let positions = of(b.gather(given, 0, places)?).cast(DType::I64);
        let positions = (positions + of(is_first).select(offsets, 0.0)).build(b)?;
        let positions = self.without_padding(b, positions)?;
        require_all(b, of(positions).at_least(0.0), "a position is negative")?;
        Ok(positions)
    }

    /// Of a bias with a column for each position, those of the rows.
    pub fn columns_of_rows(&self, b: &mut Builder, bias: Value) -> Result<Value> {
        let bias = b.slice(bias, 3, Span::new(0, self.total))?;
        let Some(evicted) = self.evicted else { return Ok(bias) };
        let for_each_sequence = b.ty(bias).with_dim(0, self.batch);
        let bias = b.broadcast(bias, &for_each_sequence.shape)?;
        let evicted = b.reshape(evicted, &line(4, 0, self.batch))?;
        let columns =
            (of(positions(b, 4, 3, self.rows)?) + evicted).min(self.total - 1).build(b)?;
        let columns = b.broadcast(columns, &for_each_sequence.with_dim(3, self.rows).shape)?;
        take_along(b, bias, 3, columns)
    }
}
