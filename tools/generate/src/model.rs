//! A compiled language model, with its tokenizer and its settings.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use pdc_runtime::{Model, Target};

use crate::signature::Signature;
use crate::{Error, Metadata, Options, Prompt, Result, Sequence, Settings, Tokenizer};

/// Enough rows for a CPU's products to reach their full speed. A chunk's values take a few MB.
const CPU_CHUNK: usize = 256;
const GPU_CHUNK: usize = 2048;

/// A language model. Its clones share everything, and any number of threads may use it at once.
#[derive(Clone, Debug)]
pub struct LanguageModel {
    pub(crate) model: Model,
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) signature: Signature,
    pub(crate) chunk: usize,
}

impl LanguageModel {
    /// Maps an artifact that `pdc compile FOLDER` wrote.
    ///
    /// # Safety
    ///
    /// As for [`Model::load`]: it must come from a pdc that you trust, and must not change.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<LanguageModel> {
        // SAFETY: passed on from the caller.
        LanguageModel::new(unsafe { Model::load(path) }?)
    }

    /// Takes a model that was compiled from a folder, with its threads and its memory limit.
    pub fn new(model: Model) -> Result<LanguageModel> {
        let signature = Signature::of(&model)?;
        let metadata = model.metadata()?.map(Metadata::from_bytes).transpose()?.unwrap_or_default();
        let chunk = if matches!(model.target(), Target::Cuda(_)) { GPU_CHUNK } else { CPU_CHUNK };
        Ok(LanguageModel { model, metadata: Arc::new(metadata), signature, chunk })
    }

    /// Sets how many tokens of prompts one step reads: by default 256 on a CPU and 2,048 on a GPU.
    /// Fewer take less memory, and hold up the other sequences of a batch for less time.
    #[must_use]
    pub fn with_chunk(self, tokens: NonZero<usize>) -> LanguageModel {
        LanguageModel { chunk: tokens.get(), ..self }
    }

    /// The options that the model's authors chose, with the seed 0.
    pub fn options(&self) -> Options {
        let Settings { sampling, max_tokens, end_tokens, stops, .. } = self.settings().clone();
        let stops = if self.metadata.tokenizer.is_some() { stops } else { Vec::new() };
        Options { sampling, seed: 0, max_tokens, end_tokens, stops }
    }

    /// Checks and encodes a prompt. Nothing runs until the sequence's first [step](Sequence::step).
    pub fn start(&self, prompt: Prompt, options: &Options) -> Result<Sequence> {
        Sequence::new(self, prompt, options)
    }

    /// What the model's configuration files said.
    pub fn settings(&self) -> &Settings {
        &self.metadata.settings
    }

    /// The tokenizer, if the model's folder had one.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.metadata.tokenizer.as_ref().ok_or(Error::NoTokenizer)
    }

    /// How many tokens the model gives logits for.
    pub fn vocabulary(&self) -> usize {
        self.signature.vocabulary
    }

    /// The compiled model, whose signature has the inputs of an encoder.
    pub fn model(&self) -> &Model {
        &self.model
    }
}
