//! Decoding tokens as they come, each at a constant cost, into whole characters.

use tokenizers::decoders::{Decode, Decoder};

use super::vocabulary::fallback_byte;
use super::{Tokenizer, failure};
use crate::Result;

/// Stands for a token that was only a byte, as the one before another.
const SOME_LETTER: &str = "a";

#[derive(Default)]
pub(crate) struct TextStream {
    /// The token before, which decides such things as whether the next keeps its leading space.
    previous: Option<String>,
    /// The start of a character.
    unfinished: Vec<u8>,
}

impl TextStream {
    /// A stream that continues a text, whose last token this is.
    pub fn after(tokenizer: &Tokenizer, token: u32) -> Result<TextStream> {
        let mut stream = TextStream::default();
        stream.bytes(tokenizer, token)?;
        Ok(stream)
    }

    /// The characters that a token completes. Bytes that can be part of none become U+FFFD.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<String> {
        let added = self.bytes(tokenizer, token)?;
        self.unfinished.extend(added);
        let tail = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let decided = self.unfinished.len() - if may_go_on { tail.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.unfinished[..decided]).into_owned();
        self.unfinished.drain(..decided);
        Ok(text)
    }

    /// The library's decoders give strings, so they cannot give part of a character.
    fn bytes(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<Vec<u8>> {
        let spelling = tokenizer.vocabulary.spelling(token);
        if spelling.is_empty() || tokenizer.vocabulary.is_special(token) {
            return Ok(Vec::new());
        }
        let decoder = tokenizer.base.get_decoder();
        if decoder.is_some_and(|it| has(it, |part| matches!(part, Decoder::ByteLevel(_)))) {
            let bytes = spelling.chars().map(byte_of_letter).collect::<Option<_>>();
            return Ok(bytes.unwrap_or_else(|| spelling.into()));
        }
        if decoder.is_some_and(|it| has(it, |part| matches!(part, Decoder::ByteFallback(_))))
            && let Some(byte) = fallback_byte(spelling)
        {
            self.previous = Some(SOME_LETTER.into());
            return Ok(vec![byte]);
        }
        let decode = |tokens: Vec<String>| match decoder {
            Some(decoder) => decoder.decode(tokens).map_err(failure),
            None => Ok(tokens.join(" ")),
        };
        let Some(previous) = self.previous.replace(spelling.into()) else {
            return Ok(decode(vec![spelling.into()])?.into());
        };
        let before = decode(vec![previous.clone()])?;
        let both = decode(vec![previous, spelling.into()])?;
        let shared = before.chars().zip(both.chars()).take_while(|(a, b)| a == b).count();
        Ok(String::from_iter(both.chars().skip(shared)).into())
    }
}

fn has(decoder: &Decoder, is_wanted: fn(&Decoder) -> bool) -> bool {
    match decoder {
        Decoder::Sequence(parts) => parts.iter().any(|part| has(part, is_wanted)),
        _ => is_wanted(decoder),
    }
}

/// A byte-level vocabulary spells a printable byte as itself, and the others, in order, from U+0100.
fn byte_of_letter(letter: char) -> Option<u8> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
    match u8::try_from(letter) {
        Ok(byte) => Some(byte).filter(is_printable),
        Err(_) => (0..=u8::MAX).filter(|byte| !is_printable(byte)).nth(letter as usize - 0x100),
    }
}
