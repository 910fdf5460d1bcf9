//! Quantised values: small codes that stand for floats, through a scale and a zero point.
//!
//! [`Op::Quantize`] makes codes, [`Op::Dequantize`] reads them, and [`Op::Unpack`] takes apart the
//! bytes in which the shortest ones are stored. Every quantised operator is those around a float op.

mod code;
mod definition;
mod minifloat;

use crate::error::ensure;
use crate::{Builder, DType, Dim, Graph, Op, Result, Tensor, Type, Value};
pub use code::Code;

/// A longer vector is taken for weights that a later reshape will make a matrix of.
const MAX_PARAMETER_LENGTH: i64 = 1 << 16;

/// Which elements share a scale and a zero point. Those two parameters have one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Granularity {
    /// All do. The parameters are scalars.
    Tensor,
    /// Those at one position on this axis. The parameters are vectors.
    Axis(usize),
    /// Runs along one axis. The parameters have the tensor's shape, but for one element on that axis
    /// for each run. The last run may be short.
    Blocks {
        /// The axis that the runs lie along.
        axis: usize,
        /// The elements in a whole run.
        size: usize,
    },
}

impl Granularity {
    /// The shape of the parameters for a tensor of this type.
    pub fn parameter_shape(self, ty: &Type) -> Result<Vec<Dim>> {
        let length = |axis: usize| {
            ensure!(axis < ty.rank(), Type, "{ty} has no axis {axis}");
            Ok(ty.shape[axis])
        };
        Ok(match self {
            Granularity::Tensor => Vec::new(),
            Granularity::Axis(axis) => vec![length(axis)?],
            Granularity::Blocks { axis, size } => {
                ensure!(size > 0, Type, "a block must have at least one element");
                ty.with_dim(axis, length(axis)?.ceil_div(size)).shape
            }
        })
    }
}

/// How a tensor is quantised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantization {
    /// What each element is stored as.
    pub code: Code,
    /// Which elements share their parameters.
    pub granularity: Granularity,
}

impl Quantization {
    /// With one scale for all elements.
    pub fn per_tensor(code: Code) -> Quantization {
        Quantization { code, granularity: Granularity::Tensor }
    }

    /// With a scale for each position on an axis.
    pub fn per_axis(code: Code, axis: usize) -> Quantization {
        Quantization { code, granularity: Granularity::Axis(axis) }
    }

    /// With a scale for each run of `size` elements along an axis.
    pub fn per_block(code: Code, axis: usize, size: usize) -> Quantization {
        Quantization { code, granularity: Granularity::Blocks { axis, size } }
    }

    /// The same for a tensor whose axes have moved as `map` says.
    pub fn map_axis(mut self, map: impl FnOnce(usize) -> usize) -> Quantization {
        if let Granularity::Axis(axis) | Granularity::Blocks { axis, .. } = &mut self.granularity {
            *axis = map(*axis);
        }
        self
    }

    /// The type rule of [`Op::Quantize`].
    pub(crate) fn codes_type(self, [x, scale, zero]: [&Type; 3]) -> Result<Type> {
        ensure!(self.code.can_round(), Type, "cannot quantize to {}", self.code.name());
        ensure!(x.dtype == scale.dtype, Type, "cannot quantize {x} by a scale of {scale}");
        self.check_parameters([x, scale, zero])?;
        Ok(x.with_dtype(self.code.dtype()))
    }

    /// The type rule of [`Op::Dequantize`].
    pub(crate) fn floats_type(self, [codes, scale, zero]: [&Type; 3]) -> Result<Type> {
        let name = self.code.name();
        ensure!(codes.dtype == self.code.dtype(), Type, "{codes} cannot hold codes of {name}");
        self.check_parameters([codes, scale, zero])?;
        Ok(codes.with_dtype(scale.dtype))
    }

