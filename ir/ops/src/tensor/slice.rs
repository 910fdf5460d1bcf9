//! Cutting a tensor along an axis, and joining the pieces.

use pdc_ir::{Builder, Condition, Dim, Result, Span, Value};

/// No axis is this long, so a bound or a step beyond it acts as it does.
const FAR: i64 = 1 << 56;

/// `x[start:end:step]` along one axis. The bounds count from either end, and are clamped.
pub fn slice_like_python(
    b: &mut Builder,
    x: Value,
    axis: usize,
    [start, end, step]: [Dim; 3],
) -> Result<Value> {
    let length = b.size(x, axis)?;
    let step = step.clamp(-FAR, FAR);
    b.require(Condition::equal(step.equal_flag(0), 0), "the step of a slice is 0")?;
    let start = position(b, start, length)?;
    let end = position(b, end, length)?;
    if (start, end, step) == (Dim::ZERO, length, Dim::ONE) {
        return Ok(x);
    }

    let backward = step.less_flag(0);
    let first_forward = start.max(0);
    let reach_forward = match (length - start).as_constant() {
        Some(tail) if end == length => length.min(tail),
        _ if end == length => length - first_forward,
        _ => end.clamp(0, length) - first_forward,
    };
    let first_backward = start.clamp(0, length - 1);
    let reach_backward = first_backward - end.max(-1);

    let start = backward.select(first_backward, first_forward.min(length));
    let reach = backward.select(reach_backward.max(0), reach_forward.max(0));
    let size = reach.ceil_div(step.max(-step).max(1));
    // A step that is never taken must not overflow a stride.
    let step = if size.range().1 <= 1 { step.clamp(-1, 1) } else { step };
    b.slice(x, axis, Span { start, step, size })
}

/// A bound as a distance from the start of the axis, perhaps outside it.
fn position(b: &mut Builder, bound: Dim, length: Dim) -> Result<Dim> {
    Ok(match bound.as_constant() {
        Some(FAR..) => length,
        Some(number) if number <= -FAR => (-1).into(),
        // Exporters write this for "to the end" too.
        Some(number) if number == i64::from(i32::MAX) && length.as_constant().is_none() => {
            b.require(Condition::at_most(length, number), "the axis is too long to slice")?;
            length
        }
        _ => bound + bound.less_flag(0) * length,
    })
}

/// Cuts an axis into consecutive parts of these sizes, which must fill it.
pub fn split(b: &mut Builder, x: Value, axis: usize, sizes: &[Dim]) -> Result<Vec<Value>> {
    let message = format!("cannot cut axis {axis} of {} into {sizes:?}", b.ty(x));
    b.require_equal(b.size(x, axis)?, sizes.iter().copied().sum(), &message)?;
    let mut parts = Vec::new();
    let mut start = Dim::ZERO;
    for &size in sizes {
        parts.push(b.slice(x, axis, Span::new(start, size))?);
        start = start + size;
    }
    Ok(parts)
}

/// As [`split`], for a fixed number of parts.
pub fn parts<const N: usize>(
    b: &mut Builder,
    x: Value,
    axis: usize,
    lengths: [Dim; N],
) -> Result<[Value; N]> {
    let parts = split(b, x, axis, &lengths)?;
    Ok(std::array::from_fn(|at| parts[at]))
}

/// Position `index` of an axis, without that axis.
pub fn pick(b: &mut Builder, x: Value, axis: usize, index: usize) -> Result<Value> {
    let slice = b.slice(x, axis, Span::new(index, 1))?;
    b.squeeze(slice, &[axis])
}

/// Joins values along a new axis.
pub fn stack(b: &mut Builder, values: &[Value], axis: usize) -> Result<Value> {
    let parts: Result<Vec<_>> = values.iter().map(|&value| b.unsqueeze(value, axis)).collect();
    b.concat(&parts?, axis)
}
