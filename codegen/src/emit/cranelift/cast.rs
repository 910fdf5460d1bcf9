//! Conversions between element types, other than 16-bit floats.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use pdc_ir::DType;

use super::emitter::Emitter;
use super::values::is_signed;

impl Emitter<'_> {
    /// Converts a register, which is packed only if neither type has 64 bits.
    pub fn cast(&mut self, x: Value, from: DType, to: DType) -> Value {
        let ty = self.type_like(x, to);
        if from == to {
            return x;
        }
        if to == DType::Bool {
            let zero = self.constant_like(x, 0);
            let nonzero = if from.is_float() {
                self.builder.ins().fcmp(FloatCC::NotEqual, x, zero)
            } else {
                self.builder.ins().icmp(IntCC::NotEqual, x, zero)
            };
            return self.truth(nonzero);
        }
        let x = if from == DType::Bool && ty.is_vector() { self.builder.ins().ineg(x) } else { x };
        match (from.integer_range(), to.integer_range()) {
            (None, None) if to == DType::F64 => self.builder.ins().fpromote(ty, x),
            (None, None) => self.builder.ins().fdemote(ty, x),
            (None, Some(range)) if to.size() < 4 => self.saturate_to_narrow(x, range),
            (None, Some(_)) if is_signed(to) => self.builder.ins().fcvt_to_sint_sat(ty, x),
            (None, Some(_)) => self.builder.ins().fcvt_to_uint_sat(ty, x),
            (Some(_), None) if matches!(from, DType::U32 | DType::U64) => {
                self.builder.ins().fcvt_from_uint(ty, x)
            }
            (Some(_), None) => self.builder.ins().fcvt_from_sint(ty, x),
            (Some((least, greatest)), Some((low, high))) => {
                let resized = match (self.type_of(x), ty) {
                    (I64, I32) => self.builder.ins().ireduce(ty, x),
                    (I32, I64) if is_signed(from) => self.builder.ins().sextend(ty, x),
                    (I32, I64) => self.builder.ins().uextend(ty, x),
                    _ => x,
                };
                let fits = low <= least && greatest <= high;
                if fits { resized } else { self.normalize(resized, to) }
            }
        }
    }

    /// Clamps a float to the range of an 8-bit or 16-bit integer, and converts it.
    fn saturate_to_narrow(&mut self, x: Value, (least, greatest): (i128, i128)) -> Value {
        // The clamp turns NaN into the lower bound, which is right only if that is zero.
        let x = if least == 0 { x } else { self.nan_to_zero(x) };
        let low = self.float_like(x, least);
        let high = self.float_like(x, greatest);
        let x = self.select_if_less((low, x), x, low);
        let x = self.select_if_less((x, high), x, high);
        self.truncate(x)
    }

    /// Converts packed `f32` to `i32` lanes that give the cast to `dtype` once they are saturated.
    pub fn truncate_for_narrowing(&mut self, mut x: Value, dtype: DType) -> Value {
        // x86 gives the least `i32` for NaN, and for all that is out of range.
        if self.isa.is_x86 {
            if is_signed(dtype) {
                x = self.nan_to_zero(x);
            }
            let high = self.float_like(x, i16::MAX.into());
            x = self.select_if_less((high, x), high, x);
        }
        self.truncate(x)
    }

    /// Converts to `i32` in one instruction, which on x86 does not saturate a vector.
    fn truncate(&mut self, x: Value) -> Value {
        let integer = self.type_like(x, DType::I32);
        if integer.is_vector() && self.isa.is_x86 {
            self.builder.ins().x86_cvtt2dq(integer, x)
        } else {
            self.builder.ins().fcvt_to_sint_sat(integer, x)
        }
    }

    fn nan_to_zero(&mut self, x: Value) -> Value {
        let ty = self.type_of(x);
        let is_number = self.builder.ins().fcmp(FloatCC::Ordered, x, x);
        if ty.is_vector() {
            let mask = self.reinterpret(is_number, ty);
            return self.builder.ins().band(x, mask);
        }
        let zero = self.constant(ty, 0);
        self.select(is_number, x, zero)
    }

    fn float_like(&mut self, x: Value, number: i128) -> Value {
        match self.type_of(x).lane_type() {
            F32 => self.constant_like(x, (number as f32).to_bits().into()),
            _ => self.constant_like(x, (number as f64).to_bits()),
        }
    }
}
