//! The two forms of a model that trains otherwise than it infers.

use std::collections::{BTreeMap, HashMap};

use pdc_ir::{BinaryOp, Builder, CompareOp, Graph, Node, Op, Origin, Program, Result, Rewriter};

use super::graphs::{behind, find_node, number, operands_of, prune, rewrite};
use super::splice::{self, Replacements, name_outputs};
use super::weights::stored_inputs;
use crate::optimiser::setting::refusal;

fn is_running(node: &Node) -> bool {
    node.op == Op::Select && node.origin.kind() == Origin::RUNNING
}

/// The positions of a mark's choices among its operands.
struct Choices {
    training: usize,
    inference: usize,
}

fn choices(node: &Node) -> Option<Choices> {
    match (&node.op, node.origin.kind()) {
        (Op::Select, Origin::MODE) => Some(Choices { training: 1, inference: 2 }),
        (Op::Select, Origin::INFERENCE) => Some(Choices { training: 2, inference: 1 }),
        _ => None,
    }
}

fn choose(rewriter: &mut Rewriter, mark: &Node, operand: usize) {
    let chosen = rewriter.values(&mark.operands)[operand];
    rewriter.replace(&mark.results, &[chosen]);
}

/// The model with no dropout, and with running statistics in place of a batch's.
pub(super) fn inference(program: &Program) -> Result<Program> {
    let differs = |graph: &Graph, node: &Node| choices(node).is_some() || is_mask(graph, node);
    if find_node(program, differs).is_none() {
        return Ok(program.clone());
    }
    let chosen = prune(rewrite(program, |rewriter, node| {
        if let Some(choices) = choices(node) {
            choose(rewriter, node, choices.inference);
        } else if is_mask(rewriter.source, node) {
            let ones = rewriter.builder.full(rewriter.source.ty(node.results[0]), 1)?;
            rewriter.replace(&node.results, &[ones]);
        } else {
            return Ok(false);
        }
        Ok(true)
    })?)?;
    // Pruning keeps every key, used or not.
    let mut uses = HashMap::new();
    rewrite(&chosen, |Rewriter { source, .. }, node| {
        let uses = uses.entry(std::ptr::from_ref(*source)).or_insert_with(|| source.use_counts());
        Ok(node.op == Op::RandomKey && uses[node.results[0].index()] == 0)
    })
}

/// Whether a node is `(uniform < p) / p`, as dropout of whole channels or of paths is exported.
fn is_mask(graph: &Graph, node: &Node) -> bool {
    let (Op::Binary(BinaryOp::Div), &[kept, share]) = (&node.op, &node.operands[..]) else {
        return false;
    };
    let Some(&[draw, bound]) = operands_of(graph, kept, &Op::Compare(CompareOp::Less)) else {
        return false;
    };
    let source = graph.producer(behind(graph, draw)).map_or("", |node| node.origin.kind());
    let shares = number(graph, bound).zip(number(graph, share));
    (source.starts_with("RandomUniform") || source == "Bernoulli")
        && shares.is_some_and(|(bound, share)| bound as f32 == share as f32)
}

/// The model with each running statistic as a state, which a step moves.
pub(super) fn training(program: &Program) -> Result<Program> {
    let is_nested =
        |graph: &Graph, node: &Node| is_running(node) && !std::ptr::eq(graph, program.graph());
    if let Some(node) = find_node(program, is_nested) {
        let message = "a batch norm inside a loop or a branch cannot keep running statistics: \
                       export the model in inference mode";
        return Err(refusal(message).at(&node.origin));
    }
    if find_node(program, |_, node| choices(node).is_some()).is_none() {
        return Ok(program.clone());
    }
    let stateful = with_states(program)?;
    let states = &stateful.graph().inputs()[stateful.inputs().len()..];
    rewrite(&stateful, |rewriter, node| {
        if let Some(choices) = choices(node) {
            choose(rewriter, node, choices.training);
            return Ok(true);
        }
        let is_running = is_running(node);
        let statistic = is_running.then(|| behind(rewriter.source, node.operands[1]));
        if let Some(state) = statistic.filter(|it| states.contains(it)) {
            let ty = rewriter.source.ty(state);
            let next = rewriter.values(&node.operands)[2];
            let next = rewriter.builder.cast(next, ty.dtype)?;
            let next = rewriter.builder.reshape(next, &ty.shape)?;
            // The program ends with this value as the next state, and a shared layer goes on from it.
            rewriter.replace(&[state], &[next]);
        }
        Ok(is_running)
    })
}

fn with_states(program: &Program) -> Result<Program> {
    let graph = program.graph();
    let inputs = stored_inputs(program).map(|(value, name, tensor)| (value, (name, tensor)));
    let inputs: HashMap<_, _> = inputs.collect();
    let marks = graph.nodes().iter().filter(|node| is_running(node));
    let statistics = marks.map(|mark| behind(graph, mark.operands[1])).filter_map(|value| {
        graph.producer(value).map_or_else(|| inputs.get(&value).copied(), Node::stored)
    });
    let statistics: BTreeMap<_, _> = statistics.collect();

    let mut b = Builder::trusting();
    let inputs = splice::inputs(&mut b, program, |input| {
        (!statistics.contains_key(input.name.as_str())).then_some(input)
    })?;
    let mut replacements = Replacements::default();
    for (name, initial) in statistics {
        replacements.weights.insert(name, b.state(name, initial.clone())?);
    }
    let outputs = splice::program(&mut b, program, &inputs, &replacements)?.outputs;
    name_outputs(b, program, &outputs)
}
