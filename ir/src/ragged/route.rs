//! A conditional for each row of a batch.

use std::borrow::BorrowMut;

use super::indices::{inverse, range, running_sums, size, with_count};
use crate::formula::of;
use crate::{Builder, DType, ReduceOp, Result, Span, Value};

/// Gives `then` the rows of each of `inputs` for which a `bool` vector holds, and `otherwise` the
/// others. Each returns one row of each result for each row that it gets, which may be none. The
/// results are in the order of the inputs.
///
/// The branches are no regions, so they may use any value of `host`: a builder, or what holds one.
pub fn route<H: BorrowMut<Builder>>(
    host: &mut H,
    condition: Value,
    inputs: &[Value],
    then: impl FnOnce(&mut H, &[Value]) -> Result<Vec<Value>>,
    otherwise: impl FnOnce(&mut H, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let b = host.borrow_mut();
    let (DType::Bool, &[all]) = (b.dtype(condition), b.shape(condition)) else {
        return Err(
            b.error(format!("rows are routed by a vector of bool, not {}", b.ty(condition)))
        );
    };
    let ones = b.cast(condition, DType::I64)?;
    let chosen = b.reduce(ReduceOp::Sum, ones, &[0])?;
    let ranks = running_sums(b, ones)?;
    let chosen = size(b, chosen)?;
    let after_chosen = of(range(b, all)?) - ranks + chosen;
    let places = of(condition).select(of(ranks) - 1.0, after_chosen).build(b)?;
    let order = inverse(b, places, all)?;

    let spans = [Span::new(0, chosen), Span::new(chosen, all - chosen)];
    let mut shares = [Vec::new(), Vec::new()];
    for &input in inputs {
        let input = with_count(b, input, all, "the condition needs one flag for each row")?;
        for (share, span) in shares.iter_mut().zip(spans) {
            let rows = b.slice(order, 0, span)?;
            share.push(b.gather(input, 0, rows)?);
        }
    }
    let first = then(host, &shares[0])?;
    let second = otherwise(host, &shares[1])?;

    let b = host.borrow_mut();
    if first.len() != second.len() {
        let first = first.len();
        let second = second.len();
        return Err(b.error(format!("the branches give {first} and {second} values")));
    }
    let merge = |(&first, &second)| {
        let message = "a branch must give one row for each that it gets";
        let first = with_count(b, first, spans[0].size, message)?;
        let second = with_count(b, second, spans[1].size, message)?;
        let joined = b.concat(&[first, second], 0)?;
        b.gather(joined, 0, places)
    };
    first.iter().zip(&second).map(merge).collect()
}
