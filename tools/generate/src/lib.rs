//! Text generation with language models that pdc has compiled. It needs the runtime, and no compiler.
//!
//! `pdc compile FOLDER -o model.pdc` makes the artifact, which holds the tokenizer and the settings.
//!
//! ```no_run
//! use pdc_generate::{LanguageModel, Message, Prompt};
//!
//! // SAFETY: pdc wrote the file, and nothing changes it while it is loaded.
//! let model = unsafe { LanguageModel::load("model.pdc") }?;
//! let question = [Message::user("What is the capital of France?")];
//! let mut answer = model.start(Prompt::Chat(&question), &model.options())?;
//! while answer.end().is_none() {
//!     print!("{}", answer.step()?);
//! }
//! # Ok::<(), pdc_generate::Error>(())
//! ```
//!
//! Each [`Sequence`] has its own cache. A batch is whichever sequences you give to
//! [`Sequence::step_together`], so they join and leave at any step, and get the tokens that they
//! would get alone. [`Sequence::restart`] keeps the cache for the next turn of a conversation.

mod chat;
mod continuation;
mod error;
mod metadata;
mod model;
mod options;
mod prompt;
mod sampling;
mod sequence;
mod settings;
mod signature;
mod step;
mod stops;
mod tokenizer;

pub use chat::Message;
pub use continuation::End;
pub use error::{Error, Result};
pub use metadata::{CacheLayout, Metadata};
pub use model::LanguageModel;
pub use options::Options;
pub use pdc_runtime as runtime;
pub use prompt::Prompt;
pub use sampling::Sampling;
pub use sequence::Sequence;
pub use settings::Settings;
pub use tokenizer::Tokenizer;
