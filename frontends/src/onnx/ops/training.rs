//! Losses and dropout.

use super::prelude::*;
use crate::lowering::layer::widen;
use crate::lowering::loss::{Labels, Reduction, negative_log_likelihood};

pub const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 12, |b, n| loss(b, n, n.input(0)?)),
    many("SoftmaxCrossEntropyLoss", 12, cross_entropy),
];

fn loss(b: &mut Builder, n: &Node, log_probabilities: Value) -> Result<Value> {
    let labels =
        Labels { classes: n.input(1)?, weights: n.optional(2)?, ignored: n.get("ignore_index")? };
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
