//! Expressions that compute. Where LLVM's instruction is undefined for some operands, they are
//! guarded here; for a constant operand the guard folds away.

use inkwell::values::{BasicValue, InstructionOpcode as Code};
use inkwell::{FloatPredicate, IntPredicate};
use pdc_format::Architecture;
use pdc_ir::{BinaryOp, Class, CompareOp, DType, UnaryOp};

use super::function::Emitter;
use super::instructions::Value;
use crate::Error;
use crate::emit::native::features::has_fma;
use crate::kernel::{Expr, Kind};

pub(super) fn is_signed(dtype: DType) -> bool {
    dtype.class() == Class::Signed
}

impl<'c> Emitter<'_, 'c> {
    pub fn compute(&self, expr: Expr, kind: Kind) -> Result<Value<'c>, Error> {
        let operands = expr.operands();
        let from = operands.last().map_or(kind, |&var| self.kernel.kind(var));
        let values = Vec::from_iter(operands.into_iter().map(|var| self.value(var)));
        let result = match (expr, &values[..]) {
            (Expr::Select(..), &[condition, a, b]) => Some(self.ins.select(condition, a, b)),
            (Expr::Bitcast(_), &[x]) => Some(self.ins.convert(Code::BitCast, x, kind)),
            _ if from.dtype.is_half() || kind.dtype.is_half() => None,
            (Expr::Unary(op, _), &[x]) => self.unary(op, kind, x),
            (Expr::Binary(op, ..), &[a, b]) => self.binary(op, kind, a, b),
            (Expr::MulAdd(..), &[a, b, c]) => Some(self.mul_add(a, b, c)),
            (Expr::Compare(op, ..), &[a, b]) => self.compare(op, from.dtype, a, b),
            (Expr::Cast(_), &[x]) => Some(self.cast(x, from, kind.dtype)),
            (Expr::ReduceLanes(op, _), &[x]) => self.reduce_lanes(op.binary(), from, x),
            _ => None,
        };
        let dtype = from.dtype;
        result
            .ok_or_else(|| Error::Internal(format!("no instruction computes {expr:?} of {dtype}")))
    }

    /// Combines the lower half of the lanes with the upper half until one is left.
    fn reduce_lanes(&self, op: BinaryOp, mut kind: Kind, mut x: Value<'c>) -> Option<Value<'c>> {
        while kind.lanes > 1 {
            kind.lanes /= 2;
            let [low, high] = [0, kind.lanes].map(|at| self.ins.shuffle(x, at..at + kind.lanes));
            x = self.binary(op, kind, low, high)?;
        }
        Some(x)
    }

    fn unary(&self, op: UnaryOp, kind: Kind, x: Value<'c>) -> Option<Value<'c>> {
        let ins = &self.ins;
        if !kind.dtype.is_float() {
            let negated = || ins.apply(Code::Sub, ins.constant(kind, 0), x);
            return Some(match op {
                UnaryOp::Not => ins.apply(Code::Xor, x, ins.constant(kind, u64::MAX)),
                UnaryOp::Neg => negated(),
                UnaryOp::Abs if is_signed(kind.dtype) => ins.intrinsic("smax", &[x, negated()]),
                UnaryOp::Abs => x,
                _ => return None,
            });
        }
        let name = match op {
            UnaryOp::Neg => return Some(ins.negate_float(x)),
            UnaryOp::Abs => "fabs",
            UnaryOp::Floor => "floor",
            UnaryOp::Ceil => "ceil",
            UnaryOp::Round => "roundeven",
            UnaryOp::Sqrt => "sqrt",
            _ => return None,
        };
        Some(ins.intrinsic(name, &[x]))
    }

    fn binary(&self, op: BinaryOp, kind: Kind, a: Value<'c>, b: Value<'c>) -> Option<Value<'c>> {
        let ins = &self.ins;
        let signed = is_signed(kind.dtype);
        if kind.dtype.is_float() {
            return Some(match op {
                BinaryOp::Add => ins.apply(Code::FAdd, a, b),
                BinaryOp::Sub => ins.apply(Code::FSub, a, b),
                BinaryOp::Mul => ins.apply(Code::FMul, a, b),
                BinaryOp::Div => ins.apply(Code::FDiv, a, b),
                BinaryOp::Min | BinaryOp::Max => self.extreme(op, kind, a, b),
                _ => return None,
            });
        }
        Some(match op {
            BinaryOp::Add => ins.apply(Code::Add, a, b),
            BinaryOp::Sub => ins.apply(Code::Sub, a, b),
            BinaryOp::Mul => ins.apply(Code::Mul, a, b),
            BinaryOp::Div | BinaryOp::Rem => self.divide(op, kind, a, b),
            BinaryOp::Min => ins.intrinsic(if signed { "smin" } else { "umin" }, &[a, b]),
            BinaryOp::Max => ins.intrinsic(if signed { "smax" } else { "umax" }, &[a, b]),
            BinaryOp::And => ins.apply(Code::And, a, b),
            BinaryOp::Or => ins.apply(Code::Or, a, b),
            BinaryOp::Xor => ins.apply(Code::Xor, a, b),
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => self.shift(op, kind, a, b),
            _ => return None,
        })
    }

    /// The lesser or the greater of two floats, or NaN if either is.
    fn extreme(&self, op: BinaryOp, kind: Kind, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let ins = &self.ins;
        let is_min = op == BinaryOp::Min;
        if self.cpu.architecture == Architecture::Aarch64 {
            return ins.intrinsic(if is_min { "minimum" } else { "maximum" }, &[a, b]);
        }
        // Those intrinsics also order the zeros, which is slow on x86. Its own instruction passes
        // on a NaN in `kept` and drops one in `other`, so a constant is best there.
        let (kept, other) = if a.as_instruction_value().is_none() { (b, a) } else { (a, b) };
        let order = if is_min { FloatPredicate::OLT } else { FloatPredicate::OGT };
        let result = ins.select(ins.compare_floats(order, other, kept), other, kept);
        // A lane of all ones is a NaN, and choosing it takes only an `or`.
        let is_nan = ins.compare_floats(FloatPredicate::UNO, other, other);
        ins.select(is_nan, ins.constant(kind, u64::MAX), result)
    }

    /// An integer quotient or remainder, by instructions that cannot trap.
    fn divide(&self, op: BinaryOp, kind: Kind, x: Value<'c>, y: Value<'c>) -> Value<'c> {
        let ins = &self.ins;
        let one = self.ins.constant(kind, 1);
        if !is_signed(kind.dtype) {
            let code = if op == BinaryOp::Div { Code::UDiv } else { Code::URem };
            return ins.apply(code, x, ins.intrinsic("umax", &[y, one]));
        }
        // 0 traps and -1 can. Multiplying by either serves as well as dividing.
        let traps = ins.compare_integers(IntPredicate::ULE, ins.apply(Code::Add, y, one), one);
        let safe = ins.select(traps, one, y);
        if op == BinaryOp::Rem {
            return ins.apply(Code::SRem, x, safe);
        }
        ins.select(traps, ins.apply(Code::Mul, x, y), ins.apply(Code::SDiv, x, safe))
    }

    fn shift(&self, op: BinaryOp, kind: Kind, x: Value<'c>, count: Value<'c>) -> Value<'c> {
        let ins = &self.ins;
        let last = ins.constant(kind, 8 * kind.dtype.size() as u64 - 1);
        let in_range = ins.compare_integers(IntPredicate::ULE, count, last);
        let amount = ins.select(in_range, count, last);
        let code = match op {
            BinaryOp::ShiftLeft => Code::Shl,
            // Shifting by one less than the width already leaves nothing but the sign.
            _ if is_signed(kind.dtype) => return ins.apply(Code::AShr, x, amount),
            _ => Code::LShr,
        };
        ins.select(in_range, ins.apply(code, x, amount), ins.constant(kind, 0))
    }

    fn mul_add(&self, a: Value<'c>, b: Value<'c>, c: Value<'c>) -> Value<'c> {
        if has_fma(self.cpu) {
            return self.ins.intrinsic("fma", &[a, b, c]);
        }
        self.ins.apply(Code::FAdd, self.ins.apply(Code::FMul, a, b), c)
    }

    fn compare(
        &self,
        op: CompareOp,
        dtype: DType,
        a: Value<'c>,
        b: Value<'c>,
    ) -> Option<Value<'c>> {
        let (float, signed, unsigned) = match op {
            CompareOp::Equal => (FloatPredicate::OEQ, IntPredicate::EQ, IntPredicate::EQ),
            CompareOp::Less => (FloatPredicate::OLT, IntPredicate::SLT, IntPredicate::ULT),
            CompareOp::LessEqual => (FloatPredicate::OLE, IntPredicate::SLE, IntPredicate::ULE),
            _ => return None,
        };
        Some(if dtype.is_float() {
            self.ins.compare_floats(float, a, b)
        } else {
            self.ins.compare_integers(if is_signed(dtype) { signed } else { unsigned }, a, b)
        })
    }
}
