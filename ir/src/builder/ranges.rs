//! Ranges of keys, as attention takes them, from a mask.

use crate::formula::{Formula, of};
use crate::{Builder, ReduceOp, Result, Value};

impl Builder {
    /// The shortest [ranges](crate::AttentionOperands::ranges) that hold the keys of
    /// `is_seen[batch, 1, queries, keys]`.
    pub fn enclosing_ranges(&mut self, is_seen: Value) -> Result<[Value; 2]> {
        let keys = self.size(is_seen, 3)?;
        let shape = [self.shape(is_seen)[0], self.shape(is_seen)[2]];
        let key = self.iota(&[keys], 0)?;
        let mut extreme = |op: ReduceOp, candidates: Formula| {
            let candidates = candidates.build(self)?;
            let bound = self.reduce(op, candidates, &[1, 3])?;
            self.reshape(bound, &shape)
        };
        let first = extreme(ReduceOp::Min, of(is_seen).select(key, keys))?;
        let end = extreme(ReduceOp::Max, of(is_seen).select(of(key) + 1.0, 0.0))?;
        Ok([first, end])
    }
}
