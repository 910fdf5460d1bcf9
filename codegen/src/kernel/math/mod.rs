//! Functions that no instruction computes, expanded inline for any number of lanes. A GPU's
//! compiler has its own functions of floats, which suit its hardware better.
//!
//! The exponential and the S-shaped functions are in [`pdc_format::functions`], which also tells how
//! the approximations were fitted. The tests bound the whole error, with and without a fused
//! multiply-add.

mod formula;
mod half;
mod iterative;
mod logarithm;
mod pair;
mod power;
mod quarter_turns;
mod trigonometric;

use std::f64::consts::LN_2;

use pdc_format::functions;
use pdc_ir::{BinaryOp, DType, UnaryOp};

use super::{KernelBuilder, Var};
use formula::Formula;

impl KernelBuilder {
    /// The expansion of `op(x)`, or `None` if emitters have the op.
    pub(super) fn expand_unary(&mut self, op: UnaryOp, x: Var) -> Option<Var> {
        if self.kind(x).dtype.is_half() {
            return Some(self.in_single([x], |k, [x]| k.unary(op, x)));
        }
        let function: fn(Formula) -> Formula = match op {
            _ if self.is_for_gpu() => return None,
            UnaryOp::Exp => |x| functions::exp(x),
            UnaryOp::Expm1 => expm1,
            UnaryOp::Sigmoid => |x| functions::sigmoid(x),
            UnaryOp::Tanh => |x| functions::tanh(x),
            UnaryOp::Erf => |x| functions::erf(x),
            UnaryOp::Log => logarithm::log,
            UnaryOp::Log1p => logarithm::log1p,
            UnaryOp::Sin => return Some(self.shifted_sine(x, 0)),
            UnaryOp::Cos => return Some(self.shifted_sine(x, 1)),
            UnaryOp::Atan => trigonometric::atan,
            _ => return None,
        };
        Some(self.formula([x], |[x]| function(x)))
    }

    /// The expansion of `op(a, b)`, or `None` if emitters have the op.
    pub(super) fn expand_binary(&mut self, op: BinaryOp, a: Var, b: Var) -> Option<Var> {
        let dtype = self.kind(a).dtype;
        Some(match op {
            _ if dtype.is_half() => self.in_single([a, b], |k, [a, b]| k.binary(op, a, b)),
            _ if dtype.is_float() && self.is_for_gpu() => return None,
            BinaryOp::Pow if dtype.is_float() => self.formula([a, b], |[a, b]| power::pow(a, b)),
            BinaryOp::Pow => self.integer_power(a, b),
            BinaryOp::Rem if dtype.is_float() => self.float_remainder(a, b),
            _ => return None,
        })
    }

    /// The expansion of a cast, or `None` if emitters have it.
    pub(super) fn expand_cast(&mut self, x: Var, dtype: DType) -> Option<Var> {
        let conversion: fn(Formula) -> Formula = match (self.kind(x).dtype, dtype) {
            (DType::F32, _) | (_, DType::F32) if self.is_for_gpu() => return None,
            (DType::F16, DType::F32) => half::from_f16,
            (DType::BF16, DType::F32) => half::from_bf16,
            (DType::F32, DType::F16) => half::to_f16,
            (DType::F32, DType::BF16) => half::to_bf16,
            (from, to) if from.is_half() || to.is_half() => {
                let single = self.cast(x, DType::F32);
                return Some(self.cast(single, to));
            }
            _ => return None,
        };
        Some(self.formula([x], |[x]| conversion(x)))
    }

    /// Computes on 16-bit floats by way of `f32`.
    fn in_single<const N: usize>(
        &mut self,
        operands: [Var; N],
        compute: impl FnOnce(&mut Self, [Var; N]) -> Var,
    ) -> Var {
        let singles = operands.map(|var| self.cast(var, DType::F32));
        let result = compute(self, singles);
        self.cast(result, self.kind(operands[0]).dtype)
    }
}

fn expm1(x: Formula) -> Formula {
    (functions::exp(x) - 1.0).except(x.abs().below(LN_2), functions::growth(x) * x)
}
