//! The rules of ops that combine elements. `y` is the result, and `g` its gradient.

use pdc_ir::ragged::Ragged;
use pdc_ir::{
    Builder, CompareOp, DType, Dim, Op, ReduceOp, Result, Type, Value, inverse_permutation,
};

use super::{Site, complement, except_where, is_zero, only_where};
use crate::autodiff::control::is_positive;
use crate::autodiff::sum::Share;

pub(super) fn reduce(
    b: &mut Builder,
    op: ReduceOp,
    axes: &[usize],
    x: Value,
    y: Value,
    g: Value,
) -> Result<Value> {
    match op {
        ReduceOp::Sum => b.broadcast(g, &b.ty(x).shape.clone()),
        ReduceOp::Product => product_of_others(b, x, axes).and_then(|others| b.mul(g, others)),
        _ => {
            let wins = b.compare(CompareOp::Equal, x, y)?;
            let flags = b.cast(wins, b.dtype(x))?;
            let winners = b.reduce(ReduceOp::Sum, flags, axes)?;
            let share = b.div(g, winners)?;
            only_where(b, wins, share)
        }
    }
}

/// A segment's reduction is the scatter of its rows into the identity, and has that gradient.
pub(super) fn segments(b: &mut Builder, op: ReduceOp, site: &Site) -> Result<Value> {
    let x = site.operands[0];
    let offsets = site.operands[1];
    let owners = Ragged::new(x, [offsets]).owners(b)?;
    let identity = b.full(&b.ty(site.result).clone(), op.identity(b.dtype(x)))?;
    let as_scatter = Site { operands: &[identity, owners, x], ..*site };
    match scatter(b, &as_scatter, 0, Some(op), 2)? {
        Share::Dense(share) => Ok(share),
        _ => unreachable!("the share of a scatter's updates is dense"),
    }
}

/// For each element, the product of those before it and those after it. It divides by none.
fn product_of_others(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let mut order: Vec<usize> = (0..b.rank(x)).filter(|axis| !axes.contains(axis)).collect();
    let last = order.len();
    order.extend(axes);
    let moved = b.transpose(x, &order)?;
    let shape = b.shape(moved).to_vec();
    let rows = b.reshape(moved, &[&shape[..last], &[shape[last..].iter().product()]].concat())?;

    let product_before = |b: &mut Builder, rows: Value| {
        let products = b.apply(Op::Scan { op: ReduceOp::Product, axis: last }, &[rows])?;
        previous(b, products, last, ReduceOp::Product)
    };
    let before = product_before(b, rows)?;
    let after = backwards(b, rows, last, product_before)?;
    let others = b.mul(before, after)?;
    let others = b.reshape(others, &shape)?;
    b.transpose(others, &inverse_permutation(&order))
}

/// Applies `walk` from the end of an axis rather than from its start.
fn backwards(
    b: &mut Builder,
    x: Value,
    axis: usize,
    walk: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let reversed = b.reverse(x, axis)?;
    let walked = walk(b, reversed)?;
    b.reverse(walked, axis)
}

/// For each element of a scan, the one before it.
fn previous(b: &mut Builder, scanned: Value, axis: usize, op: ReduceOp) -> Result<Value> {
    let mut amounts = vec![(Dim::ZERO, Dim::ZERO); b.rank(scanned)];
    amounts[axis] = (Dim::ONE, -Dim::ONE);
    let identity = b.scalar_like(scanned, op.identity(b.dtype(scanned)));
    b.pad(scanned, &amounts, identity)
}

/// Each `y[i]` is a function of `x[i]` and `y[i - 1]`, with a slope in each. Of equal extremes the
/// last wins.
pub(super) fn scan(
    b: &mut Builder,
    op: ReduceOp,
    axis: usize,
    x: Value,
    y: Value,
    g: Value,
) -> Result<Value> {
    let (in_element, in_previous) = match op {
        ReduceOp::Sum => return backwards(b, g, axis, |b, g| b.apply(Op::Scan { op, axis }, &[g])),
        ReduceOp::Product => (previous(b, y, axis, op)?, x),
        _ => {
            let wins = b.compare(CompareOp::Equal, x, y)?;
            let wins = b.cast(wins, b.dtype(x))?;
            (wins, complement(b, wins)?)
        }
    };
    let totals = hand_back(b, g, in_previous, axis)?;
    b.mul(totals, in_element)
}

