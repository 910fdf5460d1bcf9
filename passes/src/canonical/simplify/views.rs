//! Rules for chains of views. In the normal form, a broadcast comes last.

use pdc_ir::{Builder, Dim, Op, OpClass, Result, Span, Value};

use super::{build, source};

/// Slices whose positions would have more parts than this stay apart, so that chains stay linear.
const MAX_SPAN_COMPLEXITY: u32 = 64;

/// A view that shows its operand as it is.
pub(super) fn unchanged(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let &[x] = operands else { return Ok(None) };
    let is_identity = match op {
        Op::Reshape(shape) | Op::Broadcast(shape) => shape == b.shape(x),
        Op::Transpose(permutation) => permutation.is_sorted(),
        Op::Slice(spans) => spans.iter().zip(b.shape(x)).all(|(span, &size)| is_whole(span, size)),
        _ => false,
    };
    Ok(is_identity.then_some(x))
}

fn is_whole(span: &Span, size: Dim) -> bool {
    span.start == Dim::ZERO && span.size == size && (span.step == Dim::ONE || size == Dim::ONE)
}

/// Any view of one repeated element is that element, repeated.
pub(super) fn of_single_element(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let (OpClass::View, &[x]) = (op.class(), operands) else { return Ok(None) };
    match source(b, x) {
        Some((Op::Broadcast(_), element)) if b.ty(element).count() == Dim::ONE => {
            let shape = op.infer(&[b.ty(x)])?.remove(0).shape;
            let element = build(b, Op::Reshape(vec![Dim::ONE; shape.len()]), &[element])?;
            build(b, Op::Broadcast(shape), &[element]).map(Some)
        }
        _ => Ok(None),
    }
}

/// Two views of one kind are one.
pub(super) fn compose(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let Some((first, x)) = operands.first().and_then(|&x| source(b, x)) else { return Ok(None) };
    let both = match (first, op) {
        (Op::Reshape(_), Op::Reshape(_)) | (Op::Broadcast(_), Op::Broadcast(_)) => Some(op.clone()),
        (Op::Transpose(first), Op::Transpose(second)) => {
            Some(Op::Transpose(second.iter().map(|&axis| first[axis]).collect()))
        }
        (Op::Slice(first), Op::Slice(second)) => {
            let spans = first.iter().zip(second).map(|(first, second)| nested(first, second));
            spans.collect::<Option<_>>().map(Op::Slice)
        }
        _ => None,
    };
    both.map(|both| build(b, both, &[x])).transpose()
}

/// The positions that `inner` picks from those of `outer`.
fn nested(outer: &Span, inner: &Span) -> Option<Span> {
    let start = outer.start + inner.start * outer.step;
    let step = outer.step * inner.step;
    // Where an empty span may start depends on its direction.
    let has_direction = step.as_constant().is_some_and(|step| step != 0);
    let is_short = !start.overflowed() && start.complexity() <= MAX_SPAN_COMPLEXITY;
    (has_direction && is_short).then_some(Span { start, step, size: inner.size })
}

/// A view of a broadcast is a broadcast of a view, if that keeps each axis apart.
pub(super) fn before_broadcast(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let Some((Op::Broadcast(full), x)) = operands.first().and_then(|&x| source(b, x)) else {
        return Ok(None);
    };
    let small = b.shape(x);
    let view = match op {
        Op::Transpose(_) => Some(op.clone()),
        Op::Reshape(shape) => moves_only_units(full, shape).then(|| {
            let mut sizes = long_axes(full).map(|axis| small[axis]);
            let size = |&size: &Dim| if size == Dim::ONE { Some(size) } else { sizes.next() };
            Op::Reshape(shape.iter().filter_map(size).collect())
        }),
        Op::Slice(spans) => {
            let span = |axis: usize| match small[axis] {
                size if size == full[axis] => Some(spans[axis]),
                size if size == Dim::ONE || is_whole(&spans[axis], full[axis]) => {
                    Some(Span::new(0, size))
                }
                _ => None,
            };
            (0..spans.len()).map(span).collect::<Option<_>>().map(Op::Slice)
        }
        _ => None,
    };
    let Some(view) = view else { return Ok(None) };
    let shape = op.infer(&[b.ty(operands[0])])?.remove(0).shape;
    let x = build(b, view, &[x])?;
    build(b, Op::Broadcast(shape), &[x]).map(Some)
}

/// A transpose that moves only axes of size 1 moves no element.
pub(super) fn transpose_as_reshape(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    let (Op::Transpose(permutation), &[x]) = (op, operands) else { return Ok(None) };
    let shape = b.shape(x);
    if !permutation.iter().filter(|&&axis| shape[axis] != Dim::ONE).is_sorted() {
        return Ok(None);
    }
    build(b, Op::Reshape(permutation.iter().map(|&axis| shape[axis]).collect()), &[x]).map(Some)
}

/// Two transposes compose across a reshape that only adds and removes axes of size 1.
pub(super) fn transposes_around_reshape(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Value>> {
    if let (Op::Transpose(second), &[reshaped]) = (op, operands)
        && let Some((Op::Reshape(after), transposed)) = source(b, reshaped)
        && let Some((Op::Transpose(first), x)) = source(b, transposed)
        && moves_only_units(b.shape(transposed), after)
    {
        let mut axis_of_x = vec![None; after.len()];
        for (to, from) in long_axes(after).zip(long_axes(b.shape(transposed))) {
            axis_of_x[to] = Some(first[from]);
        }
        let units = (0..b.rank(x)).filter(|&axis| b.shape(x)[axis] == Dim::ONE);
        let both = units.chain(second.iter().filter_map(|&axis| axis_of_x[axis])).collect();
        let shape = second.iter().map(|&axis| after[axis]).collect();
        let x = build(b, Op::Transpose(both), &[x])?;
        return build(b, Op::Reshape(shape), &[x]).map(Some);
    }
    Ok(None)
}

/// The axes whose size is not the constant 1.
fn long_axes(shape: &[Dim]) -> impl Iterator<Item = usize> {
    (0..shape.len()).filter(|&axis| shape[axis] != Dim::ONE)
}

fn moves_only_units(from: &[Dim], to: &[Dim]) -> bool {
    long_axes(from).map(|axis| from[axis]).eq(long_axes(to).map(|axis| to[axis]))
}
