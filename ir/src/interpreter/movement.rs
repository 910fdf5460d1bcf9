//! Ops that place elements without looking at them. All sizes here are constant and checked, and
//! results are not empty.

use super::elementwise::{binary, wrap_index};
use crate::{DType, Dim, Op, ReduceOp, Result, Scalar, Tensor};

fn number(dim: Dim) -> isize {
    dim.as_constant().expect("sizes are evaluated first") as isize
}

/// The distance in elements between neighbours along each axis.
pub(super) fn strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize).collect()
}

/// The number of elements before, along and after an axis.
pub(super) fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

pub(super) fn evaluate(op: &Op, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    match (op, operands) {
        (Op::Dims { dims, .. }, []) => {
            Ok(Tensor::from_fn(DType::I64, shape, |at| Scalar::Int(number(dims[at]) as i128)))
        }
        (&Op::Iota { axis, .. }, []) => {
            let (_, length, inner) = around(shape, axis);
            Ok(Tensor::from_fn(DType::I64, shape, |at| Scalar::Int((at / inner % length) as i128)))
        }
        (Op::Reshape(_), [x]) => x.reshape(shape),
        (Op::Pad(amounts), [x, fill]) => pad(x, amounts, fill),
        (&Op::Concat { axis }, parts) => concat(parts, axis, shape),
        (&Op::Gather { axis }, [x, indices]) => gather(x, axis, indices, shape),
        (&Op::Scatter { axis, combine }, [x, indices, updates]) => {
            scatter(x, axis, indices, updates, combine)
        }
        (view, [x]) => {
            let (start, steps) = strided_form(view, x.shape());
            strided(x, start, shape, &steps)
        }
        _ => unreachable!("{} moves no elements", op.name()),
    }
}

/// Where a view's first element is in its operand, and how far each of its axes steps.
fn strided_form(view: &Op, shape: &[usize]) -> (isize, Vec<isize>) {
    let mut steps = strides(shape);
    let mut start = 0;
    match view {
        Op::Transpose(permutation) => steps = permutation.iter().map(|&axis| steps[axis]).collect(),
        Op::Broadcast(_) => {
            steps.iter_mut().zip(shape).for_each(|(step, &size)| *step *= isize::from(size != 1));
        }
        Op::Slice(spans) => {
            for (step, span) in steps.iter_mut().zip(spans) {
                start += *step * number(span.start);
                *step = step.wrapping_mul(number(span.step));
            }
        }
        &Op::Unfold { axis, stride, dilation, .. } => {
            steps.push(steps[axis].wrapping_mul(dilation as isize));
            steps[axis] = steps[axis].wrapping_mul(stride as isize);
        }
        _ => unreachable!("{} is no view", view.name()),
    }
    (start, steps)
}

/// The elements of `x` at `start + index . steps`, for each index in `shape`.
pub(super) fn strided(
    x: &Tensor,
    start: isize,
    shape: &[usize],
    steps: &[isize],
) -> Result<Tensor> {
    if shape.contains(&0) {
        return Tensor::from_bytes(x.dtype(), shape, Vec::new());
    }
    let axes: Vec<(usize, isize)> =
        shape.iter().copied().zip(steps.iter().copied()).filter(|&(size, _)| size != 1).collect();
    let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * x.dtype().size());
    // Weights are transposed through here, so the element size is a constant.
    match x.dtype().size() {
        1 => copy::<1>(x.bytes().as_chunks().0, start, &axes, &mut bytes),
        2 => copy::<2>(x.bytes().as_chunks().0, start, &axes, &mut bytes),
        4 => copy::<4>(x.bytes().as_chunks().0, start, &axes, &mut bytes),
        _ => copy::<8>(x.bytes().as_chunks().0, start, &axes, &mut bytes),
    }
    Tensor::from_bytes(x.dtype(), shape, bytes)
}

fn copy<const SIZE: usize>(
    from: &[[u8; SIZE]],
    start: isize,
    axes: &[(usize, isize)],
    to: &mut Vec<u8>,
) {
    let position = |index: usize, step: isize| start + index as isize * step;
    match *axes {
        [] => to.extend(from[start as usize]),
        [(size, 1)] => to.extend_from_slice(from[start as usize..][..size].as_flattened()),
        [(size, step)] => {
            to.extend((0..size).flat_map(|index| from[position(index, step) as usize]))
        }
        [(size, step), ref inner @ ..] => {
            (0..size).for_each(|index| copy(from, position(index, step), inner, to));
        }
    }
}

fn pad(x: &Tensor, amounts: &[(Dim, Dim)], fill: &Tensor) -> Result<Tensor> {
    let mut padded = x.clone();
    for (axis, &(low, high)) in amounts.iter().enumerate() {
        if (low, high) == (Dim::ZERO, Dim::ZERO) {
            continue;
        }
        let with_length = |length: usize| {
            let mut shape = padded.shape().to_vec();
            shape[axis] = length;
            shape
        };
        let [low, high] = [low, high].map(|amount| number(amount) as usize);
        let border = |length| strided(fill, 0, &with_length(length), &vec![0; amounts.len()]);
        let shape = with_length(low + padded.shape()[axis] + high);
        padded = concat(&[border(low)?, padded.clone(), border(high)?], axis, &shape)?;
    }
    Ok(padded)
}

fn concat(parts: &[Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let (outer, ..) = around(shape, axis);
    let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.bytes().len()).sum());
    for block in 0..outer {
        for part in parts {
            let length = part.bytes().len() / outer;
            bytes.extend_from_slice(&part.bytes()[block * length..][..length]);
        }
    }
    Tensor::from_bytes(parts[0].dtype(), shape, bytes)
}

/// The first element in `x` of each slice that the indices pick, in order, and the slices' length.
fn picked_slices(x: &Tensor, axis: usize, indices: &Tensor) -> Result<(Vec<usize>, usize)> {
    let (outer, length, inner) = around(x.shape(), axis);
    let rows: Vec<usize> =
        indices.scalars().map(|index| wrap_index(index, length)).collect::<Result<_>>()?;
    let starts =
        (0..outer).flat_map(|block| rows.iter().map(move |row| (block * length + row) * inner));
    Ok((starts.collect(), inner))
}

fn gather(x: &Tensor, axis: usize, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (starts, length) = picked_slices(x, axis, indices)?;
    let size = x.dtype().size();
    let slices: Vec<&[u8]> =
        starts.iter().map(|start| &x.bytes()[start * size..][..length * size]).collect();
    Tensor::from_bytes(x.dtype(), shape, slices.concat())
}

fn scatter(
    x: &Tensor,
    axis: usize,
    indices: &Tensor,
    updates: &Tensor,
    combine: Option<ReduceOp>,
) -> Result<Tensor> {
    let (starts, length) = picked_slices(x, axis, indices)?;
    let mut elements: Vec<Scalar> = x.scalars().collect();
    let targets = starts.iter().flat_map(|&start| start..start + length);
    for (target, update) in targets.zip(updates.scalars()) {
        elements[target] = match combine {
            Some(op) => binary(op.binary(), elements[target], update, x.dtype())?,
            None => update,
        };
    }
    Ok(Tensor::from_fn(x.dtype(), x.shape(), |at| elements[at]))
}
