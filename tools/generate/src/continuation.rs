//! The tokens and the text that a sequence adds, and why it ends.

use crate::prompt::Encoded;
use crate::sampling::Sampler;
use crate::stops::StopFilter;
use crate::tokenizer::TextStream;
use crate::{Error, LanguageModel, Options, Prompt, Result};

/// Why a sequence has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// The model gave one of the [end tokens](Options::end_tokens), which is the last added token.
    EndToken,
    /// The text came to one of the [stop strings](Options::stops), and ends just before it.
    StopString,
    /// It has added [as many tokens as it may](Options::max_tokens).
    MaxTokens,
    /// The prompt and the added tokens fill the model's [context](crate::Settings::context).
    ContextFull,
    /// It was [cancelled](crate::Sequence::cancel_handle).
    Cancelled,
    /// A step gave an error.
    Failed,
}

/// A prompt and what has been added to it, apart from the cache.
pub(crate) struct Continuation {
    /// Its tokens grow by those that are added.
    pub prompt: Encoded,
    pub added: usize,
    pub text: String,
    pub end: Option<End>,
    options: Options,
    sampler: Sampler,
    stream: TextStream,
    stops: StopFilter,
}

impl Continuation {
    pub fn new(model: &LanguageModel, prompt: Prompt, options: &Options) -> Result<Continuation> {
        options.validate()?;
        let encoded = prompt.encode(model)?;
        let stream = match (model.tokenizer(), prompt, encoded.tokens.last()) {
            (Err(error), ..) if !options.stops.is_empty() => return Err(error),
            (Ok(tokenizer), Prompt::Text(_) | Prompt::Tokens(_), Some(&last)) => {
                TextStream::after(tokenizer, last)?
            }
            _ => TextStream::default(),
        };
        let mut continuation = Continuation {
            prompt: encoded,
            added: 0,
            text: String::new(),
            end: None,
            options: options.clone(),
            sampler: Sampler::new(options.sampling, options.seed),
            stream,
            stops: StopFilter::new(&options.stops),
        };
        continuation.check_room(model);
        Ok(continuation)
    }

    /// Takes the logits that follow all the tokens so far, and adds the next.
    pub fn extend(&mut self, model: &LanguageModel, logits: &[f32]) -> Result<()> {
        if let Some(allowed) = self.prompt.forced.pop_front() {
            let logit = |token: &&u32| logits[**token as usize];
            let likeliest = allowed.iter().max_by(|a, b| logit(a).total_cmp(&logit(b)));
            self.prompt
                .tokens
                .push(*likeliest.filter(|it| logit(it).is_finite()).ok_or(Error::Logits)?);
            self.prompt.take_forced();
            self.check_room(model);
            return Ok(());
        }
        let settings = model.settings();
        let suppressed =
            if self.added == 0 { &settings.suppressed_first } else { &settings.suppressed };
        let token = self.sampler.choose(logits, &self.prompt.tokens, suppressed)?;
        self.prompt.tokens.push(token);
        self.added += 1;
        if self.options.end_tokens.contains(&token) {
            self.finish(End::EndToken);
        } else if let Some(tokenizer) = &model.metadata.tokenizer
            && self.stops.push(&self.stream.push(tokenizer, token)?, &mut self.text)
        {
            self.finish(End::StopString);
        } else {
            self.check_room(model);
        }
        Ok(())
    }

    fn check_room(&mut self, model: &LanguageModel) {
        if self.options.max_tokens == Some(self.added) {
            self.finish(End::MaxTokens);
        } else if model.settings().context.is_some_and(|it| self.prompt.tokens.len() >= it) {
            self.finish(End::ContextFull);
        }
    }

    pub fn finish(&mut self, end: End) {
        self.stops.finish(&mut self.text);
        self.end = Some(end);
    }
}
