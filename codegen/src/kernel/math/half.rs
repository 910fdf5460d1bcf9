//! Conversions between `f32` and the 16-bit floats, which round to nearest with ties to even.

use pdc_ir::DType;

use super::formula::Formula;

/// How many more bits of fraction `f32` has than `f16`.
const EXTRA_BITS: i32 = 13;
/// The difference of their exponents' biases, as bits of an `f32`.
const REBIAS: i32 = (127 - 15) << 23;
/// The factor that undoes adding [`REBIAS`] to the bits of a float.
const UNBIAS: f64 = 1.0 / (1_u128 << (127 - 15)) as f64;

const F32_INFINITY: i32 = 0x7f80_0000;
const F16_INFINITY: i32 = 0x7c00;
const F16_NAN: i32 = 0x7e00;
const F16_LEAST_NORMAL: i32 = 0x0400;
const F16_LEAST_NORMAL_VALUE: f64 = 1.0 / (1 << 14) as f64;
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
    // With twice the difference of the biases, the greatest exponent becomes that of infinity.
    let too_large = (((bits & (HALF_SIGN - 1)) << EXTRA_BITS) + 2 * REBIAS).as_float();
    let normal = too_large * UNBIAS;
    // A subnormal number has no leading 1, and the least normal exponent. For any other number this
    // is no less than `normal`.
    let subnormal = too_large.mul_add(2.0 * UNBIAS, -F16_LEAST_NORMAL_VALUE);
    (normal.bits().min(subnormal.bits()) | ((bits & HALF_SIGN) << 16)).as_float()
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
