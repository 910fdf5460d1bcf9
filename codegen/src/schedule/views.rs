//! The index arithmetic of views. A view moves no data: reading it at one index reads its operand
//! at another. So does a *join*, which is a pad or a concat, once the operand is chosen.

use pdc_ir::{Dim, Graph, Node, Op, Value};

use crate::kernel::KernelBuilder;

/// A position whose formula is more complex than this is computed into a variable, so that a long
/// chain of views cannot make the formula grow without bound.
const MAX_POSITION_COMPLEXITY: u32 = 128;

/// The row-major position of an index.
pub(super) fn ravel(index: &[Dim], shape: &[Dim]) -> Dim {
    index.iter().zip(shape).fold(Dim::ZERO, |outer, (&position, &size)| outer * size + position)
}

/// The index in a view's operand, which has shape `from`, of the view's element at `index`.
pub(super) fn operand_index(
    k: &mut KernelBuilder,
    view: &Op,
    from: &[Dim],
    index: &[Dim],
) -> Vec<Dim> {
    let mut inner = index.to_vec();
    match view {
        Op::Reshape(to) => inner = reshape_index(k, index, to, from),
        Op::Transpose(permutation) => {
            permutation.iter().zip(index).for_each(|(&axis, &position)| inner[axis] = position);
        }
        Op::Broadcast(to) => inner = broadcast_index(index, from, to),
        Op::Slice(spans) => {
            inner
                .iter_mut()
                .zip(spans)
                .for_each(|(position, span)| *position = span.start + *position * span.step);
        }
        &Op::Unfold { axis, stride, dilation, .. } => {
            // The view's extra last axis is the position within the window.
            inner[axis] = index[axis] * stride + index[from.len()] * dilation;
            inner.pop();
        }
        _ => unreachable!("{} is no view", view.name()),
    }
    for (position, &size) in inner.iter_mut().zip(from) {
        if position.complexity() > MAX_POSITION_COMPLEXITY {
            let var = k.index(*position);
            *position = k.position(var, size);
        }
    }
    inner
}

/// The index in the shape `from` of the element at `index` in its broadcast to `to`.
pub(super) fn broadcast_index(index: &[Dim], from: &[Dim], to: &[Dim]) -> Vec<Dim> {
    let mut inner = index.to_vec();
    // The factor is 0 if the operand has size 1 on the axis, and 1 if it is larger. Which holds may
    // be known only at run time.
    for axis in (0..to.len()).filter(|&axis| from[axis] != to[axis]) {
        inner[axis] = index[axis] * (from[axis] - 1).clamp(0, 1);
    }
    inner
}

/// The index in `to` of the element at `index` in `from`. Runs of axes that hold the same elements
/// in both shapes convert on their own, so that an axis that a reshape leaves alone stays simple.
pub(super) fn reshape_index(
    k: &KernelBuilder,
    index: &[Dim],
    from: &[Dim],
    to: &[Dim],
) -> Vec<Dim> {
    let mut converted = Vec::new();
    let mut start = 0;
    for end in 1..=from.len() {
        let rest = &to[converted.len()..];
        let count: Dim = from[start..end].iter().product();
        let matching = (0..=rest.len()).find(|&axes| rest[..axes].iter().product::<Dim>() == count);
        if let Some(axes) = matching.filter(|_| end < from.len()) {
            converted
                .extend(k.unravel(ravel(&index[start..end], &from[start..end]), &rest[..axes]));
            start = end;
        }
    }
    let position = ravel(&index[start..], &from[start..]);
    converted.extend(k.unravel(position, &to[converted.len()..]));
    converted
}

/// The axes along which a pad or a concat is longer than its operands.
pub(super) fn joined_axes(join: &Op) -> Vec<usize> {
    match join {
        Op::Pad(amounts) => {
            (0..amounts.len()).filter(|&axis| amounts[axis] != (Dim::ZERO, Dim::ZERO)).collect()
        }
        &Op::Concat { axis } => vec![axis],
        _ => unreachable!("{} is no join", join.name()),
    }
}

/// Each operand of a join that may have elements, with the index in it that corresponds to `index`
/// in the result. That may be out of range along the [`joined_axes`].
pub(super) fn part_indices(body: &Graph, join: &Node, index: &[Dim]) -> Vec<(Value, Vec<Dim>)> {
    let mut inner = index.to_vec();
    let mut parts = Vec::new();
    match &join.op {
        Op::Pad(amounts) => {
            inner.iter_mut().zip(amounts).for_each(|(at, &(low, _))| *at = *at - low);
            parts.push((join.operands[0], inner));
        }
        &Op::Concat { axis } => {
            for &part in &join.operands {
                parts.push((part, inner.clone()));
                inner[axis] = inner[axis] - body.shape(part)[axis];
            }
        }
        op => unreachable!("{} is no join", op.name()),
    }
    parts.retain(|&(part, _)| body.ty(part).count() != Dim::ZERO);
    parts
}
