//! Values whose gradient is not that of their formula.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Op, Result, Value};

/// `x` itself, with a gradient that is divided by positive numbers on its way back.
pub fn divide_gradient(b: &mut Builder, x: Value, divisor: Formula) -> Result<Value> {
    // An infinity less itself would be NaN.
    let finite = of(x).abs().less(f64::INFINITY).select(x, 0.0);
    let share = (finite / divisor.cast(b.dtype(x))).build(b)?;
    let zero = of(b.stop_gradient(share)?) - share;
    (of(b.stop_gradient(x)?) - zero).build(b)
}

/// `x` itself, but differentiating it is an error, since it has passed through a cast of its bits.
pub fn refuse_gradient(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    let integer = match dtype {
        DType::F16 | DType::BF16 => DType::U16,
        DType::F32 => DType::U32,
        DType::F64 => DType::U64,
        _ => return Ok(x),
    };
    let bits = b.apply(Op::Bitcast(integer), &[x])?;
    b.apply(Op::Bitcast(dtype), &[bits])
}
