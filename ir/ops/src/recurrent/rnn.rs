//! One direction of a recurrent layer.
//!
//! The input's part of every step's gates is one matrix product before the loop.

use pdc_ir::formula::{Formula, of};
use pdc_ir::ragged::{self, Direction, Ragged};
use pdc_ir::{Builder, Result, Span, Value};

use crate::loops::Recurrence;
use crate::nn::activation::Activation;
use crate::quantize::{Scaling, rounded_to_bytes};
use crate::tensor::{add_bias, parts, shaped, sizes};

/// What a step computes. Its activations are for the gates, the candidate state and the output.
#[derive(Clone, Copy)]
pub enum Cell {
    /// One activation of the sum of the two products.
    Plain(Activation),
    /// The weights' rows are those of the update gate, the reset gate and the candidate.
    Gru {
        /// Those of the gates and of the candidate.
        activations: [Activation; 2],
        /// Whether the reset gate acts on the product with the state, and not on the state.
        reset_after: bool,
    },
    /// The weights' rows are those of the input, output and forget gates, and the candidate.
    Lstm {
        /// Those of the gates, the candidate and the output.
        activations: [Activation; 3],
        /// Whether the forget gate is 1 less the input gate.
        coupled: bool,
    },
}

impl Cell {
    /// How many blocks of rows the weights have.
    pub fn gates(self) -> usize {
        match self {
            Cell::Plain(_) => 1,
            Cell::Gru { .. } => 3,
            Cell::Lstm { .. } => 4,
        }
    }

    /// How many states it carries, the first of which is its output.
    pub fn states(self) -> usize {
        if matches!(self, Cell::Lstm { .. }) { 2 } else { 1 }
    }
}

/// The arguments of the activations in one step of a standard LSTM.
pub struct LstmGates {
    /// How much of the candidate enters the memory.
    pub input: Formula,
    /// How much of the old memory stays.
    pub forget: Formula,
    /// What may enter the memory.
    pub candidate: Formula,
    /// How much of the new memory the hidden state shows.
    pub output: Formula,
}

impl LstmGates {
    /// The next hidden state and memory, for a caller that computes the gates' products itself.
    pub fn step(self, b: &mut Builder, memory: Value) -> Result<[Value; 2]> {
        let retained = self.forget.sigmoid() * memory;
        let memory = (retained + self.input.sigmoid() * self.candidate.tanh()).build(b)?;
        Ok([(self.output.sigmoid() * of(memory).tanh()).build(b)?, memory])
    }
}

/// A cell with its weights.
pub struct Layer {
    /// What a step computes.
    pub cell: Cell,
    /// Whether to run from the last step to the first.
    pub reverse: bool,
    /// A bound on the size of the gates' and the candidate's arguments.
    pub clip: Option<f64>,
    /// `[gates * hidden, inputs]`
    pub input_weights: Value,
    /// `[gates * hidden, hidden]`
    pub state_weights: Value,
    /// `[gates * hidden]` each: that of the product with the input, then of that with the state.
    pub biases: Option<[Value; 2]>,
    /// `[3 * hidden]`: how the cell state of an LSTM feeds its gates.
    pub peepholes: Option<Value>,
    /// For a dynamically quantised layer, which is no GRU: the scalings of the two weights, which are
    /// then bytes. Each product rounds its other operand to bytes too.
    pub scalings: Option<[Scaling; 2]>,
}

/// `x` times the transpose of `weights`, which are bytes if they have a `scaling`.
fn project(b: &mut Builder, x: Value, weights: Value, scaling: Option<Scaling>) -> Result<Value> {
    let (x, weights) = match scaling {
        Some(scaling) => (rounded_to_bytes(b, x)?, scaling.to_f32(b, weights)?),
        None => (x, weights),
    };
    let weights = b.transpose(weights, &[1, 0])?;
    b.matmul(x, weights)
}

/// The values that a step reads from outside the loop.
struct Operands {
    projected: Value,
    /// Floats are transposed once, here. Bytes stay as they are, for each step to dequantise.
    state_weights: Value,
    state_scaling: Option<Scaling>,
    state_bias: Option<Value>,
    peepholes: Option<Value>,
}

