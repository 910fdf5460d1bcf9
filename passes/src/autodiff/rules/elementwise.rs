//! The rules of functions of one or two elements. `y` is the result, and `g` its gradient.

use std::f64::consts::FRAC_2_SQRT_PI;

use pdc_ir::{BinaryOp, Builder, CompareOp, Op, Result, UnaryOp, Value};

use super::{Site, complement, except_where, is_zero, no_gradient, only_where};

pub(super) fn unary(b: &mut Builder, op: UnaryOp, x: Value, y: Value, g: Value) -> Result<Value> {
    let slope = match op {
        UnaryOp::Neg => return b.unary(UnaryOp::Neg, g),
        UnaryOp::Abs => sign(b, x)?,
        UnaryOp::Sqrt => over(b, 0.5, y)?,
        UnaryOp::Exp => y,
        UnaryOp::Expm1 => b.add_scalar(y, 1)?,
        UnaryOp::Log => over(b, 1.0, x)?,
        UnaryOp::Log1p => b.add_scalar(x, 1).and_then(|sum| over(b, 1.0, sum))?,
        UnaryOp::Sigmoid => complement(b, y).and_then(|rest| b.mul(y, rest))?,
        UnaryOp::Tanh => b.mul(y, y).and_then(|square| complement(b, square))?,
        UnaryOp::Erf => gaussian(b, x, 1.0).and_then(|bell| b.mul_scalar(bell, FRAC_2_SQRT_PI))?,
        UnaryOp::Sin => b.unary(UnaryOp::Cos, x)?,
        UnaryOp::Cos => b.unary(UnaryOp::Sin, x).and_then(|sine| b.unary(UnaryOp::Neg, sine))?,
        UnaryOp::Atan => {
            let square = b.mul(x, x)?;
            b.add_scalar(square, 1).and_then(|sum| over(b, 1.0, sum))?
        }
        _ => return Err(no_gradient(op.name()).at(b.origin())),
    };
    if is_singular(&Op::Unary(op)) { chain(b, g, slope) } else { b.mul(g, slope) }
}

pub(super) fn binary(b: &mut Builder, op: BinaryOp, site: &Site, at: usize) -> Result<Value> {
    let &Site { operands, result: y, gradient: g, .. } = site;
    let x = operands[at];
    let other = operands[1 - at];
    let slope = match (op, at) {
        (BinaryOp::Add, _) | (BinaryOp::Sub | BinaryOp::Rem, 0) => return Ok(g),
        (BinaryOp::Sub, _) => return b.unary(UnaryOp::Neg, g),
        (BinaryOp::Min | BinaryOp::Max, _) => return extremum(b, op, x, other, y, g),
        (BinaryOp::Mul, _) if !comes_from_singular(b, other) => return b.mul(g, other),
        (BinaryOp::Mul, _) => other,
        (BinaryOp::Div, 0) if b.known_splat(other).is_some() => return b.div(g, other),
        (BinaryOp::Div, 0) => over(b, 1.0, other)?,
        (BinaryOp::Div, _) => b.div(y, x).and_then(|ratio| b.unary(UnaryOp::Neg, ratio))?,
        (BinaryOp::Rem, _) => {
            let multiple = b.sub(y, other)?;
            b.div(multiple, x).and_then(|quotient| b.unary(UnaryOp::Round, quotient))?
        }
        (BinaryOp::Pow, 0) => slope_in_base(b, x, other)?,
        (BinaryOp::Pow, _) => {
            // Powers of zero stay zero.
            let vanishes = is_zero(b, other)?;
            let one = b.scalar_like(other, 1);
            let base = b.select(vanishes, one, other)?;
            b.unary(UnaryOp::Log, base).and_then(|logarithm| b.mul(y, logarithm))?
        }
        _ => return Err(no_gradient(op.name()).at(b.origin())),
    };
    chain(b, g, slope)
}

