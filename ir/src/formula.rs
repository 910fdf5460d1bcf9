//! Elementwise arithmetic written with operators, as a specification writes it.
//!
//! `(of(x) * 0.2 + 0.5).clamp(0.0, 1.0).build(b)` adds four ops to `b`. Operands broadcast, and a
//! number or a size takes the element type of what it meets.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Rem, Sub};

use crate::{BinaryOp, Builder, CompareOp, DType, Dim, Result, UnaryOp, Value};

/// An expression over values that is not in a graph yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is the op of its name")]
pub enum Formula {
    Value(Value),
    Number(f64),
    Size(Dim),
    Cast(DType, Box<Formula>),
    Unary(UnaryOp, Box<Formula>),
    Binary(BinaryOp, Box<[Formula; 2]>),
    Compare(CompareOp, Box<[Formula; 2]>),
    Select(Box<[Formula; 3]>),
}

/// Starts a formula.
pub fn of(operand: impl Into<Formula>) -> Formula {
    operand.into()
}

macro_rules! conversions {
    ($($source:ident $variant:ident,)*) => {$(
        impl From<$source> for Formula {
            fn from(operand: $source) -> Formula {
                Formula::$variant(operand)
            }
        }
    )*};
}
conversions! { Value Value, f64 Number, Dim Size, }

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident,)*) => {$(
        impl<T: Into<Formula>> $operator<T> for Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                Formula::Binary(BinaryOp::$op, [self, other.into()].into())
            }
        }

        impl $operator<Formula> for f64 {
            type Output = Formula;

            fn $method(self, other: Formula) -> Formula {
                of(self).$method(other)
            }
        }
    )*};
}
operators! { Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or, }

impl Neg for Formula {
    type Output = Formula;

    fn neg(self) -> Formula {
        Formula::Unary(UnaryOp::Neg, self.into())
    }
}

impl Not for Formula {
    type Output = Formula;

    fn not(self) -> Formula {
        Formula::Unary(UnaryOp::Not, self.into())
    }
}

macro_rules! unary_methods {
    ($($method:ident $op:ident,)*) => {$(
        #[doc = concat!("[`UnaryOp::", stringify!($op), "`].")]
        pub fn $method(self) -> Formula {
            Formula::Unary(UnaryOp::$op, self.into())
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident $variant:ident $op:expr,)*) => {$(
        #[doc = concat!("[`", stringify!($op), "`].")]
        pub fn $method(self, other: impl Into<Formula>) -> Formula {
            Formula::$variant($op, [self, other.into()].into())
        }
    )*};
}

impl Formula {
    unary_methods! {
        abs Abs, floor Floor, ceil Ceil, round Round, sqrt Sqrt, exp Exp, expm1 Expm1, log1p Log1p,
        sigmoid Sigmoid, tanh Tanh, sin Sin, cos Cos,
    }

    binary_methods! {
        min Binary BinaryOp::Min,
        max Binary BinaryOp::Max,
        pow Binary BinaryOp::Pow,
        shift_right Binary BinaryOp::ShiftRight,
        equal Compare CompareOp::Equal,
        less Compare CompareOp::Less,
        at_most Compare CompareOp::LessEqual,
    }

    /// `self > other`
    pub fn greater(self, other: impl Into<Formula>) -> Formula {
        of(other).less(self)
    }

    /// `self >= other`
    pub fn at_least(self, other: impl Into<Formula>) -> Formula {
        of(other).at_most(self)
    }

    /// The nearest value in `low..=high`, or `high` if that range is empty.
    pub fn clamp(self, low: impl Into<Formula>, high: impl Into<Formula>) -> Formula {
        self.max(low).min(high)
    }

    /// `then` where this condition holds, and `otherwise` elsewhere.
    pub fn select(self, then: impl Into<Formula>, otherwise: impl Into<Formula>) -> Formula {
        Formula::Select([self, then.into(), otherwise.into()].into())
    }

    /// Converts. A formula of numbers and sizes alone is computed in `dtype` throughout.
    pub fn cast(self, dtype: DType) -> Formula {
        Formula::Cast(dtype, self.into())
    }

    /// Adds the formula's ops to a graph.
    pub fn build(&self, b: &mut Builder) -> Result<Value> {
        self.build_as(b, DType::F64)
    }

    /// `context` is the type of a formula that has none of its own.
    fn build_as(&self, b: &mut Builder, context: DType) -> Result<Value> {
        let dtype = self.dtype(b).unwrap_or(context);
        match self {
            &Formula::Value(value) => Ok(value),
            &Formula::Number(number) => Ok(b.scalar(dtype, number)),
            &Formula::Size(size) => b.dim(dtype, size),
            Formula::Cast(_, operand) => {
                let operand = operand.build_as(b, dtype)?;
                b.cast(operand, dtype)
            }
            Formula::Unary(op, operand) => {
                let operand = operand.build_as(b, dtype)?;
                b.unary(*op, operand)
            }
            Formula::Binary(op, pair) => {
                let left = pair[0].build_as(b, dtype)?;
                let right = pair[1].build_as(b, dtype)?;
                b.binary(*op, left, right)
            }
            Formula::Compare(op, pair) => {
                let dtype = first_dtype(b, &pair[..]).unwrap_or(DType::F64);
                let left = pair[0].build_as(b, dtype)?;
                let right = pair[1].build_as(b, dtype)?;
                b.compare(*op, left, right)
            }
            Formula::Select(parts) => {
                let condition = parts[0].build_as(b, DType::Bool)?;
                let then = parts[1].build_as(b, dtype)?;
                let otherwise = parts[2].build_as(b, dtype)?;
                b.select(condition, then, otherwise)
            }
        }
    }

    fn dtype(&self, b: &Builder) -> Option<DType> {
        match self {
            &Formula::Value(value) => Some(b.dtype(value)),
            Formula::Number(_) | Formula::Size(_) => None,
            &Formula::Cast(dtype, _) => Some(dtype),
            Formula::Unary(_, operand) => operand.dtype(b),
            Formula::Binary(_, pair) => first_dtype(b, &pair[..]),
            Formula::Compare(..) => Some(DType::Bool),
            Formula::Select(parts) => first_dtype(b, &parts[1..]),
        }
    }
}

fn first_dtype(b: &Builder, formulas: &[Formula]) -> Option<DType> {
    formulas.iter().find_map(|formula| formula.dtype(b))
}
