//! The walk that the passes share.

use pdc_ir::{Builder, Graph, Node, Op, OpClass, Result, Rewriter, Value};

/// A pass, as it is applied to the regions of control flow.
pub(crate) trait Recurse: Fn(&Graph) -> Result<Graph> + Copy {}

impl<T: Fn(&Graph) -> Result<Graph> + Copy> Recurse for T {}

/// Rebuilds a graph. `rule` gets each old node that has one result and no effect or region, with
/// its new operands, and builds its result or returns `None` to have it copied.
pub(crate) fn rebuild(
    graph: &Graph,
    recurse: impl Recurse,
    mut rule: impl FnMut(&mut Rewriter, &Node, &[Value]) -> Result<Option<Value>>,
) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph);
    for node in graph.nodes() {
        let operands = rewriter.enter(node);
        if is_plain(&node.op)
            && let Some(result) = rule(&mut rewriter, node, &operands)?
        {
            // Equal sizes may have different normal forms, and the users expect the old one.
            let result = rewriter.builder.reshape(result, graph.shape(node.results[0]))?;
            rewriter.replace(&node.results, &[result]);
        } else {
            copy(&mut rewriter, node, recurse)?;
        }
    }
    Ok(rewriter.finish())
}

/// Whether an op does nothing but compute one value.
pub(crate) fn is_plain(op: &Op) -> bool {
    !matches!(op.class(), OpClass::Effect | OpClass::Nested)
}

/// Copies a node. The regions of control flow are given their own copies of the known values that
/// they capture, so that those can fold there, and then go through `recurse`.
pub(crate) fn copy(rewriter: &mut Rewriter, node: &Node, recurse: impl Recurse) -> Result<()> {
    let Some(first_captured) = first_captured(node) else { return rewriter.copy(node) };
    let captured = rewriter.values(&node.operands[first_captured..]);
    let mut node = node.clone();
    for region in node.op.regions_mut() {
        let mut inner = Rewriter::new(region);
        sink_known(&mut inner, &rewriter.builder, &captured)?;
        region.nodes().iter().try_for_each(|node| inner.copy(node))?;
        *region = recurse(&inner.finish())?.into();
    }
    rewriter.copy(&node)
}

/// Where the captured values start among the operands of control flow.
fn first_captured(node: &Node) -> Option<usize> {
    match node.op {
        Op::If { .. } => Some(1),
        Op::While(_) => Some(1 + node.results.len()),
        _ => None,
    }
}

/// Replaces the last inputs of a region by copies of the `captured` values that `outer` knows.
pub(crate) fn sink_known(inner: &mut Rewriter, outer: &Builder, captured: &[Value]) -> Result<()> {
    let inputs = inner.source.inputs();
    let uses = inner.source.use_counts();
    for (&input, &value) in inputs[inputs.len() - captured.len()..].iter().zip(captured) {
        if let Some(producer) = outer.graph().producer(value)
            && uses[input.index()] > 0
        {
            inner.builder.set_origin(producer.origin.clone());
            let b = &mut inner.builder;
            let copy = match producer.op {
                // A product can take codes as they are stored only if its own region has them.
                Op::Unpack { .. } => {
                    let bytes = b.import_known(outer, producer.operands[0])?;
                    bytes.map(|bytes| b.apply(producer.op.clone(), &[bytes])).transpose()?
                }
                _ => b.import_known(outer, value)?,
            };
            inner.replace(&[input], copy.as_slice());
        }
    }
    Ok(())
}

/// Whether `test` holds for some op in a graph or its regions.
pub(crate) fn any_op(graph: &Graph, test: &impl Fn(&Op) -> bool) -> bool {
    let in_regions = |op: &Op| op.regions().iter().any(|region| any_op(region, test));
    graph.nodes().iter().any(|node| test(&node.op) || in_regions(&node.op))
}

/// The value that has the buffer of a value.
pub(crate) fn buffer(graph: &Graph, value: Value) -> Value {
    graph.aliases(value).pop().unwrap_or(value)
}

/// Each of the graph's last so many `states`, with the [`buffer`] of its next value.
pub(crate) fn state_updates(graph: &Graph, states: usize) -> impl Iterator<Item = (Value, Value)> {
    let pairs = graph.inputs().iter().rev().zip(graph.outputs().iter().rev()).take(states);
    pairs.map(|(&state, &next)| (state, buffer(graph, next)))
}
