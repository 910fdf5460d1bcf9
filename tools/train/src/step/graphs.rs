//! Looking through programs, and rewriting them.

use pdc_ir::{Graph, Node, Op, OpClass, Program, Result, Rewriter, Value};
use pdc_passes::autodiff;

/// Visits the nodes of a graph and of its regions, each with the graph that it is in.
pub(super) fn for_each_node<'a>(graph: &'a Graph, visit: &mut impl FnMut(&'a Graph, &'a Node)) {
    for node in graph.nodes() {
        visit(graph, node);
        node.op.regions().into_iter().for_each(|region| for_each_node(region, visit));
    }
}

/// The first node of a program, its regions included, that passes a test.
pub(super) fn find_node(program: &Program, test: impl Fn(&Graph, &Node) -> bool) -> Option<&Node> {
    let mut found = None;
    for_each_node(program.graph(), &mut |graph, node| {
        found = found.or_else(|| test(graph, node).then_some(node));
    });
    found
}

/// What a value is a view or a cast of.
pub(super) fn behind(graph: &Graph, mut value: Value) -> Value {
    let shows = |node: &&Node| node.op.class() == OpClass::View || matches!(node.op, Op::Cast(_));
    while let Some(node) = graph.producer(value).filter(shows) {
        value = node.operands[0];
    }
    value
}

/// The operands of the node [`behind`] a value, if its op is this one.
pub(super) fn operands_of<'a>(graph: &'a Graph, value: Value, op: &Op) -> Option<&'a [Value]> {
    let node = graph.producer(behind(graph, value)).filter(|node| node.op == *op)?;
    Some(&node.operands)
}

/// The number that fills a value, if one constant element is [`behind`] it.
pub(super) fn number(graph: &Graph, value: Value) -> Option<f64> {
    let tensor = graph.constant(behind(graph, value)).filter(|tensor| tensor.count() == 1)?;
    Some(tensor.get(0).to_f64())
}

/// Rebuilds a program and its regions. `rule` says whether it has dealt with a node, which is
/// otherwise copied. It may give an earlier value a new meaning for the nodes that follow.
pub(super) fn rewrite(
    program: &Program,
    mut rule: impl FnMut(&mut Rewriter, &Node) -> Result<bool>,
) -> Result<Program> {
    program.with_graph(apply(Rewriter::new(program.graph()), &mut rule)?)
}

fn apply(
    mut rewriter: Rewriter,
    rule: &mut impl FnMut(&mut Rewriter, &Node) -> Result<bool>,
) -> Result<Graph> {
    for node in rewriter.source.nodes() {
        rewriter.builder.set_origin(node.origin.clone());
        if rule(&mut rewriter, node)? {
            continue;
        }
        let mut node = node.clone();
        for region in node.op.regions_mut() {
            let mut inner = rewriter.builder.region()?;
            let types = region.types(region.inputs()).into_iter();
            let inputs: Vec<Value> = types.map(|ty| inner.parameter(ty.clone())).collect();
            *region = apply(Rewriter::with_inputs(region, inner, &inputs), rule)?.into();
        }
        rewriter.copy(&node)?;
    }
    Ok(rewriter.finish())
}

pub(super) fn prepare(program: &Program) -> Result<Program> {
    autodiff::prepare(program).map_err(unwrapped)
}

pub(super) fn prune(program: Program) -> Result<Program> {
    autodiff::prune(program).map_err(unwrapped)
}

fn unwrapped(error: pdc_passes::Error) -> pdc_ir::Error {
    match error {
        pdc_passes::Error::Model(error) => error,
        other => pdc_ir::Error::new(pdc_ir::ErrorKind::Malformed, other.to_string()),
    }
}
