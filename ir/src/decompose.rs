//! The definitions of composites, and of the contractions, in simpler ops.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::infer::accumulator;
use crate::packed::{direct_form, filter_type};
use crate::{
    Builder, Conv, DType, Dim, Forest, Op, ReduceOp, Result, Span, UnaryOp, Value, ragged,
};

impl Builder {
    /// Builds `op(operands)` one level down: a composite from its definition, a convolution from
    /// windows and a `MatMul`, and that from a product and a sum. Other ops give `None`.
    pub fn decompose(&mut self, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
        let result = match (op, operands) {
            (&Op::Softmax { axis }, &[x]) => {
                let (_, exponentials, total) = self.softmax_parts(x, axis)?;
                let one = self.scalar_like(x, 1.0);
                let reciprocal = self.div(one, total)?;
                self.mul(exponentials, reciprocal)?
            }
            (&Op::LogSoftmax { axis }, &[x]) => {
                let (shifted, _, total) = self.softmax_parts(x, axis)?;
                let logarithm = self.unary(UnaryOp::Log, total)?;
                self.sub(shifted, logarithm)?
            }
            (Op::LayerNorm { axes, epsilon }, &[x]) => {
                // A product by the reciprocal would miss an exact quotient, such as 41 / 41.
                let (centred, deviation) = self.layer_norm_terms(x, axes, epsilon.get())?;
                self.div(centred, deviation)?
            }
            (&Op::Gelu { tanh }, &[x]) => self.gelu_formula(x, tanh)?,
            (&Op::Attention(attention), _) => self.define_attention(attention, operands)?,
            (Op::SegmentAttention { scale }, &[q, k, v, of_queries, of_keys]) => {
                ragged::define_attention(self, [q, k, v, of_queries, of_keys], *scale)?
            }
            (&Op::Quantize(form), &[x, scale, zero]) => {
                self.define_quantize(form, [x, scale, zero])?
            }
            (&Op::Dequantize(form), &[codes, scale, zero]) => {
                self.define_dequantize(form, [codes, scale, zero])?
            }
            (&Op::FillCache { added }, &[cache, new, starts]) => {
                self.define_fill_cache(added, [cache, new, starts])?
            }
            (&Op::Unpack { code, count }, &[bytes]) => self.define_unpack(code, count, bytes)?,
            (&Op::Suppress(form), &[corners, scores, overlap]) => {
                self.define_suppress(form, [corners, scores, overlap])?
            }
            (&Op::Forest(op), &[x, thresholds, links, trees, leaves]) => {
                self.define_forest(op, Forest { x, thresholds, links, trees, leaves })?
            }
            (&Op::TopK { axis, descending, count }, &[x]) => {
                let order = self.apply(Op::ArgSort { axis, descending }, &[x])?;
                self.slice(order, axis, Span::new(0, count))?
            }
            (&Op::Pool(pool), &[x]) => self.define_pool(pool, x)?,
            (Op::PlanarConv(conv), &[x, filter]) => self.conv(x, filter, conv.clone())?,
            (Op::StopGradient | Op::Barrier | Op::MayQuantize { .. }, &[x]) => x,
            (&Op::PackedMatMul { columns, .. }, &[a, panels]) => {
                let depth = self.shape(a)[self.rank(a) - 1];
                let b = self.unpack(self.dtype(a), panels, depth, columns)?;
                self.in_one_type(Op::MatMul, [a, b])?
            }
            (Op::PackedConv { conv, taps, outputs, .. }, &[x, panels]) => {
                let ty = filter_type(conv, self.ty(x), taps, *outputs);
                let filter = self.unpack_filter(panels, conv, &ty)?;
                self.in_one_type(Op::Conv(conv.clone()), [x, filter])?
            }
            (Op::ByteProduct(product), _) => self.define_byte_product(product, operands)?,
            (Op::WinogradConv { conv, axes, outputs }, &[x, panels, ..]) => {
                return self.decompose(&direct_form(conv, axes, *outputs), &[x, panels]);
            }
            (&Op::BlockMatMul(weights), &[a, ref stored @ ..]) => {
                self.define_block_matmul(weights, a, stored)?
            }
            (&Op::RoundGroups { group }, &[x]) => self.define_round_groups(group, x)?,
            (Op::Conv(conv), &[x, filter]) => self.conv_as_matmul(conv, x, filter)?,
            (Op::MatMul, &[a, b]) => self.matmul_as_sum(a, b)?,
            _ => return Ok(None),
        };
        // Division of symbolic sizes by groups or panels need not cancel, so restate the shape.
        let types = op.infer(&self.graph().types(operands))?;
        self.reshape(result, &types[0].shape).map(Some)
    }

