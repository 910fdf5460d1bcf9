//! `pdc train`

mod data;
mod job;
#[cfg(feature = "mpi")]
mod over_mpi;
mod progress;
mod recipe;
mod timeline;
mod workers;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use clap::Args;
use pdc_driver::Result;
use pdc_train::Checkpoints;

use crate::console;
use crate::destinations::Destinations;
use crate::flags::{Compiling, Resources};

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle or .pdir model
    model: PathBuf,
    /// The trained model to write: a .pdc artifact, or a .pdir with its weights beside it
    #[arg(short, long, value_name = "FILE", value_parser = parse_model_name)]
    output: PathBuf,
    /// The examples: a .npz or .safetensors file, or NAME=FILE.npy for one mapped array
    #[arg(long, value_name = "[NAME=]FILE", required = true)]
    data: Vec<String>,
    /// Examples to measure the model on after each epoch, given likewise
    #[arg(long, value_name = "[NAME=]FILE")]
    validation: Vec<String>,
    /// How many examples a step takes, over all workers. The last of an epoch takes what is left
    #[arg(long, value_name = "N", default_value = "32")]
    batch: NonZeroUsize,
    /// How many times to go through the data, counting those before --resume
    #[arg(long, value_name = "N", default_value_t = 1)]
    epochs: u64,
    /// The seed of the shuffle and of random operators
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Take the examples in the order that they are stored in
    #[arg(long)]
    no_shuffle: bool,
    /// Draw the loss by step
    #[arg(long, value_name = "FILE.svg", value_parser = parse_curve_name)]
    curve: Option<PathBuf>,
    /// Write a Chrome trace of the last steps, with the kernels and exchanges of the very last
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Write the untrained step itself, as a .pdc that the runtime alone can train, or a .pdir
    #[arg(long, value_name = "FILE", value_parser = parse_model_name)]
    save_step: Option<PathBuf>,
    #[command(flatten)]
    objective: recipe::Objective,
    #[command(flatten)]
    optimising: recipe::Optimising,
    #[command(flatten)]
    saving: Saving,
    #[command(flatten)]
    distributing: workers::Distributing,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    compiling: Compiling,
}

#[derive(Args)]
#[command(next_help_heading = "Checkpoints")]
struct Saving {
    /// Save the run in this folder as it goes
    #[arg(long, value_name = "DIR")]
    checkpoints: Option<PathBuf>,
    /// Save every so many steps [default: after each epoch]
    #[arg(long, value_name = "STEPS", requires = "checkpoints")]
    checkpoint_every: Option<NonZeroU64>,
    /// How many checkpoints to keep
    #[arg(long, value_name = "N", requires = "checkpoints")]
    #[arg(default_value_t = Checkpoints::DEFAULT_KEEP)]
    keep: NonZeroUsize,
    /// Go on from the latest checkpoint, or from the beginning if there is none
    #[arg(long, requires = "checkpoints")]
    resume: bool,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        workers::launch(self)
    }

    /// A mistake in a file's name shows before the training, and not after it.
    fn check_destinations(&self) -> Result<()> {
        let models = [&self.output].into_iter().chain(&self.save_step);
        let (texts, artifacts): (Vec<_>, Vec<_>) = models.partition(|it| has_extension(it, "pdir"));
        let data = self.data.iter().chain(&self.validation).map(|it| data::split(it).1.into());
        Destinations::default()
            .models(texts)
            .files(artifacts.into_iter().chain(&self.curve).chain(&self.trace))
            .checkpoints(self.saving.checkpoints.as_deref())
            .check(&self.model, &data.collect::<Vec<PathBuf>>())
    }
}

impl Saving {
    fn open(&self) -> Result<Option<Checkpoints>> {
        let Some(folder) = &self.checkpoints else { return Ok(None) };
        let open = if self.resume { Checkpoints::resume } else { Checkpoints::create };
        let mut checkpoints = open(folder)?.keep(self.keep);
        if let Some(steps) = self.checkpoint_every {
            checkpoints = checkpoints.every(steps);
        }
        if self.resume && checkpoints.latest()?.is_none() {
            let folder = folder.display();
            console::remark(
                "note",
                format!("{folder} has no checkpoint: starting from the beginning"),
            );
        }
        Ok(Some(checkpoints))
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

fn parse_model_name(text: &str) -> Result<PathBuf, &'static str> {
    let is_known = ["pdc", "pdir"].iter().any(|it| has_extension(text.as_ref(), it));
    is_known.then(|| text.into()).ok_or("the name must end in .pdc or .pdir")
}

fn parse_curve_name(text: &str) -> Result<PathBuf, &'static str> {
    has_extension(text.as_ref(), "svg").then(|| text.into()).ok_or("the name must end in .svg")
}
