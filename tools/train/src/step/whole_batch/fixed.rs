//! Sums over the batch in a model that fixes its size.
//!
//! The size is then folded into constants, and nothing tells which. A sum has a sure meaning for
//! the whole batch only where the size cancels: in a mean, and in a ratio of two sums. Only the
//! operator that sums can vouch for a mean: another's constant may equal a count by chance.

use std::collections::{HashMap, HashSet};

use pdc_ir::formula::{Formula, of};
use pdc_ir::{
    BinaryOp, Dim, Error, Graph, Node, Op, OpClass, Program, ReduceOp, Result, UnaryOp, Value,
};

use super::examples::{Sizes, mentions, reduced_axes};
use super::layout::quotient;
use super::summaries::Summaries;
use crate::optimiser::setting::refusal;
use crate::step::graphs::{behind, find_node, number, operands_of};
use crate::step::objective::LOSS_ORIGIN;

const ADVICE: &str = "export the model with a symbolic first axis, or train on one";

fn no_mean(node: &Node) -> Error {
    let message = format!(
        "the node's sum over the batch is no plain mean, and with a fixed batch size the workers \
         cannot tell how to add it up: {ADVICE}"
    );
    refusal(message).at(&node.origin)
}

fn whole_number(number: f64) -> Option<Dim> {
    ((number / number.round() - 1.0).abs() < 1e-6).then(|| Dim::from(number.round() as i64))
}

/// The size or the whole number that fills a value.
fn size(graph: &Graph, value: Value) -> Option<Dim> {
    match graph.producer(behind(graph, value)).map(|node| &node.op) {
        Some(Op::Dims { dims, .. }) if dims.len() == 1 => Some(dims[0]),
        _ => whole_number(number(graph, value)?),
    }
}

/// What a node divides its operand at `position` by, if that is a size or a whole number.
fn divisor(graph: &Graph, node: &Node, position: usize) -> Option<Dim> {
    match node.op {
        Op::Binary(BinaryOp::Div) if position == 0 => size(graph, node.operands[1]),
        Op::Binary(BinaryOp::Mul) => {
            whole_number(1.0 / number(graph, node.operands[1 - position])?)
        }
        _ => None,
    }
}

/// A sum over the batch.
#[derive(Clone, Copy)]
struct Sum<'a> {
    node: &'a Node,
    /// How many terms each of its elements has.
    terms: Dim,
}

impl<'a> Sum<'a> {
    fn of(graph: &Graph, node: &'a Node) -> Option<Sum<'a>> {
        let shape = graph.shape(*node.operands.first()?);
        let terms = match &node.op {
            Op::Reduce { op: ReduceOp::Sum, axes } => {
                axes.iter().map(|&axis| shape[axis]).product()
            }
            Op::MatMul => shape[shape.len() - 1],
            _ => return None,
        };
        Some(Sum { node, terms })
    }

    /// Whether a number counts so many `examples`, its terms, or something between.
    fn is_counted_by(self, count: Dim, examples: usize) -> bool {
        quotient(count, examples.into()).and(quotient(self.terms, count)).is_some()
    }

    /// Whether a `node` that divides it by a `count` completes its operator's mean.
    fn is_averaged_by(self, node: &Node, count: Dim) -> bool {
        count == self.terms && node.origin == self.node.origin
    }

    /// Whether a factor is `terms / (terms - 1)`, which makes a variance unbiased.
    fn has_bessel_factor(self, graph: &Graph, factor: Value) -> bool {
        if let Some(&[top, bottom]) = operands_of(graph, factor, &Op::Binary(BinaryOp::Div)) {
            return size(graph, top) == Some(self.terms)
                && size(graph, bottom) == Some((self.terms - 1).max(1));
        }
        let numbers = number(graph, factor).zip(self.terms.as_size());
        numbers.is_some_and(|(factor, terms)| {
            factor != 1.0 && (factor * (1.0 - 1.0 / terms as f64) - 1.0).abs() < 2e-7
        })
    }
}

/// The factors that make some summaries those of the whole batch, once their sums are all-reduced.
pub(super) fn corrections(
    graph: &Graph,
    summaries: &Summaries,
    wanted: &HashSet<Value>,
    examples: usize,
    workers: usize,
) -> Result<HashMap<Value, Formula>> {
    let mut corrections = HashMap::new();
    // The values that grow with the batch, and those that a count has divided.
    let mut totals: HashMap<Value, Sum> = HashMap::new();
    let mut means: HashMap<Value, Sum> = HashMap::new();
    for node in graph.nodes() {
        let Some(&result) = node.results.first() else { continue };
        let is_wanted = wanted.contains(&result);
        if is_wanted && node.operands.iter().any(|&it| summaries.is_batch(it)) {
            totals.extend(Sum::of(graph, node).map(|sum| (result, sum)));
            continue;
        }
        let is_kept = node.op.class() == OpClass::View
            || matches!(node.op, Op::Cast(_) | Op::Unary(UnaryOp::Neg) | Op::StopGradient);
        for (position, &operand) in node.operands.iter().enumerate() {
            if !is_wanted && !summaries.takes_whole(node, operand) {
                continue;
            }
            let other = node.operands[node.operands.len() - 1 - position];
            let divisor = divisor(graph, node, position);
            if let Some(&sum) = totals.get(&operand) {
                let has_total = totals.contains_key(&other);
                let has_number = number(graph, other).is_some();
                let counts_rows = divisor.is_some_and(|it| mentions(&[it], &summaries.counts));
                let count = divisor.filter(|&it| sum.is_counted_by(it, examples));
                let is_mean = graph.ty(result).dtype.is_float()
                    && count.is_some_and(|it| sum.is_averaged_by(node, it));
                let grows = match node.op {
                    Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Max) => {
                        has_total || has_number
                    }
                    Op::Binary(BinaryOp::Mul) => has_number && count.is_none(),
                    _ => is_kept,
                };
                if counts_rows || (has_total && node.op == Op::Binary(BinaryOp::Div)) {
                    continue;
                } else if is_mean && is_wanted {
                    corrections.insert(result, of(1.0 / workers as f64));
                    means.insert(result, sum);
                } else if grows && is_wanted {
                    totals.insert(result, sum);
                } else {
                    return Err(no_mean(sum.node));
                }
            } else if let Some(&sum) = means.get(&operand) {
                let is_product = node.op == Op::Binary(BinaryOp::Mul);
                let is_unbiased = is_product && sum.has_bessel_factor(graph, other);
                let count = size(graph, other).filter(|&it| sum.is_counted_by(it, examples));
                // A running statistic's nodes have the name of their layer, but another kind.
                let is_same_layer = node.origin.name() == sum.node.origin.name();
                if is_kept {
                    means.insert(result, sum);
                } else if is_unbiased && is_wanted && is_same_layer {
                    let terms = sum.terms * workers;
                    corrections.insert(result, of((sum.terms - 1) * workers) / (terms - 1));
                } else if is_unbiased
                    || (is_product && count.is_some())
                    || (divisor == Some(sum.terms - 1) && sum.terms != 2.into())
                {
                    // Outside a batch norm, such a number may or may not come from the batch's size.
                    return Err(no_mean(sum.node));
                }
            }
        }
    }
    let total = graph.outputs().iter().find_map(|output| totals.get(output));
    total.map_or(Ok(corrections), |sum| Err(no_mean(sum.node)))
}

