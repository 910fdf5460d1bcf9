//! What a job reads and writes, and whom it tells of its progress.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use pdc_driver::{Options, Result};
use pdc_ir::DType;

use crate::{Event, History};

/// All that a [`Job`](super::Job) needs besides its model and its recipe.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The file that the model came from, which errors and the curve name.
    pub model: PathBuf,
    /// The options that it was imported with, and is to be compiled with.
    pub options: Options,
    /// The examples to train on.
    pub data: Vec<DataFile>,
    /// The examples to measure the model on after each epoch, if any.
    pub validation: Vec<DataFile>,
    /// How many examples a step takes, over all workers.
    pub batch: NonZeroUsize,
    /// How many times to go through the data, counting those of a run that is resumed.
    pub epochs: u64,
    /// Whether each epoch has an order of its own, which follows from the recipe's seed.
    pub shuffle: bool,
    /// Where the trained model goes: as text if the name ends in `.pdir`, or else compiled.
    pub output: PathBuf,
    /// Where the loss curve goes.
    pub curve: Option<PathBuf>,
    /// Where a trace of the last steps goes.
    pub trace: Option<PathBuf>,
    /// Where and how often the run is saved.
    pub checkpoints: Option<CheckpointSettings>,
}

/// A file of examples.
#[derive(Clone, Debug)]
pub struct DataFile {
    /// The name for its one array, which is then mapped. With none, the file has named arrays.
    pub name: Option<String>,
    /// Where it is.
    pub path: PathBuf,
}

/// What a job opens its [`Checkpoints`](crate::Checkpoints) with.
#[derive(Clone, Debug)]
pub struct CheckpointSettings {
    /// The folder that holds them.
    pub folder: PathBuf,
    /// The steps from one to the next. With none, there is one after each epoch.
    pub every: Option<NonZeroU64>,
    /// How many to keep.
    pub keep: NonZeroUsize,
    /// Whether to go on from the latest, if there is one.
    pub resume: bool,
}

/// Shows the user what worker 0 has to say.
pub trait Reporter {
    /// Shows a remark that is no error.
    fn note(&self, text: &str);

    /// Says that the `f64` array for an input is rounded to `dtype`.
    fn note_rounding(&self, input: &str, dtype: DType);

    /// An observer for a run that starts now, with so many `batches` in each of its `epochs`.
    fn observer(&self, epochs: u64, batches: u64) -> impl FnMut(Event, &History) -> Result<()>;
}
