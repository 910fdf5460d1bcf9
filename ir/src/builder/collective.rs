//! Exchanges between workers.

use crate::{Builder, Collective, Dim, Op, Result, Value};

impl Builder {
    /// The sum of `x` over all workers.
    pub fn all_reduce(&mut self, x: Value) -> Result<Value> {
        self.apply(Op::Collective(Collective::AllReduce), &[x])
    }

    /// Gives each worker `w` the next `sent[w]` rows of `x`, and joins the `received[w]` that come
    /// from each, which are so many `rows` in all.
    pub fn all_to_all(
        &mut self,
        x: Value,
        [sent, received]: [Value; 2],
        rows: Dim,
    ) -> Result<Value> {
        self.apply(Op::Collective(Collective::AllToAll { rows }), &[x, sent, received])
    }
}