    fn check_parameters(self, [x, scale, zero]: [&Type; 3]) -> Result<()> {
        let shape = self.granularity.parameter_shape(x)?;
        let fits = scale.dtype.is_float() && scale.shape == shape;
        ensure!(fits, Type, "the scale of {x} must be floats of the shape {shape:?}, not {scale}");
        let is_code = self.code.range().is_some() && zero.dtype == self.code.dtype();
        let fits = (is_code || zero.dtype == scale.dtype) && zero.shape == shape;
        ensure!(fits, Type, "{zero} is no zero point for {} and {scale}", self.code.name());
        Ok(())
    }
}

/// The type rule of [`Op::Unpack`].
pub(crate) fn unpacked_type(code: Code, count: usize, bytes: &Type) -> Result<Type> {
    let name = code.name();
    ensure!(code.bits() < 8, Type, "codes of {name} are not packed");
    let length = bytes.shape.last().and_then(|length| length.as_size());
    let fits = length.is_some_and(|length| count.div_ceil(code.per_byte()) <= length);
    ensure!(fits && bytes.dtype == DType::U8, Type, "{bytes} has no rows of {count} {name} codes");
    Ok(bytes.with_dim(bytes.rank() - 1, count.into()).with_dtype(code.dtype()))
}

impl Op {
    /// Whether it makes larger elements of codes that, if they are constant, are weights and must
    /// stay as they are stored. Biases and parameters are not worth keeping so.
    pub fn expands_weights(&self, result: &Type) -> bool {
        let (&Op::Dequantize(Quantization { code, .. }) | &Op::Unpack { code, .. }) = self else {
            return false;
        };
        let is_long = result.count().range().1 > MAX_PARAMETER_LENGTH;
        code != Code::I32 && (result.rank() > 1 || is_long)
    }
}

impl Builder {
    /// The codes nearest to `x`. See [`Op::Quantize`].
    pub fn quantize(
        &mut self,
        x: Value,
        scale: Value,
        zero: Value,
        quantization: Quantization,
    ) -> Result<Value> {
        let operands = self.with_parameters([x, scale, zero], quantization.granularity)?;
        self.apply(Op::Quantize(quantization), &operands)
    }

    /// The floats that `codes` stand for. See [`Op::Dequantize`].
    pub fn dequantize(
        &mut self,
        codes: Value,
        scale: Value,
        zero: Value,
        quantization: Quantization,
    ) -> Result<Value> {
        let operands = self.with_parameters([codes, scale, zero], quantization.granularity)?;
        self.apply(Op::Dequantize(quantization), &operands)
    }

    /// The first `count` codes in each row of `bytes`. See [`Op::Unpack`].
    pub fn unpack_codes(&mut self, bytes: Value, code: Code, count: usize) -> Result<Value> {
        self.apply(Op::Unpack { code, count }, &[bytes])
    }

    /// Requires the scale and the zero point to fit `x`, and restates their types in its terms.
    fn with_parameters(
        &mut self,
        [x, scale, zero]: [Value; 3],
        granularity: Granularity,
    ) -> Result<[Value; 3]> {
        let shape = granularity.parameter_shape(self.ty(x)).map_err(|it| it.at(self.origin()))?;
        let mut conform = |parameter: Value, role: &str| {
            let found = self.ty(parameter);
            let message =
                format!("the {role} of {} must have the shape {shape:?}, not {found}", self.ty(x));
            self.conform(parameter, &shape, &message)
        };
        Ok([x, conform(scale, "scale")?, conform(zero, "zero point")?])
    }
}

impl Graph {
    /// The codes of a value, one in each element, if it is a constant or is unpacked from one.
    pub fn constant_codes(&self, value: Value) -> Option<Tensor> {
        let node = self.producer(value)?;
        match node.op {
            Op::Unpack { code, count } => code.unpack(self.constant(node.operands[0])?, count).ok(),
            _ => self.constant(value).cloned(),
        }
    }
}
