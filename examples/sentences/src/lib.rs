//! Sentence embeddings with MiniLM: text becomes tokens, and a batch of those becomes unit vectors.
//! The commands `similarity` and `serve` are built on it.

mod encoder;
mod vocabulary;

pub use encoder::Encoder;
pub use vocabulary::{MAX_TOKENS, Tokens, Vocabulary};

/// Why a sentence has no embedding.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The artifact cannot be loaded or run.
    #[error(transparent)]
    Model(#[from] pdc_runtime::Error),
    /// The artifact runs, but its output has this shape.
    #[error("the model must give a vector for each token, but its output has the shape {0:?}")]
    NoEncoder(Vec<usize>),
    /// The tokenizer cannot be loaded or run.
    #[error("{0}")]
    Tokenizer(tokenizers::Error),
    /// The text has this many tokens.
    #[error("the text has {0} tokens, and the limit is {MAX_TOKENS}")]
    TooLong(usize),
}
