//! Cost models count *work* in simple operations on one element.

use pdc_ir::{BinaryOp, Op, OpClass, UnaryOp};

/// The work of a function such as `exp`, which expands into a polynomial.
pub const FUNCTION_WORK: i64 = 16;

/// The work of an op for each element. Views and sources count as free.
pub fn work_of(op: &Op) -> i64 {
    use UnaryOp::*;
    match op {
        Op::Unary(Neg | Abs | Not | Floor | Ceil | Round) => 1,
        Op::Unary(_) | Op::Binary(BinaryOp::Pow | BinaryOp::Rem) => FUNCTION_WORK,
        _ => i64::from(matches!(op.class(), OpClass::Elementwise | OpClass::Reduction)),
    }
}
