//! Finding the source node at which two runs part.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, Graph, Interpreter, Op, Origin, Program, Rewriter, Tensor, Value};
use pdc_passes::PASSES;

use super::cases::DataSet;
use super::compare::{difference, same_values};
use crate::Result;
use crate::tensors::Named;

/// A pass may merge a source node with later ones, and keep its name for their result. This is
/// how many later ones are considered.
const MERGE_REACH: usize = 64;

/// The source node that gives an output.
pub fn output_origin(program: &Program, output: usize) -> Origin {
    let graph = program.graph();
    graph.producer(graph.outputs()[output]).map(|node| node.origin.clone()).unwrap_or_default()
}

/// What the interpreter gives for every result of a top-level node.
fn trace(program: &Program, inputs: &Named) -> Result<HashMap<Value, Tensor>> {
    let mut tensors = HashMap::new();
    Interpreter::new(program).trace(inputs.clone(), |node, results| {
        tensors.extend(node.results.iter().copied().zip(results.iter().cloned()));
    })?;
    Ok(tensors)
}

/// For each source node, the position of the last node made from it, which gives its result.
fn last_nodes(graph: &Graph) -> HashMap<&Origin, usize> {
    let nodes = graph.nodes().iter().zip(0..).filter(|(node, _)| !node.results.is_empty());
    nodes.map(|(node, position)| (&node.origin, position)).collect()
}

/// The first source node that has another result in `after` than in `before`, among those through
/// which the difference reaches the wrong `output`. A change that a later node makes up for, such
/// as a scale moved into weights, is no fault.
pub fn first_change(
    before: &Program,
    after: &Program,
    DataSet { inputs, tolerance, .. }: &DataSet,
    output: usize,
) -> Result<Origin> {
    let old = trace(before, inputs)?;
    let new = trace(after, inputs)?;
    let old_nodes = last_nodes(before.graph());
    let new_nodes = last_nodes(after.graph());
    let old_results_from = |start: usize| {
        let nodes = before.graph().nodes().iter().zip(0..).skip(start);
        let last = nodes.filter(|(node, position)| old_nodes.get(&node.origin) == Some(position));
        last.take(MERGE_REACH).flat_map(|(node, _)| &node.results).map(|value| &old[value])
    };

    let mut first = output_origin(after, output);
    let mut suspects = HashSet::from([after.graph().outputs()[output]]);
    for (position, node) in after.graph().nodes().iter().enumerate().rev() {
        let results = node.results.iter().filter(|value| suspects.contains(value));
        let results: Vec<&Tensor> = results.map(|value| &new[value]).collect();
        if results.is_empty() {
            continue;
        }
        let gives_result = node.origin.is_known() && new_nodes[&node.origin] == position;
        if gives_result && let Some(&start) = old_nodes.get(&node.origin) {
            let is_old = |new: &&Tensor| {
                old_results_from(start).any(|old| same_values(new, old, *tolerance))
            };
            if results.iter().all(is_old) {
                continue;
            }
            first = node.origin.clone();
        }
        suspects.extend(&node.operands);
    }
    Ok(first)
}

/// Bisects `program` for a node before which `execute` agrees with the interpreter, and after
/// which it does not.
pub fn first_miscompiled(
    program: &Program,
    DataSet { inputs, tolerance, .. }: &DataSet,
    execute: impl Fn(&Program) -> Result<Vec<Tensor>>,
) -> Result<Origin> {
    let expected = trace(program, inputs)?;
    let nodes = program.graph().nodes();
    let mut right = 0;
    let mut wrong = nodes.len();
    while wrong - right > 1 {
        let middle = right.midpoint(wrong);
        let exposed = live_after(program.graph(), middle);
        let outputs = execute(&prefix(program, middle, &exposed)?)?;
        let mut pairs = outputs.iter().zip(&exposed);
        if pairs.all(|(found, value)| difference(found, &expected[value], *tolerance).is_none()) {
            right = middle;
        } else {
            wrong = middle;
        }
    }
    Ok(nodes.get(right).map(|node| node.origin.clone()).unwrap_or_default())
}

