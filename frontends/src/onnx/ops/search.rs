//! Finding elements by their values.

use pdc_ops::tensor::search::{Distinct, arg_extreme, nonzero, nonzero_positions, top_k};
use pdc_ops::tensor::{flatten, read_size};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("ArgMin", 1, |b, n| position_of(b, n, ReduceOp::Min)),
    one("ArgMax", 1, |b, n| position_of(b, n, ReduceOp::Max)),
    many("TopK", 1, top).ignoring("sorted"),
    one("NonZero", 9, |b, n| nonzero(b, n.input(0)?)),
    one("Compress", 9, compress),
    many("Unique", 11, unique),
];

fn position_of(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.axis("axis", 0, b.rank(x))?;
    let position = arg_extreme(b, x, axis, op, n.flag("select_last_index", false)?)?;
    if n.flag("keepdims", true)? { Ok(position) } else { b.squeeze(position, &[axis]) }
}

fn top(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let count = n.needed(b, "k", 1)?;
    let count = read_size(b, count)?;
    top_k(b, x, n.axis("axis", -1, b.rank(x))?, count, n.flag("largest", true)?).map(Vec::from)
}

/// The input and its axis or, if there is no axis, all its elements as a vector.
fn input_along_axis(b: &mut Builder, n: &Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    match n.get("axis")? {
        Some(axis) => Ok((x, wrap_axis(axis, b.rank(x))?)),
        None => Ok((flatten(b, x)?, 0)),
    }
}

fn compress(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axis) = input_along_axis(b, n)?;
    let chosen = nonzero_positions(b, n.input(1)?)?;
    b.gather(x, axis, chosen)
}

fn unique(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = input_along_axis(b, n)?;
    let mut distinct = Distinct::of(b, x, axis)?;
    if !n.flag("sorted", true)? {
        distinct = distinct.by_occurrence(b)?;
    }
    let Distinct { first, inverse, counts } = distinct;
    Ok(vec![b.gather(x, axis, first)?, first, inverse, counts])
}
