//! The rules of composites, which hold less of the forward pass than their formulas' would.
//! `y` is the result, and `g` its gradient.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use pdc_ir::{
    Builder, DType, Dim, Granularity, Op, Quantization, ReduceOp, Result, UnaryOp, Value,
};

use super::elementwise::gaussian;
use super::{Site, complement};

/// `y * (g - sum(g * y))`
pub(super) fn softmax(b: &mut Builder, axis: usize, y: Value, g: Value) -> Result<Value> {
    let weighted = b.mul(g, y)?;
    let expected = b.reduce(ReduceOp::Sum, weighted, &[axis])?;
    let excess = b.sub(g, expected)?;
    b.mul(y, excess)
}

/// `g - exp(y) * sum(g)`
pub(super) fn log_softmax(b: &mut Builder, axis: usize, y: Value, g: Value) -> Result<Value> {
    let probabilities = b.unary(UnaryOp::Exp, y)?;
    let total = b.reduce(ReduceOp::Sum, g, &[axis])?;
    let expected = b.mul(probabilities, total)?;
    b.sub(g, expected)
}

/// The mean and the inverse deviation of a norm's operand. They merge with those of the forward
/// pass once that is decomposed, so the operand itself is not held for them.
pub(in crate::autodiff) struct Statistics {
    mean: Value,
    scale: Value,
}

impl Statistics {
    pub fn of(b: &mut Builder, x: Value, axes: &[usize], epsilon: f64) -> Result<Statistics> {
        let wide = b.cast(x, if b.dtype(x).is_half() { DType::F32 } else { b.dtype(x) })?;
        let (_, scale) = b.layer_norm_factors(wide, axes, epsilon)?;
        Ok(Statistics { mean: b.mean(wide, axes)?, scale })
    }

    /// The norm's result, from a copy of its operand.
    pub fn normalise(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let wide = b.cast(x, b.dtype(self.mean))?;
        let centred = b.sub(wide, self.mean)?;
        let normalised = b.mul(centred, self.scale)?;
        b.cast(normalised, b.dtype(x))
    }
}

/// `(g - mean(g) - y * mean(g * y)) / deviation`
pub(super) fn layer_norm(
    b: &mut Builder,
    axes: &[usize],
    epsilon: f64,
    x: Value,
    y: Value,
    g: Value,
) -> Result<Value> {
    let scale = Statistics::of(b, x, axes, epsilon)?.scale;
    let scale = b.cast(scale, b.dtype(x))?;

    let weighted = b.mul(g, y)?;
    let shift = b.mean(g, axes)?;
    let stretch = b.mean(weighted, axes)?;
    let centred = b.sub(g, shift)?;
    let along_result = b.mul(y, stretch)?;
    let across = b.sub(centred, along_result)?;
    b.mul(across, scale)
}

/// `g * (p + x * p')`, where `p = (1 + odd) / 2` is the distribution function.
pub(super) fn gelu(b: &mut Builder, tanh: bool, x: Value, g: Value) -> Result<Value> {
    let (odd, odd_slope) = if tanh {
        let linear = FRAC_2_PI.sqrt();
        let square = b.mul(x, x)?;
        let quadratic = |b: &mut Builder, factor: f64| {
            let term = b.mul_scalar(square, factor * 0.044715 * linear)?;
            b.add_scalar(term, linear)
        };
        let ratio = quadratic(b, 1.0)?;
        let inner_slope = quadratic(b, 3.0)?;
        let argument = b.mul(x, ratio)?;
        let odd = b.unary(UnaryOp::Tanh, argument)?;
        let outer_slope = b.mul(odd, odd).and_then(|square| complement(b, square))?;
        (odd, b.mul(outer_slope, inner_slope)?)
    } else {
        let argument = b.mul_scalar(x, FRAC_1_SQRT_2)?;
        let bell = gaussian(b, x, 0.5)?;
        (b.unary(UnaryOp::Erf, argument)?, b.mul_scalar(bell, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?)
    };
    let moved = b.mul(x, odd_slope)?;
    let sum = b.add(odd, moved)?;
    let half = b.mul_scalar(sum, 0.5)?;
    let slope = b.add_scalar(half, 0.5)?;
    b.mul(g, slope)
}

/// The sum of `g * (codes - zero)` for a scale, or of `-g * scale` for a zero point that is a float.
pub(super) fn dequantize(
    b: &mut Builder,
    form: Quantization,
    site: &Site,
    at: usize,
) -> Result<Value> {
    let [codes, scale, zero] = [0, 1, 2].map(|position| site.operands[position]);
    let slope = if at == 1 {
        let ones = b.full(&b.ty(scale).clone(), 1)?;
        b.apply(Op::Dequantize(form), &[codes, ones, zero])?
    } else {
        let negated = b.unary(UnaryOp::Neg, scale)?;
        b.spread(negated, codes, form.granularity)?
    };
    let terms = b.mul(site.gradient, slope)?;
    let mut shape = b.shape(scale).to_vec();
    let all_axes = 0..b.rank(terms);
    let sums = match form.granularity {
        Granularity::Tensor => b.reduce(ReduceOp::Sum, terms, &Vec::from_iter(all_axes))?,
        Granularity::Axis(axis) => {
            b.reduce(ReduceOp::Sum, terms, &Vec::from_iter(all_axes.filter(|&it| it != axis)))?
        }
        Granularity::Blocks { axis, size } => {
            let missing = shape[axis] * size - b.shape(terms)[axis];
            let whole = b.pad_axis(terms, axis, Dim::ZERO, missing)?;
            shape.insert(axis + 1, size.into());
            let runs = b.reshape(whole, &shape)?;
            b.reduce(ReduceOp::Sum, runs, &[axis + 1])?
        }
    };
    b.reshape(sums, &b.ty(scale).shape.clone())
}
