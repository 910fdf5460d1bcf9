//! The one grammar that all statements share:
//!
//! ```text
//! [%result, ... =] op [%operand | value | key=value], ... [: type, ...] [@ Kind "name"]
//! ```

use winnow::Parser;
use winnow::ascii::{line_ending, space0};
use winnow::combinator::{alt, eof, not, terminated};
use winnow::token::{any, take_while};

use super::attribute::{Attributes, BARE};
use super::dim::ty;
use super::failure::{Failure, Parsed};
use super::token::{attempt, comment, expect, in_word, name, skip_space, string, word};
use crate::{Origin, Type};

/// A statement up to its regions. Names are parts of the source, and so locate errors.
pub(super) struct Statement<'s> {
    pub(super) results: Vec<&'s str>,
    pub(super) op: &'s str,
    pub(super) operands: Vec<&'s str>,
    pub(super) attributes: Attributes<'s>,
    /// Empty if they are left out.
    pub(super) types: Vec<Type>,
    pub(super) origin: Origin,
}

pub(super) fn statement<'s>(input: &mut &'s str) -> Parsed<'s, Statement<'s>> {
    let mut results = Vec::new();
    if input.starts_with('%') {
        results = with_commas(input, value)?;
        expect(input, "`=`", '=')?;
        skip_space(input);
    }
    let op = expect(input, "the name of an op", word)?;
    skip_space(input);

    let mut operands = Vec::new();
    let mut unread = Vec::new();
    if !ends_argument(input) && !input.starts_with('{') {
        with_commas(input, |input| {
            if input.starts_with('%') {
                operands.push(value(input)?);
            } else {
                let key = attempt(input, terminated(word, (space0, '=', not('='), space0)));
                unread.push((key.unwrap_or(BARE), attribute_text(input)?));
            }
            Ok(())
        })?;
    }
    let types = if follows(input, ':') { with_commas(input, ty)? } else { Vec::new() };
    let origin = if follows(input, '@') { origin(input)? } else { Origin::default() };
    skip_space(input);
    if !input.starts_with('{') {
        // What is left over explains more than the op's objection to the part before it would.
        end_of_line(&mut &**input)?;
    }
    Ok(Statement { results, op, operands, attributes: Attributes { op, unread }, types, origin })
}

pub(super) fn end_of_line<'s>(input: &mut &'s str) -> Parsed<'s, ()> {
    skip_space(input);
    attempt(input, comment);
    expect(input, "the end of the line", alt((line_ending, eof)).void())
}

/// Skips `sign` and the space around it, if it comes next on this line.
fn follows(input: &mut &str, sign: char) -> bool {
    skip_space(input);
    attempt(input, (sign, space0)).is_some()
}

fn with_commas<'s, T>(
    input: &mut &'s str,
    mut item: impl FnMut(&mut &'s str) -> Parsed<'s, T>,
) -> Parsed<'s, Vec<T>> {
    let mut items = vec![item(input)?];
    while follows(input, ',') {
        items.push(item(input)?);
    }
    Ok(items)
}

fn value<'s>(input: &mut &'s str) -> Parsed<'s, &'s str> {
    expect(input, "a value such as %x", ('%', take_while(1.., in_word)).take())
}

fn origin<'s>(input: &mut &'s str) -> Parsed<'s, Origin> {
    let kind = name(input, "the kind of the source node")?;
    skip_space(input);
    Ok(Origin::new(kind, string(input)?))
}

fn ends_argument(rest: &str) -> bool {
    let is_sign = rest.starts_with([',', ':', '@', '\r', '\n', ']', ')', '}']);
    is_sign || rest.is_empty() || rest.starts_with("//")
}

/// The text of an attribute's value, which goes on for as long as a bracket is open.
fn attribute_text<'s>(input: &mut &'s str) -> Parsed<'s, &'s str> {
    let start = *input;
    if ends_argument(start) {
        return Err(Failure::expected(start, "an operand or an attribute"));
    }
    let mut open_brackets = 0_usize;
    while open_brackets > 0 || !ends_argument(input) {
        if input.starts_with('"') {
            string(input)?;
        } else if attempt(input, comment).is_none() {
            match attempt(input, any) {
                Some('[' | '(' | '{') => open_brackets += 1,
                Some(']' | ')' | '}') => open_brackets -= 1,
                Some(':' | '%') | None if open_brackets > 0 => {
                    return Err(Failure::new(start, "a bracket in this attribute is not closed"));
                }
                _ => {}
            }
        }
    }
    Ok(&start[..start.len() - input.len()])
}
