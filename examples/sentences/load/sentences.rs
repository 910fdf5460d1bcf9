//! Texts to send.

use std::ops::RangeInclusive;

/// Each is one token.
const WORDS: &str = "the a cat dog bird sat ran sang on under near red old quiet river house \
    garden train market winter music doctor bread slowly and but because yesterday";

/// Always the same texts, of so many words. A text has two more tokens than words.
pub fn sentences(count: usize, lengths: RangeInclusive<usize>) -> Vec<String> {
    let words = Vec::from_iter(WORDS.split(' '));
    let mut random = fastrand::Rng::with_seed(0);
    let sentence = |_| {
        let length = random.usize(lengths.clone());
        Vec::from_iter((0..length).map(|_| words[random.usize(..words.len())])).join(" ")
    };
    (0..count).map(sentence).collect()
}
