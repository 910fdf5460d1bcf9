//! The smallest parts of the text: space, signs, words, integers, strings and lists.

use std::str::FromStr;

use winnow::Parser;
use winnow::ascii::{digit1, hex_digit1, multispace1, space0};
use winnow::combinator::{alt, delimited, opt, preceded, repeat};
use winnow::token::{any, one_of, take_till, take_while};

use super::failure::{Failure, Parsed};

/// Runs a parser, and leaves the input as it was if that fails.
pub(super) fn attempt<'s, T>(
    input: &mut &'s str,
    parser: impl Parser<&'s str, T, Failure<'s>>,
) -> Option<T> {
    opt(parser).parse_next(input).ok().flatten()
}

/// Runs a parser whose failure means that `what` is missing.
pub(super) fn expect<'s, T>(
    input: &mut &'s str,
    what: &'static str,
    parser: impl Parser<&'s str, T, Failure<'s>>,
) -> Parsed<'s, T> {
    attempt(input, parser).ok_or_else(|| Failure::expected(input, what))
}

pub(super) fn comment<'s>(input: &mut &'s str) -> Parsed<'s, &'s str> {
    preceded("//", take_till(0.., ['\r', '\n'])).parse_next(input)
}

/// Skips space within a line.
pub(super) fn skip_space(input: &mut &str) {
    attempt(input, space0);
}

/// Skips space, comments and line ends.
pub(super) fn skip_gap(input: &mut &str) {
    attempt::<()>(input, repeat(0.., alt((multispace1, comment))));
}

/// Skips a gap, and then `sign` if that comes next.
pub(super) fn accept(input: &mut &str, sign: &'static str) -> bool {
    skip_gap(input);
    attempt(input, sign).is_some()
}

/// Skips a gap and `sign`.
pub(super) fn demand<'s>(input: &mut &'s str, sign: &'static str) -> Parsed<'s, ()> {
    if accept(input, sign) { Ok(()) } else { Err(Failure::expected_sign(input, sign)) }
}

pub(super) fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

pub(super) fn word<'s>(input: &mut &'s str) -> Parsed<'s, &'s str> {
    let first = one_of(|c: char| c.is_ascii_alphabetic() || c == '_');
    (first, take_while(0.., in_word)).take().parse_next(input)
}

/// A word, or any other name in quotes.
pub(super) fn name<'s>(input: &mut &'s str, what: &'static str) -> Parsed<'s, String> {
    if input.starts_with('"') { string(input) } else { expect(input, what, word).map(Into::into) }
}

/// A name as [`name`] reads it.
pub(super) fn spell_name(name: &str) -> String {
    if attempt(&mut &*name, word) == Some(name) { name.into() } else { format!("{name:?}") }
}

pub(super) fn integer<'s, T: FromStr>(input: &mut &'s str) -> Parsed<'s, T> {
    let digits = expect(input, "an integer", (opt('-'), digit1).take())?;
    digits.parse().map_err(|_| Failure::new(digits, "the number is out of range"))
}

/// A string on one line, with the escapes that Rust prints.
pub(super) fn string<'s>(input: &mut &'s str) -> Parsed<'s, String> {
    let start = expect(input, "a string in quotes", "\"")?;
    let mut text = String::new();
    loop {
        text += take_till(0.., ['"', '\\', '\r', '\n']).parse_next(input)?;
        match attempt(input, any) {
            Some('"') => return Ok(text),
            Some('\\') => text.push(expect(input, r"an escape such as \\ or \n", escape)?),
            _ => return Err(Failure::new(start, "the string is not closed on its line")),
        }
    }
}

fn escape<'s>(input: &mut &'s str) -> Parsed<'s, char> {
    let code_point = |digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?);
    alt((
        one_of(['"', '\'', '\\']),
        'n'.value('\n'),
        'r'.value('\r'),
        't'.value('\t'),
        '0'.value('\0'),
        delimited("u{", hex_digit1, '}').verify_map(code_point),
    ))
    .parse_next(input)
}

/// `[item, item]`, which may span lines and end in a comma.
pub(super) fn list<'s, T>(
    input: &mut &'s str,
    mut item: impl FnMut(&mut &'s str) -> Parsed<'s, T>,
) -> Parsed<'s, Vec<T>> {
    demand(input, "[")?;
    let mut items = Vec::new();
    while !accept(input, "]") {
        items.push(item(input)?);
        if !accept(input, ",") {
            expect(input, "`,` or `]`", ']')?;
            break;
        }
    }
    Ok(items)
}

/// Items with commas between them.
pub(super) fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
