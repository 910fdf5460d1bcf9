//! GPT-2's byte-pair encoding, from a Hugging Face `tokenizer.json`.

use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use serde::Deserialize;

const CONTRACTIONS: [&str; 7] = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"];

#[derive(Deserialize)]
struct File {
    model: Vocabulary,
}

#[derive(Deserialize)]
struct Vocabulary {
    vocab: HashMap<String, usize>,
    /// Two tokens with a space between them, in the order in which they are to be joined.
    merges: Vec<String>,
}

pub struct Tokenizer {
    pub end_of_text: usize,
    /// The token of each byte.
    singles: Vec<usize>,
    /// For two tokens that may be joined, the rank of that merge and the token that it gives.
    merges: HashMap<[usize; 2], (usize, usize)>,
    bytes: HashMap<usize, Vec<u8>>,
}

/// The character that spells each byte in the vocabulary: itself if it is visible in Latin-1, and
/// otherwise the next from U+0100 on.
fn alphabet() -> Vec<char> {
    let mut spare = '\u{100}'..;
    let spell = |byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte)),
        _ => spare.next(),
    };
    (0..=u8::MAX).filter_map(spell).collect()
}

impl Tokenizer {
    pub fn load(path: &Path) -> Result<Tokenizer, String> {
        let read = || Tokenizer::new(serde_json::from_slice::<File>(&fs::read(path)?)?.model);
        read().map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    fn new(Vocabulary { vocab, merges }: Vocabulary) -> Result<Tokenizer, Box<dyn Error>> {
        let token =
            |text: &str| vocab.get(text).copied().ok_or_else(|| format!("it lacks {text:?}"));
        let mut ranked = HashMap::new();
        for (rank, merge) in merges.iter().enumerate() {
            let (left, right) = merge.split_once(' ').ok_or("a merge has only one part")?;
            ranked.insert([token(left)?, token(right)?], (rank, token(&[left, right].concat())?));
        }
        let byte_of: HashMap<char, u8> = alphabet().into_iter().zip(0..=u8::MAX).collect();
        let bytes = |text: &str| text.chars().filter_map(|it| byte_of.get(&it).copied()).collect();
        Ok(Tokenizer {
            end_of_text: token("<|endoftext|>")?,
            singles: alphabet()
                .iter()
                .map(|it| token(&it.to_string()))
                .collect::<Result<_, _>>()?,
            merges: ranked,
            bytes: vocab.iter().map(|(text, &token)| (token, bytes(text))).collect(),
        })
    }

    /// The text of a token, which may be only a part of a character.
    pub fn bytes(&self, token: usize) -> Option<&[u8]> {
        self.bytes.get(&token).map(Vec::as_slice)
    }

    pub fn encode(&self, mut text: &str) -> Vec<usize> {
        let mut tokens = Vec::new();
        while !text.is_empty() {
            let (word, rest) = text.split_at(first_word(text));
            tokens.extend(self.encode_word(word));
            text = rest;
        }
        tokens
    }

    fn encode_word(&self, word: &str) -> Vec<usize> {
        let mut tokens: Vec<usize> = word.bytes().map(|byte| self.singles[byte as usize]).collect();
        loop {
            let merges = tokens
                .windows(2)
                .enumerate()
                .filter_map(|(at, pair)| Some((*self.merges.get(pair)?, at)));
            let Some(((_, joined), at)) = merges.min() else { return tokens };
            tokens.splice(at..at + 2, [joined]);
        }
    }
}

/// The length of the first word, which no token reaches beyond: a contraction, white space, or a
/// run of letters, digits or signs with one space before it.
fn first_word(text: &str) -> usize {
    if let Some(contraction) = CONTRACTIONS.iter().find(|&it| text.starts_with(it)) {
        return contraction.len();
    }
    let class = |it: char| (it.is_alphabetic(), it.is_numeric(), it.is_whitespace());
    let body = text.strip_prefix(' ').unwrap_or(text);
    if let Some(first) = body.chars().next().filter(|it| !it.is_whitespace()) {
        return text.len() - body.trim_start_matches(|it| class(it) == class(first)).len();
    }
    let spaces = &text[..text.len() - text.trim_start().len()];
    match spaces.char_indices().next_back() {
        // The last one is left for the next word.
        Some((last @ 1.., _)) if spaces != text => last,
        _ => spaces.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_then_merged_by_rank() {
        let merges = ["b c", "a b", "Ġ a", "Ġa bc", "Ġ Ġ", "' s", "c 1"];
        let joined = merges.iter().map(|merge| merge.replace(' ', ""));
        let singles = alphabet().into_iter().map(String::from);
        let vocab = singles.chain(joined).chain(["<|endoftext|>".into()]).zip(0..).collect();
        let tokenizer =
            Tokenizer::new(Vocabulary { vocab, merges: merges.map(String::from).into() }).unwrap();

        let tokens = tokenizer.encode("abc   abc's c1\né  ");
        let pieces: Vec<&[u8]> = tokens.iter().map(|&it| tokenizer.bytes(it).unwrap()).collect();
        assert_eq!(pieces.join(&b'|'), b"a|bc|  | abc|'s| |c|1|\n|\xc3|\xa9|  ");
    }
}
