use super::*;

/// A layer that adds each input to ten times its state, over `[1, 2, 3]` and `[4, 5, 6]`.
fn accumulator(direction: &str, batch_first: bool) -> Case {
    let directions = if direction == "bidirectional" { 2 } else { 1 };
    let x = match batch_first {
        true => f32s(&[2, 3, 1], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        false => f32s(&[3, 2, 1], &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]),
    };
    let case =
        Case::op("RNN", 14).with("direction", direction).with("layout", i64::from(batch_first));
    let case = case.with("activations", ["Relu", "Relu"]).outputs(2).input(x);
    case.input(filled(&[directions, 1, 1], 1.0)).input(filled(&[directions, 1, 1], 10.0))
}

#[test]
fn each_direction_runs_within_each_length() {
    accumulator("bidirectional", false).skip().input(tensor(&[2], &[3i32, 2])).gives(&[
        f32s(&[3, 2, 2, 1], &[1.0, 4.0, 321.0, 54.0, 12.0, 45.0, 32.0, 5.0, 123.0, 0.0, 3.0, 0.0]),
        f32s(&[2, 2, 1], &[123.0, 45.0, 321.0, 54.0]),
    ]);
    accumulator("forward", false).skip().input(tensor(&[2], &[3i32, 4])).fails("sequence length");
}

#[test]
fn the_batch_may_come_first() {
    accumulator("reverse", true).skip().skip().input(f32s(&[2, 1, 1], &[7.0, 0.0])).gives(&[
        f32s(&[2, 3, 1, 1], &[7321.0, 732.0, 73.0, 654.0, 65.0, 6.0]),
        f32s(&[2, 1, 1], &[7321.0, 654.0]),
    ]);
}

#[test]
fn clip_bounds_the_argument() {
    accumulator("forward", false).with("clip", 20.0).gives(&[
        f32s(&[3, 1, 2, 1], &[1.0, 4.0, 12.0, 20.0, 20.0, 20.0]),
        f32s(&[1, 2, 1], &[20.0, 20.0]),
    ]);
}

/// A layer of one unit over some inputs, whose first state is 0.5.
fn unit(operator: &str, x: &[f32], [w, r, bias]: [&[f32]; 3]) -> Case {
    let case = Case::op(operator, 14).with("hidden_size", 1).input(f32s(&[x.len(), 1, 1], x));
    let case = case.input(f32s(&[1, w.len(), 1], w)).input(f32s(&[1, r.len(), 1], r));
    case.input(f32s(&[1, bias.len()], bias)).skip().input(row(&[0.5]))
}

const INPUTS: [f32; 3] = [1.0, -2.0, 0.5];

#[test]
fn gru_follows_its_equations() {
    let w = [0.1, 0.2, 0.3];
    let r = [0.4, -0.5, 0.6];
    let bias = [0.1, 0.2, 0.3, -0.4, 0.5, 0.9];
    for reset_after in [false, true] {
        let mut h = 0.5;
        let outputs = INPUTS.map(|x| {
            let [z, reset] = [0, 1].map(|g| sigmoid(x * w[g] + h * r[g] + bias[g] + bias[3 + g]));
            let recalled =
                if reset_after { reset * (h * r[2] + bias[5]) } else { reset * h * r[2] + bias[5] };
            h = (1.0 - z) * (x * w[2] + bias[2] + recalled).tanh() + z * h;
            h
        });
        let case = unit("GRU", &INPUTS, [&w, &r, &bias])
            .with("linear_before_reset", i64::from(reset_after));
        case.gives(&[f32s(&[3, 1, 1, 1], &outputs)]);
    }
}

#[test]
fn lstm_follows_its_equations_for_any_number_of_steps() {
    let w = [0.1, 0.2, 0.3, 0.7];
    let r = [0.4, -0.5, 0.6, -0.2];
    let p = [0.3, -0.6, 0.9];
    let bias = [0.1, 0.2, 0.3, 0.4, 0.0, -0.5, 0.5, 0.1];
    for (steps, coupled) in [(0, false), (1, false), (3, false), (3, true)] {
        let mut h = 0.5;
        let mut c = 2.0;
        let mut outputs = Vec::new();
        for x in &INPUTS[..steps] {
            let [i, o, f, g] = [0, 1, 2, 3].map(|g| x * w[g] + h * r[g] + bias[g] + bias[4 + g]);
            let i = sigmoid(i + p[0] * c);
            c = if coupled { 1.0 - i } else { sigmoid(f + p[2] * c) } * c + i * g.tanh();
            h = sigmoid(o + p[1] * c) * c.tanh();
            outputs.push(h);
        }
        let case = unit("LSTM", &INPUTS[..steps], [&w, &r, &bias])
            .with("input_forget", i64::from(coupled));
        let case = case.input(row(&[2.0])).input(f32s(&[1, 3], &p)).outputs(3);
        case.gives(&[f32s(&[steps, 1, 1, 1], &outputs), row(&[h]), row(&[c])]);
    }
}

#[test]
fn activations_take_their_parameters() {
    let case = unit("RNN", &[1.0], [&[1.0], &[2.0], &[0.0, 0.0]]);
    let affine = case.clone().with("activations", ["Affine"]).with("activation_alpha", [3.0]);
    affine.with("activation_beta", [1.0]).gives(&[filled(&[1, 1, 1, 1], 7.0)]);
    case.with("activations", ["Cosine"]).fails("\"Cosine\"");
}
