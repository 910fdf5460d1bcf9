//! Normalisations.
//!
//! A function whose name ends in `_norm` computes in at least `f32`, and gives its input's element
//! type. The parts that those are made of compute in the type that they are given.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Dim, Op, ReduceOp, Result, Value, Window};

use crate::math::widen;
use crate::tensor::{along, broadcast_like, collapse, image_sizes};

/// The learned scale and shift that follow a normalisation.
#[derive(Clone, Copy)]
pub struct Affine {
    /// The factor.
    pub scale: Value,
    /// What is added afterwards.
    pub shift: Option<Value>,
}

impl Affine {
    /// Shapes vectors with an element for each channel to broadcast against `x`.
    pub fn per_channel(self, b: &mut Builder, x: Value) -> Result<Affine> {
        let shift = self.shift.map(|shift| along(b, shift, x, 1)).transpose()?;
        Ok(Affine { scale: along(b, self.scale, x, 1)?, shift })
    }

    /// Scales and shifts a value, in its element type.
    pub fn apply(self, b: &mut Builder, normalised: Value) -> Result<Formula> {
        let dtype = b.dtype(normalised);
        let operand = |b: &mut Builder, value: Value| {
            let value = b.cast(value, dtype)?;
            broadcast_like(b, value, normalised)
        };
        let scaled = of(normalised) * operand(b, self.scale)?;
        Ok(match self.shift {
            Some(shift) => scaled + operand(b, shift)?,
            None => scaled,
        })
    }
}

/// A mean and a variance with no correction for bias.
#[derive(Clone, Copy)]
pub struct Moments {
    /// The mean.
    pub mean: Value,
    /// The mean square of the distances from it.
    pub variance: Value,
}

impl Moments {
    /// Those of `x` along `axes`, which keep size 1, in at least `f32`.
    pub fn of(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Moments> {
        let wide = widen(b, x)?;
        Moments::in_own_type(b, wide, axes)
    }

    /// The same in the type of `x`. The sums are those that define [`standardise`], so a graph
    /// with both computes them once.
    pub fn in_own_type(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Moments> {
        let mean = b.mean(x, axes)?;
        let centred = b.sub(x, mean)?;
        let squares = b.mul(centred, centred)?;
        Ok(Moments { mean, variance: b.mean(squares, axes)? })
    }

    /// Normalises `x` by these moments, then scales and shifts it. All four merge first into one
    /// factor and one offset, which fold if they are constant.
    pub fn normalise(
        self,
        b: &mut Builder,
        x: Value,
        affine: Affine,
        epsilon: f64,
    ) -> Result<Formula> {
        let dtype = b.dtype(x);
        let operand = |value: Value| of(value).cast(dtype);
        let scale = (operand(affine.scale) / (operand(self.variance) + epsilon).sqrt()).build(b)?;
        let shift = affine.shift.map_or(of(0.0), operand) - operand(self.mean) * scale;
        Affine { scale, shift: Some(shift.build(b)?) }.apply(b, x)
    }
}

/// The mean of the squares along `axes`, which keep size 1, in at least `f32`.
pub fn mean_square(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let x = widen(b, x)?;
    let squares = b.mul(x, x)?;
    b.mean(squares, axes)
}

/// `1 / sqrt(variance + epsilon)`
pub fn inverse_deviation(variance: impl Into<Formula>, epsilon: f64) -> Formula {
    1.0 / (of(variance) + epsilon).sqrt()
}

/// Normalises by given moments, which broadcast against `x` as the scale and shift do.
pub fn batch_norm(
    b: &mut Builder,
    x: Value,
    moments: Moments,
    affine: Affine,
    epsilon: f64,
) -> Result<Value> {
    let wide = widen(b, x)?;
    moments.normalise(b, wide, affine, epsilon)?.cast(b.dtype(x)).build(b)
}

/// Gives `x` mean 0 and variance 1 along ascending `axes`.
pub fn standardise(b: &mut Builder, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
    b.apply(Op::LayerNorm { axes: axes.to_vec(), epsilon: epsilon.into() }, &[x])
}

/// Gives `x` mean 0 and variance 1 along ascending `axes`, then scales and shifts it.
pub fn layer_norm(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    affine: Affine,
    epsilon: f64,
) -> Result<Value> {
    let wide = widen(b, x)?;
    let normalised = standardise(b, wide, axes, epsilon)?;
    affine.apply(b, normalised)?.cast(b.dtype(x)).build(b)
}

/// Gives `x` a mean square of 1 along `axes`, then scales and shifts it.
pub fn rms_norm(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    affine: Affine,
    epsilon: f64,
) -> Result<Value> {
    let wide = widen(b, x)?;
    let normalised = (of(wide) / (of(mean_square(b, wide, axes)?) + epsilon).sqrt()).build(b)?;
    affine.apply(b, normalised)?.cast(b.dtype(x)).build(b)
}

/// As [`layer_norm`], over each group of channels of each image in `x[n, channels, spatial...]`.
pub fn group_norm(
    b: &mut Builder,
    x: Value,
    groups: usize,
    affine: Affine,
    epsilon: f64,
) -> Result<Value> {
    let (batch, channels, spatial) = image_sizes(b, x)?;
    let message = format!("the channels of {} do not split into {groups} groups", b.ty(x));
    b.require_equal(channels.modulo(groups), Dim::ZERO, &message)?;
    let members = channels.floor_div(groups) * spatial.iter().product::<Dim>();
    let grouped = b.reshape(x, &[batch, groups.into(), members])?;
    let grouped = widen(b, grouped)?;
    let normalised = standardise(b, grouped, &[2], epsilon)?;
    let normalised = b.reshape(normalised, &[&[batch, channels], &spatial[..]].concat())?;
    affine.apply(b, normalised)?.cast(b.dtype(x)).build(b)
}

/// Local response normalisation: `x / (bias + alpha * sum)^beta`, where the sum is that of the
/// squares in the `size` channels around each element.
pub fn local_response_norm(
    b: &mut Builder,
    x: Value,
    size: usize,
    [bias, alpha, beta]: [f64; 3],
) -> Result<Value> {
    let wide = widen(b, x)?;
    let squares = b.mul(wide, wide)?;
    let zero = b.scalar_like(wide, 0);
    let size = Dim::from(size);
    let window = Window { low: (size - 1).floor_div(2), high: size.floor_div(2), ..Window::DENSE };
    let neighbours = b.windows(squares, 1, &[size], &[window], zero)?;
    let sums = collapse(b, ReduceOp::Sum, neighbours, &[b.rank(x)])?;
    (of(wide) / (of(sums) * alpha + bias).pow(beta)).cast(b.dtype(x)).build(b)
}

/// Scales `x` to length 1 along an axis. Also returns the lengths, which keep that axis with size 1.
/// `epsilon` is added to each sum of squares.
pub fn l2_normalise(b: &mut Builder, x: Value, axis: usize, epsilon: f64) -> Result<[Value; 2]> {
    let squares = b.mul(x, x)?;
    let lengths = (of(b.reduce(ReduceOp::Sum, squares, &[axis])?) + epsilon).sqrt().build(b)?;
    Ok([b.div(x, lengths)?, lengths])
}

/// The factor that shortens a vector of this `length` to `bound`, or 1 if it is no longer than that.
pub fn clipping_factor(length: impl Into<Formula>, bound: f64) -> Formula {
    bound / of(length).max(bound)
}
