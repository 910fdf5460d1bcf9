//! Normalisations with a learned scale and shift, which start as 1 and 0.

use pdc_ir::formula::of;
use pdc_ir::{Dim, Origin, Result, Value};
use pdc_ops::nn::norm::{Affine, Moments, standardise};
use pdc_ops::nn::running::Variance;
use pdc_ops::tensor::along;

use super::Network;
use crate::Init;

/// What is added to a variance before its root is taken.
const EPSILON: f64 = 1e-5;

/// The weight of a batch in the running statistics.
const MOMENTUM: f64 = 0.1;

impl Network {
    /// Gives the last axis mean 0 and variance 1, then scales it by `weight` and adds `bias`.
    pub fn layer_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.layer("layer_norm", name, |net| {
            let axis = net.last_axis(x)?;
            let affine = net.affine(x, axis)?;
            let normalised = standardise(net, x, &[axis], EPSILON)?;
            affine.apply(net, normalised)?.build(net)
        })
    }

    /// The same for each channel, over all other axes. Training uses the batch's statistics, and
    /// moves `running_mean` and the unbiased `running_var` a tenth of the way to them. Inference
    /// uses those.
    pub fn batch_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.layer("batch_norm", name, |net| {
            let affine = net.affine(x, 1)?.per_channel(net, x)?;
            let mean_name = format!("{name}.running_mean");
            let variance_name = format!("{name}.running_var");
            let mean = net.statistic(&mean_name, x, 0.0)?;
            let variance = net.statistic(&variance_name, x, 1.0)?;
            if !net.is_training {
                let running = Moments {
                    mean: along(net, mean, x, 1)?,
                    variance: along(net, variance, x, 1)?,
                };
                return running.normalise(net, x, affine, EPSILON)?.build(net);
            }

            let axes: Vec<usize> = (0..net.rank(x)).filter(|&axis| axis != 1).collect();
            let samples: Dim = axes.iter().map(|&axis| net.shape(x)[axis]).product();
            let batch = Moments::in_own_type(net, x, &axes)?;
            let unbiased =
                (of(batch.variance) * Variance::Unbiased.correction(samples)).build(net)?;
            net.track(&mean_name, batch.mean)?;
            net.track(&variance_name, unbiased)?;
            let normalised = standardise(net, x, &axes, EPSILON)?;
            affine.apply(net, normalised)?.build(net)
        })
    }

    /// The layer's scale and shift, with an element for each position on an axis of `x`.
    fn affine(&mut self, x: Value, axis: usize) -> Result<Affine> {
        let shape = [self.width(x, axis)?];
        let scale = self.own("weight", x, &shape, Init::Constant(1.0))?;
        let shift = self.own("bias", x, &shape, Init::Constant(0.0))?;
        Ok(Affine { scale, shift: Some(shift) })
    }

    /// A number for each channel of `x`: a state in training, and a constant in inference.
    fn statistic(&mut self, name: &str, x: Value, first: f64) -> Result<Value> {
        let shape = [self.width(x, 1)?];
        let drawn = Init::Constant(first).tensor(self.dtype(x), &shape, 0);
        let initial = self.initial.get(name).cloned().unwrap_or(drawn);
        if !self.is_training {
            return Ok(self.named_constant(Origin::STATISTIC, name, initial));
        }
        if !self.statistics.contains_key(name) {
            let state = self.state(name, initial)?;
            self.statistics.insert(name.into(), (state, state));
        }
        Ok(self.statistics[name].1)
    }

    /// Moves a running statistic toward what a batch shows.
    fn track(&mut self, name: &str, observed: Value) -> Result<()> {
        let (state, latest) = self.statistics[name];
        let shape = self.shape(state).to_vec();
        let observed = self.reshape(observed, &shape)?;
        let next = (of(latest) * (1.0 - MOMENTUM) + of(observed) * MOMENTUM).build(self)?;
        self.statistics.insert(name.into(), (state, next));
        self.update(state, next)
    }
}
