//! Rules for gathers, joins and padding.

use pdc_ir::{Builder, Dim, Op, Result, Span, Value};

use super::{build, is_all, source};

/// A gather of consecutive positions that are surely in range.
pub(super) fn gather_as_slice(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let (&Op::Gather { axis }, &[x, indices]) = (op, operands) else { return Ok(None) };
    let Some(first) = start_of_run(b, indices) else { return Ok(None) };
    let length = b.shape(x)[axis];
    let count = b.shape(indices)[0];
    let counts_from_end = (first + count).at_most(0) == Some(true);
    let start = if counts_from_end { first + length } else { first };
    if Dim::ZERO.at_most(start) != Some(true) || (start + count).at_most(length) != Some(true) {
        return Ok(None);
    }
    let mut spans: Vec<Span> = b.shape(x).iter().map(|&size| Span::new(0, size)).collect();
    spans[axis] = Span::new(start, count);
    build(b, Op::Slice(spans), &[x]).map(Some)
}

/// The first element of a vector that is known to count up by 1.
fn start_of_run(b: &Builder, vector: Value) -> Option<Dim> {
    let node = b.graph().producer(vector)?;
    match &node.op {
        Op::Iota { .. } => Some(Dim::ZERO),
        Op::Slice(spans) if spans[0].step == Dim::ONE => {
            Some(known_start(b, node.operands[0])? + spans[0].start)
        }
        _ => known_start(b, vector),
    }
}

fn known_start(b: &Builder, vector: Value) -> Option<Dim> {
    let elements = match b.known_tensor(vector) {
        Some(tensor) => tensor.to_vec::<i64>()?.into_iter().map(Dim::from).collect(),
        None => b.known_dims(vector)?,
    };
    let counts_up = elements.windows(2).all(|pair| pair[0] + 1 == pair[1]);
    elements.first().copied().filter(|_| counts_up)
}

/// A join needs no empty part, and one part needs no join.
pub(super) fn empty_parts(b: &mut Builder, op: &Op, parts: &[Value]) -> Result<Option<Value>> {
    let &Op::Concat { axis } = op else { return Ok(None) };
    let filled: Vec<Value> =
        parts.iter().copied().filter(|&part| b.shape(part)[axis] != Dim::ZERO).collect();
    Ok(match filled[..] {
        [] => Some(parts[0]),
        [only] => Some(only),
        _ if filled.len() < parts.len() => Some(b.apply(op.clone(), &filled)?),
        _ => None,
    })
}

/// Padding by nothing.
pub(super) fn empty_padding(_: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let Op::Pad(amounts) = op else { return Ok(None) };
    Ok(amounts.iter().all(is_nothing).then_some(operands[0]))
}

fn is_nothing(amount: &(Dim, Dim)) -> bool {
    *amount == (Dim::ZERO, Dim::ZERO)
}

/// A convolution pads its spatial axes with zeros by itself.
pub(super) fn padding_into_conv(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    if let (Op::Conv(conv), &[padded, filter]) = (op, operands)
        && let Some((Op::Pad(amounts), x)) = source(b, padded)
        && let [batch, spatial @ .., channels] = &amounts[..]
        && is_nothing(batch)
        && is_nothing(channels)
        && b.graph().producer(padded).is_some_and(|pad| is_all(b, pad.operands[1], 0.0))
    {
        let mut conv = conv.clone();
        for (window, &(low, high)) in conv.windows.iter_mut().zip(spatial) {
            (window.low, window.high) = (window.low + low, window.high + high);
        }
        return b.apply(Op::Conv(conv), &[x, filter]).map(Some);
    }
    Ok(None)
}
