//! From text to tokens.

use std::path::Path;

use tokenizers::Tokenizer;

use crate::Error;

/// The longest text that all-MiniLM-L6-v2 is meant for.
pub const MAX_TOKENS: usize = 256;

/// The ids of one sentence, with the marks at either end.
pub type Tokens = Vec<i64>;

/// A model's own tokenizer.
pub struct Vocabulary(Tokenizer);

impl Vocabulary {
    /// Reads a `tokenizer.json`.
    pub fn load(path: &Path) -> Result<Vocabulary, Error> {
        let unreadable = |cause| format!("cannot read {}: {cause}", path.display()).into();
        let mut tokenizer =
            Tokenizer::from_file(path).map_err(|cause| Error::Tokenizer(unreadable(cause)))?;
        // The file asks for every text to be cut or padded to one length.
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::Tokenizer)?;
        Ok(Vocabulary(tokenizer))
    }

    /// The tokens of a text, unless there are over [`MAX_TOKENS`].
    pub fn tokens(&self, text: &str) -> Result<Tokens, Error> {
        let encoding = self.0.encode_fast(text, true).map_err(Error::Tokenizer)?;
        if encoding.len() > MAX_TOKENS {
            return Err(Error::TooLong(encoding.len()));
        }
        Ok(encoding.get_ids().iter().copied().map(i64::from).collect())
    }
}
