//! Linear quantisation, where a code `q` stands for `(q - zero) * scale`.

use pdc_ir::formula::of;
use pdc_ir::{
    Builder, Code, DType, Dim, Granularity, Op, Quantization, ReduceOp, Result, Type, Value,
};

use crate::tensor::{broadcast_like, collapse_all, line, shaped, to_scalar};

/// A scale and a zero point, in the shape that [`Op::Quantize`] and [`Op::Dequantize`] take.
#[derive(Clone, Copy)]
pub struct Scaling {
    /// The distance between the values of two consecutive integers.
    pub scale: Value,
    /// The code that stands for 0, if that is not 0.
    pub zero: Option<Value>,
    /// Which elements share them.
    pub granularity: Granularity,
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

/// The code that the elements of an integer tensor are.
pub fn integer_code(b: &Builder, codes: Value) -> Result<Code> {
    let refusal = || b.error(format!("{} holds no quantized values", b.ty(codes)));
    Code::of(b.dtype(codes)).ok_or_else(refusal)
}

impl Scaling {
    /// The scaling under which each code stands for its own value, as a float of type `dtype`.
    pub fn unit(b: &mut Builder, dtype: DType) -> Scaling {
        Scaling { scale: b.scalar(dtype, 1), zero: None, granularity: Granularity::Tensor }
    }

    /// From parameters that have one element each.
    pub fn per_tensor(b: &mut Builder, scale: Value, zero: Option<Value>) -> Result<Scaling> {
        let scale = to_scalar(b, scale)?;
        let zero = zero.map(|zero| to_scalar(b, zero)).transpose()?;
        Ok(Scaling { scale, zero, granularity: Granularity::Tensor })
    }

    /// From parameters that each have one element, or one for each position on an axis of `x`.
    pub fn along(
        b: &mut Builder,
        scale: Value,
        zero: Option<Value>,
        x: Value,
        axis: usize,
    ) -> Result<Scaling> {
        let rank = b.rank(x);
        let scale = per_axis(b, scale, rank, axis)?;
        let zero = zero.map(|zero| per_axis(b, zero, rank, axis)).transpose()?;
        Scaling::broadcasting(b, scale, zero, x)
    }

    /// From parameters that broadcast against `x`.
    pub fn broadcasting(
        b: &mut Builder,
        scale: Value,
        zero: Option<Value>,
        x: Value,
    ) -> Result<Scaling> {
        let shape = b.shape(x).to_vec();
        let varies = |parameter: Value, axis: usize| {
            let own = (axis + b.rank(parameter)).checked_sub(shape.len());
            own.is_some_and(|own| b.shape(parameter)[own] != Dim::ONE)
        };
        let is_long = |&axis: &usize| zero.into_iter().chain([scale]).any(|it| varies(it, axis));
        let (granularity, covered) = match Vec::from_iter((0..shape.len()).filter(is_long))[..] {
            [] => return Scaling::per_tensor(b, scale, zero),
            [axis] => (Granularity::Axis(axis), line(shape.len(), axis, shape[axis])),
            _ => (Granularity::Blocks { axis: 0, size: 1 }, shape),
        };
        let needed = granularity.parameter_shape(b.ty(x))?;
        let mut fit = |parameter: Value| {
            let repeated = b.broadcast(parameter, &covered)?;
            b.reshape(repeated, &needed)
        };
        Ok(Scaling { scale: fit(scale)?, zero: zero.map(fit).transpose()?, granularity })
    }

    /// The scaling of `u8` whose range just covers `x` and 0.
    pub fn fitting(b: &mut Builder, x: Value) -> Result<Scaling> {
        let least = of(collapse_all(b, ReduceOp::Min, x)?).min(0.0).build(b)?;
        let greatest = of(collapse_all(b, ReduceOp::Max, x)?).max(0.0).build(b)?;
        let scale =
            of(greatest).equal(least).select(1.0, (of(greatest) - least) / 255.0).build(b)?;
        let zero = (-of(least) / scale).round().cast(DType::U8).build(b)?;
        Ok(Scaling { scale, zero: Some(zero), granularity: Granularity::Tensor })
    }

    /// The same with its floats in another type.
    pub fn cast(self, b: &mut Builder, dtype: DType) -> Result<Scaling> {
        let zero = match self.zero {
            Some(zero) if b.dtype(zero).is_float() => Some(b.cast(zero, dtype)?),
            integers => integers,
        };
        Ok(Scaling { scale: b.cast(self.scale, dtype)?, zero, ..self })
    }

    /// The zero point for this code, even if it is 0.
    pub fn zero_point(self, b: &mut Builder, code: Code) -> Result<Value> {
        let scale = b.ty(self.scale).clone();
        let dtype = if code.range().is_some() { code.dtype() } else { scale.dtype };
        self.zero.map_or_else(|| b.full(&Type { dtype, ..scale }, 0), Ok)
    }

    /// The nearest codes. The division is done in the scale's type.
    pub fn quantize(self, b: &mut Builder, x: Value, code: Code) -> Result<Value> {
        let dtype = b.dtype(self.scale);
        let mut x = b.cast(x, dtype)?;
        let mut scale = self.scale;
        // The op itself would divide in `f32`.
        if dtype.is_half() {
            x = self.steps(b, x)?;
            scale = b.full(&b.ty(scale).clone(), 1)?;
        }
        let zero = self.zero_point(b, code)?;
        b.quantize(x, scale, zero, Quantization { code, granularity: self.granularity })
    }

