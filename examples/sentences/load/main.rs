//! Load tests of `serve`, for Linux. The README shows how to run them.

mod batching;
mod mischief;
mod sentences;
mod server;
mod soak;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

/// Starts the `serve` beside this program on loopback, and loads it with 32 clients.
#[derive(Parser)]
struct Arguments {
    /// MiniLM, compiled
    artifact: PathBuf,
    /// Its tokenizer.json
    tokenizer: PathBuf,
    #[command(subcommand)]
    test: Test,
    /// How long the load lasts
    #[arg(long, global = true, default_value_t = 60)]
    seconds: u64,
}

#[derive(Subcommand)]
enum Test {
    /// Check every answer and the memory, amid swaps and bad requests
    Soak {
        /// An artifact to swap with, whose answers differ
        other: PathBuf,
    },
    /// Compare the throughput with batching on and off
    Batching,
}

fn main() -> ExitCode {
    let Arguments { artifact, tokenizer, test, seconds } = Arguments::parse();
    let duration = Duration::from_secs(seconds);
    let has_passed = match test {
        Test::Soak { other } => soak::soak([&artifact, &other], &tokenizer, duration),
        Test::Batching => batching::compare(&artifact, &tokenizer, duration),
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
