//! What a model's configuration files say about generating with it.

mod files;
#[cfg(test)]
mod tests;
mod whisper;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chat::ChatTemplate;
use crate::{Result, Sampling, Tokenizer};
use files::Layers;
pub(crate) use files::read_text;

/// Each family of models has its own name for the context's length.
const CONTEXT_KEYS: [&str; 7] = [
    "context_length",
    "max_target_positions",
    "max_position_embeddings",
    "n_positions",
    "n_ctx",
    "max_seq_len",
    "seq_length",
];

/// What `transformers` samples with, unless the model says otherwise.
const DEFAULT_TOP_K: usize = 50;

/// The context of the Phi models that have LongRoPE, and where that begins. GenAI's configuration
/// says nothing of it.
const PHI_LONG_CONTEXT: usize = 131_072;
const PHI_SHORT_CONTEXT: usize = 4096;

/// The settings that change a text and that pdc lacks, each with the number that turns it off.
const UNSUPPORTED: [(&str, f64); 6] = [
    ("num_beams", 1.0),
    ("no_repeat_ngram_size", 0.0),
    ("encoder_no_repeat_ngram_size", 0.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("typical_p", 1.0),
];

/// How a model's authors say that it should generate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Settings {
    /// The most tokens that a sequence may have, with its prompt.
    pub context: Option<usize>,
    /// The tokens that end a sequence.
    pub end_tokens: Vec<u32>,
    /// The most tokens to add.
    pub max_tokens: Option<usize>,
    /// How to draw them.
    pub sampling: Sampling,
    /// The strings that end a text.
    pub stops: Vec<String>,
    /// The names of the settings that the model has and that pdc does not follow.
    pub unsupported: Vec<String>,
    /// With LongRoPE, a run that goes past this many tokens rotates keys by other angles than one
    /// that does not, so the two cannot share a cache.
    pub(crate) short_context: Option<usize>,
    /// What the decoder of an encoder-decoder model reads first. Where a position has several
    /// tokens, such as Whisper's languages, the model picks the likeliest.
    pub(crate) start: Vec<Vec<u32>>,
    /// The tokens that are never drawn.
    pub(crate) suppressed: Vec<u32>,
    /// Those that are not drawn first, which include the others.
    pub(crate) suppressed_first: Vec<u32>,
    pub(crate) template: Option<ChatTemplate>,
}

/// A setting that is one thing or a list of them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected one value or a list, of the right type")]
enum Several<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> From<Several<T>> for Vec<T> {
    fn from(several: Several<T>) -> Vec<T> {
        match several {
            Several::One(one) => vec![one],
            Several::Many(many) => many,
        }
    }
}

impl Settings {
    pub(crate) fn read(folder: &Path, tokenizer: Option<&Tokenizer>) -> Result<Settings> {
        let model = Layers::read(
            folder,
            &[
                ("genai_config.json", &["/search", "/model"]),
                ("generation_config.json", &[""]),
                ("config.json", &["", "/text_config", "/decoder"]),
            ],
        )?;
        let text = Layers::read(
            folder,
            &[
                ("chat_template.json", &[""]),
                ("tokenizer_config.json", &[""]),
                ("special_tokens_map.json", &[""]),
            ],
        )?;
        let variables = special_tokens(&text);
        let mut end_tokens = tokens(&model, "eos_token_id")?;
        if end_tokens.is_empty() {
            let named = variables.get("eos_token").zip(tokenizer);
            end_tokens.extend(named.and_then(|(name, tokenizer)| tokenizer.vocabulary.id(name)));
        }
        let bad_words: Vec<Vec<u32>> = model.get("bad_words_ids")?.unwrap_or_default();
        let mut suppressed = tokens(&model, "suppress_tokens")?;
        suppressed.extend(bad_words.iter().filter(|word| word.len() == 1).flatten());
        let unsupported = UNSUPPORTED.iter().filter(|&&(key, off)| {
            model.find(key).and_then(Value::as_f64).is_some_and(|value| value != off)
        });
        let mut unsupported = Vec::from_iter(unsupported.map(|(key, _)| key.to_string()));
        if bad_words.iter().any(|word| word.len() > 1) {
            unsupported.push("bad_words_ids".into());
        }
        Ok(Settings {
            context: CONTEXT_KEYS.iter().find_map(|key| model.get(key).transpose()).transpose()?,
            end_tokens,
            max_tokens: model.get("max_new_tokens")?,
            sampling: sampling(&model)?,
            stops: model.get::<Several<_>>("stop_strings")?.map(Vec::from).unwrap_or_default(),
            unsupported,
            short_context: short_context(&model)?,
            start: start(&model)?,
            suppressed_first: [&tokens(&model, "begin_suppress_tokens")?, &suppressed[..]].concat(),
            suppressed,
            // Jinja reads any line break as `\n`.
            template: template(folder, &text)?
                .map(|source| ChatTemplate { source: source.replace("\r\n", "\n"), variables }),
        })
    }

