//! A `tokenizer.json` in the form that an artifact stores, which loads with no table to build.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokenizers::{Result, Tokenizer};

/// Bounds the table of spellings, whose length a damaged file would otherwise decide.
const MOST_TOKENS: u32 = 1 << 24;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Vocabulary {
    /// The JSON of the tokenizer, without the `merged` tokens and the `merges`.
    base: String,
    /// Every token as the vocabulary spells it, in order of id.
    spellings: String,
    /// Where each ends. An id that has no token is spelt as nothing.
    ends: Vec<u32>,
    special: BTreeSet<u32>,
    merged: Vec<u32>,
    /// Two tokens and the one that they make, by rank.
    merges: Vec<[u32; 3]>,
}

impl Vocabulary {
    pub fn parse(json: &str) -> Result<Vocabulary> {
        let canonical = tokenizers::canonicalize_str(json)?;
        let whole = tokenizers::from_json(&canonical)?;
        let mut vocabulary = Vocabulary::default();
        let by_id = BTreeMap::from_iter(whole.get_vocab(true).map(|(token, id)| (id, token)));
        for (&id, token) in &by_id {
            if id >= MOST_TOKENS {
                return Err(format!("the id {id} is too large").into());
            }
            vocabulary.ends.resize(id as usize, vocabulary.spellings.len().try_into()?);
            vocabulary.spellings += token;
            vocabulary.ends.push(vocabulary.spellings.len().try_into()?);
        }
        let added = BTreeMap::from_iter(whole.get_added_vocabulary().get_added_tokens_decoder());
        vocabulary.special = added.iter().filter(|(_, it)| it.special).map(|(&id, _)| id).collect();

        let mut base: Value = serde_json::from_str(&canonical)?;
        let model = &mut base["model"];
        if merges_only_join(model) {
            let merges = model["merges"].as_array().into_iter().flatten();
            let merges = merges.map(|pair| ids_of_merge(pair, &model["vocab"]));
            vocabulary.merges = merges.collect::<Option<_>>().ok_or("a merge has no token")?;
            let mut letters = Map::new();
            for (id, token) in by_id {
                let is_letter = token.chars().nth(1).is_none() || fallback_byte(&token).is_some();
                // An added token keeps its id only if the model has it too.
                if is_letter || added.contains_key(&id) || model["unk_token"] == token {
                    letters
                        .insert(added.get(&id).map_or(token, |it| it.content.clone()), id.into());
                } else {
                    vocabulary.merged.push(id);
                }
            }
            model["vocab"] = letters.into();
            model["merges"] = json!([]);
        }
        Ok(Vocabulary { base: base.to_string(), ..vocabulary })
    }

    pub fn spelling(&self, id: u32) -> &str {
        let end_of = |id: u32| self.ends.get(id as usize).map(|&end| end as usize);
        let start = id.checked_sub(1).and_then(end_of).unwrap_or(0);
        end_of(id).and_then(|end| self.spellings.get(start..end)).unwrap_or_default()
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        (0..self.ends.len() as u32).find(|&id| self.spelling(id) == spelling)
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.special.contains(&id)
    }

    pub fn special_spellings(&self) -> impl Iterator<Item = &str> {
        self.special.iter().map(|&id| self.spelling(id))
    }

    pub fn is_all_in_base(&self) -> bool {
        self.merged.is_empty() && self.merges.is_empty()
    }

    pub fn base(&self) -> Result<Tokenizer> {
        tokenizers::from_json(&self.base)
    }

    /// The tokenizer with only those merged tokens that `is_needed` accepts.
    pub fn excerpt(&self, is_needed: impl Fn(&str) -> bool) -> Result<Tokenizer> {
        let mut json: Value = serde_json::from_str(&self.base)?;
        let model = &mut json["model"];
        let mut is_left_out = vec![false; self.ends.len()];
        for &id in &self.merged {
            match self.spelling(id) {
                token if is_needed(token) => model["vocab"][token] = id.into(),
                _ => is_left_out[id as usize] = true,
            }
        }
        let merges =
            self.merges.iter().filter(|ids| !ids.iter().any(|&id| is_left_out[id as usize]));
        model["merges"] = merges
            .map(|&[left, right, _]| json!([self.spelling(left), self.spelling(right)]))
            .collect();
        tokenizers::from_json(&json.to_string())
    }
}

/// Whether every token of a text is spelt as a run of that text's letters, as an excerpt needs.
fn merges_only_join(model: &Value) -> bool {
    let has = |affix: &str| model[affix].as_str().is_some_and(|it| !it.is_empty());
    // Such a model may find a whole word that has a letter which is no token itself.
    let has_lone_words = model["ignore_merges"] == true && model["byte_level"] != true;
    model["type"] == "BPE"
        && !(has("continuing_subword_prefix") || has("end_of_word_suffix") || has_lone_words)
}

fn ids_of_merge(pair: &Value, vocab: &Value) -> Option<[u32; 3]> {
    let left = pair[0].as_str()?;
    let right = pair[1].as_str()?;
    let id = |token: &str| u32::try_from(vocab[token].as_u64()?).ok();
    Some([id(left)?, id(right)?, id(&format!("{left}{right}"))?])
}

/// The byte that a token such as `<0x0A>` stands for.
pub(super) fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|it| it.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
