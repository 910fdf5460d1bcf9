//! One time step of a recurrent layer. Calls with the same name unroll a sequence.
//!
//! Both units have PyTorch's formulas and order of gates. Their weights are `weight_ih[inputs,
//! gates * hidden]`, `weight_hh[hidden, gates * hidden]`, `bias_ih` and `bias_hh`.

use pdc_ir::formula::of;
use pdc_ir::{Result, Span, Value};

use super::Network;
use crate::Init;

impl Network {
    /// The next hidden state and cell of an LSTM, whose gates are input, forget, candidate, output.
    pub fn lstm_unit(
        &mut self,
        name: &str,
        x: Value,
        (hidden, cell): (Value, Value),
    ) -> Result<(Value, Value)> {
        self.layer("lstm_unit", name, |net| {
            let gates = net.gates::<4>(x, hidden)?;
            let [input, forget, candidate, output] = gates.map(|(outer, inner)| of(outer) + inner);
            let cell = (forget.sigmoid() * cell + input.sigmoid() * candidate.tanh()).build(net)?;
            Ok(((output.sigmoid() * of(cell).tanh()).build(net)?, cell))
        })
    }

    /// The next hidden state of a GRU, whose gates are reset, update, candidate.
    pub fn gru_unit(&mut self, name: &str, x: Value, hidden: Value) -> Result<Value> {
        self.layer("gru_unit", name, |net| {
            let [reset, update, (outer, inner)] = net.gates(x, hidden)?;
            let [reset, update] =
                [reset, update].map(|(outer, inner)| (of(outer) + inner).sigmoid());
            let candidate = (of(outer) + reset * inner).tanh().build(net)?;
            (of(candidate) + update * (of(hidden) - candidate)).build(net)
        })
    }

    /// For each gate, what the input and what the hidden state contribute.
    fn gates<const N: usize>(&mut self, x: Value, hidden: Value) -> Result<[(Value, Value); N]> {
        let width = self.width(hidden, self.last_axis(hidden)?)?;
        let init = Init::fan_in(width);
        let outer = self.project(["weight_ih", "bias_ih"], x, N * width, init)?;
        let inner = self.project(["weight_hh", "bias_hh"], hidden, N * width, init)?;
        let (outer_axis, inner_axis) = (self.last_axis(outer)?, self.last_axis(inner)?);
        let mut gates = [(outer, inner); N];
        for (position, gate) in gates.iter_mut().enumerate() {
            let span = Span::new(position * width, width);
            *gate = (self.slice(outer, outer_axis, span)?, self.slice(inner, inner_axis, span)?);
        }
        Ok(gates)
    }
}
