//! The flags of `pdc train`, but for those of its recipe.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, value_parser};
use pdc_driver::{Options, Result};
use pdc_files::has_extension;
use pdc_train::job::{CheckpointSettings, DataFile, Settings};
use pdc_train::{Checkpoints, Recipe};

use super::recipe;
use crate::destinations::Destinations;
use crate::flags::{Compiling, Resources, parse_bytes};

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle or .pdir model
    pub(super) model: PathBuf,
    /// The trained model to write: a .pdc artifact, or a .pdir with its weights beside it
    #[arg(short, long, value_name = "FILE", value_parser = parse_model_name)]
    pub(super) output: PathBuf,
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
    pub(super) save_step: Option<PathBuf>,
    #[command(flatten)]
    objective: recipe::Objective,
    #[command(flatten)]
    optimising: recipe::Optimising,
    #[command(flatten)]
    saving: Saving,
    #[command(flatten)]
    pub(super) distributing: Distributing,
    #[command(flatten)]
    pub(super) resources: Resources,
    #[command(flatten)]
    pub(super) compiling: Compiling,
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

#[derive(Args)]
#[command(next_help_heading = "Workers")]
pub(super) struct Distributing {
    /// Divide each batch between so many workers in this process, each with its own cores or GPU
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pub replicas: u16,
    /// Divide the rows of the tables that match between the workers, where * is any text. The
    /// model's files are then mapped, and must not change during the run
    #[arg(long, value_name = "PATTERN")]
    shard: Vec<String>,
    /// Send gradients off whenever there are so many: 4096, 64K, 16M [default: 2M]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    bucket: Option<usize>,
    /// End the job if a worker keeps the others waiting this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Distributing {
    pub fn has_shards(&self) -> bool {
        !self.shard.is_empty()
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}

impl Arguments {
    pub(super) fn settings(&self, options: Options) -> Settings {
        let Saving { checkpoints, checkpoint_every, keep, resume } = &self.saving;
        let checkpoints = checkpoints.clone().map(|folder| CheckpointSettings {
            folder,
            every: *checkpoint_every,
            keep: *keep,
            resume: *resume,
        });
        Settings {
            model: self.model.clone(),
            options,
            data: self.data.iter().map(|it| data_file(it)).collect(),
            validation: self.validation.iter().map(|it| data_file(it)).collect(),
            batch: self.batch,
            epochs: self.epochs,
            shuffle: !self.no_shuffle,
            output: self.output.clone(),
            curve: self.curve.clone(),
            trace: self.trace.clone(),
            checkpoints,
        }
    }

    /// The recipe for a run of `epochs` that each have so many `batches`.
    pub(super) fn recipe(&self, workers: usize, epochs: u64, batches: u64) -> Result<Recipe> {
        let optimiser = self.optimising.optimiser(epochs, batches)?;
        let mut recipe = self.objective.recipe(optimiser, self.seed)?.with_workers(workers);
        recipe.shard.clone_from(&self.distributing.shard);
        recipe.bucket_bytes = self.distributing.bucket.unwrap_or(Recipe::BUCKET_BYTES);
        Ok(recipe)
    }

    /// A mistake in a file's name shows before the training, and not after it.
    pub(super) fn check_destinations(&self) -> Result<()> {
        let models = [&self.output].into_iter().chain(&self.save_step);
        let (texts, artifacts): (Vec<_>, Vec<_>) = models.partition(|it| has_extension(it, "pdir"));
        let data = self.data.iter().chain(&self.validation).map(|it| data_file(it).path);
        Destinations::default()
            .models(texts)
            .files(artifacts.into_iter().chain(&self.curve).chain(&self.trace))
            .checkpoints(self.saving.checkpoints.as_deref())
            .check(&self.model, &data.collect::<Vec<PathBuf>>())
    }
}

/// Takes `[NAME=]FILE` apart.
fn data_file(text: &str) -> DataFile {
    // A path may have an `=` too, as in `fold=1/train.npz`.
    match text.split_once('=').filter(|_| !Path::new(text).exists()) {
        Some((name, path)) => DataFile { name: Some(name.into()), path: path.into() },
        None => DataFile { name: None, path: text.into() },
    }
}

fn parse_model_name(text: &str) -> Result<PathBuf, &'static str> {
    let is_known = ["pdc", "pdir"].iter().any(|it| has_extension(text.as_ref(), it));
    is_known.then(|| text.into()).ok_or("the name must end in .pdc or .pdir")
}

fn parse_curve_name(text: &str) -> Result<PathBuf, &'static str> {
    has_extension(text.as_ref(), "svg").then(|| text.into()).ok_or("the name must end in .svg")
}
