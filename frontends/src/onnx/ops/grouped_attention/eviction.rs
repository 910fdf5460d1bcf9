//! Caches of a fixed capacity, that drop the tokens which have left the window.

use pdc_ir::formula::{Formula, of};
use pdc_ops::tensor::{line, positions, serial_numbers, sizes};

use super::super::prelude::*;
use super::sequences::Sequences;
use super::{QK_OUTPUT, local_window};

/// A cache that overflows keeps only the last window of its tokens, and moves them to its start.
#[derive(Clone, Copy)]
pub struct Eviction {
    pub capacity: Dim,
    /// How many tokens go each time.
    count: Dim,
}

impl Eviction {
    /// That of a node with these past keys, if it evicts any.
    pub fn of(b: &mut Builder, n: &Node, past_keys: Option<Value>) -> Result<Option<Eviction>> {
        // A cache whose capacity is fixed in the file cannot grow instead.
        let may_grow =
            past_keys.is_none_or(|keys| b.size(keys, 2).is_ok_and(|it| it.as_size().is_none()));
        let is_whole = n.scope.options().whole_caches && may_grow;
        if !n.flag("sliding_window_cache", false)? || is_whole {
            return Ok(None);
        }
        let window = local_window(n)?.filter(|&size| size != Dim::ZERO);
        let (Some(window), Some(past_keys)) = (window, past_keys) else {
            return Err(n.error("a sliding window cache needs a local window and past keys"));
        };
        if n.wants(QK_OUTPUT) {
            return Err(n.error("a sliding window cache cannot go with the qk output"));
        }
        let capacity = b.size(past_keys, 2)?;
        let message = format!("a sliding window cache must have room for its {window} tokens");
        b.require(Condition::at_most(window, capacity), message)?;
        Ok(Some(Eviction { capacity, count: (capacity - window + 1).max(1) }))
    }

    /// How many of a sequence's first `tokens` have left the cache once it has taken them all.
    pub fn evicted(self, tokens: Formula) -> Formula {
        let excess = (tokens - self.capacity).max(0.0);
        (excess + (self.count - 1)) / self.count * self.count
    }

    /// The cache to give back, from the longer one that holds both the old and the new tokens.
    pub fn survivors(self, b: &mut Builder, all: Value, sequences: &Sequences) -> Result<Value> {
        let [batch, heads, rows, width] = sizes(b, all, "the cache")?;
        let mut spread = |each: Value| b.reshape(each, &line(3, 0, batch));
        let end = spread(sequences.end)?;
        let evicted_earlier = sequences.evicted.map(spread).transpose()?.map_or(of(0.0), of);
        let position = (self.evicted(of(end)) + positions(b, 3, 2, self.capacity)?).build(b)?;
        let row = (of(position) - evicted_earlier).min(rows - 1);
        let places = (of(serial_numbers(b, &[batch, heads, Dim::ONE])?) * rows + row).build(b)?;
        let flat = b.reshape(all, &[batch * heads * rows, width])?;
        let kept = b.gather(flat, 0, places)?;
        let is_token = of(position).less(end).build(b)?;
        of(b.unsqueeze(is_token, 3)?).select(kept, 0.0).build(b)
    }
}
