//! Taking some sequences to their ends, showing what they add, and timing that.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pdc_driver::Result;
use pdc_generate::{End, Sequence};

use crate::bench::{median, milliseconds};
use crate::console::{self, counted};

/// What goes to standard output: a line for each sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Nothing,
    Text,
    Ids,
}

#[derive(Default)]
pub struct Outcome {
    prompt_tokens: usize,
    /// The time until each sequence had its first token.
    pub prompt_ms: f64,
    /// The time of each later step, and how many sequences took it.
    steps: Vec<(Duration, usize)>,
    /// The error of the first sequence that failed.
    failure: Option<pdc_generate::Error>,
}

/// Goes on until every sequence has ended, standard output is closed, or the user interrupts.
pub fn run(
    sequences: &mut [Sequence],
    shown: Shown,
    start: Instant,
    is_interrupted: &AtomicBool,
) -> Result<Outcome> {
    let prompt_tokens = sequences.iter().map(|it| it.tokens().len() - it.cached()).sum();
    let mut outcome = Outcome { prompt_tokens, ..Outcome::default() };
    let mut printer = Printer { shown, sequence: 0, printed: 0 };
    let goes_on = |it: &Sequence| it.end().is_none();
    while printer.catch_up(sequences)? && sequences.iter().any(goes_on) {
        if is_interrupted.load(Relaxed) {
            sequences.iter().for_each(|it| it.cancel_handle().cancel());
        }
        // Those that have a token wait for the others, so that every later step is a full one.
        let is_reading = sequences.iter().any(|it| goes_on(it) && it.added().is_empty());
        let step_start = Instant::now();
        let batch = sequences.iter_mut().filter(|it| goes_on(it));
        let results =
            Sequence::step_together(batch.filter(|it| !is_reading || it.added().is_empty()));
        match is_reading {
            true => outcome.prompt_ms = milliseconds(start.elapsed()),
            false => outcome.steps.push((step_start.elapsed(), results.len())),
        }
        outcome.failure = outcome.failure.or(results.into_iter().find_map(|result| result.err()));
    }
    Ok(outcome)
}

/// Streams the first sequence that has not ended. Those after it wait their turn.
struct Printer {
    shown: Shown,
    sequence: usize,
    /// The bytes of its text, or the ids, that are out.
    printed: usize,
}

impl Printer {
    /// Prints what is new, and says whether anybody is still reading.
    fn catch_up(&mut self, sequences: &[Sequence]) -> Result<bool> {
        if self.shown == Shown::Nothing {
            return Ok(true);
        }
        let mut text = String::new();
        while let Some(sequence) = sequences.get(self.sequence) {
            if self.shown == Shown::Text {
                text += &sequence.text()[self.printed..];
                self.printed = sequence.text().len();
            } else {
                for id in &sequence.added()[self.printed..] {
                    text += &format!("{}{id}", if self.printed == 0 { "" } else { "," });
                    self.printed += 1;
                }
            }
            if sequence.end().is_none() {
                break;
            }
            text.push('\n');
            self.sequence += 1;
            self.printed = 0;
        }
        console::stream(&text)
    }
}

impl Outcome {
    /// That of the steps that the most sequences took, if there were any.
    pub fn median_step_ms(&self) -> Option<f64> {
        let &(_, most) = self.steps.first()?;
        let full = self.steps.iter().filter(|&&(_, sequences)| sequences == most);
        Some(milliseconds(median(&mut Vec::from_iter(full.map(|&(time, _)| time)))))
    }

    /// Tells of a full context and of the speed, on standard error, unless a sequence failed.
    pub fn report(self, sequences: &[Sequence]) -> Result<()> {
        if let Some(error) = self.failure {
            return Err(error.into());
        }
        if let Some(full) = sequences.iter().find(|it| it.end() == Some(End::ContextFull)) {
            let tokens = counted(full.tokens().len(), "token");
            let text = format!("the text stops here, as the model's context is full, at {tokens}");
            console::remark("note", text);
        }
        let rate = |tokens: usize, ms: f64| if ms > 0.0 { 1e3 * tokens as f64 / ms } else { 0.0 };
        let added = sequences.iter().map(|it| it.added().len()).sum();
        let writing = match &self.steps[..] {
            [] => rate(added, self.prompt_ms),
            steps => rate(
                steps.iter().map(|&(_, sequences)| sequences).sum(),
                milliseconds(steps.iter().map(|&(time, _)| time).sum()),
            ),
        };
        let text = format!(
            "read {} at {:.0} tokens/s, and added {added} at {writing:.1} tokens/s",
            counted(self.prompt_tokens, "token"),
            rate(self.prompt_tokens, self.prompt_ms),
        );
        console::remark("speed", text);
        Ok(())
    }
}

pub fn name_of_end(sequence: &Sequence) -> &'static str {
    match sequence.end() {
        Some(End::EndToken) => "end_token",
        Some(End::StopString) => "stop",
        Some(End::MaxTokens) => "tokens",
        Some(End::ContextFull) => "context",
        Some(End::Failed) => "failed",
        _ => "cancelled",
    }
}
