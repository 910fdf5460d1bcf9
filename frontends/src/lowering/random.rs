//! Random tensors.

use std::f64::consts::TAU;

use pdc_ir::{Builder, DType, Result, Type, Value};

use super::formula::of;
use super::math::log;

/// Floats that are spread evenly over `0..1`, which does not include 1.
pub fn uniform(b: &mut Builder, ty: &Type, seed: u64) -> Result<Value> {
    b.uniform(ty, seed)
}

/// Floats from the standard normal distribution, by the Box-Muller transform.
pub fn normal(b: &mut Builder, ty: &Type, seed: u64) -> Result<Value> {
    let wide = ty.with_dtype(if ty.dtype.is_half() { DType::F32 } else { ty.dtype });
    let radial = uniform(b, &wide, seed)?;
    let angular = uniform(b, &wide, seed)?;
    let radius = (log(1.0 - of(radial)) * -2.0).sqrt();
    (radius * (of(angular) * TAU).cos()).cast(ty.dtype).build(b)
}
