//! Losses and similarities.

use pdc_ir::formula::{Formula, of};
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Value};
use pdc_ops::math::log;
use pdc_ops::nn::activation::Activation;
use pdc_ops::tensor::{collapse_all, flatten, shaped};
use pdc_ops::training::gradient::divide_gradient;
use pdc_ops::training::loss::{
    Labels, Reduction, agreement, hinge, huber, modified_huber, negative_log_likelihood,
};

use super::as_matrix;
use crate::items::Item;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, many, one};

const IGNORED: i64 = -100;

pub const OPERATORS: &[Operator] = &[
    many(
        "cross_entropy_with_softmax / softmax_with_cross_entropy",
        "x|logits label -> softmax loss",
        softmax_cross_entropy,
    )
    .ignoring("numeric_stable_mode ignore_index")
    .with_note("Exact, where Paddle's CPU kernel caps the loss at 64."),
    one("cross_entropy cross_entropy2", "x label -> y", |b, n| cross_entropy(b, n, n.x()?, log))
        .ignoring("ignore_index"),
    one("nll_loss", "x label weight", |b, n| {
        let reduction = match n.text("reduction", "mean") {
            "none" => Reduction::None,
            "sum" => Reduction::Sum,
            "mean" => Reduction::Mean,
            _ => return Err(n.unknown("reduction")),
        };
        let weights = n.optional("weight")?;
        let ignored = Some(n.int("ignore_index", IGNORED)?);
        let labels = Labels { classes: n.tensor("label")?, weights, ignored };
        negative_log_likelihood(b, n.x()?, labels, reduction)
    }),
    one("sigmoid_cross_entropy_with_logits", "x label pos_weight", sigmoid_cross_entropy),
    one("bce_loss", "x label", |b, n| binary_entropy(b, n, |p| log(p).max(-100.0))),
    one("log_loss", "x|predicted label|labels -> loss", |b, n| {
        let epsilon = n.float("epsilon", 1e-4)?;
        binary_entropy(b, n, |p| log(p + epsilon))
    }),
    one("kldiv_loss", "x target -> loss", divergence),
    one("label_smooth", "x prior_dist", |b, n| {
        let x = n.x()?;
        let share = n.float("epsilon", 0.0)?;
        let classes = b.shape(x)[n.axis("axis", -1, b.rank(x))?];
        let prior = match n.optional("prior_dist")? {
            Some(prior) => of(flatten(b, prior)?),
            None => 1.0 / of(classes),
        };
        (of(x) * (1.0 - share) + prior * share).build(b)
    }),
    many("huber_loss", "x y -> out residual", |b, n| {
        let residual = b.sub(n.tensor("y")?, n.x()?)?;
        Ok(vec![huber(residual, n.float("delta", 1.0)?).build(b)?, residual])
    }),
    many("/ modified_huber_loss", "x y -> out intermediate_val", |b, n| {
        let z = agreement(n.x()?, n.tensor("y")?).build(b)?;
        Ok(vec![modified_huber(z).build(b)?, z])
    }),
    one("hinge_loss", "x|logits y|labels -> loss", |b, n| {
        hinge(agreement(n.x()?, n.tensor("y")?), 1.0).build(b)
    }),
    many("/ margin_rank_loss", "x1 x2 label -> out activated", |b, n| {
        let lead = (of(n.tensor("x1")?) - n.tensor("x2")?) * n.tensor("label")?;
        let loss = hinge(lead, n.float("margin", 0.0)?).build(b)?;
        Ok(vec![loss, of(loss).greater(0.0).cast(b.dtype(loss)).build(b)?])
    }),
    one("identity_loss", "x", |b, n| match n.int("reduction", 1)? {
        0 => collapse_all(b, ReduceOp::Sum, n.x()?),
        1 => (of(collapse_all(b, ReduceOp::Sum, n.x()?)?) / b.ty(n.x()?).count()).build(b),
        _ => n.x(),
    }),
    many("/ cos_sim", "x y -> out x_norm y_norm", cosine),
    items("warpctc", "logits label logits_length label_length -> loss", ctc)
        .ignoring("norm_by_batchsize=0 norm_by_total_logits_len=0"),
];

fn softmax_cross_entropy(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.x()?;
    let axis = n.axis("axis", -1, b.rank(n.x()?))?;
    if !n.flag("use_softmax", true)? {
        return Ok(vec![x, cross_entropy(b, n, x, log)?]);
    }
    let logarithms = b.apply(Op::LogSoftmax { axis }, &[x])?;
    Ok(vec![b.apply(Op::Softmax { axis }, &[x])?, cross_entropy(b, n, logarithms, of)?])
}

