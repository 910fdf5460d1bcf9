//! Natural logarithms.

use std::f64::consts::FRAC_1_SQRT_2;

use pdc_format::functions::{Real, ln_2};

use super::formula::{Formula, Operand};

/// `(log((1 + s) / (1 - s)) - 2s) / s^3` in terms of `s^2 <= 0.0295`, within 3.5e-7. It makes up a
/// hundredth of the result at most.
const TAIL_F32: &[f64] = &[0.6666667, 0.39991644, 0.29498795];
/// The same within 3.4e-18.
const TAIL_F64: &[f64] = &[
    0.6666666666666666,
    0.40000000000000585,
    0.28571428570913904,
    0.22222222373798567,
    0.1818179711892357,
    0.1538617466912215,
    0.13270224917883722,
    0.1307369404459857,
];

/// `(e, m)` such that a positive finite `x` is `2^e * m`, with `m` from `sqrt(1/2)` to `sqrt(2)`.
pub(super) fn split_exponent(x: Formula) -> (Formula, Formula) {
    let width = x.fraction_bits();
    let is_subnormal = x.below(x.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let bits = x.except(is_subnormal, x * (1i64 << width) as f64).bits();
    let least_mantissa =
        x.by_width(i64::from((FRAC_1_SQRT_2 as f32).to_bits()), FRAC_1_SQRT_2.to_bits() as i64);
    let exponent = (bits - least_mantissa) >> width;
    let mantissa = (bits - (exponent << width)).as_float();
    (exponent.except(is_subnormal, exponent - width).cast(x.dtype()), mantissa)
}

/// `logarithm` where `x` is positive and finite, and the logarithm of `x` elsewhere.
pub(super) fn with_special_logs<'k>(x: Formula<'k>, logarithm: Formula<'k>) -> Formula<'k> {
    x.except(x.below(f64::INFINITY), logarithm)
        .except(x.equals(0.0), f64::NEG_INFINITY)
        .except(x.below(0.0), f64::NAN)
}

/// `log(x) + correction`, for a tiny correction.
fn corrected_log<'k>(x: Formula<'k>, correction: Formula<'k>) -> Formula<'k> {
    let (exponent, mantissa) = split_exponent(x);
    let f = mantissa - 1.0;
    let s = f / (f + 2.0);
    let square = s * s;
    let tail = square.polynomial(x.by_width(TAIL_F32, TAIL_F64));
    let [high, low] = ln_2(x);
    // `2s` is `f - s f`. Adding the exact `f` late keeps the error of `s` out of the first term.
    let small = s.mul_add(square * tail - f, exponent.mul_add(low, correction));
    with_special_logs(x, exponent.mul_add(high, f + small))
}

pub(super) fn log(x: Formula) -> Formula {
    corrected_log(x, 0.0.like(x))
}

pub(super) fn log1p(x: Formula) -> Formula {
    let sum = x + 1.0;
    let rounding_error = x - (sum - 1.0);
    corrected_log(sum, rounding_error / sum).except(sum.equals(1.0), x)
}
