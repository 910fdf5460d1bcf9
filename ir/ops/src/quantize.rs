//! Linear quantisation, where an integer `q` stands for `(q - zero) * scale`.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Span, Value};

use crate::math::working_type;
use crate::tensor::{broadcast_like, collapse_all, line, positions, shaped};

/// A scale and a zero point, which broadcast against the tensor that they describe.
#[derive(Clone, Copy)]
pub struct Quantization {
    /// The distance between the values of two consecutive integers.
    pub scale: Value,
    /// The integer that stands for 0, if that is not 0.
    pub zero: Option<Value>,
}

/// Shapes a parameter, which has one element or one for each position on an axis, to broadcast
/// against a tensor of the given rank.
pub fn per_axis(b: &mut Builder, parameter: Value, rank: usize, axis: usize) -> Result<Value> {
    match *b.shape(parameter) {
        _ if b.ty(parameter).count() == Dim::ONE => b.reshape(parameter, &[]),
        [size] if axis < rank => b.reshape(parameter, &line(rank, axis, size)),
        _ => Err(b.error(format!("{} is no parameter for axis {axis} of {rank}", b.ty(parameter)))),
    }
}

/// Repeats a parameter that has one element for each block of an axis of `x`, to the shape of `x`.
pub fn per_block(
    b: &mut Builder,
    parameter: Value,
    x: Value,
    axis: usize,
    block: usize,
) -> Result<Value> {
    let length = b.size(x, axis)?;
    let blocks = b.ty(x).with_dim(axis, length.ceil_div(block)).shape;
    let parameter = shaped(b, parameter, &blocks, "a parameter for each block")?;
    let owner = (of(b.iota(&[length], 0)?) / Dim::from(block)).build(b)?;
    b.gather(parameter, axis, owner)
}

impl Quantization {
    /// The nearest integers of type `dtype`, with the division done in the scale's type.
    pub fn quantize(self, b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
        let scale = broadcast_like(b, self.scale, x)?;
        let steps = (of(x).cast(b.dtype(scale)) / scale).build(b)?;
        round_and_shift(b, steps, self.zero, dtype)
    }

    /// The floats of type `dtype` that the integers stand for.
    pub fn dequantize(self, b: &mut Builder, q: Value, dtype: DType) -> Result<Value> {
        let working = working_type(dtype);
        let scale = broadcast_like(b, self.scale, q)?;
        let steps = less_zero(b, q, self.zero, working)?;
        (of(steps) * of(scale).cast(working)).cast(dtype).build(b)
    }

    /// The `u8` quantisation whose range just covers `x` and 0.
    pub fn fitting(b: &mut Builder, x: Value) -> Result<(Value, Value)> {
        let least = of(collapse_all(b, ReduceOp::Min, x)?).min(0.0).build(b)?;
        let greatest = of(collapse_all(b, ReduceOp::Max, x)?).max(0.0).build(b)?;
        let scale =
            of(greatest).equal(least).select(1.0, (of(greatest) - least) / 255.0).build(b)?;
        let zero = (-of(least) / scale).round().cast(DType::U8).build(b)?;
        Ok((scale, zero))
    }
}

/// Rounds a number of steps, with ties to even, adds the zero point, and saturates to `dtype`.
pub fn round_and_shift(
    b: &mut Builder,
    steps: Value,
    zero: Option<Value>,
    dtype: DType,
) -> Result<Value> {
    if !dtype.is_integer() {
        return Err(b.error(format!("cannot quantize to {dtype}")));
    }
    let working = working_type(b.dtype(steps));
    let mut rounded = of(steps).cast(working).round();
    if let Some(zero) = zero {
        let zero = b.cast(zero, working)?;
        rounded = rounded + broadcast_like(b, zero, steps)?;
    }
    rounded.cast(dtype).build(b)
}

fn less_zero(b: &mut Builder, q: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    let wide = b.cast(q, dtype)?;
    let Some(zero) = zero else { return Ok(wide) };
    let zero = b.cast(zero, dtype)?;
    let zero = broadcast_like(b, zero, q)?;
    b.sub(wide, zero)
}

/// 8-bit integers less their zero point, as `i16`, whose products sum exactly in `i32`.
pub fn centred(b: &mut Builder, q: Value, zero: Option<Value>) -> Result<Value> {
    if !matches!(b.dtype(q), DType::I8 | DType::U8) {
        return Err(b.error(format!("a quantized product takes 8-bit integers, not {}", b.ty(q))));
    }
    less_zero(b, q, zero, DType::I16)
}

/// The first `count` fields of `bits` bits in each row of `bytes[rows, n]`, low bits first.
pub fn unpack_bits(b: &mut Builder, bytes: Value, bits: usize, count: Dim) -> Result<Value> {
    let rows = b.size(bytes, 0)?;
    let length = b.size(bytes, 1)?;
    let per_byte = Dim::from(8 / bits);
    let shift = of(positions(b, 3, 2, per_byte)?) * Dim::from(bits);
    let bytes = of(b.unsqueeze(bytes, 2)?);
    let mask = f64::from((1 << bits) - 1);
    let fields = (bytes.shift_right(shift.cast(DType::U8)) & mask).build(b)?;
    let fields = b.reshape(fields, &[rows, length * per_byte])?;
    b.slice(fields, 1, Span::new(0, count))
}
