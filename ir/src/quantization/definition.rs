//! What the ops on quantised values compute, in simpler ops.

use super::{Code, Granularity, Quantization};
use crate::formula::of;
use crate::{BinaryOp, Builder, DType, Dim, Op, Result, Span, Tensor, Value};

/// Arithmetic on 16-bit floats is done in `f32`.
fn working_type(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

impl Builder {
    /// A scale or a zero point, repeated so that it has an element for each of those of `like`.
    pub fn spread(
        &mut self,
        parameter: Value,
        like: Value,
        granularity: Granularity,
    ) -> Result<Value> {
        let shape = self.shape(like).to_vec();
        match granularity {
            Granularity::Tensor => self.broadcast(parameter, &shape),
            Granularity::Axis(axis) => {
                let mut line = vec![Dim::ONE; shape.len()];
                line[axis] = self.size(like, axis)?;
                let line = self.reshape(parameter, &line)?;
                self.broadcast(line, &shape)
            }
            Granularity::Blocks { axis, size } => {
                let length = self.size(like, axis)?;
                let size = length.min(size);
                let blocks = self.ty(parameter).clone();
                let single = self.unsqueeze(parameter, axis + 1)?;
                let runs = self.ty(single).with_dim(axis + 1, size);
                let runs = self.broadcast(single, &runs.shape)?;
                let whole = blocks.with_dim(axis, blocks.shape[axis] * size);
                let whole = self.reshape(runs, &whole.shape)?;
                let cut = self.slice(whole, axis, Span::new(0, length))?;
                self.reshape(cut, &shape)
            }
        }
    }

    /// A parameter [spread](Self::spread) over `like`, in the float type that `like` has.
    fn spread_floats(
        &mut self,
        mut parameter: Value,
        like: Value,
        granularity: Granularity,
    ) -> Result<Value> {
        let ty = self.ty(like).clone();
        if let Some(number) = self.known_splat(parameter) {
            return self.full(&ty, number);
        }
        // The parameters of blocks are a good part of the weights, and must stay small as well.
        if matches!(granularity, Granularity::Blocks { .. }) {
            parameter = self.apply(Op::Barrier, &[parameter])?;
        }
        let floats = self.cast(parameter, ty.dtype)?;
        self.spread(floats, like, granularity)
    }

    pub(crate) fn define_quantize(
        &mut self,
        Quantization { code, granularity }: Quantization,
        [x, scale, zero]: [Value; 3],
    ) -> Result<Value> {
        let x = self.cast(x, working_type(self.dtype(x)))?;
        let steps = of(x) / self.spread_floats(scale, x, granularity)?;
        let has_zero = self.known_splat(zero).is_none_or(|zero| zero.to_f64() != 0.0);
        let zero = self.spread_floats(zero, x, granularity)?;
        if let Some(format) = code.minifloat() {
            // Adding zero would lose the sign of a negative one.
            let shifted = if has_zero { steps + zero } else { steps }.build(self)?;
            return format.round(self, shifted);
        }
        let mut nearest = steps.round() + zero;
        // The cast saturates only to whole bytes.
        if let Some((least, greatest)) = code.range().filter(|_| code.bits() < 8) {
            nearest = nearest.clamp(f64::from(least), f64::from(greatest));
        }
        nearest.cast(code.dtype()).build(self)
    }

    pub(crate) fn define_dequantize(
        &mut self,
        quantization: Quantization,
        [codes, scale, zero]: [Value; 3],
    ) -> Result<Value> {
        let Quantization { code, granularity } = quantization;
        let dtype = self.dtype(scale);
        let is_weight = Op::Dequantize(quantization).expands_weights(self.ty(codes));
        let codes = self.unfolded(codes, is_weight)?;
        let values = match code.table() {
            Some(table) => {
                let table = self.constant(Tensor::vector(&table));
                self.gather(table, 0, codes)?
            }
            None => codes,
        };
        let values = self.cast(values, working_type(dtype))?;
        let zero = self.spread_floats(zero, values, granularity)?;
        let scale = self.spread_floats(scale, values, granularity)?;
        ((of(values) - zero) * scale).cast(dtype).build(self)
    }

    pub(crate) fn define_unpack(
        &mut self,
        code: Code,
        count: usize,
        bytes: Value,
    ) -> Result<Value> {
        let ty = super::unpacked_type(code, count, self.ty(bytes))?;
        let last = ty.rank() - 1;
        let length = self.shape(bytes)[last];
        let bytes = self.unfolded(bytes, Op::Unpack { code, count }.expands_weights(&ty))?;
        let mut bytes = self.unsqueeze(bytes, last + 1)?;
        if ty.dtype != DType::U8 {
            bytes = self.apply(Op::Bitcast(ty.dtype), &[bytes])?;
        }

        // Each field goes to the top of the byte, and then to the bottom, which extends any sign.
        let bits = code.bits() as i64;
        let above = |place: usize| (8 - bits * (place as i64 + 1)).into();
        let above = self.constant(Tensor::from_fn(ty.dtype, &[code.per_byte()], above));
        let at_top = self.binary(BinaryOp::ShiftLeft, bytes, above)?;
        let fields = of(at_top).shift_right((8 - bits) as f64).build(self)?;
        let rows = self.reshape(fields, &ty.with_dim(last, length * code.per_byte()).shape)?;
        self.slice(rows, last, Span::new(0, count))
    }

    /// Keeps what is computed from weights from becoming a larger constant.
    fn unfolded(&mut self, codes: Value, is_weight: bool) -> Result<Value> {
        if is_weight { self.apply(Op::Barrier, &[codes]) } else { Ok(codes) }
    }
}
