//! One text that a model is writing, with its cache.

use std::fmt;

use pdc_runtime::{CancelHandle, Session};

use crate::continuation::Continuation;
use crate::signature::Encoder;
use crate::{End, LanguageModel, Options, Prompt, Result};

/// About how many tokens of a prompt are read in the time that one takes alone.
const TOKENS_PER_STEP_TIME: usize = 8;

/// A prompt, the tokens that a model has added to it, and its cache. Dropping it frees that.
pub struct Sequence {
    pub(crate) model: LanguageModel,
    pub(crate) session: Session,
    pub(crate) continuation: Continuation,
    /// How many of the tokens the session has read.
    pub(crate) cached: usize,
}

impl Sequence {
    pub(crate) fn new(
        model: &LanguageModel,
        prompt: Prompt,
        options: &Options,
    ) -> Result<Sequence> {
        let continuation = Continuation::new(model, prompt, options)?;
        Ok(Sequence {
            model: model.clone(),
            session: model.model.session(),
            continuation,
            cached: 0,
        })
    }

    /// Starts again from another prompt, and keeps the cache of the tokens with which both begin.
    /// For a conversation's next turn, give all its messages: only what is new is then read.
    ///
    /// The result is that of a new sequence. If the prompt is refused, this one stays as it was.
    pub fn restart(&mut self, prompt: Prompt, options: &Options) -> Result<()> {
        let next = Continuation::new(&self.model, prompt, options)?;
        let kept = self.worth_keeping(&next.prompt.tokens);
        self.continuation = next;
        self.session.cancel_handle().clear();
        self.keep(kept);
        Ok(())
    }

    /// Cuts the cache to its first tokens. If an interrupted run has lost it, none are left.
    pub(crate) fn keep(&mut self, tokens: usize) {
        let mut states = self.model.metadata.cache.token_states.iter();
        self.cached = tokens;
        if tokens == 0 || !states.all(|state| self.session.truncate_state(state, tokens).is_ok()) {
            self.session.reset();
            self.cached = 0;
        }
    }

    /// How many of the cached tokens serve for these.
    fn worth_keeping(&self, next: &[u32]) -> usize {
        let cache = &self.model.metadata.cache;
        // The last one is read in any case, for its logits.
        let pairs = self.tokens()[..self.cached].iter().zip(&next[..next.len() - 1]);
        let shared = pairs.take_while(|(old, new)| old == new).count();
        let must_take_back = shared < self.cached || self.end() == Some(End::Cancelled);
        let short_context = self.model.settings().short_context;
        let is_stale = self.model.signature.encoder != Encoder::None
            || self.end() == Some(End::Failed)
            || (must_take_back && !cache.can_take_back)
            || short_context.is_some_and(|short| (shared..self.cached).contains(&short));
        let is_slower =
            cache.reads_prompt_at_once && (next.len() - shared) * TOKENS_PER_STEP_TIME > next.len();
        if is_stale || is_slower { 0 } else { shared }
    }

    /// Why the sequence has ended, if it has.
    pub fn end(&self) -> Option<End> {
        self.continuation.end
    }

    /// The decoder's prompt, and then the added tokens.
    pub fn tokens(&self) -> &[u32] {
        &self.continuation.prompt.tokens
    }

    /// The tokens that the model has added.
    pub fn added(&self) -> &[u32] {
        &self.tokens()[self.tokens().len() - self.continuation.added..]
    }

    /// All the text that the steps have given. It has no special tokens.
    pub fn text(&self) -> &str {
        &self.continuation.text
    }

    /// How many of the [tokens](Self::tokens) are in the cache.
    pub fn cached(&self) -> usize {
        self.cached
    }

    /// A way to end the sequence from any thread, in the middle of a step or at the next in which
    /// it runs.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.session.cancel_handle()
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequence")
            .field("tokens", &self.tokens().len())
            .field("cached", &self.cached)
            .field("end", &self.end())
            .finish_non_exhaustive()
    }
}