/// The sum of which a graph's first output is the plain mean.
fn final_sum(graph: &Graph) -> Option<Sum<'_>> {
    let producer = |value| graph.producer(behind(graph, value));
    let node = producer(graph.outputs()[0])?;
    let sum = Sum::of(graph, producer(*node.operands.first()?)?)?;
    sum.is_averaged_by(node, divisor(graph, node, 0)?).then_some(sum)
}

/// For a model whose examples cannot be followed, since it has one or is ragged. Each worker's
/// loss is a mean, and nothing else may reduce what could be the batch's axis.
///
/// `objective` is the program before it was `prepared`, which drops axes of size 1 from reductions.
pub(super) fn refuse_sums(
    objective: &Program,
    prepared: &Program,
    given: &[usize],
    sizes: &Sizes,
    is_own_loss: bool,
) -> Result<()> {
    let examples = sizes.fixed.unwrap_or(1);
    let main = objective.graph();
    let mut from_data: HashSet<Value> = given.iter().map(|&it| main.inputs()[it]).collect();
    for node in main.nodes() {
        if node.operands.iter().any(|operand| from_data.contains(operand)) {
            from_data.extend(&node.results);
        }
    }
    let reduces_batch = |graph: &Graph, node: &Node| {
        reduced_axes(&node.op).iter().any(|&axis| {
            let ty = graph.ty(node.operands[0]);
            let size = ty.shape[axis];
            let is_batch =
                (axis == 0 && size == examples.into()) || mentions(&[size], &sizes.counts);
            let is_data = !std::ptr::eq(graph, main) || from_data.contains(&node.operands[0]);
            is_batch && is_data && ty.dtype.is_float() && node.origin.kind() != LOSS_ORIGIN
        })
    };

    let mut mean = None;
    if is_own_loss {
        mean = main.nodes().iter().rfind(|node| reduces_batch(main, node));
        let terms = final_sum(prepared.graph()).and_then(|sum| sum.terms.as_size());
        let is_final =
            |node: &Node| final_sum(main).is_some_and(|sum| std::ptr::eq(sum.node, node));
        if terms.is_none_or(|terms| !terms.is_multiple_of(examples)) || !mean.is_none_or(is_final) {
            let last = main.producer(behind(main, main.outputs()[0]));
            return Err(mean
                .or(last)
                .map_or_else(|| refusal("the loss is no plain mean"), no_mean));
        }
    }
    let is_mean = |node: &Node| mean.is_some_and(|mean| std::ptr::eq(mean, node));
    let found = find_node(objective, |graph, node| reduces_batch(graph, node) && !is_mean(node));
    found.map_or(Ok(()), |node| {
        let size =
            if sizes.is_ragged { "a fixed number of sequences" } else { "a batch size of 1" };
        let message = format!(
            "the node reduces over the batch, which workers cannot share with {size}: {ADVICE}"
        );
        Err(refusal(message).at(&node.origin))
    })
}
