//! Random tensors. Each element is a hash of its position, so threads do not change the result.

use std::f64::consts::TAU;

use pdc_ir::{BinaryOp, Builder, DType, Dim, Op, Result, Scalar, Type, Value};

use super::formula::of;
use super::layer::{serial_numbers, working_type};
use super::math::log;

/// The constants of SplitMix64: the step of its counter, and the shift and factor of each round.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
const ROUNDS: [(i64, u64); 3] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];

fn word(value: u64) -> Scalar {
    Scalar::Int(value.into())
}

fn mix(b: &mut Builder, mut state: Value) -> Result<Value> {
    for (shift, factor) in ROUNDS {
        let shift = b.scalar_like(state, shift);
        let high = b.binary(BinaryOp::ShiftRight, state, shift)?;
        let folded = b.binary(BinaryOp::Xor, state, high)?;
        state = b.mul_scalar(folded, word(factor))?;
    }
    Ok(state)
}

/// `u64` elements, new on every run.
fn bits(b: &mut Builder, shape: &[Dim], seed: u64) -> Result<Value> {
    let key = b.apply(Op::RandomKey, &[])?;
    let key = b.cast(key, DType::U64)?;
    let seeded = b.add_scalar(key, word(seed))?;
    let start = mix(b, seeded)?;
    let counter = serial_numbers(b, shape)?;
    let counter = b.cast(counter, DType::U64)?;
    let distance = b.mul_scalar(counter, word(STEP))?;
    let state = b.add(start, distance)?;
    mix(b, state)
}

/// Floats that are spread evenly over `0..1`, which does not include 1.
pub fn uniform(b: &mut Builder, ty: &Type, seed: u64) -> Result<Value> {
    let digits = match ty.dtype {
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 => 24,
        DType::F64 => 53,
        other => return Err(b.error(format!("random numbers are floats, not {other}"))),
    };
    let whole = of(bits(b, &ty.shape, seed)?).shift_right(f64::from(64 - digits)).cast(DType::I64);
    (whole.cast(working_type(ty.dtype)) * 0.5f64.powi(digits)).cast(ty.dtype).build(b)
}

/// Floats from the standard normal distribution, by the Box-Muller transform.
pub fn normal(b: &mut Builder, ty: &Type, seed: u64) -> Result<Value> {
    let wide = ty.with_dtype(if ty.dtype.is_half() { DType::F32 } else { ty.dtype });
    let (radial, angular) = (uniform(b, &wide, seed)?, uniform(b, &wide, seed)?);
    let radius = (log(1.0 - of(radial)) * -2.0).sqrt();
    (radius * (of(angular) * TAU).cos()).cast(ty.dtype).build(b)
}
