//! Recurrent layers: `rnn` on padded batches, and Fluid's cells on LoD tensors.

use pdc_ir::formula::of;
use pdc_ir::ragged::{Direction, Ragged, Recurrence};
use pdc_ir::{Builder, Dim, Result, Span, Type, Value};
use pdc_ops::nn::activation::Activation;
use pdc_ops::recurrent::rnn::{Cell, Layer, LstmGates};
use pdc_ops::tensor::{add_bias, flatten, parts, pick, shaped, sizes, split, stack};

use super::activation::named;
use crate::items::Item;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, lists, many};

pub const OPERATORS: &[Operator] = &[
    lists(
        "rnn rnn_ / rnn",
        "x|input pre_state weight_list sequence_length _dropout_state -> out unused state",
        rnn,
    )
    .ignoring("input_size hidden_size seed dropout_prob")
    .with_note("With no dropout between layers."),
    items("/ lstm", "x|input h0 c0 weight bias -> hidden cell", lstm),
    items("/ gru", "x|input h0 weight bias -> hidden", gru),
    many("gru_unit", "x|input hidden_prev weight bias -> gate reset_hidden_prev hidden", gru_unit),
    many("/ lstm_unit", "x c_prev -> c h", lstm_unit),
];

/// The weights are two for each layer and direction, and then as many biases.
fn rnn(b: &mut Builder, n: &Node) -> Result<Vec<Vec<Value>>> {
    use Activation::{Relu, Sigmoid, Tanh};
    // With the place among Paddle's blocks of rows of each that the cell expects.
    let (cell, order): (Cell, &[usize]) = match n.text("mode", "") {
        "LSTM" => {
            (Cell::Lstm { activations: [Sigmoid, Tanh, Tanh], coupled: false }, &[0, 3, 1, 2])
        }
        "GRU" => (Cell::Gru { activations: [Sigmoid, Tanh], reset_after: true }, &[1, 0, 2]),
        "RNN_TANH" => (Cell::Plain(Tanh), &[0]),
        "RNN_RELU" => (Cell::Plain(Relu), &[0]),
        _ => return Err(n.unknown("mode")),
    };
    if !n.flag("is_test", false)? && n.float("dropout_prob", 0.0)? > 0.0 {
        return Err(b.error("dropout between layers is not supported"));
    }
    let directions = 1 + usize::from(n.flag("is_bidirec", false)?);
    let count = n.count("num_layers")? * directions;
    let states = n.tensors("pre_state")?;
    let mut weights = n.tensors("weight_list")?;
    if weights.len() != 4 * count || states.len() != cell.states() {
        let weights = weights.len();
        let states = states.len();
        return Err(
            b.error(format!("{weights} weights and {states} states do not fit {count} cells"))
        );
    }
    for weight in &mut weights {
        let blocks =
            split(b, *weight, 0, &vec![b.size(*weight, 0)?.floor_div(order.len()); order.len()])?;
        *weight = b.concat(&Vec::from_iter(order.iter().map(|&at| blocks[at])), 0)?;
    }

    let mut x = n.x()?;
    let mut last = vec![Vec::new(); states.len()];
    for first in (0..count).step_by(directions) {
        let mut outputs = Vec::new();
        for at in first..first + directions {
            let input_weights = weights[2 * at];
            let state_weights = weights[2 * at + 1];
            let biases = Some([0, 1].map(|which| weights[2 * (count + at) + which]));
            let reverse = at > first;
            let clip = None;
            let peepholes = None;
            let layer = Layer {
                cell,
                reverse,
                clip,
                input_weights,
                state_weights,
                biases,
                peepholes,
                scalings: None,
            };
            let shape = [b.size(x, 1)?, b.size(state_weights, 1)?];
            let initial = states.iter().map(|&all| {
                let state = pick(b, all, 0, at)?;
                shaped(b, state, &shape, "an initial state")
            });
            let initial: Vec<Value> = initial.collect::<Result<_>>()?;
            let mut results = layer.run(b, x, &initial, n.optional("sequence_length")?)?;
            outputs.extend(results.pop());
            last.iter_mut().zip(results).for_each(|(all, state)| all.push(state));
        }
        x = b.concat(&outputs, 2)?;
    }
    let last = last.iter().map(|all| stack(b, all, 0)).collect::<Result<_>>()?;
    Ok(vec![vec![x], vec![x; n.result_count(1)], last])
}

/// Steps through the sequences of `gates`, from the states with these names, which are by default 0.
fn over_sequences(b: &mut Builder, n: &Node, gates: Value, states: &[&str]) -> Result<Recurrence> {
    let x = n.ragged("x")?;
    let ty = Type::new(b.dtype(gates), [x.count(b)?, b.size(n.tensor("weight")?, 0)?]);
    if x.offsets.len() > 1 {
        return Err(b.error("the input must have one level of offsets"));
    }
    let initial = states.iter().map(|name| match n.optional(name)? {
        Some(state) => shaped(b, state, &ty.shape, "an initial state"),
        None => b.full(&ty, 0),
    });
    let initial: Vec<Value> = initial.collect::<Result<_>>()?;
    let direction =
        if n.flag("is_reverse", false)? { Direction::Backward } else { Direction::Forward };
    Ok(Recurrence::over(&x.with_rows(gates)).starting(&initial).going(direction))
}

