//! Trains a network to read digits of 5 by 3 pixels, on drawings that it makes itself.
//!
//! This is where `examples/digits.pdir` comes from:
//!
//! ```sh
//! cargo run --release --example digit_classifier -- examples/digits.pdir
//! ```

use fastrand::Rng;
use pdc_compiler::ir::{self, DType, Dim, Op, Origin, ReduceOp, Span, Tensor, Type, text};
use pdc_compiler::train::{
    Dataset, Event, Fit, Loss, Model, Network, Optimiser, Recipe, Step, Trainer,
};
use pdc_compiler::{Options, Result};

const GLYPHS: [&str; 5] = [
    "### .#. ### ### #.# ### ### ### ### ###",
    "#.# ##. ..# ..# #.# #.. #.. ..# #.# #.#",
    "#.# .#. ### .## ### ### ### .#. ### ###",
    "#.# .#. #.. ..# ..# ..# #.# .#. #.# ..#",
    "### ### ### ### ..# ### ### .#. ### ###",
];

fn ink(digit: usize, row: i32, column: i32) -> f32 {
    let is_inside = (0..5).contains(&row) && (0..3).contains(&column);
    f32::from(is_inside && GLYPHS[row as usize].as_bytes()[4 * digit + column as usize] == b'#')
}

/// A glyph that is shifted by a part of a pixel, and smudged.
fn draw(digit: usize, rng: &mut Rng) -> [f32; 15] {
    let down = rng.i32(-1..=1);
    let right = rng.i32(-1..=1);
    let shift = 0.4 * rng.f32();
    std::array::from_fn(|pixel| {
        let row = pixel as i32 / 3;
        let column = pixel as i32 % 3;
        let here = ink(digit, row, column);
        let beside = ink(digit, row - down, column - right);
        (here + shift * (beside - here) + 0.8 * (rng.f32() - 0.5)).clamp(0.0, 1.0)
    })
}

fn drawings(count: usize, rng: &mut Rng) -> Result<Dataset> {
    let digits: Vec<i64> = (0..10).cycle().take(count).collect();
    let pixels: Vec<f32> = digits.iter().flat_map(|&digit| draw(digit as usize, rng)).collect();
    let images = Tensor::new(&[count, 5, 3], &pixels)?;
    Dataset::new([("images", images), ("label", Tensor::vector(&digits))], 64)
}

fn classifier(net: &mut Network) -> ir::Result<()> {
    let shape = [Dim::named("batch"), 5.into(), 3.into()];
    let images = net.input("images", Type::new(DType::F32, shape))?;
    let pixels = net.flatten(images)?;
    let hidden = net.linear("hidden", pixels, 32)?;
    let hidden = net.relu(hidden)?;
    let scores = net.linear("scores", hidden, 10)?;

    net.set_origin(Origin::new("arg_max", "digit"));
    let ranking = net.apply(Op::ArgSort { axis: 1, descending: true }, &[scores])?;
    let best = net.slice(ranking, 1, Span::new(0, 1))?;
    let digit = net.squeeze(best, &[1])?;

    net.set_origin(Origin::new("softmax", "confidence"));
    let chances = net.apply(Op::Softmax { axis: 1 }, &[scores])?;
    let highest = net.reduce(ReduceOp::Max, chances, &[1])?;
    let confidence = net.squeeze(highest, &[1])?;

    net.output("digit", digit)?;
    net.output("confidence", confidence)?;
    net.output("scores", scores)
}

fn train() -> Result<ir::Program> {
    let mut rng = Rng::with_seed(0);
    let data = drawings(10_000, &mut rng)?.shuffled(0);
    let validation = drawings(1000, &mut rng)?;

    let recipe = Recipe::new(Loss::CrossEntropy, Optimiser::adam(0.005)).with_output("scores");
    let step = Step::new(&Model::build(0, classifier)?, &recipe)?;
    let mut trainer = Trainer::new(step, &Options::default())?;
    trainer.fit(Fit::new(&data, 8).validating(&validation).observing(|event, history| {
        if let Event::Finished(results) = event {
            println!("epoch {}: {results}", history.epochs().len());
        }
        Ok(())
    }))?;
    trainer.trained()
}

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).unwrap_or("digits.pdir".into());
    text::save(&train()?, path.as_ref())?;
    println!("wrote {}", path.display());
    Ok(())
}

/// The last bits of the weights differ between CPUs, so this compares answers.
#[test]
fn it_gives_the_stored_model() -> Result<()> {
    let stored = text::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/digits.pdir").as_ref())?;
    let unseen = drawings(1000, &mut Rng::with_seed(1))?;
    let [(_, images), (_, labels)] = unseen.arrays() else { unreachable!() };
    let read = |model: &ir::Program| -> Result<Tensor> {
        Ok(ir::Interpreter::new(model).run([("images", images.clone())])?.remove(0))
    };
    let agreement =
        |a: &Tensor, b: &Tensor| a.scalars().zip(b.scalars()).filter(|(a, b)| a == b).count();
    let before = read(&stored)?;
    let now = read(&train()?)?;
    assert!(agreement(&before, &now) >= 990);
    assert!(agreement(&now, labels) >= 900);
    Ok(())
}
