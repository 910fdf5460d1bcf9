//! Everything that can go wrong in generating text.

use std::io;
use std::path::PathBuf;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a language model could not be loaded, or a sequence started or continued.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum Error {
    /// The artifact could not be loaded, or a run of it failed.
    #[error(transparent)]
    Runtime(#[from] pdc_runtime::Error),
    /// A file of the model's folder could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read { path: PathBuf, cause: io::Error },
    /// A file of the model's folder makes no sense.
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    File { path: PathBuf, cause: String },
    /// The artifact's tokenizer and settings are in a form that this release does not know.
    #[error("cannot read the artifact's tokenizer and settings: compile the model's folder again")]
    Metadata,
    /// The model does not take tokens and give logits.
    #[error(
        "the model does not map `tokens: i64[n]` to `logits: f32[vocabulary]`: compile the whole \
         folder of a language model, and not one file of it"
    )]
    NotLanguageModel,
    /// Text was given or asked for, and the model's folder had no tokenizer.
    #[error(
        "the model has no tokenizer: put its tokenizer.json in its folder, or give token ids in \
         place of text"
    )]
    NoTokenizer,
    /// The tokenizer could not encode or decode a text.
    #[error("the tokenizer failed: {0}")]
    Tokenizer(String),
    /// Messages were given, and the model's folder had no chat template.
    #[error(
        "the model has no chat template: give it a plain prompt, or put a chat_template.jinja in \
         its folder"
    )]
    NoTemplate,
    /// The chat template is faulty, or refuses these messages.
    #[error(
        "the model's chat template failed: {0}\nchange the messages or the template, or give a \
         plain prompt"
    )]
    Template(String),
    /// The prompt has no text, no message or no token.
    #[error("the prompt is empty: give at least one token of it")]
    EmptyPrompt,
    /// The prompt does not fit the model's context.
    #[error("the prompt has {tokens} tokens, and the model's context holds {context}: shorten it")]
    #[non_exhaustive]
    LongPrompt { tokens: usize, context: usize },
    /// A token is not in the model's vocabulary.
    #[error(
        "the model has no token {id}: give ids from its own tokenizer, which are below {vocabulary}"
    )]
    UnknownToken { id: i128, vocabulary: usize },
    /// The prompt is not of the kind that the model takes.
    #[error("{0}")]
    PromptKind(String),
    /// One of the [`Options`](crate::Options) is out of its range.
    #[error("{0}")]
    Option(String),
    /// The model's logits have a NaN or an infinity, or allow no token.
    #[error(
        "the model gave logits that are not finite: if it computes in 16 bits, use its 32-bit form"
    )]
    Logits,
}
