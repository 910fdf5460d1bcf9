use super::*;

type Definition = fn(f32) -> f32;

#[test]
fn activations_match_their_definitions_and_keep_nan() {
    let cases: [(&str, Definition); 13] = [
        ("Relu", |x| if x < 0.0 { 0.0 } else { x }),
        ("LeakyRelu", |x| if x < 0.0 { 0.01 * x } else { x }),
        ("Sigmoid", sigmoid),
        ("Tanh", f32::tanh),
        ("Softplus", |x| f64::from(x).exp().ln_1p() as f32),
        ("Softsign", |x| x / (1.0 + x.abs())),
        ("Elu", |x| if x < 0.0 { x.exp_m1() } else { x }),
        ("Celu", |x| if x < 0.0 { x.exp_m1() } else { x }),
        ("Selu", |x| 1.0507 * if x < 0.0 { 1.67326 * x.exp_m1() } else { x }),
        ("HardSigmoid", |x| (0.2 * x + 0.5).clamp(0.0, 1.0)),
        ("HardSwish", |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
        ("Mish", |x| x * f64::from(x).exp().ln_1p().tanh() as f32),
        ("Swish", |x| x * sigmoid(x)),
    ];
    let x = [-200.0, -2.0, -0.5, 0.0, 0.5, 2.0, 200.0, NAN];
    for (operator, definition) in cases {
        Case::op(operator, 24).input(vector(&x)).gives(&[vector(&x.map(definition))]);
    }
}

#[test]
fn thresholds_and_gates() {
    let x = vector(&[-2.0, -0.5, 1.0, 3.0]);
    Case::op("ThresholdedRelu", 10).input(x.clone()).gives(&[vector(&[0.0, 0.0, 0.0, 3.0])]);
    let shrink = Case::op("Shrink", 9).with("bias", 0.25).input(x.clone());
    shrink.gives(&[vector(&[-1.75, 0.0, 0.75, 2.75])]);
    Case::op("Gelu", 20).input(x.clone()).gives(&[vector(&[-0.0455, -0.15427, 0.84134, 2.99595])]);
    let gated = Case::op("SwiGLU", 28).input(vector(&[1.0])).input(vector(&[3.0]));
    gated.gives(&[vector(&[3.0 * sigmoid(1.0)])]);
    Case::op("Gelu", 20).with("approximate", "fast").input(x).fails("\"fast\"");
}

#[test]
fn prelu_has_a_slope_for_each_channel_in_old_opsets() {
    let cases = [(6, [-1.0, -1.0, -2.0, -2.0]), (16, [-1.0, -2.0, -1.0, -2.0])];
    for (opset, expected) in cases {
        let case = Case::op("PRelu", opset).input(filled(&[1, 2, 2], -1.0));
        case.input(vector(&[1.0, 2.0])).gives(&[f32s(&[1, 2, 2], &expected)]);
    }
}

#[test]
fn clip_takes_attributes_or_inputs_and_keeps_nan() {
    let x = vector(&[-3.0, 0.5, INF, NAN]);
    let old = Case::op("Clip", 6).with("min", 0.0).with("max", 6.0).input(x.clone());
    old.gives(&[vector(&[0.0, 0.5, 6.0, NAN])]);
    let new = Case::op("Clip", 13).input(x);
    new.clone().input(scalar(0f32)).gives(&[vector(&[0.0, 0.5, f32::MAX, NAN])]);
    new.input(scalar(2f32)).input(scalar(1f32)).gives(&[vector(&[1.0, 1.0, 1.0, NAN])]);
    let integers = Case::op("Clip", 13).input(list(&[i64::MIN, 9])).skip().input(scalar(5i64));
    integers.gives(&[list(&[i64::MIN, 5])]);
}

#[test]
fn the_softmax_family_flattens_before_opset_13() {
    let x = f32s(&[1, 2, 2], &[1.0f32, 1.0, 3.0, 5.0].map(f32::ln));
    let flat = [0.1f32, 0.1, 0.3, 0.5];
    let along_one = [0.25f32, 1.0 / 6.0, 0.75, 5.0 / 6.0];
    let cases = [
        ("Softmax", 11, flat),
        ("Softmax", 13, along_one),
        ("LogSoftmax", 11, flat.map(f32::ln)),
        ("LogSoftmax", 13, along_one.map(f32::ln)),
        ("Hardmax", 11, [0.0, 0.0, 0.0, 1.0]),
        ("Hardmax", 13, [0.0, 0.0, 1.0, 1.0]),
    ];
    for (operator, opset, expected) in cases {
        Case::op(operator, opset)
            .with("axis", 1)
            .input(x.clone())
            .gives(&[f32s(&[1, 2, 2], &expected)]);
    }
    Case::op("Hardmax", 13).input(vector(&[1.0, 2.0, 2.0])).gives(&[vector(&[0.0, 1.0, 0.0])]);
}
