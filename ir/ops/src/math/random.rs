//! Random tensors.

use std::f64::consts::TAU;

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Result, Type, Value};

use super::elementwise::log;

/// Floats from the standard normal distribution, by the Box-Muller transform.
pub fn normal(b: &mut Builder, ty: &Type, seed: u64) -> Result<Value> {
    let wide = ty.with_dtype(if ty.dtype.is_half() { DType::F32 } else { ty.dtype });
    let radial = b.uniform(&wide, seed)?;
    let angular = b.uniform(&wide, seed)?;
    let radius = (log(1.0 - of(radial)) * -2.0).sqrt();
    (radius * (of(angular) * TAU).cos()).cast(ty.dtype).build(b)
}
