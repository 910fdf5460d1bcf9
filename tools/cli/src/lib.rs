//! The `pdc` command. It is a library so that more than one executable can offer it, each with a
//! call of [`main`].

mod bench;
mod check;
mod compile;
mod console;
mod destinations;
mod dump;
mod examples;
mod fault;
mod flags;
mod generate;
mod grad;
mod inputs;
mod inspect;
mod interruptible;
#[cfg(unix)]
mod interrupts;
mod mapped;
mod products;
mod progress;
mod rewriting;
mod run;
mod status;
mod summary;
mod train;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use pdc_driver::Result;

use status::Status;

/// Compiles tensor programs to native code, and runs them.
#[derive(Parser)]
#[command(name = "pdc", version, after_help = EXIT_STATUSES)]
enum Command {
    /// Compile a model to a .pdc artifact
    #[command(after_help = examples::COMPILE)]
    Compile(compile::Arguments),
    /// Run a model once
    #[command(after_help = examples::RUN)]
    Run(run::Arguments),
    /// Generate text with a language model
    #[command(after_help = examples::GENERATE)]
    Generate(Box<generate::Arguments>),
    /// Time a model
    #[command(after_help = examples::BENCH)]
    Bench(bench::Arguments),
    /// Show a model at any stage of compilation
    #[command(after_help = examples::DUMP)]
    Dump(dump::Arguments),
    /// Show a model's signature, kernels and memory use
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::Arguments),
    /// Run ONNX test-data folders, and name the stage that changes a result
    #[command(after_help = examples::CHECK)]
    Check(check::Arguments),
    /// Write a model that also gives the gradients of a scalar output
    #[command(after_help = examples::GRAD)]
    Grad(grad::Arguments),
    /// Train a model on arrays of examples
    #[command(after_help = examples::TRAIN)]
    Train(Box<train::Arguments>),
    /// Print a script that makes a shell complete pdc's commands and flags
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: Shell },
}

const EXIT_STATUSES: &str =
    "Exit status: 0 done, 1 bad or unsupported input, 2 wrong usage, 3 a fault in pdc.";

impl Command {
    fn execute(self) -> Result<Status> {
        match self {
            Command::Compile(arguments) => arguments.execute()?,
            Command::Run(arguments) => arguments.execute()?,
            Command::Generate(arguments) => arguments.execute()?,
            Command::Bench(arguments) => arguments.execute()?,
            Command::Dump(arguments) => arguments.execute()?,
            Command::Inspect(arguments) => arguments.execute()?,
            Command::Grad(arguments) => arguments.execute()?,
            Command::Train(arguments) => arguments.execute()?,
            Command::Completions { shell } => console::print(completions(shell))?,
            Command::Check(arguments) => return arguments.execute(),
        }
        Ok(Status::Done)
    }
}

fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "pdc", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// Runs a command line, whose first word is the program's name, and returns the exit status.
///
/// Call it once, from a process that does nothing else. It sets the panic hook and signal handlers,
/// and ends the process itself after `--help`, a mistake in the flags, or the failure of an MPI job.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    fault::record_panics();
    #[cfg(target_os = "linux")]
    mapped::report_lost_pages();
    let status =
        fault::catching(|| Command::parse_from(arguments).execute()).unwrap_or_else(|error| {
            console::remark("error", &error);
            error.kind().into()
        });
    if status == Status::Fault {
        console::remark("note", "this is a fault in pdc, and not in what you gave it");
    }
    status as u8
}
