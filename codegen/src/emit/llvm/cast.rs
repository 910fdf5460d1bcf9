//! Conversions between element types, other than 16-bit floats.

use inkwell::values::InstructionOpcode as Code;
use inkwell::{FloatPredicate, IntPredicate};
use pdc_ir::DType;

use super::arithmetic::is_signed;
use super::function::Emitter;
use super::instructions::Value;
use crate::kernel::Kind;

impl<'c> Emitter<'_, 'c> {
    pub fn cast(&self, x: Value<'c>, kind: Kind, to: DType) -> Value<'c> {
        let ins = &self.ins;
        let from = kind.dtype;
        if from == to {
            return x;
        }
        if to == DType::Bool {
            let zero = ins.constant(kind, 0);
            return match from.is_float() {
                true => ins.compare_floats(FloatPredicate::UNE, x, zero),
                false => ins.compare_integers(IntPredicate::NE, x, zero),
            };
        }
        let code = match (from.integer_range(), to.integer_range()) {
            (None, None) if to == DType::F64 => Code::FPExt,
            (None, None) => Code::FPTrunc,
            (None, Some(range)) => return self.saturate(x, kind, to, range),
            (Some(_), None) if is_signed(from) => Code::SIToFP,
            (Some(_), None) => Code::UIToFP,
            _ if from == DType::Bool => Code::ZExt,
            _ if to.size() == from.size() => return x,
            _ if to.size() < from.size() => Code::Trunc,
            _ if is_signed(from) => Code::SExt,
            _ => Code::ZExt,
        };
        ins.convert(code, x, Kind { dtype: to, ..kind })
    }

    /// Clamps a float to the range of an integer type, and converts it. NaN gives 0.
    ///
    /// LLVM's saturating intrinsics would do the same, but on x86 one lane at a time.
    fn saturate(&self, x: Value<'c>, kind: Kind, to: DType, range: (i128, i128)) -> Value<'c> {
        let ins = &self.ins;
        let (least, greatest) = range;
        let result = Kind { dtype: to, ..kind };
        let number = |value: i128| match kind.dtype {
            DType::F32 => ins.constant(kind, (value as f32).to_bits().into()),
            _ => ins.constant(kind, (value as f64).to_bits()),
        };
        let keep_if = |order, x, bound, otherwise| {
            ins.select(ins.compare_floats(order, x, bound), x, otherwise)
        };
        // The clamp turns NaN into the lower bound, which is right only if that is zero.
        let x = if least == 0 { x } else { keep_if(FloatPredicate::ORD, x, x, number(0)) };
        let x = keep_if(FloatPredicate::OGT, x, number(least), number(least));
        if to.size() < 4 {
            let x = keep_if(FloatPredicate::OLT, x, number(greatest), number(greatest));
            let wide = ins.convert(Code::FPToSI, x, Kind { dtype: DType::I32, ..kind });
            return ins.convert(Code::Trunc, wide, result);
        }
        // The float may not hold the upper bound. Past it the conversion is poison, and not chosen.
        let fits = ins.compare_floats(FloatPredicate::OLT, x, number(greatest + 1));
        let code = if is_signed(to) { Code::FPToSI } else { Code::FPToUI };
        ins.select(fits, ins.convert(code, x, result), ins.constant(result, greatest as u64))
    }
}
