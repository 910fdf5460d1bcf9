//! Each layer beside PyTorch, whose results on the same numbers in `f64` are written out here.

use pdc_ir::{DType, Result, Tensor, Value};
use pdc_train::layers::{Convolution, Sliding};
use pdc_train::{Init, Loss, Model, Network, Optimiser, Recipe};

use crate::support::{Runner, assert_close, batched, model, numbers, step};

/// One of a family of tensors with no two neighbours alike.
fn sample(shape: &[usize], which: usize) -> Tensor {
    Tensor::from_fn(DType::F32, shape, |at| (((at * 7 + which * 3) % 11) as f64 / 8.0 - 0.6).into())
}

/// A sample that constant folding cannot see through.
fn given(net: &mut Network, shape: &[usize], which: usize) -> Result<Value> {
    net.optional_input(&format!("x{which}"), sample(shape, which).ty(), sample(shape, which))
}

/// Gives the parameters of the layer `f` samples 2, 3 and so on.
fn preset(net: &mut Network, parameters: &[(&str, &[usize])]) {
    for (position, (role, shape)) in parameters.iter().enumerate() {
        net.preset(&format!("f.{role}"), sample(shape, 2 + position));
    }
}

fn preset_gates(net: &mut Network, width: usize) {
    preset(
        net,
        &[
            ("weight_ih", &[3, width]),
            ("weight_hh", &[2, width]),
            ("bias_ih", &[width]),
            ("bias_hh", &[width]),
        ],
    );
}

/// Checks what a layer makes of sample 0, compiled.
#[track_caller]
fn check(shape: &[usize], expected: &[f64], layer: impl Fn(&mut Network, Value) -> Result<Value>) {
    let model = model(|net| {
        let x = given(net, shape, 0)?;
        layer(net, x)
    });
    assert_close("the layer", &Runner::new(model.program()).run(&[])[0], expected);
}

#[test]
fn layers_with_weights() {
    check(&[2, 3], &[0.68625, 0.151875, 0.8675, -0.33875], |net, x| {
        preset(net, &[("weight", &[3, 2]), ("bias", &[2])]);
        net.linear("f", x, 2)
    });
    check(
        &[1, 2, 3, 3],
        &[0.51, 0.66375, 0.310625, 0.67125, -0.215, 0.395, 0.045, 0.111875],
        |net, x| {
            preset(net, &[("weight", &[2, 1, 2, 2]), ("bias", &[2])]);
            net.conv("f", x, 2, Convolution::from(Sliding::new(2).stride(2).padding(1)).groups(2))
        },
    );
    check(&[2, 3], &[0.571188, 0.199234, 0.703688, 0.154], |net, x| {
        preset(net, &[("weight", &[2, 3, 2]), ("bias", &[2])]);
        let y = given(net, &[2, 2], 1)?;
        net.bilinear("f", x, y, 2)
    });
    check(&[2, 3], &[-0.09, 0.275, -0.118125, 0.65, 0.15, -0.18375], |net, x| {
        preset(net, &[("weight", &[3])]);
        net.prelu("f", x)
    });
    check(&[2, 3], &[0.350635, -0.422536, -0.536028, 0.708706, 0.025, -1.117972], |net, x| {
        preset(net, &[("weight", &[3]), ("bias", &[3])]);
        net.layer_norm("f", x)
    });
}

#[test]
fn recurrent_units() {
    check(
        &[2, 3],
        &[0.281595, -0.220218, 0.481114, -0.313704, 0.294196, 0.048392, 0.638305, 0.083112],
        |net, x| {
            preset_gates(net, 8);
            let state = (given(net, &[2, 2], 1)?, given(net, &[2, 2], 6)?);
            let (hidden, cell) = net.lstm_unit("f", x, state)?;
            net.concat(&[hidden, cell], 1)
        },
    );
    check(&[2, 3], &[0.12159, 0.098459, 0.183296, -0.08608], |net, x| {
        preset_gates(net, 6);
        let hidden = given(net, &[2, 2], 1)?;
        net.gru_unit("f", x, hidden)
    });
}

