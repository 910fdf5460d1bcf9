//! Moves work into the branch of an `If` that alone needs it.
//!
//! A merged decoder quantises its encoder's states before it chooses a branch, though only its first
//! step reads them. With this pass the later steps skip that:
//!
//! ```text
//! %a = exp %x                       %y = if %c, %x {
//! %y = if %c, %a {            =>      %a = exp %x; yield neg %a
//!   yield neg %a                    } else { .. }
//! } else { .. }
//! ```
//!
//! A result that both branches only pass through is taken from outside instead, which saves a copy.

use std::collections::{BTreeSet, HashMap};

use pdc_ir::{Builder, Graph, Node, Op, OpClass, Result, Rewriter, Value};

use super::simplify::may_fail;
use crate::rebuild::any_op;

/// Where a value is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Nowhere,
    /// In one branch of the `If` at this position.
    Branch {
        position: usize,
        side: usize,
    },
    Here,
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    if !any_op(graph, &|op| matches!(op, Op::If { .. })) {
        return Ok(graph.clone());
    }
    let destinations = destinations(graph);
    let mut sunk: HashMap<usize, [Vec<&Node>; 2]> = HashMap::new();
    let mut rewriter = Rewriter::new(graph);
    for (position, node) in graph.nodes().iter().enumerate() {
        if let Need::Branch { position, side } = destinations[position] {
            sunk.entry(position).or_default()[side].push(node);
            continue;
        }
        let mut node = node.clone();
        if let Some(nodes) = sunk.remove(&position) {
            take_in(graph, &mut node, &nodes)?;
        }
        if !matches!(node.op, Op::Fused(_)) {
            for region in node.op.regions_mut() {
                *region = run(region)?.into();
            }
        }
        rewriter.copy(&node)?;
        for (result, operand) in passed_through(graph, &node) {
            let operand = rewriter.values(&[operand]);
            rewriter.replace(&[result], &operand);
        }
    }
    Ok(rewriter.finish())
}

/// For each node, where it should run.
fn destinations(graph: &Graph) -> Vec<Need> {
    let mut needs = vec![Need::Nowhere; graph.value_count()];
    graph.outputs().iter().for_each(|output| needs[output.index()] = Need::Here);
    let mut destinations = vec![Need::Here; graph.nodes().len()];
    for (position, node) in graph.nodes().iter().enumerate().rev() {
        if can_move(graph, node) && needs[node.results[0].index()] != Need::Nowhere {
            destinations[position] = needs[node.results[0].index()];
        }
        let mut add = |value: Value, added: Need| {
            let need = &mut needs[value.index()];
            *need = if *need == Need::Nowhere || *need == added { added } else { Need::Here };
        };
        let Op::If { then, otherwise, .. } = &node.op else {
            node.operands.iter().for_each(|&operand| add(operand, destinations[position]));
            continue;
        };
        add(node.operands[0], Need::Here);
        let [first, second] = [then, otherwise].map(|branch| {
            let uses = branch.use_counts();
            Vec::from_iter(branch.inputs().iter().map(|input| uses[input.index()] > 0))
        });
        for (at, &captured) in node.operands[1..].iter().enumerate() {
            let branch = Need::Branch { position, side: usize::from(second[at]) };
            add(captured, if first[at] == second[at] { Need::Here } else { branch });
        }
    }
    destinations
}

/// Whether skipping a node can change nothing. One that may fail a run must still do so.
fn can_move(graph: &Graph, node: &Node) -> bool {
    let reads_positions = matches!(
        node.op,
        Op::Gather { .. } | Op::Scatter { .. } | Op::SegmentReduce(_) | Op::SegmentAttention { .. }
    );
    !matches!(node.op.class(), OpClass::Source | OpClass::Effect | OpClass::Nested)
        && !reads_positions
        && !may_fail(&node.op, graph.ty(node.operands[0]).dtype)
}

/// Starts each branch of an `If` with some nodes of `graph`, and captures their operands.
fn take_in(graph: &Graph, choice: &mut Node, nodes: &[Vec<&Node>; 2]) -> Result<()> {
    let before = choice.operands.split_off(1);
    let all = || nodes.iter().flatten();
    let mut captured = BTreeSet::from_iter(before.iter().copied());
    captured.extend(all().flat_map(|node| &node.operands));
    all().for_each(|node| _ = captured.remove(&node.results[0]));
    choice.operands.extend(&captured);

    for (branch, nodes) in choice.op.regions_mut().into_iter().zip(nodes) {
        let mut builder = Builder::trusting();
        let parameters = captured.iter().map(|&it| (it, builder.parameter(graph.ty(it).clone())));
        let mut inside: HashMap<Value, Value> = parameters.collect();
        for node in nodes {
            builder.set_origin(node.origin.clone());
            let operands = Vec::from_iter(node.operands.iter().map(|operand| inside[operand]));
            inside.insert(node.results[0], builder.apply(node.op.clone(), &operands)?);
        }
        let mut rewriter = Rewriter::with_inputs(branch, builder, &[]);
        for (&input, outer) in branch.inputs().iter().zip(&before) {
            // What went to the other branch is not read in this one.
            rewriter.replace(&[input], inside.get(outer).copied().as_slice());
        }
        branch.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
        *branch = rewriter.finish().into();
    }
    Ok(())
}

/// The results of an `If` that are one of its operands whichever branch runs, with that operand.
fn passed_through(graph: &Graph, node: &Node) -> Vec<(Value, Value)> {
    let Op::If { then, otherwise, .. } = &node.op else { return Vec::new() };
    let captured = |branch: &Graph, position: usize| {
        let input = branch.inputs().iter().position(|&it| it == branch.outputs()[position])?;
        Some(node.operands[1 + input])
    };
    let results = node.results.iter().enumerate().filter_map(|(position, &result)| {
        let operand = captured(then, position)?;
        let is_same = captured(otherwise, position) == Some(operand);
        (is_same && graph.ty(operand) == graph.ty(result)).then_some((result, operand))
    });
    results.collect()
}
