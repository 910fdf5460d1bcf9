//! Arithmetic on numbers that are known exactly, or within bounds.

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Scalar};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    /// An integer, or a `bool` as 0 or 1.
    Exact(Dim),
    /// The least and the greatest. Unless they are equal, the number is taken to be finite.
    Between(f64, f64),
}

/// Up to here an `f64` holds every integer.
const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

impl From<bool> for Known {
    fn from(flag: bool) -> Known {
        Known::Exact(i64::from(flag).into())
    }
}

impl Known {
    pub fn any(dtype: DType) -> Known {
        match dtype.integer_range() {
            Some((least, greatest)) => Known::Between(least as f64, greatest as f64),
            None => Known::Between(f64::NEG_INFINITY, f64::INFINITY),
        }
    }

    /// One of some numbers, unless one is NaN.
    pub fn among(numbers: impl IntoIterator<Item = Scalar>) -> Option<Known> {
        let mut least = f64::INFINITY;
        let mut greatest = f64::NEG_INFINITY;
        for number in numbers.into_iter().map(Scalar::to_f64) {
            if number.is_nan() {
                return None;
            }
            (least, greatest) = (least.min(number), greatest.max(number));
        }
        (least <= greatest).then_some(Known::Between(least, greatest))
    }

    pub fn range(self) -> (f64, f64) {
        match self {
            Known::Exact(dim) => (dim.range().0 as f64, dim.range().1 as f64),
            Known::Between(least, greatest) => (least, greatest),
        }
    }

    /// Converted to an element type, unless it may wrap.
    pub fn as_type(self, dtype: DType) -> Option<Known> {
        let (least, greatest) = self.range();
        let Some((lowest, highest)) = dtype.integer_range() else {
            return Known::among([least, greatest].map(|bound| Scalar::Float(bound).cast(dtype)));
        };
        match self {
            // As in the builder, sizes are taken to fit 32 bits.
            Known::Exact(dim)
                if matches!(dtype, DType::I32 | DType::I64) && dim.as_constant().is_none() =>
            {
                (!dim.overflowed()).then_some(self)
            }
            _ if least < lowest as f64 || greatest > highest as f64 => None,
            Known::Exact(_) => Some(self),
            _ if least.abs().max(greatest.abs()) >= MAX_EXACT => None,
            _ if least.trunc() == greatest.trunc() => Some(Known::Exact((least as i64).into())),
            _ => Some(Known::Between(least.trunc(), greatest.trunc())),
        }
    }

    /// Either number.
    pub fn or(self, other: Known) -> Known {
        let a = self.range();
        let b = other.range();
        if self == other { self } else { Known::Between(a.0.min(b.0), a.1.max(b.1)) }
    }

    pub fn apply(self, op: BinaryOp, other: Known) -> Option<Known> {
        let a = self.range();
        let b = other.range();
        let function: fn(f64, f64) -> f64 = match (op, self, other) {
            (BinaryOp::Add, Known::Exact(a), Known::Exact(b)) => return Some(Known::Exact(a + b)),
            (BinaryOp::Sub, Known::Exact(a), Known::Exact(b)) => return Some(Known::Exact(a - b)),
            (BinaryOp::Mul, Known::Exact(a), Known::Exact(b)) => return Some(Known::Exact(a * b)),
            (BinaryOp::Max, Known::Exact(a), Known::Exact(b)) => {
                return Some(Known::Exact(a.max(b)));
            }
            (BinaryOp::Min, Known::Exact(a), Known::Exact(b)) => {
                return Some(Known::Exact(a.min(b)));
            }
            (BinaryOp::Mul, ..)
                if (a == (0.0, 0.0) && b.0 < b.1) || (b == (0.0, 0.0) && a.0 < a.1) =>
            {
                return Some(Known::Between(0.0, 0.0));
            }
            (BinaryOp::Add, ..) if a.1.min(b.1) == f64::NEG_INFINITY => f64::min,
            (BinaryOp::Add, ..) => |a, b| a + b,
            (BinaryOp::Sub, ..) => |a, b| a - b,
            (BinaryOp::Mul, ..) => |a, b| a * b,
            (BinaryOp::Div, ..) if b.0 > 0.0 || b.1 < 0.0 => |a, b| a / b,
            (BinaryOp::Min, ..) => f64::min,
            (BinaryOp::Max, ..) => f64::max,
            _ => return None,
        };
        let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)];
        Known::among(corners.map(|(a, b)| function(a, b).into()))
    }

    pub fn compare(self, op: CompareOp, other: Known) -> Option<Known> {
        let at_most = |a: Known, b: Known| match (a, b) {
            (Known::Exact(a), Known::Exact(b)) => a.at_most(b),
            _ if a.range().1 <= b.range().0 => Some(true),
            _ => (a.range().0 > b.range().1).then_some(false),
        };
        let holds = match (op, at_most(self, other), at_most(other, self)) {
            (CompareOp::LessEqual, holds, _) => holds?,
            (CompareOp::Less, _, at_least) => !at_least?,
            (CompareOp::Equal, Some(false), _) | (CompareOp::Equal, _, Some(false)) => false,
            (CompareOp::Equal, Some(true), Some(true)) => true,
            _ => return None,
        };
        Some(holds.into())
    }
}
