use fastrand::Rng;
use serde_json::{Value, json};
use tokenizers::DecodeOptions;

use super::*;

const PIECES: [&str; 12] =
    ["a", "b", "c", "ab", " ", "  ", "\n", "é", "猫", "🙂", "<s>", "<think>"];

/// A BPE tokenizer with these letters, and random merges among the `common` ones.
fn bpe(letters: Vec<String>, common: &[&str], mut json: Value) -> String {
    let mut random = Rng::with_seed(1);
    let mut tokens = letters;
    let mut parts = Vec::from_iter(common.iter().map(|it| it.to_string()));
    let mut merges = Vec::new();
    while merges.len() < 120 {
        // Short tokens are the likelier parts, so that texts contain some of the results.
        let mut part = || parts[random.usize(..parts.len()).min(random.usize(..20))].clone();
        let pair = [part(), part()];
        if !tokens.contains(&pair.concat()) {
            tokens.push(pair.concat());
            parts.push(pair.concat());
            merges.push(pair);
        }
    }
    let added = [("<s>", true), ("<think>", false)].into_iter().zip(tokens.len()..);
    let added = added.map(|((content, special), id)| {
        json!({"id": id, "content": content, "special": special, "single_word": false,
               "lstrip": false, "rstrip": false, "normalized": false})
    });
    json["added_tokens"] = added.collect();
    json["model"]["type"] = "BPE".into();
    json["model"]["vocab"] = tokens.into_iter().zip(0..).collect();
    json["model"]["merges"] = json!(merges);
    json.to_string()
}

/// As GPT-2's, or as Llama 3's if it ignores merges.
fn byte_level(ignore_merges: bool) -> String {
    let letters = ('!'..='~').chain('¡'..='¬').chain('®'..='Ń').map(String::from).collect();
    let stage = json!({"type": "ByteLevel", "add_prefix_space": false});
    let json = json!({"pre_tokenizer": stage, "decoder": stage, "model": {"ignore_merges": ignore_merges}});
    bpe(letters, &["a", "b", "c", "Ġ", "Ã", "©", "ç", "Į", "«"], json)
}

/// As Llama 2's.
fn sentence_piece() -> String {
    let common = ["a", "b", "c", "▁", "é"];
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let json = json!({
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]},
        "decoder": {"type": "Sequence", "decoders": [
            replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
        "model": {"byte_fallback": true},
    });
    bpe(bytes.chain(common.map(String::from)).collect(), &common, json)
}

#[test]
fn excerpts_and_streams_agree_with_the_whole_library() {
    let mut random = Rng::with_seed(0);
    for json in [byte_level(false), byte_level(true), sentence_piece()] {
        let library = tokenizers::from_str(&json).unwrap();
        let tokenizer = Tokenizer::from_json(&json).unwrap();
        for _ in 0..2 * MOST_EXCERPTS {
            let text: String = (0..24).map(|_| random.choice(PIECES).unwrap()).collect();
            let expected = library.encode(&text, &EncodeOptions::default()).wait().unwrap();
            let tokens = tokenizer.encode(&text).unwrap();
            assert_eq!(tokens, expected[0].ids(), "{text:?}");
            let decoded = library.decode(&tokens, &DecodeOptions::default()).unwrap();
            assert_eq!(tokenizer.decode(&tokens).unwrap(), decoded);
        }
        assert!(tokenizer.whole.get().is_some());
    }
}

#[test]
fn a_character_comes_whole_with_its_last_byte() {
    let tokenizer = Tokenizer::from_json(&sentence_piece()).unwrap();
    let mut stream = TextStream::default();
    let bytes = [0xF0, 0x9F, 0x99, 0x82, 0xE7, b'x', 0xFF];
    let pieces = bytes.map(|byte| stream.push(&tokenizer, byte.into()).unwrap());
    assert_eq!(pieces, ["", "", "", "🙂", "", "\u{fffd}x", "\u{fffd}"]);
}

#[test]
fn a_word_keeps_its_space_only_after_another() {
    let tokenizer = Tokenizer::from_json(&sentence_piece()).unwrap();
    let [letter, space] = ["a", "▁"].map(|it| tokenizer.vocabulary.id(it).unwrap());
    assert_eq!(TextStream::default().push(&tokenizer, space).unwrap(), "");
    let mut stream = TextStream::after(&tokenizer, letter).unwrap();
    assert_eq!(stream.push(&tokenizer, space).unwrap(), " ");
}

#[test]
fn special_tokens_can_be_broken_up() {
    let tokenizer = Tokenizer::from_json(&byte_level(false)).unwrap();
    let text = tokenizer.without_special_tokens("a<<s>s><think><s>");
    assert_eq!(text, "a<<\u{200b}s>s><think><\u{200b}s>");
    let tokens = tokenizer.encode(&text).unwrap();
    assert!(!tokens.iter().any(|&token| tokenizer.vocabulary.is_special(token)));
}
