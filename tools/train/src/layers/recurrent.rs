//! Recurrent layers over ragged sequences, and their single time steps.
//!
//! Both cells have PyTorch's formulas and order of gates. Their weights are `weight_ih[inputs,
//! gates * hidden]`, `weight_hh[hidden, gates * hidden]`, `bias_ih` and `bias_hh`, so a layer and a
//! unit of the same name share them.

use pdc_ir::formula::of;
use pdc_ir::ragged::{Direction, Ragged, Recurrence};
use pdc_ir::{Result, Type, Value};
use pdc_ops::recurrent::rnn::LstmGates;
use pdc_ops::tensor::parts;

use super::Network;
use crate::Init;

impl Network {
    /// The hidden states of an LSTM over each innermost sequence, from zeros.
    pub fn lstm(
        &mut self,
        name: &str,
        x: &Ragged,
        hidden: usize,
        direction: Direction,
    ) -> Result<Ragged> {
        self.layer("lstm", name, |net| net.recur::<4, 2>(x, hidden, direction, Network::lstm_cell))
    }

    /// The hidden states of a GRU over each innermost sequence, from zeros.
    pub fn gru(
        &mut self,
        name: &str,
        x: &Ragged,
        hidden: usize,
        direction: Direction,
    ) -> Result<Ragged> {
        self.layer("gru", name, |net| net.recur::<3, 1>(x, hidden, direction, Network::gru_cell))
    }

    /// The next hidden state and cell of an LSTM, whose gates are input, forget, candidate, output.
    pub fn lstm_unit(
        &mut self,
        name: &str,
        x: Value,
        (hidden, cell): (Value, Value),
    ) -> Result<(Value, Value)> {
        self.layer("lstm_unit", name, |net| {
            let projected = net.project_input::<4>(x, net.hidden_width(hidden)?)?;
            net.lstm_cell(projected, [hidden, cell]).map(Into::into)
        })
    }

    /// The next hidden state of a GRU, whose gates are reset, update, candidate.
    pub fn gru_unit(&mut self, name: &str, x: Value, hidden: Value) -> Result<Value> {
        self.layer("gru_unit", name, |net| {
            let projected = net.project_input::<3>(x, net.hidden_width(hidden)?)?;
            Ok(net.gru_cell(projected, [hidden])?[0])
        })
    }

    /// The input's part of the gates is one product for all steps, before the loop.
    fn recur<const GATES: usize, const STATES: usize>(
        &mut self,
        x: &Ragged,
        hidden: usize,
        direction: Direction,
        cell: fn(&mut Network, Value, [Value; STATES]) -> Result<[Value; STATES]>,
    ) -> Result<Ragged> {
        let state = Type::new(self.dtype(x.rows), [x.count(self)?, hidden.into()]);
        let zeros = self.full(&state, 0)?;
        let projected = self.project_input::<GATES>(x.rows, hidden)?;
        let innermost = Ragged::new(projected, x.offsets.last().copied());
        let recurrence = Recurrence::over(&innermost).starting(&[zeros; STATES]).going(direction);
        let (_, outputs) = recurrence.run(self, |net, step| {
            let next = cell(net, step.input.rows, std::array::from_fn(|at| step.states[at]))?;
            Ok((next.to_vec(), vec![next[0].into()]))
        })?;
        Ok(x.with_rows(outputs[0].rows))
    }

    fn lstm_cell(&mut self, projected: Value, [hidden, cell]: [Value; 2]) -> Result<[Value; 2]> {
        let gates = self.gates::<4>(projected, hidden)?;
        let [input, forget, candidate, output] = gates.map(|(outer, inner)| of(outer) + inner);
        LstmGates { input, forget, candidate, output }.step(self, cell)
    }

    /// The state is blended as PyTorch does it, so it rounds differently from the GRU of `pdc_ops`.
    fn gru_cell(&mut self, projected: Value, [hidden]: [Value; 1]) -> Result<[Value; 1]> {
        let [reset, update, (outer, inner)] = self.gates(projected, hidden)?;
        let [reset, update] = [reset, update].map(|(outer, inner)| (of(outer) + inner).sigmoid());
        let candidate = (of(outer) + reset * inner).tanh().build(self)?;
        Ok([(of(candidate) + update * (of(hidden) - candidate)).build(self)?])
    }

    fn hidden_width(&self, hidden: Value) -> Result<usize> {
        self.width(hidden, self.last_axis(hidden)?)
    }

    fn project_input<const N: usize>(&mut self, x: Value, width: usize) -> Result<Value> {
        self.project(["weight_ih", "bias_ih"], x, N * width, Init::fan_in(width))
    }

    /// For each gate, what the input and what the hidden state contribute.
    fn gates<const N: usize>(
        &mut self,
        outer: Value,
        hidden: Value,
    ) -> Result<[(Value, Value); N]> {
        let width = self.hidden_width(hidden)?;
        let inner =
            self.project(["weight_hh", "bias_hh"], hidden, N * width, Init::fan_in(width))?;
        let outer_axis = self.last_axis(outer)?;
        let inner_axis = self.last_axis(inner)?;
        let outer = parts(self, outer, outer_axis, [width.into(); N])?;
        let inner = parts(self, inner, inner_axis, [width.into(); N])?;
        Ok(std::array::from_fn(|gate| (outer[gate], inner[gate])))
    }
}
