//! Layers with no weights that compare, scale, choose or blend rows.

use pdc_ir::formula::of;
use pdc_ir::{ReduceOp, Result, Value};
use pdc_ops::nn::norm::l2_normalise;
use pdc_ops::tensor::line;

use super::Network;
use crate::loss::require_classes;

/// What is added to a sum of squares, so that a row of zeros has a length to divide by.
const EPSILON: f64 = 1e-12;

impl Network {
    /// Scales `x` to length 1 along an axis. A row of zeros stays so.
    pub fn l2_normalise(&mut self, x: Value, axis: usize) -> Result<Value> {
        let [normalised, _] = l2_normalise(self, x, axis, EPSILON)?;
        Ok(normalised)
    }

    /// The cosine of the angle between `x` and `y` along their last axis, which keeps size 1. The
    /// other axes broadcast.
    pub fn cosine_similarity(&mut self, x: Value, y: Value) -> Result<Value> {
        let x_axis = self.last_axis(x)?;
        let y_axis = self.last_axis(y)?;
        let message = format!("the rows of {} and {} differ in length", self.ty(x), self.ty(y));
        let x_length = self.size(x, x_axis)?;
        let y_length = self.size(y, y_axis)?;
        self.require_equal(x_length, y_length, &message)?;
        let x = self.l2_normalise(x, x_axis)?;
        let y = self.l2_normalise(y, y_axis)?;
        let products = self.mul(x, y)?;
        self.reduce(ReduceOp::Sum, products, &[x_axis.max(y_axis)])
    }

    /// Row `i` of `candidates[ids[i]]`, for each `i`. An id that is no candidate's fails the run.
    pub fn multiplex(&mut self, ids: Value, candidates: &[Value]) -> Result<Value> {
        let &first = candidates.first().ok_or_else(|| self.error("there are no candidates"))?;
        self.layer("multiplex", "ids", |net| require_classes(net, ids, candidates.len().into()))?;
        let ids = self.per_row(ids, first)?;
        candidates.iter().enumerate().skip(1).try_fold(first, |chosen, (id, &candidate)| {
            of(ids).equal(id as f64).select(candidate, chosen).build(self)
        })
    }

    /// `weights[i] * x[i] + (1 - weights[i]) * y[i]`, for each row `i`.
    pub fn interpolate(&mut self, weights: Value, x: Value, y: Value) -> Result<Value> {
        let weights = self.per_row(weights, x)?;
        (of(weights) * x + (1.0 - of(weights)) * y).build(self)
    }

    /// Shapes one number for each row of `x` to broadcast against it.
    fn per_row(&mut self, numbers: Value, x: Value) -> Result<Value> {
        let rows = self.size(x, 0)?;
        let count = self.ty(numbers).count();
        let message = format!("{} is not one for each row of {}", self.ty(numbers), self.ty(x));
        self.require_equal(rows, count, &message)?;
        let shape = line(self.rank(x), 0, rows);
        self.reshape(numbers, &shape)
    }
}