impl Operands {
    fn list(&self) -> Vec<Value> {
        let scale = self.state_scaling.map(|scaling| scaling.scale);
        let zero = self.state_scaling.and_then(|scaling| scaling.zero);
        let optional = [scale, zero, self.state_bias, self.peepholes].into_iter().flatten();
        [self.projected, self.state_weights].into_iter().chain(optional).collect()
    }

    /// The same operands, given the loop's handles on their [`list`](Self::list).
    fn inside(&self, captured: &[Value]) -> Operands {
        let mut optional = captured[2..].iter().copied();
        let mut handle = |outer: Option<Value>| outer.and_then(|_| optional.next());
        let state_scaling = self.state_scaling.and_then(|outer| {
            Some(Scaling { scale: handle(Some(outer.scale))?, zero: handle(outer.zero), ..outer })
        });
        Operands {
            projected: captured[0],
            state_weights: captured[1],
            state_scaling,
            state_bias: handle(self.state_bias),
            peepholes: handle(self.peepholes),
        }
    }

    /// The state's part of the gates.
    fn recall(&self, b: &mut Builder, state: Value) -> Result<Value> {
        match self.state_scaling {
            None => b.matmul(state, self.state_weights),
            scaling => project(b, state, self.state_weights, scaling),
        }
    }
}

impl Layer {
    /// Runs over `x[time, batch, inputs]` from `initial` states `[batch, hidden]`. Returns the last
    /// states, then the outputs `[time, batch, hidden]`, which are 0 past the given `lengths`.
    pub fn run(
        &self,
        b: &mut Builder,
        x: Value,
        initial: &[Value],
        lengths: Option<Value>,
    ) -> Result<Vec<Value>> {
        let [steps, batch, _] = sizes(b, x, "the input")?;
        if let Some(lengths) = lengths {
            let lengths = shaped(b, lengths, &[batch], "the sequence lengths")?;
            let by_sequence = b.transpose(x, &[1, 0, 2])?;
            let x = Ragged::unpad(b, by_sequence, lengths)?;
            let (mut results, outputs) = self.run_ragged(b, &x, initial)?;
            let zero = b.scalar_like(x.rows, 0);
            let padded = outputs.pad(b, Some(steps), zero)?;
            results.push(b.transpose(padded, &[1, 0, 2])?);
            return Ok(results);
        }
        let operands = self.operands(b, x)?;
        let recurrence = Recurrence {
            steps,
            reverse: self.reverse,
            initial,
            captured: &operands.list(),
            emitted: &[b.ty(initial[0]).clone()],
        };
        recurrence.run(b, |b, step| {
            let operands = operands.inside(step.captured);
            let input = step.read(b, operands.projected)?;
            let mut next = self.step(b, input, step.states, &operands)?;
            next.push(next[0]);
            Ok(next)
        })
    }

    /// Runs over sequences of `[rows, inputs]`. Returns the last states, and the outputs.
    fn run_ragged(
        &self,
        b: &mut Builder,
        x: &Ragged,
        initial: &[Value],
    ) -> Result<(Vec<Value>, Ragged)> {
        let operands = self.operands(b, x.rows)?;
        let recurrence = ragged::Recurrence::over(&x.with_rows(operands.projected))
            .starting(initial)
            .capturing(&operands.list())
            .going(if self.reverse { Direction::Backward } else { Direction::Forward });
        let (last, mut outputs) = recurrence.run(b, |b, step| {
            let operands = operands.inside(&step.captured);
            let next = self.step(b, step.input.rows, &step.states, &operands)?;
            Ok((next.clone(), vec![next[0].into()]))
        })?;
        Ok((last, outputs.remove(0)))
    }

    fn operands(&self, b: &mut Builder, x: Value) -> Result<Operands> {
        let features = b.rank(x) - 1;
        let [_, hidden] = sizes(b, self.state_weights, "the recurrent weights")?;
        let rows = hidden * self.cell.gates();
        let state_weights =
            shaped(b, self.state_weights, &[rows, hidden], "the recurrent weights")?;
        let input_weights =
            shaped(b, self.input_weights, &[rows, b.shape(x)[features]], "the weights")?;

        let (input_bias, state_bias) = match (self.biases, self.cell) {
            (None, _) => (None, None),
            (Some([input, state]), Cell::Gru { reset_after: true, .. }) => {
                (Some(input), Some(state))
            }
            (Some([input, state]), _) => (Some(b.add(input, state)?), None),
        };
        let [input_scaling, state_scaling] = self.scalings.map_or([None; 2], |both| both.map(Some));
        let projected = project(b, x, input_weights, input_scaling)?;
        let projected = add_bias(b, projected, input_bias, features)?;
        Ok(Operands {
            projected,
            state_weights: match state_scaling {
                Some(_) => state_weights,
                None => b.transpose(state_weights, &[1, 0])?,
            },
            state_scaling,
            state_bias,
            peepholes: self.peepholes,
        })
    }

