//! Ranks sentences by how near their meaning is to that of a query.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{iter, thread};

use clap::Parser;
use pdc_runtime::ThreadPool;
use pdc_sentences::{Encoder, Vocabulary};

/// Prints each sentence with its cosine similarity to the query, the nearest first.
#[derive(Parser)]
#[command(name = "similarity")]
struct Arguments {
    /// MiniLM, as `pdc compile --unpad attention_mask` wrote it
    artifact: PathBuf,
    /// Its tokenizer.json
    tokenizer: PathBuf,
    /// The text to compare the sentences with
    query: String,
    /// The sentences to rank
    #[arg(required = true)]
    sentences: Vec<String>,
}

fn rank(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let Arguments { artifact, tokenizer, query, sentences } = arguments;
    let pool = ThreadPool::new(thread::available_parallelism()?.get());
    // SAFETY: whoever runs the command chooses the file, as they would a program.
    let encoder = unsafe { Encoder::load(&artifact, &pool) }?;
    let vocabulary = Vocabulary::load(&tokenizer)?;

    let batch = iter::once(&query).chain(&sentences).map(|text| vocabulary.tokens(text));
    let vectors = encoder.embed(&batch.collect::<Result<Vec<_>, _>>()?)?;

    let cosine = |vector| iter::zip(&vectors[0], vector).map(|(a, b)| a * b).sum::<f32>();
    let mut ranking: Vec<_> = vectors[1..].iter().map(cosine).zip(sentences).collect();
    ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (similarity, sentence) in ranking {
        writeln!(io::stdout(), "{similarity:7.4}  {sentence}")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    match rank(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
