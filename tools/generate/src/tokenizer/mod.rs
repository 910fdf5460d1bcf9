//! Between text and tokens, by way of the `tokenizers` crate.

mod stream;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokenizers::EncodeOptions;

use crate::{Error, Result};
pub(crate) use stream::TextStream;
pub(crate) use vocabulary::Vocabulary;

/// Building the whole tokenizer takes about as long as this many excerpts.
const MOST_EXCERPTS: usize = 20;
/// Or as one excerpt for a text of this many bytes.
const LONGEST_EXCERPTED: usize = 1 << 14;

/// It parts the letters of a special token, and shows as nothing.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// A model's tokenizer.
///
/// The tables of a whole BPE vocabulary take longer to build than a small model takes to load and
/// answer. So the first texts are each encoded with an *excerpt*: only the tokens that are part of
/// that text. No other token could have taken part in a merge, so the result is the same.
pub struct Tokenizer {
    pub(crate) vocabulary: Vocabulary,
    /// It lacks the tokens that merges make.
    base: tokenizers::Tokenizer,
    whole: OnceLock<Result<tokenizers::Tokenizer, String>>,
    /// How many it has encoded.
    texts: AtomicUsize,
}

impl Tokenizer {
    /// Takes the contents of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Tokenizer> {
        Tokenizer::new(Vocabulary::parse(json).map_err(failure)?)
    }

    pub(crate) fn new(vocabulary: Vocabulary) -> Result<Tokenizer> {
        let base = vocabulary.base().map_err(failure)?;
        Ok(Tokenizer { vocabulary, base, whole: OnceLock::new(), texts: AtomicUsize::new(0) })
    }

    /// The tokens of a text, with any that the tokenizer puts around every text, such as a start
    /// token. The text of a special token becomes that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::default()).map_err(failure)
    }

    /// Like [`encode`](Self::encode), with nothing put around the text.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::no_specials()).map_err(failure)
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> tokenizers::Result<Vec<u32>> {
        let options = options.without_padding().without_truncation();
        let encode = |tokenizer: &tokenizers::Tokenizer| -> tokenizers::Result<Vec<u32>> {
            Ok(tokenizer.encode(text, &options).wait()?[0].ids().to_vec())
        };
        if self.vocabulary.is_all_in_base() {
            return encode(&self.base);
        }
        if text.len() > LONGEST_EXCERPTED || self.texts.fetch_add(1, Relaxed) >= MOST_EXCERPTS {
            let build = || self.vocabulary.excerpt(|_| true).map_err(|cause| cause.to_string());
            return encode(self.whole.get_or_init(build).as_ref().map_err(String::as_str)?);
        }
        // With no merges, the tokens spell the text as the vocabulary does: normalised, and in its alphabet.
        let letters = encode(&self.base)?;
        let spelt: String = letters.iter().map(|&id| self.vocabulary.spelling(id)).collect();
        encode(&self.vocabulary.excerpt(|token| spelt.contains(token))?)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let mut stream = TextStream::default();
        tokens.iter().map(|&token| stream.push(self, token)).collect()
    }

    /// Breaks up any special token that a text spells, so that it is encoded as ordinary text.
    pub(crate) fn without_special_tokens<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let spellings = self.vocabulary.special_spellings();
        let spelt = Vec::from_iter(spellings.filter(|&token| text.contains(token)));
        if spelt.is_empty() {
            return text.into();
        }
        let mut broken = String::new();
        for (at, letter) in text.char_indices() {
            match spelt.iter().find(|&token| text[at..].starts_with(token)) {
                None => broken.push(letter),
                Some(token) if token.len() == letter.len_utf8() => broken.push(ZERO_WIDTH_SPACE),
                Some(_) => broken.extend([letter, ZERO_WIDTH_SPACE]),
            }
        }
        broken.into()
    }
}

fn failure(cause: tokenizers::Error) -> Error {
    Error::Tokenizer(cause.to_string())
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}