    /// Whether the model can take [messages](crate::Prompt::Chat).
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }
}

/// A negative id is how some files say that there is none.
fn tokens(model: &Layers, key: &str) -> Result<Vec<u32>> {
    let ids = model.get::<Several<i64>>(key)?.map(Vec::from).unwrap_or_default();
    Ok(ids.into_iter().filter_map(|id| id.try_into().ok()).collect())
}

fn sampling(model: &Layers) -> Result<Sampling> {
    let repetition_penalty = model.get("repetition_penalty")?.unwrap_or(1.0);
    if model.get("do_sample")? != Some(true) {
        return Ok(Sampling { repetition_penalty, ..Sampling::default() });
    }
    let top_k = model.get::<i64>("top_k")?;
    Ok(Sampling {
        repetition_penalty,
        temperature: model.get("temperature")?.unwrap_or(1.0),
        top_k: top_k.map_or(DEFAULT_TOP_K, |count| count.try_into().unwrap_or(0)),
        top_p: model.get("top_p")?.unwrap_or(1.0),
        min_p: model.get("min_p")?.unwrap_or(0.0),
    })
}

fn short_context(model: &Layers) -> Result<Option<usize>> {
    const KEY: &str = "original_max_position_embeddings";
    let Some(rope) = model.find("rope_scaling").or_else(|| model.find("rope_parameters")) else {
        let is_phi =
            model.find("type").and_then(Value::as_str).is_some_and(|it| it.starts_with("phi3"));
        let is_long = model.get("context_length")? >= Some(PHI_LONG_CONTEXT);
        return Ok((is_phi && is_long).then_some(PHI_SHORT_CONTEXT));
    };
    let kind = rope.get("rope_type").or_else(|| rope.get("type")).and_then(Value::as_str);
    if !matches!(kind, Some("longrope" | "su")) {
        return Ok(None);
    }
    Ok(model.get(KEY)?.or_else(|| rope[KEY].as_u64()?.try_into().ok()))
}

fn start(model: &Layers) -> Result<Vec<Vec<u32>>> {
    let mut first = tokens(model, "decoder_start_token_id")?;
    first.extend(tokens(model, "bos_token_id")?);
    let Some(&first) = first.first() else { return Ok(Vec::new()) };
    let mut start = vec![vec![first]];
    start.extend(tokens(model, "forced_bos_token_id")?.first().map(|&token| vec![token]));
    whisper::extend_start(model, &mut start)?;
    Ok(start)
}

/// `bos_token` and its like, each of which is a string or has one as its `content`.
fn special_tokens(text: &Layers) -> BTreeMap<String, String> {
    let named = text.keys().filter(|key| key.ends_with("_token")).filter_map(|key| {
        let value = text.find(key)?;
        Some((key.into(), value.get("content").unwrap_or(value).as_str()?.into()))
    });
    named.collect()
}

fn template(folder: &Path, text: &Layers) -> Result<Option<String>> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a template, or a list of names and templates")]
    enum Templates {
        One(String),
        Named(Vec<BTreeMap<String, String>>),
    }
    if let Some(source) = read_text(&folder.join("chat_template.jinja"))? {
        return Ok(Some(source));
    }
    Ok(text.get("chat_template")?.and_then(|templates| match templates {
        Templates::One(source) => Some(source),
        Templates::Named(named) => {
            let is_default =
                |it: &BTreeMap<_, String>| it.get("name").is_some_and(|it| it == "default");
            named.into_iter().find(is_default)?.remove("template")
        }
    }))
}
