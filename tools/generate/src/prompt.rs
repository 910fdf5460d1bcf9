//! What a sequence starts from.

use std::collections::VecDeque;

use pdc_runtime::{Tensor, TensorView};

use crate::signature::{ENCODER_TOKENS, Encoder, TOKENS};
use crate::{Error, LanguageModel, Message, Result};

/// What a sequence starts from. A model with an encoder of text gives the first three to that.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Prompt<'a> {
    /// A text to continue. It gets the tokenizer's start token, and may spell special tokens.
    Text(&'a str),
    /// A conversation to answer, which the model's chat template lays out.
    Chat(&'a [Message]),
    /// Token ids, exactly as the model is to read them.
    Tokens(&'a [u32]),
    /// The inputs of an encoder, such as Whisper's `input_features`.
    Tensors {
        /// Each has its name in the source model, and a first axis of 1.
        inputs: &'a [(&'a str, TensorView<'a>)],
        /// What the decoder reads first. If empty, that is what the model's settings say.
        start: &'a [u32],
    },
}

/// A prompt as the model takes it.
pub(crate) struct Encoded {
    /// What the decoder reads first.
    pub tokens: Vec<u32>,
    /// What it must read after those. At each position, it picks the likeliest of some tokens.
    pub forced: VecDeque<Vec<u32>>,
    pub encoder_inputs: Vec<(String, Tensor)>,
}

impl Prompt<'_> {
    pub(crate) fn encode(self, model: &LanguageModel) -> Result<Encoded> {
        let encoded = match (self, model.signature.encoder) {
            (Prompt::Tensors { .. }, Encoder::None) => {
                let cause = "the model has no encoder to take tensors: give it text or token ids";
                return Err(Error::PromptKind(cause.into()));
            }
            (Prompt::Tensors { inputs, start }, _) => {
                let copy =
                    |&(name, view): &(&str, TensorView)| Ok((name.into(), view.to_tensor()?));
                Encoded::for_encoder(model, inputs.iter().map(copy).collect::<Result<_>>()?, start)?
            }
            (_, Encoder::OfTensors) => {
                let inputs = model.model.inputs().iter().filter(|it| it.name != TOKENS);
                let inputs =
                    Vec::from_iter(inputs.map(|it| format!("{}: {it}", it.name))).join(", ");
                let cause = format!("the model's encoder takes no text: give it {inputs}");
                return Err(Error::PromptKind(cause));
            }
            (_, Encoder::OfText) => {
                let ids = Vec::from_iter(self.tokens(model)?.into_iter().map(i64::from));
                let input = (ENCODER_TOKENS.into(), Tensor::new([ids.len()], &ids)?);
                Encoded::for_encoder(model, vec![input], &[])?
            }
            (_, Encoder::None) => {
                let tokens = self.tokens(model)?;
                Encoded { tokens, forced: VecDeque::new(), encoder_inputs: Vec::new() }
            }
        };
        Ok(encoded)
    }

    fn tokens(self, model: &LanguageModel) -> Result<Vec<u32>> {
        let tokens = match self {
            Prompt::Tokens(tokens) => tokens.to_vec(),
            Prompt::Text(text) if !text.is_empty() => model.tokenizer()?.encode(text)?,
            Prompt::Chat(messages @ [.., last]) if !last.content.is_empty() => {
                let tokenizer = model.tokenizer()?;
                let template = model.settings().template.as_ref().ok_or(Error::NoTemplate)?;
                let plain = |Message { role, content }: &Message| {
                    let [role, content] =
                        [role, content].map(|it| tokenizer.without_special_tokens(it));
                    Message::new(role, content)
                };
                // The template writes the start token itself.
                tokenizer
                    .encode_bare(&template.render(&Vec::from_iter(messages.iter().map(plain)))?)?
            }
            _ => Vec::new(),
        };
        check(model, &tokens)?;
        Ok(tokens)
    }
}

impl Encoded {
    fn for_encoder(
        model: &LanguageModel,
        encoder_inputs: Vec<(String, Tensor)>,
        start: &[u32],
    ) -> Result<Encoded> {
        let mut encoded = Encoded { tokens: start.into(), forced: VecDeque::new(), encoder_inputs };
        if start.is_empty() {
            encoded.forced = model.settings().start.clone().into();
            encoded.forced.iter().try_for_each(|tokens| model.signature.check_tokens(tokens))?;
            encoded.take_forced();
        }
        if encoded.tokens.is_empty() {
            let cause = "the model does not say how its decoder starts: put decoder_start_token_id \
                         in its generation_config.json";
            return Err(Error::PromptKind(cause.into()));
        }
        check(model, &encoded.tokens)?;
        Ok(encoded)
    }

    /// Moves forced tokens to the others, as far as the next that the model must pick.
    pub fn take_forced(&mut self) {
        while let Some(only) = self.forced.pop_front_if(|tokens| tokens.len() == 1) {
            self.tokens.extend(only);
        }
    }
}

fn check(model: &LanguageModel, tokens: &[u32]) -> Result<()> {
    match model.settings().context {
        _ if tokens.is_empty() => Err(Error::EmptyPrompt),
        Some(context) if tokens.len() > context => {
            Err(Error::LongPrompt { tokens: tokens.len(), context })
        }
        _ => model.signature.check_tokens(tokens),
    }
}
