//! A conversation on a terminal.

use std::io::{self, BufRead, Write};
use std::slice;
use std::time::Instant;

use pdc_driver::Result;
use pdc_generate::{LanguageModel, Message, Options, Prompt, Sequence};

use super::batch::{self, Shown};
use super::unreadable_input;
use crate::console;
use crate::interruptible::Interruptible;

/// Answers each line of standard input, until that ends. One sequence serves all, with its cache.
pub fn hold(model: &LanguageModel, mut messages: Vec<Message>, options: &Options) -> Result<()> {
    model.tokenizer()?;
    if !model.settings().has_chat_template() {
        return Err(pdc_generate::Error::NoTemplate.into());
    }
    let interruptible = Interruptible::new()?;
    console::remark("note", "Ctrl-C cuts an answer short, and Ctrl-D ends the conversation");
    let mut kept = None::<Sequence>;
    while let Some(line) = next_line()? {
        if line.trim().is_empty() {
            continue;
        }
        messages.push(Message::user(line));
        let start = Instant::now();
        let prompt = Prompt::Chat(&messages);
        let started = match &mut kept {
            Some(sequence) => sequence.restart(prompt, options).map(|()| sequence),
            none => model.start(prompt, options).map(|sequence| none.insert(sequence)),
        };
        let sequence = match started {
            Ok(sequence) => sequence,
            // A shorter message may still fit.
            Err(error @ pdc_generate::Error::LongPrompt { .. }) => {
                console::remark("error", format_args!("{error}, or start a new conversation"));
                messages.pop();
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let outcome = interruptible
            .run(|flag| batch::run(slice::from_mut(sequence), Shown::Text, start, flag))?;
        if sequence.end().is_none() {
            // Nobody reads the answers any more.
            break;
        }
        outcome.report(slice::from_ref(sequence))?;
        messages.push(Message::assistant(sequence.text()));
    }
    Ok(())
}

fn next_line() -> Result<Option<String>> {
    // Standard output has only the answers. If this fails, the conversation can do without it.
    let show = |text: &str| drop(io::stderr().write_all(text.as_bytes()));
    show("> ");
    let mut line = Vec::new();
    if io::stdin().lock().read_until(b'\n', &mut line).map_err(unreadable_input)? == 0 {
        show("\n");
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).into()))
}
