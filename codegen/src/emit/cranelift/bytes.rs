//! Vectors of `u8`, `i8` and `bool`, which also have a *dense* form: a byte for each lane, in one
//! register. There `true` is all ones.
//!
//! Each such variable is defined in the form that suits its expression, and converted to the other.
//! Cranelift drops a conversion that nothing uses. So bytes that are only moved, compared or summed
//! are never widened, and go sixteen to an instruction.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16};
use cranelift_codegen::ir::{InstBuilder, Value};
use pdc_ir::{BinaryOp, DType, UnaryOp};

use super::emitter::Emitter;
use super::values::{is_signed, registers_of};
use crate::Error;
use crate::kernel::{Expr, Kind, Var};

pub(super) fn has_dense_form(kind: Kind) -> bool {
    kind.lanes > 1 && matches!(kind.dtype, DType::U8 | DType::I8 | DType::Bool)
}

impl Emitter<'_> {
    pub fn dense(&mut self, var: Var) -> Value {
        let is_truth = self.kernel.kind(var).dtype == DType::Bool;
        match (self.constant_bits(var), self.dense_values.get(&var)) {
            (Some(1), _) if is_truth => self.constant(I8X16, u64::MAX),
            (Some(bits), _) => self.constant(I8X16, (bits & 0xff) * 0x0101_0101),
            (None, Some(&bytes)) => bytes,
            // Most truth values come from words and choose among words, so they are narrowed on demand.
            (None, None) => {
                let masks = self.registers(var);
                self.narrow(masks, DType::I8)[0]
            }
        }
    }

    /// The dense form of an expression, if that is the quicker one to compute.
    pub fn define_dense(&mut self, expr: Expr, kind: Kind) -> Result<Option<Value>, Error> {
        let kernel = self.kernel;
        let is_truth = kind.dtype == DType::Bool;
        let is_dense = |var: Var| {
            let is_known =
                self.dense_values.contains_key(&var) || self.constant_bits(var).is_some();
            has_dense_form(kernel.kind(var)) && is_known
        };
        let all_dense = expr.operands().into_iter().all(is_dense);
        Ok(Some(match expr {
            Expr::Load(buffer, address) => {
                let bytes = self.load_dense(buffer, address, kind);
                self.cast_dense(bytes, DType::U8, kind.dtype)
            }
            Expr::Read(local) => self.read(local)[0],
            Expr::Splat(x) => {
                let mut word = self.scalar(x);
                if is_truth {
                    word = self.builder.ins().ineg(word);
                }
                let byte = self.builder.ins().ireduce(I8, word);
                self.builder.ins().splat(I8X16, byte)
            }
            Expr::Select(condition, then, otherwise) if all_dense || !is_truth => {
                let [mask, then, otherwise] = [condition, then, otherwise].map(|it| self.dense(it));
                self.builder.ins().bitselect(mask, then, otherwise)
            }
            _ if !all_dense => return Ok(None),
            Expr::Cast(x) | Expr::Bitcast(x) => {
                let bytes = self.dense(x);
                self.cast_dense(bytes, kernel.kind(x).dtype, kind.dtype)
            }
            Expr::Unary(UnaryOp::Not, x) => {
                let bytes = self.dense(x);
                self.builder.ins().bnot(bytes)
            }
            // As unsigned bytes, truth values are in their own order.
            Expr::Compare(op, a, b) => {
                let [x, y] = [a, b].map(|operand| self.dense(operand));
                self.compare(op, kernel.kind(a).dtype, x, y)?
            }
            Expr::Binary(op, ..) if is_truth && matches!(op, BinaryOp::Add | BinaryOp::Sub) => {
                return Ok(None);
            }
            Expr::Binary(op, a, b) => {
                let [x, y] = [a, b].map(|operand| self.dense(operand));
                return Ok(self.lanewise_integers(op, kind.dtype, x, y));
            }
            _ => return Ok(None),
        }))
    }

    /// Converts a dense register to another type that has one.
    pub fn cast_dense(&mut self, bytes: Value, from: DType, to: DType) -> Value {
        match (from == DType::Bool, to == DType::Bool) {
            (true, false) => self.builder.ins().ineg(bytes),
            (false, true) => {
                let zero = self.constant(I8X16, 0);
                self.builder.ins().icmp(IntCC::NotEqual, bytes, zero)
            }
            _ => bytes,
        }
    }

    /// The dense form of a vector of numbers that `expr` has defined in 32-bit lanes.
    pub fn make_dense(&mut self, var: Var, expr: Expr) -> Value {
        let dtype = self.kernel.kind(var).dtype;
        let words = match expr {
            // Narrowing saturates, which saves the cast some of its work.
            Expr::Cast(x) if self.kernel.kind(x).dtype == DType::F32 => {
                let floats = self.registers(x);
                floats.into_iter().map(|x| self.truncate_for_narrowing(x, dtype)).collect()
            }
            _ => self.registers(var),
        };
        self.narrow(words, dtype)[0]
    }

    /// The 32-bit lanes of a dense register.
    pub fn widen_dense(&mut self, bytes: Value, kind: Kind) -> Vec<Value> {
        let signed = kind.dtype != DType::U8;
        let halves = self.widen(bytes, signed);
        let words = halves.into_iter().flat_map(|half| self.widen(half, signed));
        words.take(registers_of(kind).1).collect()
    }

    /// The lower and the upper lanes, at twice their width.
    fn widen(&mut self, x: Value, signed: bool) -> [Value; 2] {
        if signed {
            [self.builder.ins().swiden_low(x), self.builder.ins().swiden_high(x)]
        } else {
            [self.builder.ins().uwiden_low(x), self.builder.ins().uwiden_high(x)]
        }
    }

    /// Gives signed 32-bit lanes the width of `dtype`, saturating to its range.
    pub fn narrow(&mut self, mut registers: Vec<Value>, dtype: DType) -> Vec<Value> {
        loop {
            let size = self.type_of(registers[0]).lane_bits() as usize / 8;
            if size == dtype.size() {
                return registers;
            }
            // Both instructions take signed lanes, so only the last may make unsigned ones.
            let stays_signed = is_signed(dtype) || size > 2 * dtype.size();
            let narrow = |pair: &[Value]| {
                let ins = self.builder.ins();
                let low = pair[0];
                let high = pair[pair.len() - 1];
                if stays_signed { ins.snarrow(low, high) } else { ins.unarrow(low, high) }
            };
            registers = registers.chunks(2).map(narrow).collect();
        }
    }
}
