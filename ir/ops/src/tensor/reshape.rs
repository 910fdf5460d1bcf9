//! Reshaping to a list in which -1 means "the rest", and 0 may mean "as it is".

use pdc_ir::formula::of;
use pdc_ir::{Builder, Condition, Dim, ReduceOp, Result, Value};

use super::lists::{known_entries, to_list};

/// Reshapes `x` to the integer vector `target`. One entry may be -1. If `zero_copies`, an entry of
/// 0 keeps the size of the same axis of `x`.
pub fn reshape_like_numpy(
    b: &mut Builder,
    x: Value,
    target: Value,
    zero_copies: bool,
) -> Result<Value> {
    let (target, _) = to_list(b, target)?;
    let entries = known_entries(b, target);
    let computed = match entries.contains(&None) {
        true => resolve_at_run_time(b, x, target, entries.len(), zero_copies)?,
        false => Vec::new(),
    };

    let mut shape = Vec::new();
    let mut rest = None;
    for (axis, entry) in entries.into_iter().enumerate() {
        shape.push(match entry.map(|entry| (entry, entry.as_constant())) {
            None => computed[axis],
            Some((_, Some(-1))) if rest.replace(axis).is_none() => Dim::ONE,
            Some((_, Some(-1))) => return Err(b.error("only one size of a shape may be -1")),
            Some((_, Some(0))) if zero_copies => b.size(x, axis)?,
            Some((size, _)) => as_plain_size(b, x, axis, size, zero_copies)?,
        });
    }
    if let Some(axis) = rest {
        shape[axis] = remaining(b.shape(x), &shape);
    }
    b.reshape(x, &shape)
}

/// A symbolic entry is assumed to be an ordinary size, which keeps dims simple. The run fails if it
/// turns out to be a 0 that should have copied another size.
fn as_plain_size(
    b: &mut Builder,
    x: Value,
    axis: usize,
    size: Dim,
    zero_copies: bool,
) -> Result<Dim> {
    match b.shape(x).get(axis) {
        Some(&own) if zero_copies && own != size && size.as_constant().is_none() => {
            let message =
                format!("cannot reshape {}: size {size} is 0, which is ambiguous", b.ty(x));
            b.require(Condition::at_most(own.min(1), size), message)?;
        }
        _ => {}
    }
    Ok(size)
}

/// The size that, with `others`, holds the elements of `shape`. Sizes on both sides cancel first,
/// so that the answer is the same when one of them is 0.
fn remaining(shape: &[Dim], others: &[Dim]) -> Dim {
    let mut factors = shape.to_vec();
    let mut divisor = Dim::ONE;
    for &other in others {
        match factors.iter().position(|&factor| factor == other) {
            Some(position) => drop(factors.remove(position)),
            None => divisor = divisor * other,
        }
    }
    let count: Dim = factors.iter().product();
    match count.divide_terms(divisor) {
        (quotient, Dim::ZERO) => quotient,
        _ => count.floor_div(divisor),
    }
}

/// Replaces the special entries of a list that is data, and binds the sizes that result.
fn resolve_at_run_time(
    b: &mut Builder,
    x: Value,
    target: Value,
    rank: usize,
    zero_copies: bool,
) -> Result<Vec<Dim>> {
    let mut sizes = target;
    if zero_copies {
        let mut own = b.shape(x).to_vec();
        own.resize(rank, Dim::ZERO);
        sizes = of(target).equal(0.0).select(b.dims(&own)?, target).build(b)?;
    }
    let is_rest = of(sizes).equal(-1.0).build(b)?;
    let others = of(is_rest).select(1.0, sizes).build(b)?;
    let divisor = b.reduce(ReduceOp::Product, others, &[0])?;
    let rest = of(b.ty(x).count()) / of(divisor).max(1.0);
    let sizes = of(is_rest).select(rest, sizes).build(b)?;
    b.read_sizes(sizes)
}