/// What the first `count` nodes compute for the rest of the graph.
fn live_after(graph: &Graph, count: usize) -> Vec<Value> {
    let (head, tail) = graph.nodes().split_at(count);
    let later = tail.iter().flat_map(|node| &node.operands);
    let needed: HashSet<&Value> = later.chain(graph.outputs()).collect();
    let computed = head.iter().filter(|node| !matches!(node.op, Op::Constant(_)));
    computed
        .flat_map(|node| &node.results)
        .filter(|value| needed.contains(value))
        .copied()
        .collect()
}

/// The first `count` nodes of a transformed program, as one that gives `outputs`.
fn prefix(program: &Program, count: usize, outputs: &[Value]) -> Result<Program> {
    let graph = program.graph();
    let mut b = Builder::trusting();
    b.reserve_symbols(graph);
    let mut parameters = Vec::new();
    for (input, ty) in program.typed_inputs() {
        parameters.push(match &input.default {
            Some(default) => b.optional_input(&input.name, ty.clone(), default.clone())?,
            None => b.input(&input.name, ty.clone())?,
        });
    }
    for (state, ty) in program.typed_states() {
        parameters.push(b.state_of_type(&state.name, ty.clone(), state.initial.clone())?);
    }
    let mut rewriter = Rewriter::with_inputs(graph, b, &parameters);
    for node in &graph.nodes()[..count] {
        rewriter.copy(node)?;
    }
    for (position, value) in rewriter.values(outputs).into_iter().enumerate() {
        rewriter.builder.output(&position.to_string(), value)?;
    }
    // Each output needs a buffer of its own, which the last pass sees to.
    let last_pass = PASSES.last().expect("there are passes");
    Ok(last_pass.apply(&rewriter.builder.finish(), &Default::default())?)
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use pdc_ir::{DType, text};

    use super::*;
    use crate::Options;
    use crate::check::compare::Tolerance;
    use crate::check::diagnose::{Compiler, Pipeline};

    const WITH_CONTROL_FLOW: &str = r#"pdir 1
        %images = input "images" : f32[batch, 5, 3]
        %flag = input "flag", default=true : bool[]
        %total = state "total", initial=[1.0, 2.0] : f32[2]
        %flat = reshape %images : f32[15*batch]
        %sums = scan %flat, sum, axis=0
        %rows = reshape %sums : f32[batch, 15]
        %grown = if %flag, %rows : f32[either, 15] {
          %a = parameter : f32[batch, 15]
          %twice = concat %a, %a, axis=0
          yield %twice
        } else {
          %b = parameter : f32[batch, 15]
          yield %b
        }
        %next = exp %total
        %result = tanh %grown
        output "result", %result
        output "flat", %flat
        output "rows", %rows
        update %total, %next"#;

    #[test]
    fn a_transformed_program_can_be_cut_after_any_node() {
        let images = Tensor::from_fn(DType::F32, &[2, 5, 3], |at| (at as f64 / 300.0).into());
        let inputs = vec![("images".to_owned(), images)];
        let compiler = Compiler { options: &Options::default(), configure: &|model| model };
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits.pdir");
        for imported in [text::load(example.as_ref()), text::parse(WITH_CONTROL_FLOW)] {
            let imported = imported.unwrap();
            let program =
                compiler.transform(&imported, &mut |_, _| ControlFlow::Continue(())).unwrap();
            let expected = trace(&program, &inputs).unwrap();
            for count in 0..=program.graph().nodes().len() {
                let exposed = live_after(program.graph(), count);
                let cut = prefix(&program, count, &exposed).unwrap();
                let outputs = compiler.execute(&cut, true, &inputs).unwrap();
                assert_eq!(outputs.len(), exposed.len());
                for (found, value) in outputs.iter().zip(&exposed) {
                    let difference = difference(found, &expected[value], Tolerance::SMALL_MODEL);
                    assert_eq!(difference, None, "{}", text::print(&cut));
                }
            }
        }
    }
}
