//! The elementwise parts of optimisers: how a gradient changes the statistics of its parameter.
//!
//! The caller applies the learning rate, since definitions differ in where they put it.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Result, Value};

use crate::math::moving_mean;

/// Gradient descent with momentum.
#[derive(Clone, Copy)]
pub struct Momentum {
    /// The share of the velocity that a step keeps.
    pub momentum: f64,
    /// Whether a step looks ahead along the new velocity.
    pub nesterov: bool,
}

impl Momentum {
    /// The next velocity, to which `push` is added, and the direction of the step. `push` is the
    /// gradient, perhaps dampened.
    pub fn step(
        self,
        b: &mut Builder,
        velocity: Value,
        push: Formula,
        gradient: Value,
    ) -> Result<(Value, Formula)> {
        let velocity = (of(velocity) * self.momentum + push).build(b)?;
        let direction =
            if self.nesterov { of(velocity) * self.momentum + gradient } else { of(velocity) };
        Ok((velocity, direction))
    }
}

/// Adagrad's next sum of the squares of all gradients.
pub fn summed_squares(b: &mut Builder, squares: Value, gradient: Value) -> Result<Value> {
    (of(gradient) * gradient + squares).build(b)
}

/// RMSProp's and Adam's next moving mean of the squares of gradients.
pub fn mean_squares(b: &mut Builder, squares: Value, gradient: Value, decay: f64) -> Result<Value> {
    moving_mean(squares, of(gradient) * gradient, decay).build(b)
}

/// What a step is divided by, for a parameter whose gradients have had such `squares`.
pub fn divisor(squares: Value, epsilon: impl Into<Formula>) -> Formula {
    of(squares).sqrt() + epsilon
}

/// `1 - decay^steps`: the total weight of the terms of a moving mean that started at 0. Adam
/// divides its means by this.
pub fn bias_correction(decay: f64, steps: impl Into<Formula>) -> Formula {
    1.0 - of(decay).pow(steps)
}
