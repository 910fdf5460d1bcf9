//! Orders a graph so that pdc and the engine take as few turns as they can.

use pdc_ir::{Graph, Node, Op, OpClass};

/// Nodes that pdc runs, and then those that the engine runs in one call.
#[derive(Default)]
pub(super) struct Turn<'a> {
    pub own: Vec<&'a Node>,
    pub handed: Vec<&'a Node>,
}

/// Each node takes the first turn in which its operands are ready. So no path leaves a group and
/// comes back to it, and such a path would come of joining any two groups in a stretch.
pub(super) fn turns<'a>(graph: &'a Graph, mut chosen: impl FnMut(&Node) -> bool) -> Vec<Turn<'a>> {
    // A moment is `2 * turn` for pdc's part of a turn, and one more for the engine's.
    let mut moments = vec![0; graph.value_count()];
    let mut turns = Vec::new();
    for stretch in graph.nodes().split_inclusive(|node| !graph.bound_symbols(node).is_empty()) {
        let start = 2 * turns.len();
        let mut last_effect = start;
        for node in stretch {
            let is_handed = chosen(node);
            let ready = node.operands.iter().map(|it| moments[it.index()]).fold(start, usize::max);
            let moment = match (&node.op, node.op.class()) {
                _ if is_handed => ready | 1,
                // It reads only sizes, all of which are known when the stretch starts.
                (Op::Require(_), _) => start,
                (_, OpClass::Effect | OpClass::Nested) => {
                    last_effect = last_effect.max(ready).next_multiple_of(2);
                    last_effect
                }
                _ => ready.next_multiple_of(2),
            };
            node.results.iter().for_each(|result| moments[result.index()] = moment);
            turns.resize_with(turns.len().max(moment / 2 + 1), Turn::default);
            let Turn { own, handed } = &mut turns[moment / 2];
            if is_handed { handed } else { own }.push(node);
        }
    }
    turns
}
