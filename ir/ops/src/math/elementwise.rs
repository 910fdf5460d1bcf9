//! Elementwise functions that [`Formula`] has no method for.

use std::f64::consts::LN_2;

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Class, DType, Result, UnaryOp, Value};

/// The natural logarithm.
pub fn log(x: impl Into<Formula>) -> Formula {
    Formula::Unary(UnaryOp::Log, of(x).into())
}

/// The error function.
pub fn erf(x: Value) -> Formula {
    Formula::Unary(UnaryOp::Erf, of(x).into())
}

/// The inverse tangent.
pub fn atan(x: Formula) -> Formula {
    Formula::Unary(UnaryOp::Atan, x.into())
}

/// The tangent.
pub fn tan(x: Value) -> Formula {
    of(x).sin() / of(x).cos()
}

/// The inverse sine.
pub fn asin(x: Value) -> Formula {
    atan(of(x) / ((1.0 - of(x)) * (1.0 + of(x))).sqrt())
}

/// The inverse cosine.
pub fn acos(x: Value) -> Formula {
    atan(((1.0 - of(x)) / (1.0 + of(x))).sqrt()) * 2.0
}

/// The hyperbolic sine. It is computed from half the argument, since
/// `exp` overflows before `sinh` does.
pub fn sinh(x: Value) -> Formula {
    let up = of(x) * 0.5;
    let down = of(x) * -0.5;
    (up.clone().expm1() - down.clone().expm1()) * ((up.exp() + down.exp()) * 0.5)
}

/// The hyperbolic cosine.
pub fn cosh(x: Value) -> Formula {
    let root = (of(x).abs() * 0.5).exp();
    root.clone() * 0.5 * root + (-of(x).abs()).exp() * 0.5
}

/// The inverse hyperbolic sine. One test takes the sign off and puts it back, so that the
/// derivative at 0 is right.
pub fn asinh(x: Value) -> Formula {
    let flipped = |y: Formula| of(x).less(0.0).select(-y.clone(), y);
    let size = || flipped(of(x));
    let near = (size() * (1.0 + size() / (1.0 + (1.0 + of(x) * x).sqrt()))).log1p();
    // Here the 1 is lost beside the square, which would soon overflow.
    flipped(size().greater(1e9).select(log(size()) + LN_2, near))
}

/// The inverse hyperbolic cosine.
pub fn acosh(x: Value) -> Formula {
    let near = (of(x) - 1.0 + (of(x) - 1.0).sqrt() * (of(x) + 1.0).sqrt()).log1p();
    of(x).greater(1e9).select(log(x) + LN_2, near)
}

/// The inverse hyperbolic tangent.
pub fn atanh(x: Value) -> Formula {
    (of(x).log1p() - (-of(x)).log1p()) * 0.5
}

/// The sign: -1, 0 or 1, or NaN for NaN.
pub fn sign(b: &mut Builder, x: Value) -> Result<Value> {
    // Rounding keeps a zero and a NaN, and passes no gradient.
    let neither = if b.dtype(x).is_float() { of(x).floor() } else { of(x) };
    of(x).greater(0.0).select(1.0, of(x).less(0.0).select(-1.0, neither)).build(b)
}

/// Whether an element is NaN.
pub fn is_nan(x: Value) -> Formula {
    !of(x).equal(x)
}

/// The remainder with the sign of the divisor.
pub fn floor_mod(b: &mut Builder, x: Value, divisor: Value) -> Result<Value> {
    let rest = (of(x) % divisor).build(b)?;
    if b.dtype(x).class() == Class::Unsigned {
        return Ok(rest);
    }
    let zero = match b.dtype(x).is_float() {
        true => of(divisor).less(0.0).select(-0.0, 0.0),
        false => of(0.0),
    };
    let same_sign = of(rest).less(0.0).equal(of(divisor).less(0.0));
    of(rest).equal(0.0).select(zero, same_sign.select(rest, of(rest) + divisor)).build(b)
}

/// The quotient of integers, rounded down.
pub fn floor_div(b: &mut Builder, x: Value, divisor: Value) -> Result<Value> {
    let rest = floor_mod(b, x, divisor)?;
    ((of(x) - rest) / divisor).build(b)
}

/// A power whose exponent may have another type. The result has the type of the base.
pub fn power(b: &mut Builder, base: Value, exponent: Value) -> Result<Value> {
    let working = match (b.dtype(base), b.dtype(exponent)) {
        (base, exponent) if base == exponent => base,
        (base, exponent) if base.is_integer() && exponent.is_integer() => DType::I64,
        (DType::F32 | DType::F16 | DType::BF16, _) => DType::F32,
        _ => DType::F64,
    };
    of(base).cast(working).pow(of(exponent).cast(working)).cast(b.dtype(base)).build(b)
}

/// `x * factor`, which adds no op if the factor is 1.
pub fn scaled(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { b.mul_scalar(x, factor) }
}

/// `old * decay + new * (1 - decay)`: the next value of an exponential moving mean.
pub fn moving_mean(old: impl Into<Formula>, new: impl Into<Formula>, decay: f64) -> Formula {
    of(old) * decay + of(new) * (1.0 - decay)
}
