//! Why a value that the loss depends on has no gradient.

use pdc_ir::{Graph, Node, Op, Value};

use super::flow::responds_to;

/// What becomes of a change in a value. Of several paths, the one with the greatest fate counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Ignored,
    /// It matters to the loss, but this node has no gradient.
    Blocked(usize),
    Flows,
}

/// For each of `wrt` that `of` depends on only through nodes with no gradient, such as roundings
/// and comparisons, one of those nodes. A path through a `StopGradient` does not count.
pub fn obstacles<'a>(graph: &'a Graph, of: Value, wrt: &[Value]) -> Vec<Option<&'a Node>> {
    let is_float = |value: &Value| graph.ty(*value).dtype.is_float();
    let mut fates = vec![Fate::Ignored; graph.value_count()];
    fates[of.index()] = Fate::Flows;
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        let onward = node.results.iter().map(|result| fates[result.index()]).max();
        let Some(onward) = onward.filter(|&it| it != Fate::Ignored && node.op != Op::StopGradient)
        else {
            continue;
        };
        for (position, operand) in node.operands.iter().enumerate() {
            let passes = responds_to(&node.op, position) && node.results.iter().any(is_float);
            let fate = if passes { onward } else { Fate::Blocked(index) };
            fates[operand.index()] = fates[operand.index()].max(fate);
        }
    }
    let obstacle = |value: &Value| match fates[value.index()] {
        Fate::Blocked(index) => Some(&graph.nodes()[index]),
        Fate::Ignored | Fate::Flows => None,
    };
    wrt.iter().map(obstacle).collect()
}
