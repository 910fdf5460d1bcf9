//! Recurrent layers.

use pdc_ops::math::widen;
use pdc_ops::nn::activation::Activation;
use pdc_ops::quantize::Scaling;
use pdc_ops::recurrent::rnn::{Cell, Layer};
use pdc_ops::tensor::{parts, pick, shaped, sizes, stack, transpose_matrices};

use super::activation::by_name;
use super::microsoft::DOMAIN;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    many("RNN", 1, rnn).ignoring("output_sequence"),
    many("GRU", 1, gru).ignoring("output_sequence"),
    many("LSTM", 1, lstm).ignoring("output_sequence"),
    many("DynamicQuantizeLSTM", 1, lstm).in_domain(DOMAIN),
];

fn rnn(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    layers(b, n, ["Tanh"], |[activation]| Cell::Plain(activation))
}

fn gru(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let reset_after = n.flag("linear_before_reset", false)?;
    layers(b, n, ["Sigmoid", "Tanh"], |activations| Cell::Gru { activations, reset_after })
}

fn lstm(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let coupled = n.flag("input_forget", false)?;
    layers(b, n, ["Sigmoid", "Tanh", "Tanh"], |activations| Cell::Lstm { activations, coupled })
}

/// The activations of each direction. Each takes the next of the listed parameters, if it has any.
fn activations<const N: usize>(
    n: &Node,
    defaults: [&str; N],
    directions: usize,
) -> Result<Vec<[Activation; N]>> {
    let names = n.get("activations")?.unwrap_or_else(|| defaults.repeat(directions));
    // A list for two directions is the default of a plain layer, which some exporters write out.
    if names.len() != N * directions && names.len() != N * 2 {
        return Err(
            n.error(format!("{directions} directions need {N} activations each, not {names:?}"))
        );
    }
    let listed = |name| n.get::<Vec<f64>>(name).map(|list| list.unwrap_or_default().into_iter());
    let mut alphas = listed("activation_alpha")?;
    let mut betas = listed("activation_beta")?;
    let mut next = |parameter: &str, default| {
        Ok(if parameter == "alpha" { alphas.next() } else { betas.next() }.unwrap_or(default))
    };
    let all: Vec<Activation> =
        names.iter().map(|name| by_name(n, name, &mut next)).collect::<Result<_>>()?;
    Ok(all.as_chunks().0[..directions].to_vec())
}

fn layers<const N: usize>(
    b: &mut Builder,
    n: &Node,
    defaults: [&str; N],
    cell: impl Fn([Activation; N]) -> Cell,
) -> Result<Vec<Value>> {
    let choices: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let reversals = n.choice("direction", &choices)?;
    let cells: Vec<Cell> =
        activations(n, defaults, reversals.len())?.into_iter().map(cell).collect();
    let directions = Dim::from(cells.len());
    let batch_first = n.flag("layout", false)?;
    let time_first = |b: &mut Builder, x: Value| b.move_axis(x, batch_first.into(), 0);

    let input = n.input(0)?;
    let x = widen(b, input)?;
    let x = time_first(b, x)?;
    let [_, batch, width] = sizes(b, x, "the input")?;
    // Quantised weights are stored transposed, and their parameters follow the other inputs.
    let is_quantized = n.proto.op_type == "DynamicQuantizeLSTM";
    let mut weights = [n.input(1)?, n.input(2)?];
    if is_quantized {
        weights = [transpose_matrices(b, weights[0])?, transpose_matrices(b, weights[1])?];
    }
    let [_, _, hidden] = sizes(b, weights[1], "the recurrent weights")?;
    let hidden = n.get::<usize>("hidden_size")?.map_or(hidden, Dim::from);
    let rows = hidden * cells[0].gates();

    let peepholes = if matches!(cells[0], Cell::Lstm { .. }) { n.optional(7)? } else { None };

    let mut runs = Vec::new();
    for (direction, (&cell, &reverse)) in cells.iter().zip(reversals).enumerate() {
        let own = |b: &mut Builder, all: Value, shape: &[Dim], role: &str| {
            let all = shaped(b, all, &[&[directions], shape].concat(), role)?;
            let own = pick(b, all, 0, direction)?;
            if b.dtype(own).is_float() { widen(b, own) } else { Ok(own) }
        };
        let input_weights = own(b, weights[0], &[rows, width], "the weights")?;
        let state_weights = own(b, weights[1], &[rows, hidden], "the recurrent weights")?;
        let mut scaling = |first: usize, codes: Value| {
            let scale = pick(b, n.input(first)?, 0, direction)?;
            let zero = pick(b, n.input(first + 1)?, 0, direction)?;
            Scaling::along(b, scale, Some(zero), codes, 0)
        };
        let scalings = match is_quantized {
            true => Some([scaling(8, input_weights)?, scaling(10, state_weights)?]),
            false => None,
        };
        let biases =
            n.optional(3)?.map(|all| own(b, all, &[rows * 2], "the biases")).transpose()?;
        let layer = Layer {
            cell,
            reverse,
            clip: n.get("clip")?,
            input_weights,
            state_weights,
            scalings,
            biases: biases.map(|both| parts(b, both, 0, [rows; 2])).transpose()?,
            peepholes: peepholes
                .map(|all| own(b, all, &[hidden * 3], "the peepholes"))
                .transpose()?,
        };
        let mut initial = Vec::new();
        for state in 0..cell.states() {
            initial.push(match n.optional(5 + state)? {
                Some(all) => time_first(b, all)
                    .and_then(|all| own(b, all, &[batch, hidden], "an initial state"))?,
                None => b.full(&Type::new(b.dtype(x), [batch, hidden]), 0)?,
            });
        }
        let mut results = layer.run(b, x, &initial, n.optional(4)?)?;
        results.rotate_right(1);
        runs.push(results);
    }

    // The directions go just before the batch, which then moves to the front if it came from there.
    let mut outputs = Vec::new();
    for output in 0..runs[0].len() {
        let sides: Vec<Value> = runs.iter().map(|results| results[output]).collect();
        let batch_axis = b.rank(sides[0]) - 1;
        let joined = stack(b, &sides, batch_axis - 1)?;
        let joined = if batch_first { b.move_axis(joined, batch_axis, 0)? } else { joined };
        outputs.push(b.cast(joined, b.dtype(input))?);
    }
    Ok(outputs)
}
