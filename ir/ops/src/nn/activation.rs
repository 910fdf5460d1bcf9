//! Activation functions, and the softmax family.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Op, ReduceOp, Result, Value};

use crate::math::widen;
use crate::tensor::narrow_positions;
use crate::tensor::search::{attains, first_where};

/// A function of each element. All pass NaN on, but for those defined by a threshold.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Activation {
    /// `max(x, 0)`
    Relu,
    /// `1 / (1 + e^-x)`
    Sigmoid,
    /// `tanh(x)`
    Tanh,
    /// `log(1 + e^x)`
    Softplus,
    /// `x / (1 + |x|)`
    Softsign,
    /// `x * tanh(softplus(x))`
    Mish,
    /// `x * clamp(x / 6 + 0.5, 0, 1)`
    HardSwish,
    /// `x` times the normal distribution function at `x`, or its `tanh` approximation.
    Gelu { tanh: bool },
    /// `x * sigmoid(alpha * x)`
    Swish { alpha: f64 },
    /// `alpha * x` below 0, and `x` elsewhere.
    LeakyRelu { alpha: f64 },
    /// `x` above `alpha`, and 0 elsewhere.
    ThresholdedRelu { alpha: f64 },
    /// `x` above 0, and `alpha * (e^x - 1)` elsewhere.
    Elu { alpha: f64 },
    /// `x` above 0, and `alpha * (e^(x / alpha) - 1)` elsewhere.
    Celu { alpha: f64 },
    /// `gamma` times the `Elu` with this `alpha`.
    Selu { alpha: f64, gamma: f64 },
    /// `clamp(alpha * x + beta, 0, 1)`
    HardSigmoid { alpha: f64, beta: f64 },
    /// `alpha * x + beta`
    Affine { alpha: f64, beta: f64 },
    /// `alpha * tanh(beta * x)`
    ScaledTanh { alpha: f64, beta: f64 },
    /// `alpha * softplus(beta * x)`
    ScaledSoftplus { alpha: f64, beta: f64 },
    /// 0 within `threshold` of 0, and elsewhere `x` moved towards 0 by `bias`.
    Shrink { threshold: f64, bias: f64 },
}

impl Activation {
    /// The function of `x`, in the type of `x`.
    pub fn apply(self, b: &mut Builder, x: Value) -> Result<Value> {
        let dtype = b.dtype(x);
        let takes_integers = matches!(self, Activation::Relu | Activation::Shrink { .. });
        if !dtype.is_float() && !takes_integers {
            return Err(b.error(format!("the activation needs floats, not {}", b.ty(x))));
        }
        let x = match self {
            Activation::Relu => x,
            Activation::Shrink { .. } if dtype.is_integer() => b.cast(x, DType::F64)?,
            _ => widen(b, x)?,
        };
        let y = match self {
            Activation::Relu => of(x).max(0.0),
            Activation::Sigmoid => of(x).sigmoid(),
            Activation::Tanh => of(x).tanh(),
            Activation::Softplus => softplus(x),
            Activation::Softsign => of(x) / (of(x).abs() + 1.0),
            Activation::Mish => of(x) * softplus(x).tanh(),
            Activation::HardSwish => of(x) * hard_sigmoid(x, 1.0 / 6.0, 0.5),
            Activation::Gelu { tanh } => of(b.apply(Op::Gelu { tanh }, &[x])?),
            Activation::Swish { alpha: 1.0 } => of(x) * of(x).sigmoid(),
            Activation::Swish { alpha } => of(x) * (of(x) * alpha).sigmoid(),
            Activation::LeakyRelu { alpha } => leaky(x, alpha),
            Activation::ThresholdedRelu { alpha } => of(x).greater(alpha).select(x, 0.0),
            Activation::Elu { alpha } => exponential(x, alpha, of(x)),
            Activation::Celu { alpha } => exponential(x, alpha, of(x) / alpha),
            Activation::Selu { alpha, gamma } => exponential(x, alpha, of(x)) * gamma,
            Activation::HardSigmoid { alpha, beta } => hard_sigmoid(x, alpha, beta),
            Activation::Affine { alpha, beta } => of(x) * alpha + beta,
            Activation::ScaledTanh { alpha, beta } => (of(x) * beta).tanh() * alpha,
            Activation::ScaledSoftplus { alpha, beta } => softplus(b.mul_scalar(x, beta)?) * alpha,
            Activation::Shrink { threshold, bias } => {
                let upper = of(x).greater(threshold).select(of(x) - bias, 0.0);
                of(x).less(-threshold).select(of(x) + bias, upper)
            }
        };
        y.cast(dtype).build(b)
    }
}

/// `x`, with its negative elements multiplied by `slope`.
pub fn leaky(x: Value, slope: impl Into<Formula>) -> Formula {
    of(x).less(0.0).select(of(x) * slope, x)
}

/// `log(1 + e^x)`, with no exponential that can overflow. Each side has its own formula, so that
/// the derivative is right at 0, where those of `max` and `abs` are a convention.
fn softplus(x: Value) -> Formula {
    let is_positive = || of(x).greater(0.0);
    is_positive().select(x, 0.0) + is_positive().select(-of(x), x).exp().log1p()
}

fn hard_sigmoid(x: Value, alpha: f64, beta: f64) -> Formula {
    (of(x) * alpha + beta).clamp(0.0, 1.0)
}

/// The exponent is 0 on the side that is not taken, where an infinity would spoil gradients.
fn exponential(x: Value, alpha: f64, exponent: Formula) -> Formula {
    let is_positive = || of(x).greater(0.0);
    is_positive().select(x, is_positive().select(0.0, exponent).expm1() * alpha)
}

/// 1 at the first greatest element along an axis, and 0 at the others.
pub fn hardmax(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let size = b.size(x, axis)?;
    let greatest = b.reduce(ReduceOp::Max, x, &[axis])?;
    let position = narrow_positions(b, b.rank(x), axis, size)?;
    let first = first_where(b, attains(x, greatest), position, axis)?;
    of(position).equal(first).cast(b.dtype(x)).build(b)
}
