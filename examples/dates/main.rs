//! Learns to write dates as `YYYY-MM-DD`, character by character, with no padding anywhere.
//!
//! A GRU reads the date in both directions, and another writes it while it attends to the first.
//! The trained model is one compiled program, with its beam search inside.
//!
//! ```sh
//! cargo run --release --example dates
//! ```

mod calendar;

use calendar::{Example, example};
use fastrand::Rng;
use pdc_compiler::ir::ragged::{BeamSearch, Direction, Ragged, offsets_name};
use pdc_compiler::ir::{self, DType, Dim, Op, Tensor, Type, Value};
use pdc_compiler::runtime::TensorView;
use pdc_compiler::tensors::Named;
use pdc_compiler::train::{Fit, Loss, Model, Network, Optimiser, Recipe, Step, Trainer, loss};
use pdc_compiler::{Options, Result, Source, runtime};

/// Tokens are ASCII codes, and this one starts and ends a text.
const END: char = '\n';
const TOKENS: usize = 128;
const WIDTH: usize = 48;
const HEADS: usize = 2;

fn text_input(net: &mut Network, name: &str, rows: &str) -> ir::Result<Ragged> {
    Ragged::input(net, name, Type::new(DType::I64, [Dim::named(rows)]), &[Dim::named("batch")])
}

fn by_heads(net: &mut Network, name: &str, x: &Ragged) -> ir::Result<Ragged> {
    let rows = net.linear(name, x.rows, WIDTH)?;
    let shape = [net.shape(rows)[0], HEADS.into(), (WIDTH / HEADS).into()];
    Ok(x.with_rows(net.reshape(rows, &shape)?))
}

/// The keys and the values of each written date.
fn encode(net: &mut Network) -> ir::Result<[Ragged; 2]> {
    let written = text_input(net, "written", "characters")?;
    let x = written.with_rows(net.embedding("characters", written.rows, TOKENS, WIDTH)?);
    let forward = net.gru("forward", &x, WIDTH, Direction::Forward)?;
    let backward = net.gru("backward", &x, WIDTH, Direction::Backward)?;
    let both = x.with_rows(net.concat(&[forward.rows, backward.rows], 1)?);
    Ok([by_heads(net, "keys", &both)?, by_heads(net, "values", &both)?])
}

/// The logits of the next token, from the writer's states for each date.
fn predict(net: &mut Network, states: &Ragged, [keys, values]: &[Ragged; 2]) -> ir::Result<Value> {
    let read = by_heads(net, "queries", states)?.attend(net, keys, values, 0.5)?;
    let read = net.flatten(read.rows)?;
    let both = net.concat(&[states.rows, read], 1)?;
    net.linear("logits", both, TOKENS)
}

/// In training the writer is given the right tokens, so all its steps attend at once.
fn teach(net: &mut Network) -> ir::Result<()> {
    let memory = encode(net)?;
    let before = text_input(net, "before", "targets")?;
    let next = text_input(net, "next", "targets")?;
    let x = before.with_rows(net.embedding("characters", before.rows, TOKENS, WIDTH)?);
    let states = net.gru("writer", &x, WIDTH, Direction::Forward)?;
    let logits = predict(net, &states, &memory)?;
    let next = before.align(net, &next)?;
    let losses = loss::softmax_cross_entropy(net, logits, next)?;
    let mean = loss::mean(net, losses)?;
    net.output("loss", mean)
}

