//! Taking a batch of sequences one run further.

use pdc_runtime::{Outputs, Session, TensorView};

use crate::signature::{LOGITS, TOKENS};
use crate::{End, Result, Sequence};

/// The tokens that one sequence reads in a step, as the model takes them.
struct Chunk {
    shape: [usize; 1],
    tokens: Vec<i64>,
}

impl Sequence {
    /// Adds a token, or reads the next chunk of a long prompt, and gives the text that is new.
    ///
    /// That may be none: text waits until its last character is whole, and until it cannot be the
    /// start of a stop string. A sequence that has [ended](Self::end) does nothing.
    pub fn step(&mut self) -> Result<String> {
        Sequence::step_together([self]).remove(0)
    }

    /// Does a [step](Self::step) of each sequence. A CPU reads the weights once for all.
    /// There is one result for each, in order. An error ends only its own sequence.
    ///
    /// Together they read about one [chunk](crate::LanguageModel::with_chunk) of prompts, so that
    /// those that are adding tokens are not held up for long. Later prompts wait their turn.
    pub fn step_together<'a>(
        sequences: impl IntoIterator<Item = &'a mut Sequence>,
    ) -> Vec<Result<String>> {
        let mut sequences = Vec::from_iter(sequences);
        let mut prompt_tokens = 0;
        let chunks =
            Vec::from_iter(sequences.iter_mut().map(|it| it.next_chunk(&mut prompt_tokens)));
        let runs = sequences.iter_mut().zip(&chunks).filter_map(|(sequence, chunk)| {
            let Chunk { shape, tokens } = chunk.as_ref()?;
            let tokens = TensorView::new(shape, tokens).expect("the shape is their count");
            let others = sequence.continuation.prompt.encoder_inputs.iter();
            let inputs = others.map(|(name, tensor)| (name.as_str(), tensor.view()));
            Some((&mut sequence.session, inputs.chain([(TOKENS, tokens)])))
        });
        let mut results = Session::run_together(runs).into_iter();
        let finish = |(sequence, chunk): (&mut Sequence, &Option<Chunk>)| match chunk {
            Some(chunk) => sequence.take(chunk, results.next().expect("each run has a result")),
            None => Ok(String::new()),
        };
        sequences.into_iter().zip(&chunks).map(finish).collect()
    }

    /// Where a prompt is cut depends on nothing else in the batch, as some models' results could.
    fn next_chunk(&mut self, prompt_tokens: &mut usize) -> Option<Chunk> {
        if self.end().is_some() {
            return None;
        }
        let mut most = self.model.chunk;
        if let Some(short) = self.model.settings().short_context
            && (self.cached..self.tokens().len()).contains(&short)
        {
            // Every key must come from a run that goes past the short context.
            self.keep(0);
            most = most.max(short + 1);
        }
        if self.cached == 0 && self.model.metadata.cache.reads_prompt_at_once {
            most = usize::MAX;
        }
        let unread = &self.tokens()[self.cached..];
        let is_prompt = unread.len() > 1;
        if is_prompt && *prompt_tokens >= self.model.chunk {
            return None;
        }
        let count = unread.len().min(most);
        *prompt_tokens += if is_prompt { count } else { 0 };
        Some(Chunk {
            shape: [count],
            tokens: unread[..count].iter().map(|&id| id.into()).collect(),
        })
    }

    fn take(&mut self, chunk: &Chunk, run: Result<Outputs, pdc_runtime::Error>) -> Result<String> {
        let shown = self.text().len();
        let taken = match run {
            Ok(outputs) => self.advance(chunk, &outputs),
            Err(pdc_runtime::Error::Cancelled) => {
                self.continuation.finish(End::Cancelled);
                Ok(())
            }
            Err(error) => Err(error.into()),
        };
        taken.inspect_err(|_| self.continuation.end = Some(End::Failed))?;
        Ok(self.text()[shown..].into())
    }

    fn advance(&mut self, chunk: &Chunk, outputs: &Outputs) -> Result<()> {
        self.cached += chunk.tokens.len();
        self.continuation.prompt.encoder_inputs.clear();
        if self.cached < self.tokens().len() {
            return Ok(());
        }
        self.continuation.extend(&self.model, outputs.get(LOGITS)?)
    }
}