/// `logarithm` takes elements of `x` to log-probabilities. The axis of the classes keeps size 1.
fn cross_entropy(
    b: &mut Builder,
    n: &Node,
    x: Value,
    logarithm: fn(Value) -> Formula,
) -> Result<Value> {
    let label = n.tensor("label")?;
    let axis = n.axis("axis", -1, b.rank(x))?;
    if n.flag("soft_label", false)? {
        let label = shaped(b, label, &b.ty(x).shape.clone(), "the labels")?;
        let terms = (-logarithm(x).max(-1e20) * label).build(b)?;
        return b.reduce(ReduceOp::Sum, terms, &[axis]);
    }
    let shape = b.ty(x).with_dim(axis, Dim::ONE).shape;
    let classes = b.reshape(label, &[shape.iter().product()])?;
    let ignored = n.int("ignore_index", IGNORED)?;
    let rows = b.move_axis(x, axis, b.rank(x) - 1)?;
    let rows = as_matrix(b, rows, b.rank(x) as i64 - 1)?;
    // Picking comes first, so that the probability 0 of another class spoils no gradient.
    let labels = Labels { classes, weights: None, ignored: Some(ignored) };
    let negated = negative_log_likelihood(b, rows, labels, Reduction::None)?;
    let is_ignored = || of(classes).cast(DType::I64).equal(Dim::from(ignored));
    let picked = is_ignored().select(1.0, -of(negated)).build(b)?;
    let losses = is_ignored().select(0.0, -logarithm(picked)).build(b)?;
    b.reshape(losses, &shape)
}

fn sigmoid_cross_entropy(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let label = shaped(b, n.tensor("label")?, &b.ty(x).shape.clone(), "the labels")?;
    let negated = (-of(x)).build(b)?;
    let mut surprise = of(Activation::Softplus.apply(b, negated)?);
    if let Some(weight) = n.optional("pos_weight")? {
        surprise = surprise * weight;
    }
    let counts = (!of(label).equal(n.float("ignore_index", IGNORED as f64)?)).build(b)?;
    let mut losses = of(counts).select((1.0 - of(label)) * x + surprise, 0.0);
    if n.flag("normalize", false)? {
        let ones = b.cast(counts, b.dtype(x))?;
        losses = losses / of(collapse_all(b, ReduceOp::Sum, ones)?).max(1e-5);
    }
    losses.build(b)
}

fn binary_entropy(
    b: &mut Builder,
    n: &Node,
    logarithm: impl Fn(Formula) -> Formula,
) -> Result<Value> {
    let p = n.x()?;
    let label = n.tensor("label")?;
    ((of(label) - 1.0) * logarithm(1.0 - of(p)) - of(label) * logarithm(of(p))).build(b)
}

fn divergence(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let target = n.tensor("target")?;
    let terms = match n.flag("log_target", false)? {
        true => of(target).exp() * (of(target) - x),
        false => of(target).max(0.0) * (log(of(target).greater(0.0).select(target, 1.0)) - x),
    };
    let terms = terms.build(b)?;
    let divisor = match n.text("reduction", "mean") {
        "none" => return Ok(terms),
        "sum" => Dim::ONE,
        "mean" => b.ty(terms).count(),
        "batchmean" => b.size(terms, 0)?,
        _ => return Err(n.unknown("reduction")),
    };
    (of(collapse_all(b, ReduceOp::Sum, terms)?) / divisor).build(b)
}

fn cosine(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = as_matrix(b, n.x()?, 1)?;
    let y = as_matrix(b, n.tensor("y")?, 1)?;
    let repeated = b.broadcast(y, &b.ty(x).shape.clone())?;
    let [inner, x_norm, y_norm] = [(x, repeated), (x, x), (y, y)].map(|(left, right)| {
        let products = b.mul(left, right)?;
        b.reduce(ReduceOp::Sum, products, &[1])
    });
    let x_norm = of(x_norm?).sqrt().build(b)?;
    let y_norm = of(y_norm?).sqrt().build(b)?;
    let divisor = b.broadcast(y_norm, &b.ty(x_norm).shape.clone())?;
    Ok(vec![(of(inner?) / (of(x_norm) * divisor)).build(b)?, x_norm, y_norm])
}

/// With lengths, the logits are `[steps, batch, classes]` and the labels `[batch, longest]`.
fn ctc(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let mut logits = n.ragged("logits")?;
    let mut labels = n.ragged("label")?;
    if let Some(lengths) = n.optional("logits_length")? {
        let padded = b.move_axis(logits.rows, 1, 0)?;
        logits = Ragged::unpad(b, padded, lengths)?;
        labels = Ragged::unpad(b, labels.rows, n.tensor("label_length")?)?;
    }
    let mut losses = logits.ctc_loss(b, &labels, super::sequence::blank(n)?)?;
    if n.flag("norm_by_times", false)? {
        let steps = of(logits.lengths(b)?).max(1.0);
        losses = divide_gradient(b, losses, steps)?;
    }
    Ok(vec![b.unsqueeze(losses, 1)?.into()])
}