    fn step(
        &self,
        b: &mut Builder,
        input: Value,
        states: &[Value],
        operands: &Operands,
    ) -> Result<Vec<Value>> {
        let state = states[0];
        match self.cell {
            Cell::Plain(activation) => {
                let product = operands.recall(b, state)?;
                Ok(vec![self.activate(b, activation, of(input) + product)?])
            }
            Cell::Gru { activations, reset_after } => {
                Ok(vec![self.gru(b, [input, state], operands, activations, reset_after)?])
            }
            Cell::Lstm { activations, coupled } => {
                let product = operands.recall(b, state)?;
                let gates = b.add(input, product)?;
                self.lstm(b, [gates, states[1]], operands.peepholes, activations, coupled)
            }
        }
    }

    fn gru(
        &self,
        b: &mut Builder,
        [input, state]: [Value; 2],
        operands: &Operands,
        [gate, candidate]: [Activation; 2],
        reset_after: bool,
    ) -> Result<Value> {
        let hidden = b.shape(state)[1];
        let [update_input, reset_input, candidate_input] = parts(b, input, 1, [hidden; 3])?;
        let weights = operands.state_weights;
        let first_weights =
            b.slice(weights, 1, Span::new(0, hidden * if reset_after { 3 } else { 2 }))?;
        let products = b.matmul(state, first_weights)?;
        let products = add_bias(b, products, operands.state_bias, 1)?;
        let block =
            |b: &mut Builder, x, index: i64| b.slice(x, 1, Span::new(hidden * index, hidden));

        let update = block(b, products, 0)?;
        let reset = block(b, products, 1)?;
        let update = self.activate(b, gate, of(update_input) + update)?;
        let reset = self.activate(b, gate, of(reset_input) + reset)?;
        let recalled = if reset_after {
            of(reset) * block(b, products, 2)?
        } else {
            let remembered = b.mul(reset, state)?;
            let weights = block(b, weights, 2)?;
            of(b.matmul(remembered, weights)?)
        };
        let candidate = self.activate(b, candidate, recalled + candidate_input)?;
        ((1.0 - of(update)) * candidate + of(update) * state).build(b)
    }

    fn lstm(
        &self,
        b: &mut Builder,
        [gates, memory]: [Value; 2],
        peepholes: Option<Value>,
        [gate, candidate, output]: [Activation; 3],
        coupled: bool,
    ) -> Result<Vec<Value>> {
        let hidden = b.shape(memory)[1];
        let gates = parts(b, gates, 1, [hidden; 4])?;
        let peepholes = peepholes.map(|weights| parts(b, weights, 0, [hidden; 3])).transpose()?;
        let open = |b: &mut Builder, index: usize, memory: Value| match peepholes {
            Some(weights) => self.activate(b, gate, of(weights[index]) * memory + gates[index]),
            None => self.activate(b, gate, of(gates[index])),
        };
        let admitted = open(b, 0, memory)?;
        let retained = if coupled { 1.0 - of(admitted) } else { of(open(b, 2, memory)?) };
        let candidate = self.activate(b, candidate, of(gates[3]))?;
        let memory = (retained * memory + of(admitted) * candidate).build(b)?;
        let shown = open(b, 1, memory)?;
        let output = output.apply(b, memory)?;
        Ok(vec![b.mul(shown, output)?, memory])
    }

    fn activate(
        &self,
        b: &mut Builder,
        activation: Activation,
        argument: Formula,
    ) -> Result<Value> {
        let argument = match self.clip {
            Some(bound) => argument.clamp(-bound, bound).build(b)?,
            None => argument.build(b)?,
        };
        activation.apply(b, argument)
    }
}
