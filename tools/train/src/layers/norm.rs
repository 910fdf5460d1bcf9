//! Normalisations with a learned scale and shift, which start as 1 and 0.

use pdc_ir::formula::of;
use pdc_ir::{Dim, Op, Origin, Result, Value};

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
            let (scale, shift) = net.scale_and_shift(x, axis)?;
            (of(net.standardise(x, vec![axis])?) * scale + shift).build(net)
        })
    }

    /// The same for each channel, over all other axes. Training uses the batch's statistics, and
    /// moves `running_mean` and the unbiased `running_var` a tenth of the way to them. Inference
    /// uses those.
    pub fn batch_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.layer("batch_norm", name, |net| {
            let (scale, shift) = net.scale_and_shift(x, 1)?;
            let scale = net.per_channel(scale, x)?;
            let shift = net.per_channel(shift, x)?;
            let names = ["running_mean", "running_var"].map(|role| format!("{name}.{role}"));
            let mean = net.statistic(&names[0], x, 0.0)?;
            let variance = net.statistic(&names[1], x, 1.0)?;
            if !net.is_training {
                let mean = net.per_channel(mean, x)?;
                let variance = net.per_channel(variance, x)?;
                let factor = (of(scale) / (of(variance) + EPSILON).sqrt()).build(net)?;
                return (of(x) * factor + (of(shift) - of(mean) * factor)).build(net);
            }

            let axes: Vec<usize> = (0..net.rank(x)).filter(|&axis| axis != 1).collect();
            let (batch_mean, batch_variance) = net.moments(x, &axes)?;
            net.track(&names[0], batch_mean)?;
            net.track(&names[1], batch_variance)?;
            (of(net.standardise(x, axes)?) * scale + shift).build(net)
        })
    }

    fn scale_and_shift(&mut self, x: Value, axis: usize) -> Result<(Value, Value)> {
        let shape = [self.width(x, axis)?];
        let scale = self.own("weight", x, &shape, Init::Constant(1.0))?;
        Ok((scale, self.own("bias", x, &shape, Init::Constant(0.0))?))
    }

    fn standardise(&mut self, x: Value, axes: Vec<usize>) -> Result<Value> {
        self.apply(Op::LayerNorm { axes, epsilon: EPSILON.into() }, &[x])
    }

    /// The mean and the unbiased variance. The sums are those in the definition of `LayerNorm`, so
    /// they are computed once for both.
    fn moments(&mut self, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
        let mean = self.mean(x, axes)?;
        let centred = self.sub(x, mean)?;
        let squares = self.mul(centred, centred)?;
        let variance = self.mean(squares, axes)?;
        let count: Dim = axes.iter().map(|&axis| self.shape(x)[axis]).product();
        Ok((mean, (of(variance) * (of(count) / (count - 1).max(1))).build(self)?))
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
