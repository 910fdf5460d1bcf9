//! Why reading stopped, and where.

use std::fmt::Display;

use winnow::error::ParserError;
use winnow::stream::Offset;

use crate::{Error, ErrorKind, Origin};

pub(super) type Parsed<'s, T> = Result<T, Failure<'s>>;

pub(super) struct Failure<'s> {
    /// A part of the source that starts at the fault.
    at: &'s str,
    cause: Cause,
    origin: Origin,
}

enum Cause {
    Expected(&'static str),
    ExpectedSign(&'static str),
    Other(String),
}

impl<'s> Failure<'s> {
    pub(super) fn new(at: &'s str, cause: impl Display) -> Failure<'s> {
        Failure { at, cause: Cause::Other(cause.to_string()), origin: Origin::default() }
    }

    pub(super) fn expected(at: &'s str, what: &'static str) -> Failure<'s> {
        Failure { at, cause: Cause::Expected(what), origin: Origin::default() }
    }

    pub(super) fn expected_sign(at: &'s str, sign: &'static str) -> Failure<'s> {
        Failure { at, cause: Cause::ExpectedSign(sign), origin: Origin::default() }
    }

    /// The builder's or the verifier's objection to the statement at `at`.
    pub(super) fn refusal(at: &'s str, error: &Error) -> Failure<'s> {
        let origin = error.origin().cloned().unwrap_or_default();
        Failure { origin, ..Failure::new(at, error.message()) }
    }

    pub(super) fn into_error(self, source: &'s str) -> Error {
        let (before, rest) = source.split_at(self.at.offset_from(&source));
        let line = 1 + before.matches('\n').count();
        let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
        let cause = match self.cause {
            Cause::Expected(what) => format!("expected {what}, found {}", first_token(rest)),
            Cause::ExpectedSign(sign) => format!("expected `{sign}`, found {}", first_token(rest)),
            Cause::Other(cause) => cause,
        };
        Error::new(ErrorKind::Text, format!("line {line}, column {column}: {cause}"))
            .at(&self.origin)
    }
}

impl<'s> ParserError<&'s str> for Failure<'s> {
    type Inner = Self;

    fn from_input(input: &&'s str) -> Self {
        Failure::expected(input, "something else")
    }

    fn into_inner(self) -> Result<Self, Self> {
        Ok(self)
    }
}

fn first_token(rest: &str) -> String {
    const SHOWN: usize = 24;
    let word: String = rest.chars().take_while(|&c| super::token::in_word(c)).take(SHOWN).collect();
    match rest.chars().next() {
        None => "the end of the text".into(),
        Some(_) if rest.starts_with('\n') || rest.starts_with("\r\n") => {
            "the end of the line".into()
        }
        Some('\r') => "a lone CR, where lines end in LF or CRLF".into(),
        Some(_) if !word.is_empty() => format!("`{word}`"),
        Some(sign) if sign.is_ascii_graphic() => format!("`{sign}`"),
        Some(other) => format!("the character U+{:04X}", u32::from(other)),
    }
}
