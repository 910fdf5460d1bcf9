//! What the elements of a value in a ragged model are, and what arithmetic makes of them.

use pdc_ir::{BinaryOp, CompareOp, Op};

use crate::step::whole_batch::elements::keeps_elements;

/// Unless a rule says otherwise, a result has the last of its operands' kinds. Up to `Length`, a
/// worker's elements are those of one worker. The others depend on where its share starts or ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// Not computed from the batch.
    Fixed,
    Data,
    /// A difference or a comparison of positions, such as a length or a mask of padding.
    Length,
    /// A number of rows or sequences.
    Count,
    /// The element's own place along the batch.
    Number,
    /// The places that sort some data along the batch.
    Order,
    /// A place that no offsets keep in its sequence, such as `number + 1`.
    Stray,
    /// A place that is counted from the start of a sequence.
    Position,
    /// Two positions added up, from which a third is taken to reverse a sequence.
    Positions,
    /// A place among rows that are ordered by time step, or packed in a tensor array.
    Packed,
}

impl Kind {
    /// Whether it may index an axis that runs along the batch.
    pub fn stays_in_example(self) -> bool {
        self == Kind::Number || self >= Kind::Position
    }

    /// The kind of elements that a sound index has moved.
    pub fn moved(self) -> Kind {
        match self {
            Kind::Number | Kind::Order | Kind::Positions => Kind::Position,
            kind => kind.max(Kind::Data),
        }
    }

    pub fn last(kinds: &[Kind]) -> Kind {
        kinds.iter().copied().max().unwrap_or(Kind::Fixed)
    }

    /// The kind of an integer or boolean result. `constant` is the value of an operand that is one.
    pub fn of(op: &Op, operands: &[Kind], constant: Option<f64>) -> Kind {
        use BinaryOp::{Add, Div, Mul, Rem, Sub};
        use Kind::{Count, Fixed, Length, Number, Position, Positions, Stray};

        let last = Kind::last(operands);
        let is_place = |kind: Kind| kind >= Number;
        match (op, operands) {
            (Op::Binary(Add), _) | (Op::Binary(Sub), [_, Fixed]) if constant == Some(0.0) => last,
            (Op::Binary(Mul), _) if constant == Some(1.0) => last,
            (Op::Binary(Add), [Position | Positions, Position | Positions]) => Positions,
            (Op::Binary(Sub), &[Positions, right]) if is_place(right) => Position,
            (Op::Binary(Sub), &[left, right])
                if last == Position && is_place(left) && is_place(right) =>
            {
                Length
            }
            // The start of an example in a flattened batch, or its place in one copy of the batch.
            (Op::Binary(Mul | Div), [Number, Fixed] | [Fixed, Number])
                if constant.is_none_or(|it| it > 0.0) =>
            {
                Position
            }
            (Op::Binary(Add), [Number, Count] | [Count, Number]) => Position,
            (Op::Binary(Rem), [_, Count]) => Stray,
            (Op::Binary(Rem), [Position, Fixed]) => Length,
            // No number is negative, on any worker.
            (Op::Compare(CompareOp::Less), [Number, Fixed])
            | (Op::Compare(CompareOp::LessEqual), [Fixed, Number])
                if constant == Some(0.0) =>
            {
                Length
            }
            (Op::Compare(_), _) if last >= Position => Length,
            // The offsets decide where a place is used, as in a window around each row.
            (Op::Select, [Length, ..]) if is_place(last) => Position,
            (Op::WrapIndex(_), _) => last,
            _ if last == Number && !keeps_elements(op) => Stray,
            _ => last,
        }
    }
}
