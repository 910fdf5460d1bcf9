//! Finding the weights of a program, and choosing those that train.

use std::collections::{HashMap, HashSet};

use pdc_ir::{BinaryOp, Graph, Node, Op, Origin, Program, Result, Tensor, Value};

use super::graphs::{behind, for_each_node};
use super::recipe::{Recipe, Rules};
use super::uses;
use crate::optimiser::setting::refusal;

/// The inputs that are weights, with their values: those with a default and a fixed size. Some
/// exporters list every initializer so.
pub(super) fn stored_inputs(program: &Program) -> impl Iterator<Item = (Value, &str, &Tensor)> {
    program.typed_inputs().zip(program.graph().inputs()).filter_map(|((input, ty), &value)| {
        let default = input.default.as_ref().filter(|default| default.ty() == *ty)?;
        Some((value, input.name.as_str(), default))
    })
}

/// The float weights of a program, and what is known of them.
struct Weights<'a> {
    /// In the order of their first use. Constants of one name are one weight.
    floats: Vec<(&'a str, &'a Tensor)>,
    /// Those of batch norms that are measured rather than trained.
    statistics: HashSet<&'a str>,
    parameters: HashSet<&'a str>,
}

impl<'a> Weights<'a> {
    /// `imported` is the program as it came, with the notes on its inputs.
    fn of(program: &'a Program, imported: &'a Program, rules: Rules) -> Weights<'a> {
        let mut floats: Vec<_> = stored_inputs(program).map(|(_, name, it)| (name, it)).collect();
        let inputs: HashMap<_, _> =
            stored_inputs(program).map(|(it, name, _)| (it, name)).collect();
        let notes = imported.graph().nodes().iter().filter(|node| node.is_note());
        let mut kinds: HashMap<_, _> =
            notes.map(|it| (it.origin.name(), it.origin.kind())).collect();
        let mut statistics = HashSet::new();
        for_each_node(program.graph(), &mut |graph, node| {
            floats.extend(node.stored());
            kinds.extend(node.stored().map(|(name, _)| (name, node.origin.kind())));
            let name = |value| match graph.producer(value) {
                Some(node) => node.stored().map(|(name, _)| name),
                None => {
                    inputs.get(&value).copied().filter(|_| std::ptr::eq(graph, program.graph()))
                }
            };
            statistics.extend(statistic(graph, node).and_then(name));
        });
        floats.retain(|(_, tensor)| tensor.dtype().is_float());

        let by_use = uses::parameters(program);
        let is_parameter = |&&(name, tensor): &&(&str, &Tensor)| match (rules, kinds.get(name)) {
            _ if statistics.contains(name) => false,
            (Rules::V1, _) => !tensor.shape().is_empty(),
            (_, Some(&Origin::PARAMETER)) => true,
            (_, Some(&Origin::BUFFER)) => false,
            _ => by_use.contains(name),
        };
        let parameters = floats.iter().filter(is_parameter).map(|&(name, _)| name).collect();
        Weights { floats, statistics, parameters }
    }

    /// The weights that a pattern asks to train. A wildcard over a layer means its parameters, so it
    /// takes tables only if it matches nothing else, or is `*`. It never takes statistics.
    fn picked_by(&self, pattern: &str, rules: Rules) -> impl Iterator<Item = &'a str> {
        let has_parameters = self.parameters.iter().any(|name| matches(pattern, name));
        let takes_tables = !has_parameters || pattern == "*" || rules == Rules::V1;
        let is_wanted = move |name| {
            self.parameters.contains(name) || (takes_tables && !self.statistics.contains(name))
        };
        let names = self.floats.iter().map(|&(name, _)| name);
        names.filter(move |&name| name == pattern || (matches(pattern, name) && is_wanted(name)))
    }
}

/// The weights of the training form of an `imported` program that train, in the order of their
/// first use.
pub(super) fn trainable<'a>(
    program: &'a Program,
    imported: &'a Program,
    recipe: &Recipe,
) -> Result<Vec<(&'a str, &'a Tensor)>> {
    let weights = Weights::of(program, imported, recipe.rules);
    let origins = imported.graph().nodes().iter().map(|node| &node.origin);
    let lost = origins.filter(|it| it.kind() == Origin::LOST && recipe.rules != Rules::V1);
    let lost: Vec<&str> = lost.map(Origin::name).collect();
    for pattern in recipe.train.iter().chain(&recipe.freeze) {
        let floats = weights.floats.iter().map(|&(name, _)| name);
        let states = program.states().iter().map(|state| state.name.as_str());
        if !floats.chain(states).chain(lost.iter().copied()).any(|name| matches(pattern, name)) {
            return Err(refusal(format!("no float initializer's name matches {pattern:?}")));
        }
    }

    let any_matches = |patterns: &[String], name| patterns.iter().any(|it| matches(it, name));
    let is_asked_for = |name: &&&'a str| {
        (recipe.train.is_empty() || any_matches(&recipe.train, **name))
            && !any_matches(&recipe.freeze, **name)
    };
    if let [first, others @ ..] = &Vec::from_iter(lost.iter().filter(is_asked_for).copied())[..] {
        return Err(refusal(format!(
            "the exporter's optimiser has folded {first:?} away, unless the model does not use \
             it, so it cannot train: export the model with optimize=False, or freeze it{}",
            likewise(others)
        )));
    }

    let wanted: HashSet<&str> = match &recipe.train[..] {
        [] => weights.parameters.clone(),
        patterns => patterns.iter().flat_map(|it| weights.picked_by(it, recipe.rules)).collect(),
    };
    let mut chosen = Vec::new();
    let mut seen = HashMap::new();
    for (name, tensor) in weights.floats {
        if !wanted.contains(name) || any_matches(&recipe.freeze, name) {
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

/// The end of a message about one weight that holds for some `others` too.
pub(super) fn likewise(others: &[&str]) -> String {
    const LISTED: usize = 8;
    let listed = Vec::from_iter(others.iter().take(LISTED).map(|it| format!("{it:?}"))).join(", ");
    match others.len() {
        0 => String::new(),
        1..=LISTED => format!(", and likewise {listed}"),
        count => format!(", and likewise {listed} and {} more", count - LISTED),
    }
}

/// Whether a node is a part of an imported batch norm.
pub(super) fn is_batch_norm(node: &Node) -> bool {
    matches!(
        node.origin.kind(),
        "BatchNormalization"
            | "batch_norm"
            | "batch_norm_"
            | "sync_batch_norm"
            | "sync_batch_norm_"
    )
}

/// The statistic that a node is or reads. Of the four vectors of an imported batch norm, only the
/// variance is added to and only the mean is multiplied, in `scale / sqrt(variance + epsilon)` and
/// `shift - mean * factor`.
fn statistic(graph: &Graph, node: &Node) -> Option<Value> {
    match node.op {
        _ if node.origin.kind() == Origin::STATISTIC => node.results.first().copied(),
        Op::Binary(BinaryOp::Add | BinaryOp::Mul) if is_batch_norm(node) => {
            Some(behind(graph, node.operands[0]))
        }
        _ => None,
    }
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
