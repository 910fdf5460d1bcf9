//! Fits a plane to noisy points, and compares its predictions with the truth.
//!
//! ```sh
//! cargo run --release --example linear_regression
//! ```

use fastrand::Rng;
use pdc_compiler::ir::{DType, Dim, Tensor, Type};
use pdc_compiler::train::{Dataset, Event, Fit, Loss, Model, Optimiser, Recipe, Step, Trainer};
use pdc_compiler::{Options, Result, Source, runtime};

const POINTS: usize = 1000;
const CORNERS: [[f32; 2]; 3] = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]];

fn truth([a, b]: [f32; 2]) -> f32 {
    2.0 * a - 3.0 * b + 0.5
}

fn train() -> Result<runtime::Model> {
    let mut rng = Rng::with_seed(0);
    let mut around_zero = || 2.0 * rng.f32() - 1.0;
    let points: Vec<_> = (0..POINTS).map(|_| [around_zero(), around_zero()]).collect();
    let heights: Vec<_> = points.iter().map(|&point| truth(point) + 0.1 * around_zero()).collect();
    let x = Tensor::new(&[POINTS, 2], points.as_flattened())?;
    let label = Tensor::new(&[POINTS, 1], &heights)?;
    let data = Dataset::new([("x", x), ("label", label)], 32)?.shuffled(0);

    let model = Model::build(0, |net| {
        let x = net.input("x", Type::new(DType::F32, [Dim::named("batch"), 2.into()]))?;
        let y = net.linear("plane", x, 1)?;
        net.output("y", y)
    })?;
    let step = Step::new(&model, &Recipe::new(Loss::SquaredError, Optimiser::sgd(0.1)))?;

    let mut trainer = Trainer::new(step, &Options::default())?;
    trainer.fit(Fit::new(&data, 5).observing(|event, history| {
        if let Event::Finished(results) = event {
            println!("epoch {}: {results}", history.epochs().len());
        }
        Ok(())
    }))?;

    Source::new(trainer.trained()?, &Options::default())?.compile()?.model()
}

fn predict(model: &runtime::Model, point: [f32; 2]) -> Result<f32> {
    let x = runtime::Tensor::new([1, 2], point)?;
    Ok(model.run([("x", x.view())])?.get::<f32>("y")?[0])
}

fn main() -> Result<()> {
    let model = train()?;
    for point in CORNERS {
        println!("at {point:?}: {:.2}, and in truth {}", predict(&model, point)?, truth(point));
    }
    Ok(())
}

#[test]
fn it_finds_the_plane() -> Result<()> {
    let model = train()?;
    for point in CORNERS {
        assert!((predict(&model, point)? - truth(point)).abs() < 0.03);
    }
    Ok(())
}
