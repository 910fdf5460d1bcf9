//! Compiles a language model's folder with int8 weights, and continues a text with it.
//!
//! ```sh
//! python examples/generate/export.py distilgpt2
//! cargo run --release --example generate -- distilgpt2 "The history of compilers"
//! ```

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use pdc_compiler::generate::{LanguageModel, Prompt};
use pdc_compiler::{Options, Source, WeightFormat};

/// Continues a text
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
    #[arg(long, default_value_t = 20)]
    top: usize,
    /// The seed of those draws
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn generate(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let source =
        Source::load(&arguments.folder, &Options::default().with_weights(WeightFormat::Int8))?;
    let model = LanguageModel::new(source.compile()?.model()?)?;

    let mut options = model.options();
    options.max_tokens = Some(arguments.tokens);
    options.sampling.temperature = 1.0;
    options.sampling.top_k = arguments.top;
    options.seed = arguments.seed;
    let mut sequence = model.start(Prompt::Text(&arguments.prompt), &options)?;

    let mut out = io::stdout();
    write!(out, "{}", arguments.prompt)?;
    while sequence.end().is_none() {
        write!(out, "{}", sequence.step()?)?;
        out.flush()?;
    }
    Ok(writeln!(out)?)
}

fn main() -> ExitCode {
    let outcome = generate(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
