//! Floats to float powers, as `exp(y log x)`.
//!
//! That multiplies the logarithm's error by up to 745, and a power that a float can hold, such as
//! `3^6`, must come out exactly. So `f32` works in `f64`, with only as many terms as it needs, and
//! `f64` in pairs of `f64`.

use std::f64::consts::LN_2;

use pdc_format::functions::{Real, ln_2, split_exponential};
use pdc_ir::DType;

use super::formula::{Formula, Operand};
use super::logarithm::{split_exponent, with_special_logs};
use super::pair::Pair;

/// With the special cases of C's `pow`.
pub(super) fn pow<'k>(x: Formula<'k>, y: Formula<'k>) -> Formula<'k> {
    let base = x.abs();
    let magnitude = match x.dtype() {
        DType::F32 => single_pow(base, y),
        _ => precise_pow(base, y),
    };
    let magnitude = magnitude.except(base.equals(1.0) | y.equals(0.0), 1.0);

    let is_integer = |value: Formula<'k>| value.floor().equals(value);
    let is_odd = is_integer(y) & !is_integer(y * 0.5);
    let is_complex = x.below(0.0) & base.below(f64::INFINITY) & !is_integer(y);
    magnitude.except(is_odd, magnitude.times_sign_of(x)).except(is_complex, f64::NAN)
}

fn factorial(number: i32) -> f64 {
    (1..=number).map(f64::from).product()
}

/// `2^(y log2(base))`. Exponents are taken apart and put together in `f32`, where vectors are longer.
fn single_pow<'k>(base: Formula<'k>, y: Formula<'k>) -> Formula<'k> {
    /// Two to the power of anything further from zero is zero or infinity.
    const LIMIT: f64 = 160.0;
    let (exponent, mantissa) = split_exponent(base);
    let numerator = (mantissa - 1.0).cast(DType::F64);
    let s = numerator / (numerator + 2.0);
    // The series of `precise_log`, to within 2e-12.
    let terms: Vec<f64> = (0..7).map(|term| 2.0 / LN_2 / f64::from(2 * term + 1)).collect();
    let exponent = with_special_logs(base, exponent).cast(DType::F64);
    let product = y.cast(DType::F64) * s.mul_add((s * s).polynomial(&terms), exponent);

    let estimate = product.cast(DType::F32);
    let (whole, bits) = estimate.round_product(1.0, 0.0);
    // Taylor's series, to within 3e-10.
    let terms: Vec<f64> = (0..9).map(|term| LN_2.powi(term) / factorial(term)).collect();
    let fraction = (product - whole.cast(DType::F64)).polynomial(&terms).cast(DType::F32);
    // Two halves of the whole power are both normal floats. Only the low bits of `bits` count.
    let first = (bits.bits() << 22) >> 23;
    let second = bits.bits() - first;
    let [first, second] = [first, second].map(|half| ((half + 127) << 23).as_float());
    let extreme = (estimate * f64::INFINITY).max(0.0);
    extreme.except(estimate.abs().below(LIMIT), fraction * first * second)
}

fn precise_pow<'k>(base: Formula<'k>, y: Formula<'k>) -> Formula<'k> {
    /// The exponential of anything further from zero is zero or infinity.
    const LIMIT: f64 = 750.0;
    let logarithm = precise_log(base);
    let estimate = y * with_special_logs(base, logarithm.high);
    let extreme = (estimate * f64::INFINITY).max(0.0);
    extreme.except(estimate.abs().below(LIMIT), precise_exp(logarithm * Pair::from(y)))
}

/// Sums the series `log((1 + s) / (1 - s)) = 2s + 2s^3/3 + 2s^5/5 + ...` to within 1e-21.
fn precise_log(x: Formula) -> Pair {
    /// What the `f64` nearest to 2/3 falls short by.
    const TWO_THIRDS_LOW: f64 = f64::EPSILON / 6.0;
    let (exponent, mantissa) = split_exponent(x);
    let numerator = mantissa - 1.0;
    let denominator = Pair::sum(mantissa, 1.0.like(x));
    let quotient = numerator / denominator.high;
    let shortfall = Pair::from(numerator) + denominator * Pair::from(-quotient);
    let s = Pair { high: quotient, low: shortfall.high / denominator.high };

    let square = s * s;
    let later_terms: Vec<f64> = (2..14).map(|term| 2.0 / f64::from(2 * term + 1)).collect();
    let series = Pair::from(square.high.polynomial(&later_terms));
    let series = series * square + Pair::constant([2.0 / 3.0, TWO_THIRDS_LOW], x);
    let series = series * square + Pair::from(2.0.like(x));
    series * s + Pair::constant(ln_2(x), x) * Pair::from(exponent)
}

/// Sums Taylor's series, the first terms of it in pairs.
fn precise_exp(x: Pair) -> Formula {
    let (count, root) = split_exponential(x.high);
    let rest = x + Pair::constant(ln_2(count), count) * Pair::from(count * -2.0);
    let later_terms: Vec<f64> = (3..20).map(|term| 1.0 / factorial(term)).collect();
    let mut series = Pair::from(rest.high.polynomial(&later_terms));
    for coefficient in [0.5, 1.0, 1.0] {
        series = series * rest + Pair::from(coefficient.like(count));
    }
    series.high * root * root
}
