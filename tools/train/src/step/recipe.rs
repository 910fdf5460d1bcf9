//! What the user chooses about a step.

use crate::{Loss, Optimiser};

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
    /// float initializers of rank 1 or more train, batch-norm statistics aside.
    pub train: Vec<String>,
    /// Patterns for initializers that do not train, whatever `train` says.
    pub freeze: Vec<String>,
    /// With the step counter, this decides every random number in a step.
    pub seed: u64,
    /// Whether the backward pass computes activations again rather than keep them all.
    pub recompute: bool,
}

impl Recipe {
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
}
