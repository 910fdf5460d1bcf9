//! Recipes for views, and for ops that move elements.

use pdc_compiler::ir::{DType, Dim, Op, ReduceOp, Span, Tensor, Type, Value};

use super::{Item, Made, Scope, suits};

pub(super) fn reshape(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let mut shape = s.shape(x);
    match s.random.usize(..6) {
        0 => shape.insert(axis, Dim::ONE),
        1 => s.random.shuffle(&mut shape),
        2 => shape = vec![shape.iter().product()],
        3 => {
            suits(axis > 0)?;
            shape[axis - 1] = shape[axis - 1] * shape[axis];
            shape.remove(axis);
        }
        _ => {
            let divides = |factor: &i64| shape[axis].modulo(*factor) == Dim::ZERO;
            let factors: Vec<i64> = (2..17).filter(divides).collect();
            suits(!factors.is_empty())?;
            let factor = s.one_of(&factors);
            shape[axis] = shape[axis].floor_div(factor);
            shape.insert(axis + s.random.usize(..2), factor.into());
        }
    }
    Ok(Item { value: s.b.reshape(x.value, &shape)?, ..x })
}

pub(super) fn transpose(s: &mut Scope) -> Made {
    let x = s.pick_where(|ty| ty.rank() > 1)?;
    let mut permutation: Vec<usize> = (0..s.b.rank(x.value)).collect();
    s.random.shuffle(&mut permutation);
    Ok(Item { value: s.b.apply(Op::Transpose(permutation), &[x.value])?, ..x })
}

pub(super) fn broadcast(s: &mut Scope) -> Made {
    let x = s.pick()?;
    let axis = s.random.usize(..=s.b.rank(x.value));
    let mut shape = s.shape(x);
    shape.insert(axis, s.any_size());
    s.has_room(&shape)?;
    let thin = s.b.unsqueeze(x.value, axis)?;
    Ok(Item { value: s.b.broadcast(thin, &shape)?, ..x })
}

pub(super) fn slice(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let length = s.shape(x)[axis];
    let skipped = length.min(s.one_of(&[0, 0, 1, 2]));
    let step = if s.one_in(10) { s.any_size() + 1 } else { s.one_of(&[1, 1, 2, 3]).into() };
    let mut size = (length - skipped).ceil_div(step);
    if s.one_in(4) {
        size = size.min(if s.one_in(2) { Dim::ONE } else { s.any_size() });
    }
    let span = if s.one_in(3) {
        Span { start: length - 1 - skipped, step: -step, size }
    } else {
        Span { start: skipped, step, size }
    };
    Ok(Item { value: s.b.slice(x.value, axis, span)?, ..x })
}

pub(super) fn unfold(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let taps = s.random.usize(1..5);
    let window = s.window(s.shape(x)[axis], taps);
    let mut shape = s.shape(x);
    shape[axis] = shape[axis] + window.low + window.high;
    s.has_room(&[&shape[..], &[taps.into()]].concat())?;
    let fill = s.data(&Type::scalar(s.dtype(x)))?;
    let value = s.b.windows(x.value, axis, &[taps.into()], &[window], fill.value)?;
    let windows = s.item(value, x.bound.join(fill.bound))?;
    if s.one_in(2) { s.reduced(windows, &[shape.len()]) } else { Ok(windows) }
}

pub(super) fn pad(s: &mut Scope) -> Made {
    let (x, _) = s.pick_axis()?;
    let mut amount = || if s.one_in(10) { s.any_size() } else { s.one_of(&[0, 0, 1, 2]).into() };
    let amounts: Vec<(Dim, Dim)> = (0..6).map(|_| (amount(), amount())).collect();
    let sizes = s.shape(x).into_iter().zip(&amounts);
    let shape: Vec<Dim> = sizes.map(|(size, &(low, high))| low + size + high).collect();
    s.has_room(&shape)?;
    let fill = s.operand(&Type::scalar(s.dtype(x)))?;
    let value = s.b.pad(x.value, &amounts[..shape.len()], fill.value)?;
    s.item(value, x.bound.join(fill.bound))
}

pub(super) fn concat(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let mut parts = vec![x.value];
    let mut bound = x.bound;
    for _ in 0..s.random.usize(1..4) {
        let size = if s.one_in(2) { s.shape(x)[axis] } else { s.any_size() };
        let part = s.operand(&s.ty(x).with_dim(axis, size))?;
        parts.insert(s.random.usize(..=parts.len()), part.value);
        bound = bound.join(part.bound);
    }
    let value = s.b.concat(&parts, axis)?;
    s.item(value, bound)
}

/// A vector of valid indices, negative ones too. It is empty when the axis is.
fn indices(s: &mut Scope, shape: &[Dim], axis: usize) -> Made<Value> {
    let length = shape[axis];
    if s.one_in(6) {
        return Ok(s.b.iota(&[length], 0)?);
    }
    if let Some(size @ 1..) = length.as_constant().filter(|_| s.one_in(4)) {
        return Ok(s.b.constant(Tensor::vector(&[s.random.i64(-size..size)])));
    }
    let count = if s.one_in(3) { length } else { s.any_size() * length.min(1) };
    s.has_room(&[&shape[..axis], &[count], &shape[axis + 1..]].concat())?;
    let numbers = s.operand(&Type::new(DType::I64, [count]))?;
    let indices = s.modulo(numbers.value, length.max(1))?;
    Ok(if s.one_in(4) { s.b.apply(Op::WrapIndex(length), &[indices])? } else { indices })
}

pub(super) fn gather(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let indices = indices(s, &s.shape(x), axis)?;
    Ok(Item { value: s.b.gather(x.value, axis, indices)?, ..x })
}

pub(super) fn scatter(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let ty = s.ty(x);
    let indices = indices(s, &ty.shape, axis)?;
    let count = s.b.shape(indices)[0];
    let updates = s.operand(&ty.with_dim(axis, count))?;
    let combine = if s.one_in(2) { None } else { Some(s.reduce_op(ty.dtype)) };
    let mut bound = x.bound.join(updates.bound);
    match combine {
        Some(ReduceOp::Sum) => bound = bound.summed(s.greatest(count)? + 1, ty.dtype),
        Some(ReduceOp::Product) => suits(!ty.dtype.is_float())?,
        _ => {}
    }
    // A scatter rounds its sum after each update.
    suits(bound.stored(ty.dtype).is_exact() || !ty.dtype.is_half())?;
    let value = s.b.scatter(x.value, axis, indices, updates.value, combine)?;
    s.item(value, bound)
}
