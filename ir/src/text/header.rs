//! The lines before the statements: the version, and the weights file.

use winnow::Parser;
use winnow::ascii::{hex_digit1, space0, space1};
use winnow::combinator::preceded;

use super::failure::{Failure, Parsed};
use super::statement::end_of_line;
use super::token::{attempt, expect, integer, skip_gap, string};
use super::weights::{Checksum, Reference};

const VERSION: usize = 1;

pub(super) fn spell(weights: Option<&Reference>) -> String {
    let mut header = format!("pdir {VERSION}\n");
    if let Some(Reference { name, checksum }) = weights {
        let checksum = checksum.map(|it| format!(", crc32={it}")).unwrap_or_default();
        header += &format!("weights {name:?}{checksum}\n");
    }
    header + "\n"
}

/// Reads the header. If it refers to weights, returns that, and the place where it does.
pub(super) fn read<'s>(input: &mut &'s str) -> Parsed<'s, Option<(&'s str, Reference)>> {
    skip_gap(input);
    let (start, _) = expect(input, "the header `pdir 1`", ("pdir", space1))?;
    let version: usize = integer(input)?;
    if version != VERSION {
        let cause = format!("this is version {version} of the text form: pdc reads {VERSION}");
        return Err(Failure::new(start, cause));
    }
    end_of_line(input)?;

    skip_gap(input);
    let Some((start, _)) = attempt(input, ("weights", space1)) else { return Ok(None) };
    let name = string(input)?;
    let checksum = attempt(input, (space0, ',', space0)).map(|_| checksum(input)).transpose()?;
    end_of_line(input)?;
    Ok(Some((start, Reference { name, checksum })))
}

fn checksum<'s>(input: &mut &'s str) -> Parsed<'s, Checksum> {
    let number = hex_digit1.verify_map(|digits| u32::from_str_radix(digits, 16).ok());
    let attribute = preceded(("crc32", space0, '=', space0, "0x"), number);
    expect(input, "a checksum such as `crc32=0x1a2b3c4d`", attribute).map(Checksum)
}
