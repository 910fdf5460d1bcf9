//! Reading dims and types.

use winnow::combinator::terminated;

use super::failure::{Failure, Parsed};
use super::token::{accept, attempt, demand, expect, integer, list, name, skip_gap, word};
use crate::infer::within_limits;
use crate::{Arithmetic, DType, Dim, Symbol, Term, Type};

/// How deep brackets may nest in a dim. The builder abbreviates a formula before it gets here.
const MAX_DEPTH: usize = 400;

pub(super) fn ty<'s>(input: &mut &'s str) -> Parsed<'s, Type> {
    let start = *input;
    let dtype = attempt(input, word).and_then(DType::from_name);
    let dtype = dtype.ok_or_else(|| Failure::expected(start, "a type such as f32[2, n]"))?;
    let ty = Type { dtype, shape: list(input, dim)? };
    within_limits(&ty).map_err(|error| Failure::refusal(start, &error))?;
    Ok(ty)
}

pub(super) fn dim<'s>(input: &mut &'s str) -> Parsed<'s, Dim> {
    sum(input, 0)
}

/// A name, and a range in braces unless it is that of a size.
pub(super) fn symbol<'s>(input: &mut &'s str) -> Parsed<'s, Symbol> {
    let name = name(input, "a size")?;
    if !accept(input, "{") {
        return Ok(Symbol::size(&name));
    }
    let min = bound(input, "..", i64::MIN)?;
    let max = bound(input, "}", i64::MAX)?;
    Ok(Symbol::ranged(&name, min, max))
}

fn bound<'s>(input: &mut &'s str, end: &'static str, unbounded: i64) -> Parsed<'s, i64> {
    if accept(input, end) {
        return Ok(unbounded);
    }
    let bound = integer(input)?;
    demand(input, end)?;
    Ok(bound)
}

/// Terms are gathered and normalised once, since a running sum would take quadratic time.
fn sum<'s>(input: &mut &'s str, depth: usize) -> Parsed<'s, Dim> {
    skip_gap(input);
    let start = *input;
    if depth > MAX_DEPTH {
        return Err(Failure::new(start, format!("a size nests over {MAX_DEPTH} deep")));
    }
    let mut terms = Vec::new();
    let mut sign = if accept(input, "-") { -1 } else { 1 };
    loop {
        terms.extend(product(input, sign, depth)?.terms());
        sign = match (accept(input, "+"), accept(input, "-")) {
            (_, true) => -1,
            (true, false) => 1,
            (false, false) => return finite(start, Dim::from_terms(terms)),
        };
    }
}

fn product<'s>(input: &mut &'s str, sign: i128, depth: usize) -> Parsed<'s, Dim> {
    skip_gap(input);
    let start = *input;
    // Wider than a dim, as the magnitude of `i64::MIN` is.
    let mut coefficient = sign;
    let mut factors = Vec::new();
    let mut sums = Dim::ONE;
    loop {
        skip_gap(input);
        if input.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            coefficient = coefficient.saturating_mul(integer(input)?);
        } else {
            let factor = factor(input, depth)?;
            match &factor.terms()[..] {
                [term] => {
                    coefficient = coefficient.saturating_mul(term.coefficient.into());
                    factors.extend(&term.factors);
                }
                _ => sums = finite(start, sums * factor)?,
            }
        }
        if !accept(input, "*") {
            let coefficient = i64::try_from(coefficient).map_err(|_| overflow(start))?;
            return finite(start, sums * Dim::from_terms([Term { factors, coefficient }]));
        }
    }
}

fn factor<'s>(input: &mut &'s str, depth: usize) -> Parsed<'s, Dim> {
    let start = *input;
    let dim = if accept(input, "(") {
        sum(input, depth + 1)?
    } else if let Some(function) = attempt(input, terminated(word, '(')) {
        let op = arithmetic(function)?;
        let left = sum(input, depth + 1)?;
        demand(input, ",")?;
        Dim::apply(op, left, sum(input, depth + 1)?)
    } else {
        return symbol(input).map(Dim::from);
    };
    expect(input, "`)`", ')')?;
    finite(start, dim)
}

fn arithmetic(function: &str) -> Parsed<'_, Arithmetic> {
    Ok(match function {
        "add" => Arithmetic::Add,
        "mul" => Arithmetic::Mul,
        "div" => Arithmetic::FloorDiv,
        "min" => Arithmetic::Min,
        "max" => Arithmetic::Max,
        "broadcast" => Arithmetic::Broadcast,
        _ => return Err(Failure::expected(function, "add, mul, div, min, max or broadcast")),
    })
}

fn finite(at: &str, dim: Dim) -> Parsed<'_, Dim> {
    if dim.overflowed() { Err(overflow(at)) } else { Ok(dim) }
}

fn overflow(at: &str) -> Failure<'_> {
    Failure::new(at, "the size overflows, or its formula is too long")
}
