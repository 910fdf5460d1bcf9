//! Where the examples lie in a value, and how each op moves them.

use pdc_ir::{Dim, Node, Op, OpClass, Span};

/// The axis that runs over the examples. It is `[outer, count, stride]` flattened, so position `p`
/// belongs to example `p / stride % count`. After `x[mask]`, each chosen row counts as an example.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub axis: usize,
    pub outer: Dim,
    pub count: Dim,
}

/// `size / divisor`, if that is whole for all values of the symbols.
pub(super) fn quotient(size: Dim, divisor: Dim) -> Option<Dim> {
    let (quotient, remainder) = size.divide_terms(divisor);
    (remainder == Dim::ZERO && divisor != Dim::ZERO).then_some(quotient)
}

impl Layout {
    pub fn leading(count: Dim) -> Layout {
        Layout { axis: 0, outer: Dim::ONE, count }
    }

    pub fn on(self, axis: usize) -> Layout {
        Layout { axis, ..self }
    }

    pub fn stride(self, shape: &[Dim]) -> Option<Dim> {
        quotient(shape[self.axis], self.outer * self.count)
    }

    /// The layout after a reshape, unless that spreads the examples over several axes.
    pub fn reshaped(self, from: &[Dim], to: &[Dim]) -> Option<Layout> {
        let before = from[..self.axis].iter().product::<Dim>() * self.outer;
        (0..to.len()).find_map(|axis| {
            let outer = quotient(before, to[..axis].iter().product())?;
            let layout = Layout { axis, outer, ..self };
            layout.stride(to).map(|_| layout)
        })
    }

    /// The layout once whole copies of the batch are added to its axis or cut from it.
    pub fn resized(self, from: &[Dim], to: &[Dim]) -> Option<Layout> {
        if from[self.axis] == to[self.axis] {
            return Some(self);
        }
        let outer = quotient(to[self.axis], quotient(from[self.axis], self.outer)?)?;
        Some(Layout { outer, ..self })
    }

    /// Whether a slice of its axis takes only whole copies of the batch.
    pub fn survives(self, span: Span, shape: &[Dim]) -> bool {
        let copy = quotient(shape[self.axis], self.outer);
        span.step == Dim::ONE && copy.and_then(|copy| quotient(span.start, copy)).is_some()
    }
}

/// Whether an op treats the positions along an axis of its result apart from each other.
/// A reshape has no such axes, and a slice may have other conditions.
pub(super) fn is_parallel(op: &Op, axis: usize, rank: usize) -> bool {
    match op {
        Op::Reduce { axes, .. } | Op::LayerNorm { axes, .. } => !axes.contains(&axis),
        &Op::Softmax { axis: along }
        | &Op::LogSoftmax { axis: along }
        | &Op::Scan { axis: along, .. }
        | &Op::ArgSort { axis: along, .. }
        | &Op::Scatter { axis: along, .. } => along != axis,
        &Op::Unfold { axis: along, .. } => along != axis && axis + 1 != rank,
        Op::Pad(amounts) => amounts[axis] == (Dim::ZERO, Dim::ZERO),
        Op::Conv(_) => axis == 0,
        Op::Concat { .. }
        | Op::Gather { .. }
        | Op::MatMul
        | Op::Attention { .. }
        | Op::Gelu { .. }
        | Op::StopGradient
        | Op::Barrier => true,
        op => matches!(op.class(), OpClass::Source | OpClass::Elementwise | OpClass::View),
    }
}

/// The axis of the operand at `position` that a [parallel](is_parallel) axis of the result runs
/// along. There is none if all positions of that axis read the same elements of the operand.
pub(super) fn operand_axis(
    node: &Node,
    position: usize,
    operand: &[Dim],
    axis: usize,
    rank: usize,
) -> Option<usize> {
    match (&node.op, position) {
        (Op::Transpose(permutation), _) => Some(permutation[axis]),
        (Op::Broadcast(_), _) => (operand[axis] != Dim::ONE).then_some(axis),
        (Op::Pad(_) | Op::Conv(_) | Op::Scatter { .. }, 1) => None,
        (&Op::Gather { axis: along }, 0) => (axis != along).then_some(axis),
        (&Op::Gather { axis: along }, _) => (axis == along).then_some(0),
        (Op::MatMul, 0) => (axis + 1 != rank).then_some(axis),
        (Op::MatMul, _) if axis + 1 == rank => Some(operand.len() - 1),
        (Op::MatMul, _) => (axis + 2 < operand.len()).then_some(axis),
        (Op::Attention(op), _) => op.operand_axes(node.operands.len(), axis)[position],
        _ => Some(axis),
    }
}
