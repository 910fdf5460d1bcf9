//! The inputs and the output that the compiler gives every language model.

use pdc_runtime::{DType, Model, Size};

use crate::{Error, Result};

/// The next tokens of the sequence.
pub(crate) const TOKENS: &str = "tokens";
/// The logits of the token after those.
pub(crate) const LOGITS: &str = "logits";
/// The input of an encoder that takes text. Only a session's first run reads an encoder's inputs.
pub(crate) const ENCODER_TOKENS: &str = "encoder_tokens";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoder {
    None,
    OfText,
    OfTensors,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Signature {
    pub vocabulary: usize,
    pub encoder: Encoder,
}

impl Signature {
    pub fn of(model: &Model) -> Result<Signature> {
        let input = |name: &str| model.inputs().iter().find(|it| it.name == name);
        let takes_tokens =
            input(TOKENS).is_some_and(|it| it.dtype == DType::I64 && it.shape.len() == 1);
        let logits = model.outputs().iter().find(|it| it.name == LOGITS && it.dtype == DType::F32);
        let (true, Some(&[Size::Fixed(vocabulary)])) =
            (takes_tokens, logits.map(|it| &it.shape[..]))
        else {
            return Err(Error::NotLanguageModel);
        };
        let encoder = match model.inputs().len() {
            1 => Encoder::None,
            _ if input(ENCODER_TOKENS).is_some() => Encoder::OfText,
            _ => Encoder::OfTensors,
        };
        Ok(Signature { vocabulary, encoder })
    }

    pub fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        match tokens.iter().find(|&&id| id as usize >= self.vocabulary) {
            Some(&id) => Err(Error::UnknownToken { id: id.into(), vocabulary: self.vocabulary }),
            None => Ok(()),
        }
    }
}
