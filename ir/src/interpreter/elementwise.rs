//! Ops on single elements.

use pdc_format::FaultKind;

use crate::{BinaryOp, CompareOp, DType, Error, ErrorKind, Op, Result, Scalar, Tensor, UnaryOp};

pub(super) fn evaluate(op: &Op, operands: &[Tensor], dtype: DType) -> Result<Tensor> {
    let element = |at: usize| {
        let operand = |position: usize| operands[position].get(at);
        Ok(match *op {
            Op::Unary(op) => unary(op, operand(0), dtype),
            Op::Binary(op) => binary(op, operand(0), operand(1), dtype)?,
            Op::Compare(CompareOp::Equal) => (operand(0) == operand(1)).into(),
            Op::Compare(CompareOp::Less) => (operand(0) < operand(1)).into(),
            Op::Compare(CompareOp::LessEqual) => (operand(0) <= operand(1)).into(),
            Op::Select => operand(if operand(0).to_i128() != 0 { 1 } else { 2 }),
            Op::WrapIndex(size) => {
                Scalar::Int(wrap_index(operand(0), size.as_size().unwrap_or(0))? as i128)
            }
            Op::Cast(_) => operand(0),
            _ => unreachable!("{} is not elementwise", op.name()),
        })
    };
    let mut failure = None;
    let result = Tensor::from_fn(dtype, operands[0].shape(), |at| {
        element(at).unwrap_or_else(|error: Error| {
            failure.get_or_insert(error);
            Scalar::Int(0)
        })
    });
    failure.map_or(Ok(result), Err)
}

fn fault(kind: FaultKind, details: [i64; 2]) -> Error {
    Error::new(ErrorKind::Input, kind.describe(details))
}

pub(super) fn wrap_index(index: Scalar, size: usize) -> Result<usize> {
    let index = index.to_i128();
    let size = size as i128;
    if (-size..size).contains(&index) {
        Ok(index.rem_euclid(size) as usize)
    } else {
        Err(fault(FaultKind::IndexOutOfRange, [index as i64, size as i64]))
    }
}

fn unary(op: UnaryOp, x: Scalar, dtype: DType) -> Scalar {
    let x = match (op, x) {
        (UnaryOp::Neg, Scalar::Int(x)) => return Scalar::Int(-x),
        (UnaryOp::Abs, Scalar::Int(x)) => return Scalar::Int(x.abs()),
        (_, Scalar::Int(x)) => return Scalar::Int(if dtype == DType::Bool { 1 - x } else { !x }),
        (_, Scalar::Float(x)) => x,
    };
    Scalar::Float(match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Not => unreachable!("floats have no logical operations"),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Expm1 => x.exp_m1(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Log1p => x.ln_1p(),
        UnaryOp::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Atan => x.atan(),
    })
}

/// Integer results are right modulo 2^128, and so once they are cast to `dtype`.
pub(super) fn binary(op: BinaryOp, a: Scalar, b: Scalar, dtype: DType) -> Result<Scalar> {
    let (Scalar::Int(a), Scalar::Int(b)) = (a, b) else {
        return Ok(Scalar::Float(float_binary(op, a.to_f64(), b.to_f64())));
    };
    let bits = 8 * dtype.size() as i128;
    let shift = if (0..bits).contains(&b) { b } else { bits };
    Ok(Scalar::Int(match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div | BinaryOp::Rem if b == 0 => {
            return Err(fault(FaultKind::DivisionByZero, [0, 0]));
        }
        BinaryOp::Div => a / b,
        BinaryOp::Rem => a % b,
        BinaryOp::Pow if b < 0 && a.abs() != 1 => 0,
        BinaryOp::Pow => (0..64).rev().fold(1, |power: i128, bit| {
            let factor = if b.unsigned_abs() >> bit & 1 == 1 { a } else { 1 };
            power.wrapping_mul(power).wrapping_mul(factor)
        }),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a << shift,
        BinaryOp::ShiftRight => a >> shift,
    }))
}

fn float_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Rem => a % b,
        BinaryOp::Pow => a.powf(b),
        BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::And
        | BinaryOp::Or
        | BinaryOp::Xor
        | BinaryOp::ShiftLeft
        | BinaryOp::ShiftRight => {
            unreachable!("floats have no bit operations")
        }
    }
}