/// The prefixes of one date are a sequence too, so they attend in the same way.
fn search(net: &mut Network) -> ir::Result<()> {
    let [keys, values] = encode(net)?;
    let batch = Dim::named("batch");
    let start = net.full(&Type::new(DType::I64, [batch]), END as i64)?;
    let zeros = net.full(&Type::new(DType::F32, [batch, WIDTH.into()]), 0)?;
    let search = BeamSearch::new(3, END as i64, 12).starting(&[zeros]);
    let search = search.capturing(&[keys.rows, values.rows, keys.offsets[0]]);
    let found = search.run(net, start, |net, prefixes| {
        let memory = [0, 1].map(|at| Ragged::new(prefixes.captured[at], [prefixes.captured[2]]));
        let x = net.embedding("characters", prefixes.tokens.rows, TOKENS, WIDTH)?;
        let states = net.gru_unit("writer", x, prefixes.states[0])?;
        let logits = predict(net, &prefixes.tokens.with_rows(states), &memory)?;
        Ok((net.apply(Op::LogSoftmax { axis: 1 }, &[logits])?, vec![states]))
    })?;
    found.tokens.output(net, "normal")
}

/// The tokens of some texts, and their offsets.
fn tokens(texts: impl Iterator<Item = String>) -> [Vec<i64>; 2] {
    let mut tokens = Vec::new();
    let mut offsets = vec![0];
    for text in texts {
        tokens.extend(text.bytes().map(i64::from));
        offsets.push(tokens.len() as i64);
    }
    [tokens, offsets]
}

fn batch(rng: &mut Rng) -> Named {
    let examples = Vec::from_iter((0..32).map(|_| example(rng, false)));
    let column = |name: &str, text: fn(&Example) -> String| {
        let [tokens, offsets] = tokens(examples.iter().map(text)).map(|it| Tensor::vector(&it));
        [(name.into(), tokens), (offsets_name(name, 0), offsets)]
    };
    [
        column("written", |it| it.written.clone()),
        column("before", |it| format!("{END}{}", it.normal)),
        column("next", |it| format!("{}{END}", it.normal)),
    ]
    .concat()
}

fn train() -> Result<runtime::Model> {
    let model = Model::build(0, |net| if net.is_training() { teach(net) } else { search(net) })?;
    let recipe = Recipe::new(Loss::Output, Optimiser::adam(0.005));
    let mut trainer = Trainer::new(Step::new(&model, &recipe)?, &Options::default())?;
    let epoch = |number: u64| {
        let mut rng = Rng::with_seed(number);
        (0..100).map(move |_| Ok(batch(&mut rng)))
    };
    trainer.fit(Fit::new(&epoch, 6))?;
    Source::new(trainer.trained()?, &Options::default())?.compile()?.model()
}

/// The best hypothesis for each date.
fn normalise(model: &runtime::Model, examples: &[Example]) -> Result<Vec<String>> {
    let [written, offsets] = tokens(examples.iter().map(|it| it.written.clone()));
    let shape = [written.len()];
    let offsets = [&offsets[..]];
    let outputs =
        model.run([("written", TensorView::new(&shape, &written)?.with_offsets(&offsets))])?;
    let tokens = outputs.get::<i64>("normal")?;
    let levels = outputs.offsets("normal")?;
    let text = |&best: &i64| {
        let [start, end] = [best, best + 1].map(|at| levels[1][at as usize] as usize);
        tokens[start..end]
            .iter()
            .map(|&it| char::from(it as u8))
            .take_while(|&it| it != END)
            .collect()
    };
    Ok(levels[0][..examples.len()].iter().map(text).collect())
}

/// Prints a few held-out dates, and gives the share of a thousand that come out exactly right.
fn trained_accuracy() -> Result<f64> {
    let mut rng = Rng::with_seed(u64::MAX);
    let unseen = Vec::from_iter((0..1000).map(|_| example(&mut rng, true)));
    let found = normalise(&train()?, &unseen)?;
    for (example, found) in unseen.iter().zip(&found).take(6) {
        println!("{:>28}  ->  {found}", example.written);
    }
    let right = unseen.iter().zip(&found).filter(|(example, found)| example.normal == **found);
    Ok(right.count() as f64 / unseen.len() as f64)
}

fn main() -> Result<()> {
    println!("{:.1}% of unseen dates are exactly right", 100.0 * trained_accuracy()?);
    Ok(())
}

#[test]
fn unseen_dates_are_normalised() {
    assert!(trained_accuracy().unwrap() >= 0.95);
}