    /// `x / scale`
    fn steps(self, b: &mut Builder, x: Value) -> Result<Value> {
        let scale = self.spread(b, self.scale, x)?;
        b.div(x, scale)
    }

    fn spread(self, b: &mut Builder, parameter: Value, x: Value) -> Result<Value> {
        let shape = self.granularity.parameter_shape(b.ty(x))?;
        let parameter = shaped(b, parameter, &shape, "the scale or zero point")?;
        b.spread(parameter, x, self.granularity)
    }

    /// Like [`quantize`](Self::quantize), but what is too large for a small float becomes its
    /// infinity or, if it has none, its NaN.
    pub fn quantize_or_overflow(self, b: &mut Builder, x: Value, code: Code) -> Result<Value> {
        let codes = self.quantize(b, x, code)?;
        let table = code.table().unwrap_or_default();
        let Some(special) = table.iter().position(|value| !value.is_finite()) else {
            return Ok(codes);
        };
        let x = b.cast(x, b.dtype(self.scale))?;
        let mut steps = of(self.steps(b, x)?);
        if let Some(zero) = self.zero {
            steps = steps + self.spread(b, zero, x)?;
        }
        // Half of the value rounds as it does, and is still in range.
        let half = (steps.cast(DType::F32) * 0.5).build(b)?;
        let unit = Scaling::unit(b, DType::F32);
        let half = unit.quantize(b, half, code)?;
        let half = unit.dequantize(b, half, code)?;
        let overflows = of(half).abs().greater(f64::from(table[special - 1]) / 2.0);
        overflows.select((of(codes) & 128.0) | special as f64, codes).build(b)
    }

    /// The floats that the codes stand for, in the scale's type.
    pub fn dequantize(self, b: &mut Builder, codes: Value, code: Code) -> Result<Value> {
        let zero = self.zero_point(b, code)?;
        b.dequantize(codes, self.scale, zero, Quantization { code, granularity: self.granularity })
    }

    /// The `f32` that integers stand for.
    pub fn to_f32(self, b: &mut Builder, integers: Value) -> Result<Value> {
        let code = integer_code(b, integers)?;
        self.cast(b, DType::F32)?.dequantize(b, integers, code)
    }
}

/// `x` after a round trip through the bytes that just cover it, as dynamic quantisation takes the
/// left operand of a product.
pub fn rounded_to_bytes(b: &mut Builder, x: Value) -> Result<Value> {
    let scaling = Scaling::fitting(b, x)?;
    let bytes = scaling.quantize(b, x, Code::U8)?;
    scaling.dequantize(b, bytes, Code::U8)
}

/// 8-bit integers less their zero point, as `i16`, whose products sum exactly in `i32`.
pub fn centred(b: &mut Builder, q: Value, zero: Option<Value>) -> Result<Value> {
    if !matches!(b.dtype(q), DType::I8 | DType::U8) {
        return Err(b.error(format!("a quantized product takes 8-bit integers, not {}", b.ty(q))));
    }
    let wide = b.cast(q, DType::I16)?;
    let Some(zero) = zero else { return Ok(wide) };
    if b.dtype(zero) != b.dtype(q) {
        return Err(b.error(format!("{} is no zero point for {}", b.ty(zero), b.ty(q))));
    }
    let zero = b.cast(zero, DType::I16)?;
    let zero = broadcast_like(b, zero, q)?;
    b.sub(wide, zero)
}

/// Which power of two a number between two of them becomes.
#[derive(Clone, Copy)]
pub enum Rounding {
    /// The greater.
    Up,
    /// The lesser.
    Down,
    /// The nearer, or at a tie the greater.
    Nearest,
}

/// The magnitudes of `x` as codes of [`Code::F8E8M0`]. One outside their range becomes its nearer
/// end if this `saturates`, and otherwise NaN.
pub fn to_powers_of_two(
    b: &mut Builder,
    x: Value,
    rounding: Rounding,
    saturates: bool,
) -> Result<Value> {
    const MANTISSA: f64 = (1 << 23) as f64;
    const NOT_A_NUMBER: f64 = 255.0;
    // The code is the exponent's field in an `f32`, but that the least is a subnormal number there.
    let least = MANTISSA / 2.0;
    let greatest = 254.0 * MANTISSA;
    let magnitude = of(x).cast(DType::F32).abs().build(b)?;
    let bits = b.apply(Op::Bitcast(DType::U32), &[magnitude])?;
    let carry = match rounding {
        Rounding::Up => MANTISSA - 1.0,
        Rounding::Down => 0.0,
        Rounding::Nearest => MANTISSA / 2.0,
    };
    let exponent = (of(bits).min(greatest) + carry).shift_right(23.0);
    let exponent = of(bits).at_most(least).select(0.0, exponent);
    let is_valid = if saturates {
        of(magnitude).equal(magnitude)
    } else {
        of(bits).at_least(least) & of(bits).at_most(greatest)
    };
    is_valid.select(exponent, NOT_A_NUMBER).cast(DType::U8).build(b)
}
