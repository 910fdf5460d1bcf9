//! Continues a text with distilgpt2, whose weights are stored as int8 and whose key/value cache
//! stays in the session.
//!
//! ```sh
//! python examples/generate/export.py distilgpt2
//! cargo run --release --example generate -- distilgpt2 "The history of compilers"
//! ```

mod tokenizer;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use pdc_compiler::runtime::TensorView;
use pdc_compiler::{Options, Source, WeightFormat};
use tokenizer::Tokenizer;

/// Continues a text with distilgpt2
#[derive(Parser)]
struct Arguments {
    /// A folder with model.onnx and tokenizer.json
    folder: PathBuf,
    /// The text to continue
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 60)]
    tokens: usize,
    /// Draw each token from this many of the likeliest
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    top: u16,
    /// The seed of those draws
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Draws one of the `top` likeliest tokens, in proportion to its probability.
fn sample(logits: &[f32], top: usize, random: &mut fastrand::Rng) -> usize {
    let mut tokens: Vec<usize> = (0..logits.len()).collect();
    let top = top.min(tokens.len());
    tokens.select_nth_unstable_by(top - 1, |&a, &b| logits[b].total_cmp(&logits[a]));
    // The greatest of logits with Gumbel noise is a draw from their softmax.
    let noisy =
        tokens[..top].iter().map(|&token| (logits[token] - (-random.f32().ln()).ln(), token));
    noisy.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |(_, token)| token)
}

fn generate(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let tokenizer = Tokenizer::load(&arguments.folder.join("tokenizer.json"))?;
    let options =
        Options::default().with_weights(WeightFormat::Int8).with_state("present_*", "past_*");
    let model = Source::load(arguments.folder.join("model.onnx"), &options)?.compile()?.model()?;
    let mut session = model.session();

    let mut random = fastrand::Rng::with_seed(arguments.seed);
    let mut out = io::stdout();
    let mut unread = tokenizer.encode(&arguments.prompt);
    if unread.is_empty() {
        unread.push(tokenizer.end_of_text);
    }
    write!(out, "{}", arguments.prompt)?;
    let start = Instant::now();
    let mut written = 0;
    while written < arguments.tokens {
        // The first run reads the whole prompt, and each later one only the last token.
        let ids: Vec<i64> = unread.iter().map(|&token| token as i64).collect();
        let outputs = session.run([("input_ids", TensorView::new(&[1, ids.len()], &ids)?)])?;
        let token = sample(outputs.get("logits")?, arguments.top.into(), &mut random);
        if token == tokenizer.end_of_text {
            break;
        }
        out.write_all(tokenizer.bytes(token).ok_or("the tokenizer is not this model's")?)?;
        out.flush()?;
        (unread, written) = (vec![token], written + 1);
    }
    writeln!(out)?;
    eprintln!("{written} tokens in {:.2?}", start.elapsed());
    Ok(())
}

fn main() -> ExitCode {
    let outcome = generate(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
