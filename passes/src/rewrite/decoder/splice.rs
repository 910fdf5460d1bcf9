//! Puts one graph into another, at the sizes of its arguments.

use std::collections::HashMap;

use pdc_ir::{Builder, Dim, Graph, Result, Symbol, Type, Value};

use crate::canonical::dce;
use crate::canonical::fold_positions;
use crate::canonical::infer_shapes::with_sizes;
use crate::rewrite::tie::stored::inline;

/// Adds the nodes of a graph to `b`, and returns its outputs. Each symbol among the sizes of its
/// inputs stands for the size of the first argument that has it.
pub(super) fn call(b: &mut Builder, graph: &Graph, arguments: &[Value]) -> Result<Vec<Value>> {
    let mut sizes: HashMap<Symbol, Dim> = HashMap::new();
    for (&input, &argument) in graph.inputs().iter().zip(arguments) {
        for (declared, &given) in graph.shape(input).iter().zip(b.shape(argument)) {
            if let Some(symbol) = declared.as_symbol() {
                sizes.entry(symbol).or_insert(given);
            }
        }
    }
    let resized;
    let mut graph = graph;
    if sizes.iter().any(|(&symbol, &size)| size != symbol.into()) {
        let size = |symbol| Ok(sizes.get(&symbol).copied().unwrap_or(symbol.into()));
        resized = with_sizes(graph, &size)?;
        graph = &resized;
    }
    b.reserve_symbols(graph);

    let mut conformed = Vec::new();
    for (&input, &argument) in graph.inputs().iter().zip(arguments) {
        let ty = graph.ty(input);
        let message = format!("the model takes {ty} where it must be given {}", b.ty(argument));
        let argument = b.cast(argument, ty.dtype)?;
        conformed.push(b.conform(argument, &ty.shape, &message)?);
    }
    inline(b, graph, &conformed, &[])
}

/// A graph with inputs of these types, as `build` makes it.
pub(super) fn graph_of<'a>(
    types: impl IntoIterator<Item = &'a Type>,
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Result<Graph> {
    let mut b = Builder::trusting();
    let inputs = Vec::from_iter(types.into_iter().map(|ty| b.parameter(ty.clone())));
    let outputs = build(&mut b, &inputs)?;
    Ok(b.finish_graph(&outputs))
}

/// Leaves out the branches that are decided, and uses each check as a fact. The pipeline learns
/// nothing from the checks inside a branch or a loop, where the graph may be going.
pub(super) fn settle(graph: &Graph) -> Result<Graph> {
    dce::run(&with_sizes(graph, &|symbol| Ok(symbol.into()))?)
}

/// Also works out the lengths that a graph counts in its mask of ones.
pub(super) fn settle_lengths(graph: &Graph) -> Result<Graph> {
    settle(&fold_positions::run(graph)?)
}
