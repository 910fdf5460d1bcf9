//! Gives a small graph a second version, for runs in which sizes that share a name are equal.
//!
//! They nearly always are. But where they broadcast together one of them may be 1, and allowing for
//! that parts elementwise chains and keeps their loops from merging. Beside a product that costs
//! little, so a graph with products is not compiled twice.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, DType, Dim, Graph, Op, Origin, Result, Rewriter, Symbol, Type};

use super::infer_shapes::with_sizes;
use crate::rebuild::is_plain;

/// Each version has its own constants, so none may have more elements than this.
const MAX_CONSTANT_ELEMENTS: usize = 1 << 16;

pub(crate) fn run(graph: &Graph, states: usize) -> Result<Graph> {
    // A state could not be updated in place inside a branch.
    if states > 0 || !graph.nodes().iter().all(|node| is_light(&node.op)) {
        return Ok(graph.clone());
    }
    let ties = ties(graph);
    if ties.is_empty() {
        return Ok(graph.clone());
    }
    let leaders: HashMap<&str, Symbol> = ties.iter().map(|&(own, to)| (own.name(), to)).collect();
    let tied_size = |own: Symbol| Ok(leaders.get(own.name()).copied().unwrap_or(own).into());
    // This fails if no run can pass with equal sizes.
    let Ok(tied) = with_sizes(graph, &tied_size) else { return Ok(graph.clone()) };
    let equalities = ties.iter().map(|&(own, leader)| Dim::from(own).equal_flag(leader));
    let unequal = Dim::from(ties.len()) - equalities.sum::<Dim>();
    choose(unequal.equal_flag(0), &tied, graph)
}

fn is_light(op: &Op) -> bool {
    match op {
        Op::Constant(tensor) => tensor.count() <= MAX_CONSTANT_ELEMENTS,
        Op::MatMul | Op::Conv(_) | Op::Attention(_) => false,
        Op::Require(_) | Op::Bind(_) => true,
        op => is_plain(op),
    }
}

/// Each size of the inputs that a broadcast may stretch, with the first such size of its name.
fn ties(graph: &Graph) -> Vec<(Symbol, Symbol)> {
    let mut stretched = HashSet::new();
    for node in graph.nodes() {
        let Op::Broadcast(shape) = &node.op else { continue };
        for (&from, &to) in graph.shape(node.operands[0]).iter().zip(shape) {
            if from != to && from.as_constant().is_none() {
                from.for_each_symbol(&mut |symbol| _ = stretched.insert(symbol.name()));
                to.for_each_symbol(&mut |symbol| _ = stretched.insert(symbol.name()));
            }
        }
    }
    let mut firsts = HashMap::new();
    input_symbols(graph)
        .filter(|symbol| stretched.remove(symbol.name()))
        .map(|symbol| (symbol, *firsts.entry(symbol.shared_name()).or_insert(symbol)))
        .filter(|(symbol, first)| symbol != first)
        .collect()
}

fn input_symbols(graph: &Graph) -> impl Iterator<Item = Symbol> {
    let sizes = graph.inputs().iter().flat_map(|&input| graph.shape(input));
    sizes.filter_map(|size| size.input_symbol())
}

/// A graph with the signature of `general`, that runs `special` instead if `flag` is 1.
fn choose(flag: Dim, special: &Graph, general: &Graph) -> Result<Graph> {
    let outer = Rewriter::new(general);
    let inputs = outer.values(general.inputs());
    let mut b = outer.builder;
    b.set_origin(Origin::new("specialise", "equal sizes"));

    // A size that the versions bind for themselves means nothing outside them.
    let given: HashSet<&str> = input_symbols(general).map(Symbol::name).collect();
    let outside = |size: Dim| {
        let mut is_given = true;
        size.for_each_symbol(&mut |symbol| is_given &= given.contains(symbol.name()));
        is_given.then(|| size.substitute(&|symbol| Some(Symbol::size(symbol.name()).into())))
    };
    let shapes: Vec<Vec<Option<Dim>>> = (general.outputs().iter())
        .map(|&output| general.shape(output).iter().copied().map(outside).collect())
        .collect();
    let then = version(&b, special, &general.types(general.inputs()), &shapes)?;
    let otherwise = version(&b, general, &general.types(general.inputs()), &shapes)?;

    let mut results = Vec::new();
    for (&output, shape) in general.outputs().iter().zip(&shapes) {
        let size =
            |size: &Option<Dim>| size.unwrap_or_else(|| b.fresh_symbol("n", 0, i64::MAX).into());
        results.push(Type::new(general.ty(output).dtype, Vec::from_iter(shape.iter().map(size))));
    }
    let condition = b.dims_like(&Type::scalar(DType::Bool), &[flag])?;
    let op = Op::If { then: then.into(), otherwise: otherwise.into(), results };
    let outputs = b.push(op, &[&[condition], &inputs[..]].concat())?;
    Ok(b.finish_graph(&outputs))
}

/// A graph as a region with these inputs, whose outputs have those sizes that `shapes` states.
fn version(
    outer: &Builder,
    graph: &Graph,
    inputs: &[&Type],
    shapes: &[Vec<Option<Dim>>],
) -> Result<Graph> {
    let mut b = outer.region()?;
    let mut restated = Vec::new();
    for (&ty, &input) in inputs.iter().zip(graph.inputs()) {
        let parameter = b.parameter(ty.clone());
        restated.push(b.reshape(parameter, graph.shape(input))?);
    }
    let mut rewriter = Rewriter::with_inputs(graph, b, &restated);
    graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
    let mut outputs = rewriter.values(graph.outputs());
    let mut b = rewriter.builder;
    for (output, stated) in outputs.iter_mut().zip(shapes) {
        let sizes = stated.iter().zip(b.shape(*output));
        let shape = Vec::from_iter(sizes.map(|(stated, &own)| stated.unwrap_or(own)));
        *output = b.reshape(*output, &shape)?;
    }
    Ok(b.finish_graph(&outputs))
}