    /// A product of a tile kernel's operands, in a type that holds both.
    fn in_one_type(&mut self, product: Op, [left, right]: [Value; 2]) -> Result<Value> {
        let dtype = if self.dtype(left).is_float() { self.dtype(left) } else { DType::I16 };
        let operands = [self.cast(left, dtype)?, self.cast(right, dtype)?];
        self.apply(product, &operands)
    }

    /// `x` less its greatest along the axis, the exponential of that, and the sum of those.
    fn softmax_parts(&mut self, x: Value, axis: usize) -> Result<(Value, Value, Value)> {
        let greatest = self.reduce(ReduceOp::Max, x, &[axis])?;
        let shifted = self.sub(x, greatest)?;
        let exponentials = self.unary(UnaryOp::Exp, shifted)?;
        Ok((shifted, exponentials, self.reduce(ReduceOp::Sum, exponentials, &[axis])?))
    }

    /// The two factors of [`Op::LayerNorm`]: `x - mean`, and `1 / sqrt(variance + epsilon)`.
    pub fn layer_norm_factors(
        &mut self,
        x: Value,
        axes: &[usize],
        epsilon: f64,
    ) -> Result<(Value, Value)> {
        let (centred, deviation) = self.layer_norm_terms(x, axes, epsilon)?;
        let one = self.scalar_like(x, 1.0);
        Ok((centred, self.div(one, deviation)?))
    }

    /// `x - mean`, and `sqrt(variance + epsilon)`.
    fn layer_norm_terms(
        &mut self,
        x: Value,
        axes: &[usize],
        epsilon: f64,
    ) -> Result<(Value, Value)> {
        let mean = self.mean(x, axes)?;
        let centred = self.sub(x, mean)?;
        let squares = self.mul(centred, centred)?;
        let variance = self.mean(squares, axes)?;
        let padded = self.add_scalar(variance, epsilon)?;
        Ok((centred, self.unary(UnaryOp::Sqrt, padded)?))
    }

    fn gelu_formula(&mut self, x: Value, tanh: bool) -> Result<Value> {
        let odd_part = if tanh {
            let square = self.mul(x, x)?;
            let slope = self.mul_scalar(square, 0.044715 * FRAC_2_PI.sqrt())?;
            let slope = self.add_scalar(slope, FRAC_2_PI.sqrt())?;
            let argument = self.mul(x, slope)?;
            self.unary(UnaryOp::Tanh, argument)?
        } else {
            let argument = self.mul_scalar(x, FRAC_1_SQRT_2)?;
            self.unary(UnaryOp::Erf, argument)?
        };
        let half = self.mul_scalar(odd_part, 0.5)?;
        let probability = self.add_scalar(half, 0.5)?;
        self.mul(x, probability)
    }

    fn conv_as_matmul(&mut self, conv: &Conv, x: Value, filter: Value) -> Result<Value> {
        let spatial = conv.windows.len();
        let filter_shape = self.shape(filter).to_vec();
        let taps = &filter_shape[..spatial];
        let per_group = filter_shape[spatial];
        let groups = Dim::from(conv.groups);
        let tap_count = taps.iter().product::<Dim>();

        let zero = self.scalar_like(x, 0);
        let windows = self.windows(x, 1, taps, &conv.windows, zero)?;
        let positions: Dim = self.shape(windows)[..=spatial].iter().product();
        let windows = self.reshape(windows, &[positions, groups, per_group, tap_count])?;
        let windows = self.transpose(windows, &[1, 0, 3, 2])?;
        let rows = self.reshape(windows, &[groups, positions, tap_count * per_group])?;

        let columns = filter_shape[spatial + 1].floor_div(groups);
        let filter = self.reshape(filter, &[tap_count * per_group, groups, columns])?;
        let matrices = self.transpose(filter, &[1, 0, 2])?;
        let products = self.matmul(rows, matrices)?;
        self.transpose(products, &[1, 0, 2])
    }

    fn matmul_as_sum(&mut self, a: Value, b: Value) -> Result<Value> {
        let dtype = accumulator(self.dtype(a));
        let rank = self.rank(a);
        let a = self.unsqueeze(a, rank)?;
        let b = self.unsqueeze(b, self.rank(b) - 2)?;
        let a = self.cast(a, dtype)?;
        let b = self.cast(b, dtype)?;
        let products = self.mul(a, b)?;
        self.reduce(ReduceOp::Sum, products, &[rank - 1])
    }
}
