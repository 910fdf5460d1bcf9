//! Finding the weights of a program, and choosing those that train.

use std::collections::{HashMap, HashSet};

use pdc_ir::{BinaryOp, Graph, Node, Op, OpClass, Program, Result, Tensor, Value};

use super::Recipe;
use crate::optimiser::setting::refusal;

/// The kind of origin that marks a constant as a weight with the origin's name.
pub(crate) const INITIALIZER: &str = "initializer";

/// The same, for a weight that is measured rather than trained.
pub(crate) const STATISTIC: &str = "statistic";

/// The name and value of the weight that a node is, if it is one.
pub(super) fn weight(node: &Node) -> Option<(&str, &Tensor)> {
    match &node.op {
        Op::Constant(tensor) if node.origin.is_stored() => Some((node.origin.name(), tensor)),
        _ => None,
    }
}

/// The inputs that are weights, with their values: those with a default and a fixed size. Some
/// exporters list every initializer so.
pub(super) fn stored_inputs(program: &Program) -> impl Iterator<Item = (Value, &str, &Tensor)> {
    program.typed_inputs().zip(program.graph().inputs()).filter_map(|((input, ty), &value)| {
        let default = input.default.as_ref().filter(|default| default.ty() == *ty)?;
        Some((value, input.name.as_str(), default))
    })
}

/// Visits the nodes of a graph and of its regions, each with the graph that it is in.
pub(super) fn for_each_node<'a>(graph: &'a Graph, visit: &mut impl FnMut(&'a Graph, &'a Node)) {
    for node in graph.nodes() {
        visit(graph, node);
        node.op.regions().into_iter().for_each(|region| for_each_node(region, visit));
    }
}

/// The weights that train, in the order of their first use. Constants of one name are one weight.
pub(super) fn trainable<'a>(
    program: &'a Program,
    recipe: &Recipe,
) -> Result<Vec<(&'a str, &'a Tensor)>> {
    let (mut floats, mut statistics) = (Vec::new(), HashSet::new());
    let mut inputs = HashMap::new();
    for (value, name, tensor) in stored_inputs(program) {
        floats.push((name, tensor));
        inputs.insert(value, name);
    }
    for_each_node(program.graph(), &mut |graph, node| {
        floats.extend(weight(node));
        let name = |value| match graph.producer(value) {
            Some(node) => weight(node).map(|(name, _)| name),
            None => inputs.get(&value).copied().filter(|_| std::ptr::eq(graph, program.graph())),
        };
        statistics.extend(statistic(graph, node).and_then(name));
    });
    floats.retain(|(_, tensor)| tensor.dtype().is_float());
    for pattern in recipe.train.iter().chain(&recipe.freeze) {
        if !floats.iter().any(|(name, _)| matches(pattern, name)) {
            return Err(refusal(format!("no float initializer's name matches {pattern:?}")));
        }
    }

    let any_matches = |patterns: &[String], name| patterns.iter().any(|it| matches(it, name));
    let (mut chosen, mut seen) = (Vec::new(), HashMap::new());
    for (name, tensor) in floats {
        let is_wanted = match &recipe.train[..] {
            [] => !tensor.shape().is_empty() && !statistics.contains(name),
            // A wildcard over a layer means its parameters, and not its statistics.
            patterns if statistics.contains(name) => patterns.iter().any(|it| it == name),
            patterns => any_matches(patterns, name),
        };
        if !is_wanted || any_matches(&recipe.freeze, name) {
            continue;
        }
        match seen.insert(name, tensor) {
            None => chosen.push((name, tensor)),
            Some(other) if other == tensor => {}
            Some(_) => {
                return Err(refusal(format!("two initializers are named {name:?}: freeze them")));
            }
        }
    }
    Ok(chosen)
}

/// The statistic that a node is or reads. Of the four vectors of an imported batch norm, only the
/// variance is added to and only the mean is multiplied, in `scale / sqrt(variance + epsilon)` and
/// `shift - mean * factor`.
fn statistic(graph: &Graph, node: &Node) -> Option<Value> {
    match (node.origin.kind(), &node.op) {
        (STATISTIC, _) => node.results.first().copied(),
        (
            "BatchNormalization" | "batch_norm" | "batch_norm_" | "sync_batch_norm"
            | "sync_batch_norm_",
            Op::Binary(BinaryOp::Add | BinaryOp::Mul),
        ) => Some(behind(graph, node.operands[0])),
        _ => None,
    }
}

/// What a value is a view or a cast of.
fn behind(graph: &Graph, mut value: Value) -> Value {
    let shows = |node: &&Node| node.op.class() == OpClass::View || matches!(node.op, Op::Cast(_));
    while let Some(node) = graph.producer(value).filter(shows) {
        value = node.operands[0];
    }
    value
}

/// Whether a pattern, in which `*` stands for any text, matches all of a name.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(mut rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else {
        return false;
    };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces {
        match rest.split_once(piece) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    rest.ends_with(last)
}
