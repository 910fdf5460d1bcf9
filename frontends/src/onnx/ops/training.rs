//! Losses and dropout.

use pdc_ir::formula::of;
use pdc_ops::math::widen;
use pdc_ops::tensor::to_scalar;
use pdc_ops::training::loss::{Labels, Reduction, negative_log_likelihood};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 12, |b, n| loss(b, n, n.input(0)?)),
    many("SoftmaxCrossEntropyLoss", 12, cross_entropy),
    many("Dropout", 1, dropout).ignoring("1 ratio seed is_test"),
];

fn loss(b: &mut Builder, n: &Node, log_probabilities: Value) -> Result<Value> {
    // The specification gives the weights of the classes no gradient, so they never train.
    let weights = n.optional(2)?.map(|weights| b.stop_gradient(weights)).transpose()?;
    let labels = Labels { classes: n.input(1)?, weights, ignored: n.get("ignore_index")? };
    let reductions =
        [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    negative_log_likelihood(b, log_probabilities, labels, n.choice("reduction", &reductions)?)
}

fn cross_entropy(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let scores = n.input(0)?;
    let wide = widen(b, scores)?;
    let log_probabilities = b.apply(Op::LogSoftmax { axis: 1 }, &[wide])?;
    let outputs = [loss(b, n, log_probabilities)?, log_probabilities];
    outputs.into_iter().map(|output| b.cast(output, b.dtype(scores))).collect()
}

fn dropout(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let training = match n.optional(2)? {
        Some(training) => to_scalar(b, training)?,
        None => b.scalar(DType::Bool, n.opset < 7 && !n.flag("is_test", false)?),
    };
    let mask_type = b.ty(x).with_dtype(if n.opset < 10 { b.dtype(x) } else { DType::Bool });
    if b.known_splat(training).is_some_and(|training| training.to_i128() == 0) {
        return Ok(vec![x, b.full(&mask_type, 1)?]);
    }
    let ratio = match n.operand(b, "ratio", 1)? {
        Some(ratio) => of(to_scalar(b, ratio)?),
        None => of(0.5),
    };
    let wide = widen(b, x)?;
    let ratio = of(training).select(ratio, 0.0).cast(b.dtype(wide)).build(b)?;
    let draws = b.uniform(&b.ty(wide).clone(), n.int("seed", 0)? as u64)?;
    let is_kept = of(draws).at_least(ratio).build(b)?;
    let y = of(is_kept).select(of(wide) / (1.0 - of(ratio)), 0.0).cast(b.dtype(x)).build(b)?;
    let mask = b.cast(is_kept, mask_type.dtype)?;
    Ok(vec![b.in_training(y, |_| Ok(x))?, b.in_training(mask, |b| b.full(&mask_type, 1))?])
}
