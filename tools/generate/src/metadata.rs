//! What a language model has besides its graph.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::settings::read_text;
use crate::tokenizer::Vocabulary;
use crate::{Error, Result, Settings, Tokenizer};

/// Starts the stored form, whose vocabulary has no field names.
const VERSION: u8 = 1;

/// The settings and the tokenizer of a language model, which the compiler puts in its artifact.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Metadata {
    /// What the model's configuration files say.
    pub settings: Settings,
    /// Without one, the model takes and gives only token ids.
    pub tokenizer: Option<Tokenizer>,
    /// What the compiler found out about the model's cache.
    pub cache: CacheLayout,
}

/// How a compiled model keeps what it has read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CacheLayout {
    /// The states that have a row for each token.
    pub token_states: Vec<String>,
    /// Whether dropping the last rows of those takes tokens back.
    pub can_take_back: bool,
    /// Whether only a session's first run reads many tokens quickly.
    pub reads_prompt_at_once: bool,
}

impl Metadata {
    /// Reads whichever configuration files and `tokenizer.json` a model's folder has.
    pub fn read(folder: impl AsRef<Path>) -> Result<Metadata> {
        let path = folder.as_ref().join("tokenizer.json");
        let tokenizer = read_text(&path)?.map(|json| Tokenizer::from_json(&json)).transpose();
        let tokenizer = tokenizer.map_err(|error| match error {
            Error::Tokenizer(cause) => Error::File { path, cause },
            other => other,
        })?;
        let settings = Settings::read(folder.as_ref(), tokenizer.as_ref())?;
        Ok(Metadata { settings, tokenizer, cache: CacheLayout::default() })
    }

    /// The form that an artifact stores.
    pub fn to_bytes(&self) -> Vec<u8> {
        let json = serde_json::to_string(&(&self.settings, &self.cache)).expect("it is plain data");
        let vocabulary = self.tokenizer.as_ref().map(|it| &it.vocabulary);
        postcard::to_stdvec(&(VERSION, json, vocabulary)).expect("so is a vocabulary")
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Metadata> {
        let Ok((VERSION, json, vocabulary)) =
            postcard::from_bytes::<(u8, &str, Option<Vocabulary>)>(bytes)
        else {
            return Err(Error::Metadata);
        };
        let (settings, cache) = serde_json::from_str(json).map_err(|_| Error::Metadata)?;
        Ok(Metadata { settings, tokenizer: vocabulary.map(Tokenizer::new).transpose()?, cache })
    }
}
