//! What the user chooses about a step.

use pdc_format::ragged::{levels, offsets_name};
use pdc_ir::{Program, Result};

use crate::optimiser::setting::refusal;
use crate::{Loss, Optimiser};

/// What the same model and recipe mean. A run keeps the rules that it began with, which its
/// checkpoints record as their version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rules {
    /// Those of pdc 0.1. Every float initializer of rank 1 or more trains as the file has it,
    /// batch-norm statistics aside. The model has one form, the loss takes the output as it is, each
    /// worker's sums are its own, and only a lazy optimiser updates a table by row.
    V1,
    /// Those that the rest of this crate describes.
    #[default]
    V2,
}

/// How to train a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recipe {
    /// What to minimise.
    pub loss: Loss,
    /// How gradients change the parameters.
    pub optimiser: Optimiser,
    /// The output that the loss is of. By default it is the first.
    pub output: Option<String>,
    /// The name of the input that the step adds for the label. By default it is `label`.
    pub label: String,
    /// Patterns for the initializers that train, where `*` stands for any text. With none, the
    /// model's parameters train, and its buffers and tables do not.
    pub train: Vec<String>,
    /// Patterns for initializers that do not train, whatever `train` says.
    pub freeze: Vec<String>,
    /// With the step counter, this decides every random number in a step.
    pub seed: u64,
    /// Whether the backward pass computes activations again rather than keep them all.
    pub recompute: bool,
    /// How many workers divide each batch between them. By default there is one.
    pub workers: usize,
    /// Gradients travel between workers in buckets, each of which sets off once it has this much.
    pub bucket_bytes: usize,
    /// Patterns for the parameters that become [tables](crate::Table) if there are several workers.
    pub shard: Vec<String>,
    /// Resuming a run sets these to its own.
    pub rules: Rules,
}

impl Recipe {
    /// The usual [size of a bucket](Self::bucket_bytes).
    pub const BUCKET_BYTES: usize = 2 << 20;

    /// A recipe that trains all parameters on the model's first output.
    pub fn new(loss: Loss, optimiser: Optimiser) -> Recipe {
        Recipe {
            loss,
            optimiser,
            output: None,
            label: "label".into(),
            train: Vec::new(),
            freeze: Vec::new(),
            seed: 0,
            recompute: false,
            workers: 1,
            bucket_bytes: Recipe::BUCKET_BYTES,
            shard: Vec::new(),
            rules: Rules::default(),
        }
    }

    /// Attaches the loss to this output.
    pub fn with_output(self, output: &str) -> Recipe {
        Recipe { output: Some(output.into()), ..self }
    }

    /// Names the label input.
    pub fn with_label(self, label: &str) -> Recipe {
        Recipe { label: label.into(), ..self }
    }

    /// Trains only the initializers that match this pattern, or another given so.
    pub fn training(mut self, pattern: &str) -> Recipe {
        self.train.push(pattern.into());
        self
    }

    /// Keeps the initializers that match this pattern as they are.
    pub fn freezing(mut self, pattern: &str) -> Recipe {
        self.freeze.push(pattern.into());
        self
    }

    /// Sets the seed of dropout and other random ops.
    pub fn with_seed(self, seed: u64) -> Recipe {
        Recipe { seed, ..self }
    }

    /// Trades time for memory, or not.
    pub fn with_recompute(self, recompute: bool) -> Recipe {
        Recipe { recompute, ..self }
    }

    /// Divides each batch between so many workers.
    pub fn with_workers(self, workers: usize) -> Recipe {
        Recipe { workers, ..self }
    }

    /// Divides the rows of the parameters that match this pattern between the workers.
    pub fn sharding(mut self, pattern: &str) -> Recipe {
        self.shard.push(pattern.into());
        self
    }

    /// The inputs that a step of this model adds for the label: it, and its offsets if it is ragged.
    pub fn label_inputs(&self, model: &Program) -> Result<Vec<String>> {
        if self.loss == Loss::Output {
            return Ok(Vec::new());
        }
        let levels = self.loss.label_levels(self.scored(model)?.1.len());
        let offsets = (0..levels).map(|level| offsets_name(&self.label, level));
        Ok([self.label.clone()].into_iter().chain(offsets).collect())
    }

    /// The position of the output that the loss is of, and those of its offsets.
    pub(super) fn scored(&self, model: &Program) -> Result<(usize, Vec<usize>)> {
        let names = model.outputs();
        let is_chosen = |name| self.output.as_ref().is_none_or(|chosen| chosen == name);
        let output = names.iter().position(is_chosen).ok_or_else(|| {
            let chosen = self.output.as_deref().unwrap_or_default();
            refusal(format!("the model has no output {chosen:?}: its outputs are {names:?}"))
        })?;
        let typed = names.iter().zip(model.graph().types(model.graph().outputs()));
        let mut offsets = levels(typed.map(|(name, ty)| (name.as_str(), ty.dtype, ty.rank())));
        Ok((output, offsets.swap_remove(output)))
    }

    /// Whether a step updates just the rows that it looks up of a table.
    pub(super) fn updates_rows(&self) -> bool {
        let Optimiser { lazy, dense, weight_decay, .. } = self.optimiser;
        !dense && (lazy || (self.may_update_rows() && weight_decay == 0.0))
    }

    /// Whether it does so with some value of the settings that a resumed run may change.
    pub(super) fn may_update_rows(&self) -> bool {
        self.optimiser.lazy || (self.rules != Rules::V1 && self.optimiser.rule.rests())
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.workers == 0 {
            return Err(refusal("training needs at least one worker"));
        }
        self.optimiser.check()
    }
}
