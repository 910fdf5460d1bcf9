//! The running statistics of a batch norm.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Dim, Result, Value};

use super::norm::Moments;
use crate::math::moving_mean;

/// Which variance of a batch goes into the running one.
#[derive(Clone, Copy)]
pub enum Variance {
    /// The mean square about the mean, as in ONNX and Paddle.
    Biased,
    /// With Bessel's correction, as in PyTorch.
    Unbiased,
}

impl Variance {
    /// The factor that makes this variance from the biased one of so many samples.
    pub fn correction(self, samples: Dim) -> Formula {
        match self {
            Variance::Biased => of(1.0),
            Variance::Unbiased => of(samples) / (samples - 1).max(1),
        }
    }
}

/// Returns the moments that `x` has in this `batch`, and marks them so that the model's inference
/// form uses the `stored` ones. A step of training keeps the share `momentum` of the stored moments,
/// and takes the rest from the batch.
pub fn tracked(
    b: &mut Builder,
    x: Value,
    batch: Moments,
    stored: Moments,
    momentum: f64,
    variance: Variance,
) -> Result<Moments> {
    let chosen = Moments {
        mean: b.in_training(batch.mean, |_| Ok(stored.mean))?,
        variance: b.in_training(batch.variance, |_| Ok(stored.variance))?,
    };
    track(b, x, batch, stored, momentum, variance)?;
    Ok(chosen)
}

/// Like [`tracked`], for a model that was exported for inference. Returns the `stored` moments, and
/// marks them so that training uses those of `x` along `axes`.
pub fn tracked_in_training(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    stored: Moments,
    momentum: f64,
    variance: Variance,
) -> Result<Moments> {
    let batch = b.aside(|b| Moments::of(b, x, axes))?;
    let mut choose = |running: Value, observed: Value| {
        let running = b.cast(running, b.dtype(observed))?;
        b.in_inference(running, |_| Ok(observed))
    };
    let chosen = Moments {
        mean: choose(stored.mean, batch.mean)?,
        variance: choose(stored.variance, batch.variance)?,
    };
    track(b, x, batch, stored, momentum, variance)?;
    Ok(chosen)
}

fn track(
    b: &mut Builder,
    x: Value,
    batch: Moments,
    stored: Moments,
    momentum: f64,
    variance: Variance,
) -> Result<()> {
    let samples: Dim = b.ty(x).count().floor_div(b.ty(batch.variance).count().max(1));
    let mut blend = |observed: Value, running: Value, factor| {
        b.track_statistic(running, |b| {
            let shape = b.shape(running).to_vec();
            let observed = b.reshape(observed, &shape)?;
            let running = of(running).cast(b.dtype(observed));
            moving_mean(running, of(observed) * factor, momentum).build(b)
        })
    };
    blend(batch.mean, stored.mean, of(1.0))?;
    blend(batch.variance, stored.variance, variance.correction(samples))
}
