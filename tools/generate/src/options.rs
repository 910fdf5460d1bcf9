//! The choices of one sequence.

use crate::{Error, Result, Sampling};

/// How a sequence chooses its tokens, and when it ends.
/// [`LanguageModel::options`](crate::LanguageModel::options) gives the model's own.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// How each token is drawn.
    pub sampling: Sampling,
    /// The seed of those draws.
    pub seed: u64,
    /// The most tokens to add.
    pub max_tokens: Option<usize>,
    /// The tokens that end the sequence.
    pub end_tokens: Vec<u32>,
    /// The text ends just before the first of these strings.
    pub stops: Vec<String>,
}

impl Options {
    /// Fails if an option is out of its range, as starting a sequence would.
    pub fn validate(&self) -> Result<()> {
        if self.stops.iter().any(String::is_empty) {
            return Err(Error::Option("a stop string must not be empty".into()));
        }
        self.sampling.validate()
    }
}
