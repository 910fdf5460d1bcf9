//! One step of an optimiser, from the domain for training.

use pdc_ir::formula::{Formula, of};
use pdc_ops::math::moving_mean;
use pdc_ops::training::optimiser::{
    Momentum, bias_correction, divisor, mean_squares, summed_squares,
};

use super::prelude::*;

const DOMAIN: &str = "ai.onnx.preview.training";

pub const OPERATORS: &[Operator] = &[
    many("Momentum", 1, momentum).in_domain(DOMAIN),
    many("Adagrad", 1, adagrad).in_domain(DOMAIN),
    many("Adam", 1, adam).in_domain(DOMAIN),
];

/// One tensor to optimise, with its `N` running statistics.
struct Parameter<const N: usize> {
    rate: Formula,
    steps_taken: Formula,
    value: Value,
    /// With the regulariser's share added.
    gradient: Value,
    statistics: [Value; N],
}

/// Inputs and outputs both list one kind of tensor for all parameters, then the next kind.
fn update_each<const N: usize>(
    b: &mut Builder,
    n: &Node,
    update: impl Fn(&mut Builder, Parameter<N>) -> Result<(Formula, [Value; N])>,
) -> Result<Vec<Value>> {
    let [rate, steps_taken] = n.inputs()?;
    let inputs = n.all_inputs()?;
    let tensors = &inputs[2..];
    let kinds = 2 + N;
    if tensors.len() % kinds != 0 {
        return Err(n.error(format!("each parameter needs {kinds} tensors")));
    }
    let count = tensors.len() / kinds;
    let mut outputs = tensors[count..].to_vec();
    for (at, &value) in tensors[..count].iter().enumerate() {
        let gradient = of(value) * n.float("norm_coefficient", 0.0)? + tensors[count + at];
        let parameter = Parameter {
            rate: of(rate).cast(b.dtype(value)),
            steps_taken: of(steps_taken).cast(b.dtype(value)),
            value,
            gradient: gradient.build(b)?,
            statistics: std::array::from_fn(|kind| tensors[(2 + kind) * count + at]),
        };
        let (value, statistics) = update(b, parameter)?;
        for (kind, new) in [value.build(b)?].into_iter().chain(statistics).enumerate() {
            outputs[kind * count + at] = new;
        }
    }
    Ok(outputs)
}

fn momentum(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let alpha: f64 = n.required("alpha")?;
    let beta: f64 = n.required("beta")?;
    let nesterov = n.choice("mode", &[("standard", false), ("nesterov", true)])?;
    let rule = Momentum { momentum: alpha, nesterov };
    update_each(b, n, |b, Parameter { rate, steps_taken, value, gradient, statistics: [old] }| {
        let push = steps_taken.greater(0.0).select(beta, 1.0) * gradient;
        let (velocity, direction) = rule.step(b, old, push, gradient)?;
        Ok((of(value) - rate * direction, [velocity]))
    })
}

fn adagrad(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let decay = n.float("decay_factor", 0.0)?;
    let epsilon = n.float("epsilon", 1e-6)?;
    update_each(b, n, |b, Parameter { rate, steps_taken, value, gradient, statistics: [old] }| {
        let squares = summed_squares(b, old, gradient)?;
        let rate = rate / (steps_taken * decay + 1.0);
        Ok((of(value) - rate * gradient / divisor(squares, epsilon), [squares]))
    })
}

fn adam(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let alpha = n.float("alpha", 0.9)?;
    let beta = n.float("beta", 0.999)?;
    let epsilon = n.float("epsilon", 1e-6)?;
    let shrink = n.float("norm_coefficient_post", 0.0)?;
    update_each(
        b,
        n,
        |b, Parameter { rate, steps_taken, value, gradient, statistics: [mean, square] }| {
            let mean = moving_mean(mean, gradient, alpha).build(b)?;
            let square = mean_squares(b, square, gradient, beta)?;
            let weight = |decay: f64| bias_correction(decay, steps_taken.clone());
            let correction = weight(beta).sqrt() / weight(alpha);
            let rate = rate * steps_taken.clone().greater(0.0).select(correction, 1.0);
            let moved = of(value) - rate * mean / divisor(square, epsilon);
            Ok((moved * (1.0 - shrink), [mean, square]))
        },
    )
}
