//! Which of a node's inputs and attributes its lowering has read. One that it has neither read nor
//! declared harmless may change the result, so it is refused.
//!
//! A declaration is a list of words. `NAME` is harmless whatever its value, and `NAME=VALUE` only
//! with that value. An input with no name goes by its position.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;

use pdc_ir::{Error, ErrorKind, Result};

/// As much of an argument's value as a declaration can speak of.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    Input,
    Number(f64),
    /// An empty list counts as an empty text.
    Text(&'a [u8]),
    Other,
}

pub struct Entry<'a> {
    name: Cow<'a, str>,
    content: Content<'a>,
    is_settled: Cell<bool>,
}

impl<'a> Entry<'a> {
    /// An argument, by the name that the file gives it.
    pub fn new(name: impl Into<Cow<'a, str>>, content: Content<'a>) -> Entry<'a> {
        Entry { name: name.into(), content, is_settled: Cell::new(false) }
    }

    /// The same, with no need to be read if `is_settled`.
    pub fn settled_if(self, is_settled: bool) -> Entry<'a> {
        Entry { is_settled: is_settled.into(), ..self }
    }

    fn must_be(&self, wanted: &str) -> Result<()> {
        let found = match self.content {
            Content::Number(number) if wanted.parse() == Ok(number) => return Ok(()),
            Content::Text(text) if text == wanted.as_bytes() => return Ok(()),
            Content::Number(number) => number.to_string(),
            Content::Text(text) => format!("{:?}", String::from_utf8_lossy(text)),
            Content::Input | Content::Other => "given".into(),
        };
        let wanted = if wanted.is_empty() { "an empty one" } else { wanted };
        Err(refusal(format!("{self} is {found}, but only {wanted} is supported")))
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.content, self.name.parse::<usize>()) {
            (Content::Input, Ok(position)) => write!(f, "input {position}"),
            (Content::Input, Err(_)) => write!(f, "the input {:?}", self.name),
            _ => write!(f, "attribute {:?}", self.name),
        }
    }
}

pub struct Ledger<'a> {
    entries: Vec<Entry<'a>>,
    /// The names that the lowering asked for in vain. A misspelt name is close to one of them.
    missed: RefCell<Vec<String>>,
}

impl<'a> FromIterator<Entry<'a>> for Ledger<'a> {
    fn from_iter<I: IntoIterator<Item = Entry<'a>>>(entries: I) -> Ledger<'a> {
        Ledger { entries: entries.into_iter().collect(), missed: RefCell::default() }
    }
}

impl Ledger<'_> {
    /// Notes that the lowering has read the entry at this position.
    pub fn read(&self, position: usize) {
        self.entries[position].is_settled.set(true);
    }

    /// Notes that it has asked for a name that the node does not have.
    pub fn miss(&self, name: &str) {
        self.missed.borrow_mut().push(name.into());
    }

    /// Passes on what the lowering gave, unless it left an argument unread that is not `harmless`.
    /// Of two declarations of one name, the first counts.
    pub fn audit<T>(&self, lowered: Result<T>, harmless: &[&str]) -> Result<T> {
        for entry in self.entries.iter().filter(|entry| !entry.is_settled.get()) {
            let words = harmless.iter().flat_map(|list| list.split_ascii_whitespace());
            let mut conditions = words.filter_map(|word| word.strip_prefix(&*entry.name));
            match conditions.find(|rest| rest.is_empty() || rest.starts_with('=')) {
                Some("") => {}
                // This comes before the lowering's own error, of which it is the likely cause.
                Some(condition) => entry.must_be(&condition[1..])?,
                None if lowered.is_ok() => return Err(self.unknown(entry)),
                None => {}
            }
        }
        lowered
    }

    fn unknown(&self, entry: &Entry) -> Error {
        if self.entries.iter().filter(|other| other.name == entry.name).count() > 1 {
            return refusal(format!("{entry} is given twice"));
        }
        let given = entry.name.to_lowercase();
        let missed = self.missed.borrow();
        let distances =
            missed.iter().map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name));
        match distances.min().filter(|&(edits, _)| edits <= given.len() / 3) {
            Some((_, near)) => refusal(format!("{entry} is not supported: is {near:?} meant?")),
            None => refusal(format!("{entry} is not supported")),
        }
    }
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Type, message)
}
