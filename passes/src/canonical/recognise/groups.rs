//! Finds keys and values in which each head is repeated for several heads of the queries.
//!
//! An element of one copy is followed back through the views, until it no longer matters which copy
//! that was. So any chain of reshapes, transposes and broadcasts will do.

use pdc_ir::{Dim, Graph, Node, Op, Result, Rewriter, Value};

use crate::canonical::bounds::Positions;

const HEADS: usize = 2;

/// Far more than any model has. It bounds the search for the number of copies.
const MAX_COPIES: usize = 1 << 10;

/// Keys and values with one head for each group, if they repeat theirs alike.
pub(super) fn unrepeated(
    rewriter: &mut Rewriter,
    [keys, values]: [Value; 2],
) -> Result<Option<[Value; 2]>> {
    let graph = rewriter.source;
    let heads = graph.shape(keys)[HEADS].as_size().unwrap_or(1);
    let counts = (2..=heads.min(MAX_COPIES)).rev().filter(|&copies| heads.is_multiple_of(copies));
    let mut originals = counts.filter_map(|copies| {
        Some([Original::of(rewriter, keys, copies)?, Original::of(rewriter, values, copies)?])
    });
    let Some([keys, values]) = originals.next() else { return Ok(None) };
    Ok(Some([keys.build(rewriter)?, values.build(rewriter)?]))
}

/// A value that has each group once.
struct Original {
    value: Value,
    /// `[batch, keys, groups, width]`
    shape: [Dim; 4],
    /// Which of those each axis of the value is, but for axes of size 1.
    axes: Vec<usize>,
}

impl Original {
    fn of(rewriter: &Rewriter, repeated: Value, copies: usize) -> Option<Original> {
        let graph = rewriter.source;
        let mut shape: [Dim; 4] = graph.shape(repeated).try_into().ok()?;
        shape[HEADS] = shape[HEADS].floor_div(copies);
        let mut positions = Positions::default();
        let own = shape.map(|size| positions.any(size));
        let mut index = own.to_vec();
        index[HEADS] = own[HEADS] * copies + positions.any(copies.into());

        let mut value = repeated;
        loop {
            let node = graph.producer(value)?;
            match node.op {
                Op::Gather { axis } if repeats_in_turn(rewriter, node, copies) => {
                    index[axis] = index[axis].floor_div(copies);
                }
                _ => index = positions.in_operand(graph, node, &index)?,
            }
            value = node.operands[0];
            if let Some(axes) = axes_among(graph, value, &index, [own, shape]) {
                return Some(Original { value, shape, axes });
            }
        }
    }

    fn build(&self, rewriter: &mut Rewriter) -> Result<Value> {
        let value = rewriter.values(&[self.value])[0];
        let b = &mut rewriter.builder;
        let missing = (0..self.shape.len()).filter(|axis| !self.axes.contains(axis));
        let order = Vec::from_iter(self.axes.iter().copied().chain(missing));
        let mut sizes = Vec::from_iter(self.axes.iter().map(|&axis| self.shape[axis]));
        sizes.resize(order.len(), Dim::ONE);
        let stored = b.reshape(value, &sizes)?;
        let in_order = b.transpose(stored, &pdc_ir::inverse_permutation(&order))?;
        b.broadcast(in_order, &self.shape)
    }
}

/// Whether a gather picks each position so many times before the next.
fn repeats_in_turn(rewriter: &Rewriter, gather: &Node, copies: usize) -> bool {
    let picks = rewriter.get(gather.operands[1]).and_then(|it| rewriter.builder.known_dims(it));
    picks.is_some_and(|picks| (0..picks.len()).all(|at| picks[at] == (at / copies).into()))
}

/// For each axis of a value that is longer than 1, which of the `own` positions the index has there,
/// if it has a different one on each, and the axis has that one's size.
fn axes_among(
    graph: &Graph,
    value: Value,
    index: &[Dim],
    [own, shape]: [[Dim; 4]; 2],
) -> Option<Vec<usize>> {
    let mut axes = Vec::new();
    for (&at, &size) in index.iter().zip(graph.shape(value)).filter(|(_, size)| **size != Dim::ONE)
    {
        let is_it = |axis: &usize| (own[*axis], shape[*axis]) == (at, size) && !axes.contains(axis);
        let axis = (0..own.len()).find(is_it)?;
        axes.push(axis);
    }
    Some(axes)
}
