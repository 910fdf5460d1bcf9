//! Conversions between `f32` and the 16-bit floats, which round to nearest with ties to even.

use pdc_ir::DType;

use super::formula::Formula;

/// How many more bits of fraction `f32` has than `f16`.
const EXTRA_BITS: i32 = 13;
/// The difference of their exponents' biases, as bits of an `f32`.
const REBIAS: i32 = (127 - 15) << 23;

const F32_INFINITY: i32 = 0x7f80_0000;
const F16_INFINITY: i32 = 0x7c00;
const F16_NAN: i32 = 0x7e00;
const F16_LEAST_NORMAL: i32 = 0x0400;
const F16_LEAST_SUBNORMAL: f64 = 1.0 / (1 << 24) as f64;
const BF16_NAN: i32 = 0x7fc0;
const HALF_SIGN: i32 = 0x8000;

fn widened_bits(x: Formula) -> Formula {
    x.bitcast(DType::U16).cast(DType::I32)
}

/// Shifts right, rounding to nearest with ties to even.
fn round_off(bits: Formula, count: i32) -> Formula {
    let is_odd = (bits >> count) & 1;
    (bits + ((1 << (count - 1)) - 1) + is_odd) >> count
}

pub(super) fn from_bf16(x: Formula) -> Formula {
    (widened_bits(x) << 16).as_float()
}

pub(super) fn to_bf16(x: Formula) -> Formula {
    let rounded = round_off(x.bits(), 16).except(!x.equals(x), BF16_NAN);
    rounded.cast(DType::U16).bitcast(DType::BF16)
}

pub(super) fn from_f16(x: Formula) -> Formula {
    let bits = widened_bits(x);
    let magnitude = bits & (HALF_SIGN - 1);
    let normal = (magnitude << EXTRA_BITS) + REBIAS;
    let subnormal = magnitude.cast(DType::F32) * F16_LEAST_SUBNORMAL;
    let unsigned = normal
        .except(magnitude.above(F16_INFINITY - 1), normal | F32_INFINITY)
        .except(magnitude.below(F16_LEAST_NORMAL), subnormal.bits());
    (unsigned | ((bits & HALF_SIGN) << 16)).as_float()
}

pub(super) fn to_f16(x: Formula) -> Formula {
    let magnitude = x.abs().bits();
    let normal = round_off(magnitude - REBIAS, EXTRA_BITS).min(F16_INFINITY);
    // From 0.5 on, `f32` values are as far apart as subnormal `f16` values, so adding it rounds.
    let subnormal = (x.abs() + 0.5).bits() - 0.5f32.to_bits() as i32;
    let unsigned = normal
        .except(magnitude.below((F16_LEAST_NORMAL << EXTRA_BITS) + REBIAS), subnormal)
        .except(magnitude.above(F32_INFINITY), F16_NAN);
    (unsigned | ((x.bits() >> 16) & HALF_SIGN)).cast(DType::U16).bitcast(DType::F16)
}