#[test]
fn layers_without_weights() {
    let window = Sliding::new(3).stride(2).padding(1);
    check(&[1, 2, 3, 3], &[0.65, 0.275, 0.65, 0.15, 0.4, 0.65, 0.275, 0.65], |net, x| {
        net.max_pool(x, window)
    });
    check(
        &[1, 2, 3, 3],
        &[0.052778, -0.016667, 0.15, -0.072222, 0.038889, -0.030556, -0.016667, 0.066667],
        |net, x| net.average_pool(x, window),
    );
    check(&[1, 2, 3, 3], &[-0.002778, 0.080556], Network::global_average_pool);
    check(&[2, 3], &[-0.860442, 0.394369, -0.322666, 0.86284, 0.199117, -0.464606], |net, x| {
        net.l2_normalise(x, 1)
    });
    check(&[2, 3], &[0.570363, -0.190913], |net, x| {
        let y = given(net, &[1, 3], 1)?;
        net.cosine_similarity(x, y)
    });
    check(&[2, 3], &[-0.28125, 0.59375, 0.09375, -0.7, 0.65625, 0.15625], |net, x| {
        let y = given(net, &[2, 3], 1)?;
        let weights = given(net, &[2], 2)?;
        net.interpolate(weights, x, y)
    });
}

#[test]
fn multiplex_picks_rows_and_refuses_other_ids() {
    let model = model(|net| {
        let candidates =
            [given(net, &[2, 1], 0)?, given(net, &[2, 1], 1)?, given(net, &[2, 1], 2)?];
        let ids = batched(net, "ids", DType::I32, &[1])?;
        net.multiplex(ids, &candidates)
    });
    let mut runner = Runner::new(model.program());
    let mut run = |ids: [i32; 2]| runner.try_run(&[("ids", Tensor::new(&[2, 1], &ids).unwrap())]);
    assert_close("rows", &run([2, 0]).unwrap()[0], &[0.15, 0.275]);
    for ids in [[3, 0], [0, -1]] {
        assert!(run(ids).unwrap_err().to_string().contains("out of range"));
    }
}

#[test]
fn a_convolutional_network_trains_and_then_infers_by_its_running_statistics() {
    let model = model(|net| {
        preset(net, &[("weight", &[2, 3]), ("bias", &[3])]);
        net.preset("conv.weight", sample(&[2, 2, 2, 2], 1));
        let x = batched(net, "x", DType::F32, &[2, 3, 3])?;
        let x = net.conv("conv", x, 2, Sliding::new(2).without_bias())?;
        let x = net.batch_norm("norm", x)?;
        let x = net.relu(x)?;
        let x = net.max_pool(x, Sliding::new(2))?;
        let x = net.flatten(x)?;
        net.linear("f", x, 3)
    });
    let feed = [("x", sample(&[3, 2, 3, 3], 0)), ("label", Tensor::vector(&[2i64, 0, 1]))];
    for recompute in [false, true] {
        let recipe = Recipe::new(Loss::CrossEntropy, Optimiser::momentum(0.1, 0.9));
        let step = step(&model, &recipe.with_recompute(recompute));
        let mut runner = Runner::new(step.program());
        let losses = [(); 3].map(|()| runner.run(&feed)[0][0]);
        assert_close("losses", &losses, &[1.189324, 1.077577, 1.028338]);
        assert_close("means", &runner.numbers("norm.running_mean"), &[0.016935, 0.063538]);
        assert_close("variances", &runner.numbers("norm.running_var"), &[0.750615, 0.763317]);
        let trained = step.inference(|name| runner.state(name)).unwrap();
        let logits = [
            0.49432, -0.259108, 0.027576, 0.497491, -0.246967, 0.014126, 0.398302, -0.023739,
            -0.325799,
        ];
        assert_close("logits", &Runner::new(&trained).run(&feed[..1])[0], &logits);
    }
}

#[test]
fn initialisers_have_their_variances_and_follow_the_seed() {
    let cases =
        [(Init::fan_in(12), 1.0 / 36.0), (Init::xavier(3, 5), 0.25), (Init::kaiming(4), 0.5)];
    for (init, variance) in cases {
        let draw = |seed| numbers(&init.tensor(DType::F32, &[20_000], seed));
        let moment = |power| draw(1).iter().map(|x| x.powi(power)).sum::<f64>() / 20_000.0;
        assert!(moment(1).abs() < 0.02 && (moment(2) / variance - 1.0).abs() < 0.04, "{init:?}");
        assert!(draw(1) == draw(1) && draw(1) != draw(2));
    }
}

#[test]
fn layers_of_one_name_must_agree() {
    let built = Model::build(0, |net| {
        let x = batched(net, "x", DType::F32, &[3])?;
        let x = net.linear("f", x, 2)?;
        net.linear("f", x, 2).map(drop)
    });
    let expected = "the parameter \"f.weight\" is f32[3, 2], not f32[2, 2]\n  in linear \"f\"";
    assert_eq!(built.unwrap_err().to_string(), expected);
}