/// The input is projected already. Its columns are the candidate and the input, forget and output
/// gates, and the bias goes on with the peepholes of those gates.
fn lstm(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let weight = n.tensor("weight")?;
    let bias = flatten(b, n.tensor("bias")?)?;
    let [hidden, columns] = sizes(b, weight, "the weights")?;
    let peeps = n.flag("use_peepholes", true)?;
    let [bias, peepholes] =
        parts(b, bias, 0, [columns, if peeps { hidden * 3 } else { Dim::ZERO }])?;
    let gate = named(n, "gate_activation", "sigmoid")?;
    let candidate = named(n, "candidate_activation", "tanh")?;
    let shown = named(n, "cell_activation", "tanh")?;

    let gates = add_bias(b, n.x()?, Some(bias), 1)?;
    let recurrence = over_sequences(b, n, gates, &["h0", "c0"])?.capturing(&[weight, peepholes]);
    let (_, outputs) = recurrence.run(b, |b, step| {
        let gates = (of(b.matmul(step.states[0], step.captured[0])?) + step.input.rows).build(b)?;
        let gates = parts(b, gates, 1, [hidden; 4])?;
        let open = |b: &mut Builder, index: usize, memory: Value| {
            let mut argument = gates[index + 1];
            if peeps {
                let weights = b.slice(step.captured[1], 0, Span::new(hidden * index, hidden))?;
                argument = (of(weights) * memory + argument).build(b)?;
            }
            gate.apply(b, argument).map(of)
        };
        let admitted = open(b, 0, step.states[1])? * candidate.apply(b, gates[0])?;
        let memory = (open(b, 1, step.states[1])? * step.states[1] + admitted).build(b)?;
        let output = (open(b, 2, memory)? * shown.apply(b, memory)?).build(b)?;
        Ok((vec![output, memory], vec![output.into(), memory.into()]))
    })?;
    Ok(outputs.into_iter().map(Item::from).collect())
}

/// The columns of its projected input are the update gate, the reset gate and the candidate.
#[derive(Clone, Copy)]
struct Gru {
    gate: Activation,
    candidate: Activation,
    /// Whether the update gate is the share of the old state, and not of the candidate.
    keeps: bool,
}

impl Gru {
    /// The input with its bias, and the weights: their buffer holds the gates' matrix, and then the
    /// candidate's.
    fn operands(b: &mut Builder, n: &Node) -> Result<(Value, [Value; 2])> {
        let [hidden, _] = sizes(b, n.tensor("weight")?, "the weights")?;
        let flat = flatten(b, n.tensor("weight")?)?;
        let [gates, candidate] = parts(b, flat, 0, [hidden * hidden * 2, hidden * hidden])?;
        let weights =
            [b.reshape(gates, &[hidden, hidden * 2])?, b.reshape(candidate, &[hidden; 2])?];
        let bias = n.optional("bias")?.map(|bias| flatten(b, bias)).transpose()?;
        Ok((add_bias(b, n.x()?, bias, 1)?, weights))
    }

    /// All three activations, the state after the reset gate, and the next state.
    fn step(
        self,
        b: &mut Builder,
        x: Value,
        state: Value,
        weights: &[Value],
    ) -> Result<[Value; 3]> {
        let hidden = b.shape(weights[1])[0];
        let state = shaped(b, state, &[b.size(x, 0)?, hidden], "the state")?;
        let [gates, candidate] = parts(b, x, 1, [hidden * 2, hidden])?;
        let gates = (of(b.matmul(state, weights[0])?) + gates).build(b)?;
        let gates = self.gate.apply(b, gates)?;
        let [update, reset] = parts(b, gates, 1, [hidden; 2])?;
        let remembered = b.mul(reset, state)?;
        let candidate = (of(b.matmul(remembered, weights[1])?) + candidate).build(b)?;
        let candidate = self.candidate.apply(b, candidate)?;
        let (shared, rest) = if self.keeps { (state, candidate) } else { (candidate, state) };
        let next = (of(update) * shared + (1.0 - of(update)) * rest).build(b)?;
        Ok([b.concat(&[gates, candidate], 1)?, remembered, next])
    }
}

fn gru(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let gate = named(n, "gate_activation", "sigmoid")?;
    let candidate = named(n, "activation", "tanh")?;
    let cell = Gru { gate, candidate, keeps: n.flag("origin_mode", false)? };
    let (gates, weights) = Gru::operands(b, n)?;
    let (_, outputs) =
        over_sequences(b, n, gates, &["h0"])?.capturing(&weights).run(b, |b, step| {
            let [_, _, next] = cell.step(b, step.input.rows, step.states[0], &step.captured)?;
            Ok((vec![next], vec![Ragged::from(next)]))
        })?;
    Ok(outputs.into_iter().map(Item::from).collect())
}

fn gru_unit(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let numbered = |name: &str, default: i64| match n.int(name, default)? {
        0 => Ok(Activation::Affine { alpha: 1.0, beta: 0.0 }),
        1 => Ok(Activation::Sigmoid),
        2 => Ok(Activation::Tanh),
        3 => Ok(Activation::Relu),
        code => Err(b.error(format!("there is no {name} {code}"))),
    };
    let gate = numbered("gate_activation", 1)?;
    let candidate = numbered("activation", 2)?;
    let cell = Gru { gate, candidate, keeps: n.flag("origin_mode", false)? };
    let (gates, weights) = Gru::operands(b, n)?;
    Ok(cell.step(b, gates, n.tensor("hidden_prev")?, &weights)?.into())
}

/// The columns are the input, forget and output gates, and the candidate.
fn lstm_unit(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let before = n.tensor("c_prev")?;
    let [input, forget, output, candidate] = parts(b, n.x()?, 1, [b.size(before, 1)?; 4])?;
    let gates = LstmGates {
        input: of(input),
        forget: of(forget) + n.float("forget_bias", 0.0)?,
        candidate: of(candidate),
        output: of(output),
    };
    let [hidden, memory] = gates.step(b, before)?;
    Ok(vec![memory, hidden])
}
