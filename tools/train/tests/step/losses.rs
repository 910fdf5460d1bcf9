//! Each loss and its gradient, and the labels that it refuses.

use pdc_ir::{DType, Tensor};
use pdc_train::{Init, Loss, Model, Optimiser, Recipe, Step};

use crate::support::{Runner, assert_close, floats, model, numbers, step};

const SCORES: [f32; 6] = [-2.5, 0.0, 0.75, 0.25, 90.0, -0.5];

/// A model whose output is its parameter.
fn scores() -> Model {
    model(|net| {
        net.preset("scores", floats(&[3, 2], &SCORES));
        net.parameter("scores", DType::F32, &[3, 2], Init::Constant(0.0))
    })
}

/// The mean loss, by the definitions.
fn reference(loss: Loss, x: &[f64], labels: &[f64]) -> f64 {
    let each = |(at, &y): (usize, &f64)| {
        let residual = (x[at] - y).abs();
        let z = x[at] * (2.0 * y - 1.0);
        match loss {
            Loss::CrossEntropy => {
                (x[2 * at].exp() + x[2 * at + 1].exp()).ln() - x[2 * at + y as usize]
            }
            Loss::SigmoidCrossEntropy => x[at].exp().ln_1p() - x[at] * y,
            Loss::Huber { delta } if residual > delta => delta * (residual - delta / 2.0),
            Loss::Huber { .. } => residual * residual / 2.0,
            Loss::ModifiedHuber if z < -1.0 => -4.0 * z,
            Loss::ModifiedHuber => (1.0 - z).max(0.0).powi(2),
            Loss::MarginRank { margin } => (margin - y * (x[2 * at] - x[2 * at + 1])).max(0.0),
            _ => residual * residual,
        }
    };
    labels.iter().enumerate().map(each).sum::<f64>() / labels.len() as f64
}

#[test]
fn values_gradients_and_accuracies() {
    let binary = floats(&[3, 2], &[1.0, 0.0, 1.0, 0.0, 1.0, 1.0]);
    let cases = [
        (Loss::CrossEntropy, Tensor::vector(&[1i64, 0, 1]), Some(2.0 / 3.0)),
        (Loss::SigmoidCrossEntropy, binary.clone(), Some(0.5)),
        (Loss::ModifiedHuber, binary.clone(), Some(0.5)),
        (Loss::SquaredError, binary.clone(), None),
        (Loss::Huber { delta: 1.2 }, binary, None),
        (Loss::MarginRank { margin: 0.8 }, floats(&[3], &[1.0, 1.0, 1.0]), Some(2.0 / 3.0)),
    ];
    for (loss, labels, accuracy) in cases {
        let step = step(&scores(), &Recipe::new(loss, Optimiser::sgd(1.0)));
        let mut runner = Runner::new(step.program());
        let name = format!("{loss:?}");
        let outputs = runner.run(&[("label", labels.clone())]).concat();

        let at = |position: usize, shift: f64| {
            let mut x = SCORES.map(f64::from);
            x[position] += shift;
            reference(loss, &x, &numbers(&labels))
        };
        assert_close(&name, &outputs, &Vec::from_iter([at(0, 0.0)].into_iter().chain(accuracy)));
        let next = (0..6).map(|i| f64::from(SCORES[i]) - (at(i, 1e-5) - at(i, -1e-5)) / 2e-5);
        assert_close(&name, &runner.numbers("scores"), &Vec::from_iter(next));
    }
}

#[test]
fn a_label_out_of_range_changes_no_state() {
    let classes = Tensor::vector(&[1i64, 0, 1]);
    let halves = floats(&[3, 2], &[0.5; 6]);
    let ones = floats(&[3, 2], &[1.0; 6]);
    let signs = floats(&[3], &[1.0, -1.0, 1.0]);
    let cases = [
        (Loss::CrossEntropy, &classes, Tensor::vector(&[1i64, 2, 0]), "the classes are 0 to 1"),
        (Loss::CrossEntropy, &classes, Tensor::vector(&[1i64, -1, 0]), "the classes are 0 to 1"),
        (Loss::CrossEntropy, &classes, Tensor::vector(&[i64::MIN; 3]), "the classes are 0 to 1"),
        (Loss::SigmoidCrossEntropy, &halves, floats(&[3, 2], &[-1.0; 6]), "it must be from 0 to 1"),
        (Loss::ModifiedHuber, &ones, halves.clone(), "it must be 0 or 1"),
        (Loss::MarginRank { margin: 1.0 }, &signs, floats(&[3], &[0.0; 3]), "it must be 1 or -1"),
    ];
    for (loss, good, bad, cause) in cases {
        let step = step(&scores(), &Recipe::new(loss, Optimiser::adam(0.1)));
        let mut runner = Runner::new(step.program());
        runner.run(&[("label", good.clone())]);
        let before = runner.states(&step);
        let error = runner.try_run(&[("label", bad)]).unwrap_err().to_string();
        assert!(error.contains(&format!("a label is out of range: {cause}")), "{error}");
        assert_eq!(runner.states(&step), before);
    }
}

#[test]
fn a_loss_that_is_not_finite_shows_in_the_output() {
    let step = step(&scores(), &Recipe::new(Loss::Huber { delta: 1.0 }, Optimiser::sgd(0.1)));
    let outputs = Runner::new(step.program()).run(&[("label", floats(&[3, 2], &[f32::NAN; 6]))]);
    assert!(outputs[0][0].is_nan());
}

#[test]
fn an_output_that_is_the_loss_must_be_a_scalar() {
    let error = Step::new(&scores(), &Recipe::new(Loss::Output, Optimiser::sgd(0.1))).unwrap_err();
    let expected = "the loss must be a scalar, but the output is f32[3, 2]\n  in output \"y\"";
    assert_eq!(error.to_string(), expected);
}
