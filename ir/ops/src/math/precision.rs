//! The float types in which operators compute.

use pdc_ir::{Builder, DType, Result, Value};

/// The float type that a layer computes in: its intermediate values overflow or drown in 16 bits.
pub fn working_type(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// `x` in its [`working_type`].
pub fn widen(b: &mut Builder, x: Value) -> Result<Value> {
    b.cast(x, working_type(b.dtype(x)))
}

/// Computes in a float type with room for intermediate values, and converts the result back.
pub fn in_floats(
    b: &mut Builder,
    x: Value,
    compute: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = b.dtype(x);
    let fits_f32 = dtype.is_half() || dtype == DType::F32;
    let wide = b.cast(x, if fits_f32 { DType::F32 } else { DType::F64 })?;
    let result = compute(b, wide)?;
    b.cast(result, dtype)
}
