//! Copying a program into a builder, with other values for its weights and its random keys.

use std::collections::{BTreeMap, BTreeSet};

use pdc_ir::{Builder, DType, Graph, Input, Node, Op, Program, Result, Rewriter, Value};

use super::graphs::for_each_node;

/// What replaces parts of a graph.
#[derive(Default)]
pub(super) struct Replacements<'a> {
    /// The value of each named weight that does not stay as it is.
    pub weights: BTreeMap<&'a str, Value>,
    /// A `u64` scalar that all random keys follow from. Without it they stay as they are.
    pub key: Option<Value>,
}

/// Declares the inputs of a program in a builder, as `revise` has them. One that it leaves out must
/// be among the replaced weights.
pub(super) fn inputs(
    b: &mut Builder,
    program: &Program,
    mut revise: impl FnMut(Input) -> Option<Input>,
) -> Result<Vec<Option<Value>>> {
    b.reserve_symbols(program.graph());
    let declare = |(input, ty): (&Input, &pdc_ir::Type)| {
        let declared = revise(input.clone()).map(|input| match input.default {
            Some(default) => b.optional_input(&input.name, ty.clone(), default),
            None => b.input(&input.name, ty.clone()),
        });
        declared.transpose()
    };
    program.typed_inputs().map(declare).collect()
}

/// A program's values in the builder that it was copied into.
pub(super) struct Spliced {
    pub outputs: Vec<Value>,
    /// The states as they are at the start of a run.
    pub states: Vec<Value>,
    /// Their next values.
    pub updates: Vec<Value>,
}

/// Adds the states, nodes and updates of a program.
pub(super) fn program(
    b: &mut Builder,
    program: &Program,
    declared: &[Option<Value>],
    replacements: &Replacements,
) -> Result<Spliced> {
    let mut inputs = Vec::new();
    for ((input, ty), declared) in program.typed_inputs().zip(declared) {
        let weight = || b.cast(replacements.weights[input.name.as_str()], ty.dtype);
        inputs.push(declared.map_or_else(weight, Ok)?);
    }
    let mut states = Vec::new();
    for (state, ty) in program.typed_states() {
        states.push(b.state_of_type(&state.name, ty.clone(), state.initial.clone())?);
    }
    let mut outputs = graph(b, program.graph(), &[&inputs[..], &states].concat(), replacements)?;
    let updates = outputs.split_off(program.outputs().len());
    states.iter().zip(&updates).try_for_each(|(&state, &next)| b.update(state, next))?;
    Ok(Spliced { outputs, states, updates })
}

/// Ends a program whose outputs have the names of those of another.
pub(super) fn name_outputs(mut b: Builder, like: &Program, outputs: &[Value]) -> Result<Program> {
    like.outputs().iter().zip(outputs).try_for_each(|(name, &value)| b.output(name, value))?;
    Ok(b.finish())
}

fn graph(
    b: &mut Builder,
    source: &Graph,
    inputs: &[Value],
    replacements: &Replacements,
) -> Result<Vec<Value>> {
    let mut rewriter = Rewriter::with_inputs(source, std::mem::take(b), inputs);
    for (position, node) in source.nodes().iter().enumerate() {
        let operands = rewriter.enter(node);
        let b = &mut rewriter.builder;
        let replaced = node.stored().and_then(|(name, _)| replacements.weights.get(name));
        let key = replacements.key.filter(|_| is_random(node));
        let key = key.map(|key| derive(b, key, position + 1)).transpose()?;
        let results = match (&node.op, replaced, key) {
            (Op::Constant(tensor), Some(&value), _) => vec![b.cast(value, tensor.dtype())?],
            (Op::RandomKey, _, Some(key)) => vec![b.cast(key, DType::I64)?],
            (Op::If { .. } | Op::While(_), ..) => nested(b, node, operands, replacements, key)?,
            (op @ Op::Gather { .. }, ..) => vec![look_up(b, op, &operands, replacements)?],
            (op, ..) => b.push(op.clone(), &operands)?,
        };
        rewriter.replace(&node.results, &results);
    }
    let outputs = rewriter.values(source.outputs());
    *b = rewriter.builder;
    Ok(outputs)
}

/// Copies a gather. A 16-bit table trains as `f32`, and to round only the rows that are looked up
/// keeps its gradient sparse.
fn look_up(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
    replacements: &Replacements,
) -> Result<Value> {
    let table = operands[0];
    let dtype = b.dtype(operands[0]);
    let cast = b.graph().producer(table).filter(|node| matches!(node.op, Op::Cast(_)));
    let source = cast.map(|node| node.operands[0]);
    let source = source.filter(|source| replacements.weights.values().any(|it| it == source));
    let rows = b.apply(op.clone(), &[source.unwrap_or(table), operands[1]])?;
    b.cast(rows, dtype)
}

/// Copies control flow, which takes the weights in its regions, and the key, as more operands.
/// A loop carries its key, so that each iteration draws other numbers.
fn nested(
    b: &mut Builder,
    node: &Node,
    mut operands: Vec<Value>,
    replacements: &Replacements,
    key: Option<Value>,
) -> Result<Vec<Value>> {
    let mut names = BTreeSet::new();
    for region in node.op.regions() {
        for_each_node(region, &mut |_, inner| names.extend(inner.stored().map(|(name, _)| name)));
    }
    names.retain(|name| replacements.weights.contains_key(name));
    let is_loop = matches!(node.op, Op::While(_));
    let key_position = if is_loop { node.results.len() } else { 0 };

    let mut op = node.op.clone();
    for region in op.regions_mut() {
        let mut inner = b.region()?;
        let mut types = region.types(region.inputs());
        types.splice(key_position..key_position, key.map(|key| b.ty(key)));
        let mut inputs: Vec<Value> = types.iter().map(|&ty| inner.parameter(ty.clone())).collect();
        let key = key.map(|_| inputs.remove(key_position));
        let capture = |&name| (name, inner.parameter(b.ty(replacements.weights[name]).clone()));
        let weights = names.iter().map(capture).collect();

        let mut outputs = graph(&mut inner, region, &inputs, &Replacements { weights, key })?;
        if let Some(key) = key.filter(|_| is_loop) {
            outputs.push(derive(&mut inner, key, 0)?);
        }
        *region = inner.finish_graph(&outputs).into();
    }
    operands.splice(1 + key_position..1 + key_position, key);
    operands.extend(names.iter().map(|name| replacements.weights[name]));
    b.push(op, &operands)
}

fn is_random(node: &Node) -> bool {
    let mut found = node.op == Op::RandomKey;
    for region in node.op.regions() {
        for_each_node(region, &mut |_, inner| found |= inner.op == Op::RandomKey);
    }
    found
}

/// One of the many independent keys that follow from a key.
fn derive(b: &mut Builder, key: Value, which: usize) -> Result<Value> {
    let distinct = b.add_scalar(key, which as i64)?;
    b.hash(distinct)
}
