//! Learns a vector for each word by telling words that occur together from random pairs.
//!
//! The batches come from an iterator, and a step updates only the rows of the words in its batch.
//!
//! ```sh
//! cargo run --release --example word_embeddings
//! ```

use fastrand::Rng;
use pdc_compiler::ir::{DType, Dim, Tensor, Type};
use pdc_compiler::tensors::Named;
use pdc_compiler::train::{Fit, Loss, Model, Optimiser, Recipe, Step, Trainer};
use pdc_compiler::{Options, Result, Source, runtime};

const TOPICS: [[&str; 4]; 4] = [
    ["cat", "dog", "horse", "sheep"],
    ["red", "green", "blue", "yellow"],
    ["bread", "cheese", "apple", "soup"],
    ["train", "bus", "ship", "tram"],
];
const WORDS: &[&str] = TOPICS.as_flattened();
const BATCH: usize = 16;

/// Pairs of words. Every other one is from a sentence, which keeps to a topic, and has the label 1.
fn batch(rng: &mut Rng) -> Result<Named> {
    let mut words = Vec::new();
    let mut others = Vec::new();
    let mut labels = Vec::new();
    for is_real in [true, false].repeat(BATCH / 2) {
        let word = rng.usize(..WORDS.len());
        let per_topic = TOPICS[0].len();
        let topic = word - word % per_topic;
        let candidates = if is_real { topic..topic + per_topic } else { 0..WORDS.len() };
        words.push(word as i64);
        others.push(rng.usize(candidates) as i64);
        labels.push(f32::from(is_real));
    }
    Ok(vec![
        ("word".into(), Tensor::vector(&words)),
        ("other".into(), Tensor::vector(&others)),
        ("label".into(), Tensor::new(&[BATCH, 1], &labels)?),
    ])
}

fn train() -> Result<runtime::Model> {
    let model = Model::build(0, |net| {
        let [word, other] = ["word", "other"].map(|name| {
            let ids = net.input(name, Type::new(DType::I64, [Dim::named("batch")]))?;
            net.embedding("words", ids, WORDS.len(), 8)
        });
        let similarity = net.cosine_similarity(word?, other?)?;
        let logit = net.mul_scalar(similarity, 3.0)?;
        net.output("logit", logit)
    })?;
    let recipe = Recipe::new(Loss::SigmoidCrossEntropy, Optimiser::adam(0.05));
    let mut trainer = Trainer::new(Step::new(&model, &recipe)?, &Options::default())?;

    let epoch = |number: u64| {
        let mut rng = Rng::with_seed(number);
        (0..200).map(move |_| batch(&mut rng))
    };
    trainer.fit(Fit::new(&epoch, 3))?;

    Source::new(trainer.trained()?, &Options::default())?.compile()?.model()
}

/// The three words that are nearest to the one with this id.
fn neighbours(model: &runtime::Model, id: usize) -> Result<Vec<&'static str>> {
    let word = runtime::Tensor::new([WORDS.len()], [id as i64; WORDS.len()])?;
    let all = runtime::Tensor::new([WORDS.len()], Vec::from_iter(0..WORDS.len() as i64))?;
    let outputs = model.run([("word", word.view()), ("other", all.view())])?;
    let mut ranked: Vec<_> = outputs.get::<f32>("logit")?.iter().zip(WORDS).collect();
    ranked.remove(id);
    ranked.sort_by(|a, b| b.0.total_cmp(a.0));
    Ok(ranked[..3].iter().map(|(_, word)| **word).collect())
}

fn main() -> Result<()> {
    let model = train()?;
    for (id, word) in WORDS.iter().enumerate().step_by(5) {
        println!("{word} is near {}", neighbours(&model, id)?.join(", "));
    }
    Ok(())
}

#[test]
fn each_word_is_nearest_to_those_of_its_topic() -> Result<()> {
    let model = train()?;
    for id in 0..WORDS.len() {
        assert!(neighbours(&model, id)?.iter().all(|word| TOPICS[id / 4].contains(word)));
    }
    Ok(())
}
