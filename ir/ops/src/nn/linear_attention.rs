//! Attention by recurrence: each head sums keys times values into one matrix, which queries read.

use pdc_ir::formula::of;
use pdc_ir::{Builder, ReduceOp, Result, Type, Value};

use super::attention::repeat_heads;
use crate::loops::Recurrence;
use crate::tensor::{collapse, sizes};

/// The sequences, each `[batch, time, heads, width]` with one float type. The state has the heads of
/// the values, which the keys' divide, and the queries' divide or are a multiple of.
pub struct LinearAttention {
    /// What reads the state after each step.
    pub queries: Value,
    /// What selects the rows of the state that a step writes.
    pub keys: Value,
    /// What a step writes there.
    pub values: Value,
    /// The logarithm of what remains of each row of the state, or of all rows if its width is 1.
    pub decay: Option<Value>,
    /// Of width 1: how far the state's answer to a key moves to the value. With none, it is added.
    pub rate: Option<Value>,
}

impl LinearAttention {
    /// From a `state[batch, heads, key width, value width]`: the last state, the unscaled outputs
    /// `[batch, time, heads, value width]` and, with `snapshots`, the state after each step.
    pub fn run(&self, b: &mut Builder, state: Value, snapshots: bool) -> Result<Vec<Value>> {
        let [batch, steps, heads, width] = sizes(b, self.values, "the values")?;
        let readers = b.shape(self.queries)[2].max(heads);
        let queries = repeat_heads(b, self.queries, 2, readers)?;
        let keys = repeat_heads(b, self.keys, 2, heads)?;
        let mut sequences = Vec::new();
        for sequence in [queries, keys, self.values].into_iter().chain(self.decay).chain(self.rate)
        {
            sequences.push(b.move_axis(sequence, 1, 0)?);
        }
        let mut emitted = vec![Type::new(b.dtype(state), [batch, readers, width])];
        emitted.extend(snapshots.then(|| b.ty(state).clone()));

        let recurrence = Recurrence {
            steps,
            reverse: false,
            initial: &[state],
            captured: &sequences,
            emitted: &emitted,
        };
        let mut results = recurrence.run(b, |b, step| {
            // Each vector as a column, which broadcasts along the state's rows.
            let column = |b: &mut Builder, index: usize| {
                let vector = step.read(b, step.captured[index])?;
                b.unsqueeze(vector, 3)
            };
            let query = column(b, 0)?;
            let key = column(b, 1)?;
            let value = column(b, 2)?;
            let mut state = step.states[0];
            if self.decay.is_some() {
                state = (of(column(b, 3)?).exp() * state).build(b)?;
            }
            let mut update = of(b.transpose(value, &[0, 1, 3, 2])?);
            if self.rate.is_some() {
                let products = b.mul(state, key)?;
                let answer = b.reduce(ReduceOp::Sum, products, &[2])?;
                update = (update - answer) * column(b, step.captured.len() - 1)?;
            }
            let state = (of(key) * update + state).build(b)?;
            let shared = repeat_heads(b, state, 1, readers)?;
            let products = b.mul(shared, query)?;
            let output = collapse(b, ReduceOp::Sum, products, &[2])?;
            Ok([state, output].into_iter().chain(snapshots.then_some(state)).collect())
        })?;
        for sequence in &mut results[1..] {
            *sequence = b.move_axis(*sequence, 0, 1)?;
        }
        Ok(results)
    }
}