/// Whether ordinary operands can make an op's result or slope infinite or NaN.
fn is_singular(op: &Op) -> bool {
    use UnaryOp::{Exp, Expm1, Log, Log1p, Sqrt};
    matches!(
        op,
        Op::Unary(Sqrt | Exp | Expm1 | Log | Log1p) | Op::Binary(BinaryOp::Div | BinaryOp::Pow)
    )
}

fn comes_from_singular(b: &Builder, value: Value) -> bool {
    b.graph().producer(value).is_some_and(|node| match node.op {
        Op::Barrier => comes_from_singular(b, node.operands[0]),
        _ => is_singular(&node.op),
    })
}

/// `g * slope`, where an element that has no influence, such as one that a `Select` drops, gets
/// zero whatever its slope. A finite slope is left alone, so second derivatives stay right.
fn chain(b: &mut Builder, g: Value, slope: Value) -> Result<Value> {
    let magnitude = b.unary(UnaryOp::Abs, slope)?;
    let infinity = b.scalar_like(slope, f64::INFINITY);
    let is_finite = b.compare(CompareOp::Less, magnitude, infinity)?;
    let is_idle = is_zero(b, g)?;
    let unless_idle = except_where(b, is_idle, slope)?;
    let slope = b.select(is_finite, slope, unless_idle)?;
    b.mul(g, slope)
}

/// Against a constant, as in ReLU, a tie gets nothing and the result alone tells. Otherwise the
/// operands share a tie.
fn extremum(
    b: &mut Builder,
    op: BinaryOp,
    x: Value,
    other: Value,
    y: Value,
    g: Value,
) -> Result<Value> {
    let ranked = |b: &mut Builder, compare, worse, better| match op {
        BinaryOp::Max => b.compare(compare, worse, better),
        _ => b.compare(compare, better, worse),
    };
    if let Some(bound) = b.known_splat(other) {
        let bound = b.scalar_like(y, bound);
        let is_clamped = ranked(b, CompareOp::LessEqual, y, bound)?;
        return except_where(b, is_clamped, g);
    }
    let loses = ranked(b, CompareOp::Less, x, other)?;
    let ties = b.compare(CompareOp::Equal, x, other)?;
    let half = b.mul_scalar(g, 0.5)?;
    let share = b.select(ties, half, g)?;
    except_where(b, loses, share)
}

/// `exponent * base ^ (exponent - 1)`, which is zero for `0 ^ 0`.
fn slope_in_base(b: &mut Builder, base: Value, exponent: Value) -> Result<Value> {
    let lowered = match b.known_splat(exponent).map(|exponent| exponent.to_f64()) {
        Some(0.0) => exponent,
        Some(constant) => b.scalar_like(base, constant - 1.0),
        None => {
            let no_base = is_zero(b, base)?;
            let no_exponent = is_zero(b, exponent)?;
            let both = b.and(no_base, no_exponent)?;
            let lowered = b.add_scalar(exponent, -1)?;
            except_where(b, both, lowered)?
        }
    };
    let power = b.binary(BinaryOp::Pow, base, lowered)?;
    b.mul(exponent, power)
}

fn sign(b: &mut Builder, x: Value) -> Result<Value> {
    let [minus_one, zero, one] = [-1, 0, 1].map(|number| b.scalar_like(x, number));
    let negative = b.compare(CompareOp::Less, x, zero)?;
    let positive = b.compare(CompareOp::Less, zero, x)?;
    let step = only_where(b, positive, one)?;
    b.select(negative, minus_one, step)
}

/// `numerator / x`
fn over(b: &mut Builder, numerator: f64, x: Value) -> Result<Value> {
    let numerator = b.scalar_like(x, numerator);
    b.div(numerator, x)
}

/// `exp(-rate * x^2)`
pub(super) fn gaussian(b: &mut Builder, x: Value, rate: f64) -> Result<Value> {
    let square = b.mul(x, x)?;
    let exponent = b.mul_scalar(square, -rate)?;
    b.unary(UnaryOp::Exp, exponent)
}
