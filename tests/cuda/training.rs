//! A training step on the emulated GPU.

use pdc_compiler::Options;
use pdc_compiler::ir::{DType, Dim, Tensor, Type};
use pdc_compiler::train::{Dataset, Fit, Loss, Model, Optimiser, Recipe, Step, Trainer};

use crate::harness::{counting, cuda};

fn loss_after(epochs: u64, options: &Options) -> f64 {
    let model = Model::build(0, |net| {
        let x = net.input("x", Type::new(DType::F32, [Dim::named("batch"), 2.into()]))?;
        let hidden = net.linear("hidden", x, 8)?;
        let hidden = net.relu(hidden)?;
        let logits = net.linear("head", hidden, 3)?;
        net.output("logits", logits)
    });
    let recipe = Recipe::new(Loss::CrossEntropy, Optimiser::adam(0.05));
    let step = Step::new(&model.unwrap(), &recipe).unwrap();

    let directions = [[1.0, 0.0], [-0.5, 1.0], [-0.5, -1.0]];
    let coordinate = |at: usize| directions[at / 2 % 3][at % 2] + at as f64 / 64.0;
    let x = Tensor::from_fn(DType::F32, &[10, 2], |at| coordinate(at).into());
    let label = Tensor::from_fn(DType::I64, &[10], |at| ((at % 3) as f64).into());
    let data = Dataset::new([("x", x), ("label", label)], 4).unwrap();

    let mut trainer = Trainer::new(step, options).unwrap();
    trainer.fit(Fit::new(&data, epochs)).unwrap();
    trainer.evaluate(&data).unwrap().loss
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn adam_learns_as_it_does_on_the_cpu_and_its_steps_are_replayed() {
    let early = loss_after(1, &Options::default());
    let expected = loss_after(6, &Options::default());
    let mut found = f64::NAN;
    let [replays] = counting([c"cuGraphLaunch"], || found = loss_after(6, &cuda()));
    assert!((found - expected).abs() < 1e-5 && found < early / 4.0, "{early} {expected} {found}");
    assert!(replays >= 10, "{replays}");
}
