//! Vectors of `u8` and `i8`, which also have a *dense* form: a byte for each lane, in one register.
//!
//! Each such variable is defined in the form that suits its expression, and converted to the other
//! at once. Cranelift drops a conversion that nothing uses. So bytes that are only moved, compared
//! or summed are never widened, and go sixteen to an instruction.

use cranelift_codegen::ir::types::{I8, I8X16};
use cranelift_codegen::ir::{InstBuilder, Value};
use pdc_ir::{BinaryOp, DType};

use super::emitter::Emitter;
use super::values::{is_signed, registers_of};
use crate::kernel::{Expr, Kind, Var};

pub(super) fn has_dense_form(kind: Kind) -> bool {
    kind.lanes > 1 && matches!(kind.dtype, DType::U8 | DType::I8)
}

impl Emitter<'_> {
    pub fn dense(&mut self, var: Var) -> Value {
        match self.constant_bits(var) {
            Some(bits) => self.constant(I8X16, (bits & 0xff) * 0x0101_0101),
            None => self.dense_values[&var],
        }
    }

    /// The dense form of an expression, if that is the quicker one to compute.
    pub fn define_dense(&mut self, expr: Expr, kind: Kind) -> Option<Value> {
        Some(match expr {
            Expr::Load(buffer, address) => self.load_dense(buffer, address, kind),
            Expr::Read(local) => self.read(local)[0],
            Expr::Splat(x) => {
                let word = self.scalar(x);
                let byte = self.builder.ins().ireduce(I8, word);
                self.builder.ins().splat(I8X16, byte)
            }
            Expr::Cast(x) | Expr::Bitcast(x) if has_dense_form(self.kernel.kind(x)) => {
                self.dense(x)
            }
            Expr::Binary(op, a, b) => self.dense_binary(op, kind.dtype, a, b)?,
            _ => return None,
        })
    }

    fn dense_binary(&mut self, op: BinaryOp, dtype: DType, a: Var, b: Var) -> Option<Value> {
        let x = self.dense(a);
        let y = self.dense(b);
        self.lanewise_integers(op, dtype, x, y)
    }

    /// The dense form of a variable that `expr` has defined in 32-bit lanes.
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
        let signed = is_signed(kind.dtype);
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