/// From the end of an axis on, adds `slopes[i] * totals[i]` to `totals[i - 1]`.
fn hand_back(b: &mut Builder, totals: Value, slopes: Value, axis: usize) -> Result<Value> {
    let last = b.dim(DType::I64, b.shape(totals)[axis] - 1)?;
    let proceed = is_positive(b, last)?;
    let results =
        b.while_loop(proceed, &[last, totals], &[slopes], |b, carried, slopes| -> Result<_> {
            let position = carried[0];
            let totals = carried[1];
            let total = b.gather(totals, axis, position)?;
            let slope = b.gather(slopes[0], axis, position)?;
            let handed = b.mul(total, slope)?;
            let before = b.add_scalar(position, -1)?;
            let totals = b.scatter(totals, axis, before, handed, Some(ReduceOp::Sum))?;
            Ok((is_positive(b, before)?, vec![before, totals]))
        })?;
    Ok(results[1])
}

pub(super) fn scatter(
    b: &mut Builder,
    site: &Site,
    axis: usize,
    combine: Option<ReduceOp>,
    at: usize,
) -> Result<Share> {
    let &Site { operands, result: y, gradient: g, .. } = site;
    let x = operands[0];
    let indices = operands[1];
    let updates = operands[2];
    // What the places hold that the elements of this operand go to.
    let at_places =
        |b: &mut Builder, value| if at == 0 { Ok(value) } else { b.gather(value, axis, indices) };
    let count = |b: &mut Builder, flags: [Value; 2]| {
        let own = b.cast(flags[0], b.dtype(x))?;
        let added = b.cast(flags[1], b.dtype(x))?;
        b.scatter(own, axis, indices, added, Some(ReduceOp::Sum))
    };
    let dense = match combine {
        None if at == 0 => return Ok(Share::Except { whole: g, axis, indices }),
        None => at_places(b, g).and_then(|g| only_last_writers(b, x, axis, indices, g))?,
        Some(ReduceOp::Sum) => at_places(b, g)?,
        Some(ReduceOp::Product) => {
            let vanish = [is_zero(b, x)?, is_zero(b, updates)?];
            let one = b.scalar_like(x, 1);
            let factors = [b.select(vanish[0], one, x)?, b.select(vanish[1], one, updates)?];
            let without_zeros = b.scatter(factors[0], axis, indices, factors[1], combine)?;
            let zeros = count(b, vanish)?;
            let has_several_zeros = b.compare(CompareOp::Less, one, zeros)?;
            let for_zero = except_where(b, has_several_zeros, without_zeros)?;
            let for_zero = at_places(b, for_zero)?;
            let product = at_places(b, y)?;
            let for_others = b.div(product, factors[at / 2])?;
            let slope = b.select(vanish[at / 2], for_zero, for_others)?;
            at_places(b, g).and_then(|g| b.mul(g, slope))?
        }
        Some(_) => {
            let best = b.gather(y, axis, indices)?;
            let wins =
                [b.compare(CompareOp::Equal, x, y)?, b.compare(CompareOp::Equal, updates, best)?];
            let winners = count(b, wins)?;
            let share = b.div(g, winners)?;
            at_places(b, share).and_then(|share| only_where(b, wins[at / 2], share))?
        }
    };
    Ok(Share::Dense(dense))
}

/// Zeroes the slices of `g` whose updates a later one overwrites.
fn only_last_writers(
    b: &mut Builder,
    x: Value,
    axis: usize,
    indices: Value,
    g: Value,
) -> Result<Value> {
    let count = b.shape(indices)[0];
    if count.at_most(1) == Some(true) {
        return Ok(g);
    }
    let turns = b.iota(&[count], 0)?;
    let blank = b.full(&Type::new(DType::I64, [b.shape(x)[axis]]), 0)?;
    let last_turns = b.scatter(blank, 0, indices, turns, None)?;
    let last_turns = b.gather(last_turns, 0, indices)?;
    let is_last = b.compare(CompareOp::Equal, last_turns, turns)?;
    let mut shape = vec![Dim::ONE; b.rank(g)];
    shape[axis] = count;
    let is_last = b.reshape(is_last, &shape)?;
    only_where(b, is_last, g)
}
