//! Products with weights, lookups, and the layers that act on each element.

use pdc_ir::formula::of;
use pdc_ir::{DType, ReduceOp, Result, Value};
use pdc_ops::tensor::{along, collapse, to_matrix};

use super::Network;
use crate::Init;
use crate::optimiser::setting;

impl Network {
    /// `x weight + bias` along the last axis, with `weight[inputs, outputs]`.
    pub fn linear(&mut self, name: &str, x: Value, outputs: usize) -> Result<Value> {
        self.layer("linear", name, |net| {
            let init = Init::fan_in(net.width(x, net.last_axis(x)?)?);
            net.project(["weight", "bias"], x, outputs, init)
        })
    }

    pub(super) fn project(
        &mut self,
        [weight, bias]: [&str; 2],
        x: Value,
        outputs: usize,
        init: Init,
    ) -> Result<Value> {
        let inputs = self.width(x, self.last_axis(x)?)?;
        let weight = self.own(weight, x, &[inputs, outputs], init)?;
        let bias = self.own(bias, x, &[outputs], init)?;
        let product = self.matmul(x, weight)?;
        self.add(product, bias)
    }

    /// The row of an `f32` table `weight[rows, width]` for each id. A negative id counts from the
    /// end. The table starts standard normal.
    pub fn embedding(
        &mut self,
        name: &str,
        ids: Value,
        rows: usize,
        width: usize,
    ) -> Result<Value> {
        self.layer("embedding", name, |net| {
            let name = format!("{name}.weight");
            let table = net.parameter(&name, DType::F32, &[rows, width], Init::Normal(1.0))?;
            net.gather(table, 0, ids)
        })
    }

    /// For rows `x[batch, m]` and `y[batch, n]`, each `x weight[k] y + bias[k]`, with
    /// `weight[outputs, m, n]`.
    pub fn bilinear(&mut self, name: &str, x: Value, y: Value, outputs: usize) -> Result<Value> {
        self.layer("bilinear", name, |net| {
            let batch = net.size(x, 0)?;
            let m = net.width(x, 1)?;
            let n = net.width(y, 1)?;
            let message = format!("{} and {} are not rows of one batch", net.ty(x), net.ty(y));
            let x = net.conform(x, &[batch, m.into()], &message)?;
            let y = net.conform(y, &[batch, n.into()], &message)?;
            let weight = net.own("weight", x, &[outputs, m, n], Init::fan_in(m))?;
            let bias = net.own("bias", x, &[outputs], Init::fan_in(m))?;

            let weight = net.move_axis(weight, 1, 0)?;
            let weight = net.reshape(weight, &[m.into(), (outputs * n).into()])?;
            let left = net.matmul(x, weight)?;
            let left = net.reshape(left, &[batch, outputs.into(), n.into()])?;
            let right = net.unsqueeze(y, 1)?;
            let terms = net.mul(left, right)?;
            let sums = collapse(net, ReduceOp::Sum, terms, &[2])?;
            net.add(sums, bias)
        })
    }

    /// `x` where it is positive, and elsewhere `x * weight`, with a slope for each channel that
    /// starts at 0.25.
    pub fn prelu(&mut self, name: &str, x: Value) -> Result<Value> {
        self.layer("prelu", name, |net| {
            let slopes = net.own("weight", x, &[net.width(x, 1)?], Init::Constant(0.25))?;
            let slopes = along(net, slopes, x, 1)?;
            // The gradient at 0 is the slope, as in PyTorch. That of `pdc_ops`' `leaky` is 1.
            of(x).greater(0.0).select(x, of(x) * slopes).build(net)
        })
    }

    /// In training, zeroes each element with probability `rate`, and scales the rest to keep the
    /// mean. Which ones follows from the recipe's seed and the step counter.
    pub fn dropout(&mut self, x: Value, rate: f64) -> Result<Value> {
        setting::fraction("the rate of dropout", rate)?;
        if !self.is_training || rate == 0.0 {
            return Ok(x);
        }
        let ty = self.ty(x).with_dtype(DType::F32);
        let draws = self.uniform(&ty, 0)?;
        of(draws).less(rate).select(0.0, of(x) * (1.0 - rate).recip()).build(self)
    }

    /// Makes one row of each member of the batch.
    pub fn flatten(&mut self, x: Value) -> Result<Value> {
        // This refuses a scalar, which has no batch.
        self.size(x, 0)?;
        to_matrix(self, x, 1)
    }
}
