//! Conditions on sizes, and those under which each op is defined.

use std::fmt;

use crate::{Conv, Dim, Op, Relation, Requirement, Span, Type};

/// A comparison of two dims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    /// The left side.
    pub left: Dim,
    /// How they compare.
    pub relation: Relation,
    /// The right side.
    pub right: Dim,
}

impl Condition {
    /// `left == right`
    pub fn equal(left: impl Into<Dim>, right: impl Into<Dim>) -> Condition {
        Condition { left: left.into(), relation: Relation::Equal, right: right.into() }
    }

    /// `left <= right`
    pub fn at_most(left: impl Into<Dim>, right: impl Into<Dim>) -> Condition {
        Condition { left: left.into(), relation: Relation::AtMost, right: right.into() }
    }

    /// Whether it always holds, never holds, or depends on the run.
    pub fn decide(self) -> Option<bool> {
        match self.relation {
            Relation::Equal => self.left.equals(self.right),
            Relation::AtMost => self.left.at_most(self.right),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.left.fmt(f)?;
        write!(f, " {} ", self.relation.symbol())?;
        self.right.fmt(f)
    }
}

impl Op {
    /// What must hold for the op to be defined on operands of these types, which it has accepted,
    /// giving `results`. Conditions that always hold are left out.
    pub fn requirements(&self, operands: &[&Type], results: &[Type]) -> Vec<Requirement> {
        let mut conditions = match self {
            Op::Reshape(_) => vec![Condition::equal(operands[0].count(), results[0].count())],
            Op::Broadcast(shape) => operands[0].shape.iter().zip(shape).map(stretchable).collect(),
            Op::Slice(spans) => spans.iter().zip(&operands[0].shape).flat_map(inside).collect(),
            Op::FillCache { added } => vec![Condition::at_most(0, *added)],
            Op::Unfold { taps, .. } => vec![Condition::at_most(1, *taps)],
            Op::Pad(_) | Op::Pool(_) => {
                self.dims().into_iter().map(|pad| Condition::at_most(0, pad)).collect()
            }
            Op::Conv(conv) => {
                let (taps, channels) = operands[1].shape.split_at(conv.windows.len());
                convolvable(conv, taps, channels[1])
            }
            Op::PlanarConv(conv) => {
                convolvable(conv, &operands[1].shape[2..], operands[1].shape[0])
            }
            &Op::TopK { axis, count, .. } => {
                vec![Condition::at_most(count, operands[0].shape[axis])]
            }
            Op::Suppress(_) => vec![Condition::at_most(operands[0].shape[1], i64::from(i32::MAX))],
            Op::PackedConv { conv, taps, outputs, .. } => convolvable(conv, taps, *outputs),
            Op::ByteProduct(product) => {
                let of_conv = |(conv, taps): &(_, Vec<_>)| convolvable(conv, taps, product.columns);
                product.conv.as_ref().map_or(Vec::new(), of_conv)
            }
            Op::SegmentReduce(_) => divisible(operands[0], operands[1]).to_vec(),
            Op::SegmentAttention { .. } => {
                [0, 1].map(|side| divisible(operands[side], operands[3 + side])).concat()
            }
            _ => Vec::new(),
        };
        if self.regions().is_empty() {
            let inherited = |size: &Dim| operands.iter().any(|ty| ty.shape.contains(size));
            let sizes = results.iter().flat_map(|ty| &ty.shape).filter(|size| !inherited(size));
            conditions.extend(sizes.map(|&size| Condition::at_most(0, size)));
        }
        conditions.retain(|condition| condition.decide() != Some(true));
        let explain = |condition| {
            let message = self.complaint(operands, &results[0], condition);
            Requirement { condition, message }
        };
        conditions.into_iter().map(explain).collect()
    }

    fn complaint(&self, operands: &[&Type], result: &Type, condition: Condition) -> String {
        match (self, operands) {
            (Op::Reshape(_) | Op::Broadcast(_), [x]) => {
                format!("cannot {} {x} to {result}", self.name())
            }
            (
                Op::Conv(_)
                | Op::PackedConv { .. }
                | Op::ByteProduct(_)
                | Op::WinogradConv { .. }
                | Op::PlanarConv(_)
                | Op::Pool(_)
                | Op::Unfold { .. },
                [x, ..],
            ) => {
                format!("the window does not fit {x}: it needs {condition}")
            }
            (Op::SegmentReduce(_) | Op::SegmentAttention { .. }, [x, .., offsets]) => {
                format!("the offsets {offsets} do not divide the rows of {x}")
            }
            (_, [x, ..]) => format!("cannot {} {x}: it needs {condition}", self.name()),
            (_, []) => format!("cannot make {result}: it needs {condition}"),
        }
    }
}

fn stretchable((&from, &to): (&Dim, &Dim)) -> Condition {
    match from.equals(1) {
        Some(false) => Condition::equal(from, to),
        _ => Condition::equal((from - 1) * (from - to), 0),
    }
}

/// A kernel checks each segment, so only the case of none is left.
fn divisible(rows: &Type, offsets: &Type) -> [Condition; 2] {
    let segments = offsets.shape[0] - 1;
    [Condition::at_most(0, segments), Condition::at_most(rows.shape[0].min(1), segments)]
}

/// An empty span may start one place outside the axis.
fn inside((span, &length): (&Span, &Dim)) -> [Condition; 2] {
    let first = span.start;
    let last = span.start + (span.size - 1) * span.step;
    let (lowest, end) = match span.step.range() {
        (1.., _) => (first, last + 1),
        (_, ..=-1) => (last, first + 1),
        _ => (first.min(last) * span.size.min(1), (first.max(last) + 1) * span.size.min(1)),
    };
    [Condition::at_most(0, lowest), Condition::at_most(end, length)]
}

fn convolvable(conv: &Conv, taps: &[Dim], outputs: Dim) -> Vec<Condition> {
    let paddings = conv.windows.iter().flat_map(|window| [window.low, window.high]);
    paddings
        .map(|padding| Condition::at_most(0, padding))
        .chain(taps.iter().map(|&taps| Condition::at_most(1, taps)))
        .chain([Condition::equal(outputs.modulo(conv.groups), 0)])
        .collect()
}
