//! Keeps the values around convolutions in the order of axes that those read and write.
//!
//! A transpose of a convolution's result is not carried out but remembered, and the ops after it
//! work on the axes where they are. The transpose before the next convolution then cancels it.

mod reshape;

use pdc_ir::{
    Builder, Granularity, Graph, Node, Op, OpClass, Result, Rewriter, Value, inverse_permutation,
};

use crate::rebuild::rebuild;

/// An old value as it is kept: axis `i` of the new `value` is its axis `order[i]`.
#[derive(Clone)]
struct Permuted {
    value: Value,
    order: Vec<usize>,
}

impl Permuted {
    fn as_it_is(b: &Builder, value: Value) -> Permuted {
        Permuted { value, order: (0..b.rank(value)).collect() }
    }

    /// The value with its axes in another order.
    fn reordered(&self, b: &mut Builder, order: &[usize]) -> Result<Value> {
        b.transpose(self.value, &permuted(&inverse_permutation(&self.order), order))
    }
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    after(graph, Layout::ChannelsLast)
}

/// The convolutions whose order of axes is kept.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    ChannelsLast,
    /// Their neighbours mostly have the channels last, so this order is kept only where that is free
    /// or saves a transpose.
    Planar,
}

pub(crate) fn after(graph: &Graph, layout: Layout) -> Result<Graph> {
    let mut layouts = Layouts {
        layout,
        kept: vec![None; graph.value_count()],
        is_leaving: leaving(graph),
        ends_transposed: ending_transposed(graph),
    };
    let recurse = |region: &Graph| after(region, layout);
    rebuild(graph, recurse, |rewriter, node, operands| {
        let Some(kept) = layouts.place(rewriter, node, operands)? else { return Ok(None) };
        // This is for the users that need the old order. Where there is none, it is dead code.
        let restored = rewriter.builder.transpose(kept.value, &inverse_permutation(&kept.order))?;
        layouts.kept[node.results[0].index()] = Some(kept);
        Ok(Some(restored))
    })
}

struct Layouts {
    layout: Layout,
    /// How each old value that descends from a convolution is kept.
    kept: Vec<Option<Permuted>>,
    is_leaving: Vec<bool>,
    ends_transposed: Vec<bool>,
}

/// For each value, whether all that is read of it ends in transposes, by way of ops that take any order.
pub(crate) fn ending_transposed(graph: &Graph) -> Vec<bool> {
    let mut ends_transposed = vec![true; graph.value_count()];
    graph.outputs().iter().for_each(|output| ends_transposed[output.index()] = false);
    for node in graph.nodes().iter().rev() {
        let passes_on = match (&node.op, node.operands.first(), &node.results[..]) {
            (Op::Transpose(_), ..) => true,
            (op, Some(&x), &[result]) if ends_transposed[result.index()] => {
                let rank = graph.ty(x).rank().max(graph.ty(result).rank());
                matches!(op, Op::Reshape(_)) || takes_any_order(op, rank)
            }
            _ => false,
        };
        node.operands.iter().for_each(|operand| ends_transposed[operand.index()] &= passes_on);
    }
    ends_transposed
}

fn takes_any_order(op: &Op, rank: usize) -> bool {
    in_order(op, &Vec::from_iter(0..rank)).is_some()
}

/// Whether a value is as cheap in one order as in another.
fn is_free(graph: &Graph, value: Value) -> bool {
    graph.producer(value).is_some_and(|node| matches!(node.op, Op::Broadcast(_) | Op::Constant(_)))
}

/// For each value, whether only elementwise ops lie between it and the graph's outputs.
fn leaving(graph: &Graph) -> Vec<bool> {
    let mut is_leaving = vec![true; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        if node.op.class() != OpClass::Elementwise || !is_leaving[node.results[0].index()] {
            node.operands.iter().for_each(|operand| is_leaving[operand.index()] = false);
        }
    }
    is_leaving
}

impl Layouts {
    /// Builds a node's result in whichever order suits, or returns `None` to have it copied.
    fn place(
        &self,
        rewriter: &mut Rewriter,
        node: &Node,
        new: &[Value],
    ) -> Result<Option<Permuted>> {
        let graph = rewriter.source;
        let b = &mut rewriter.builder;
        if let (Layout::ChannelsLast, Op::Conv(_)) | (Layout::Planar, Op::PlanarConv(_)) =
            (self.layout, &node.op)
        {
            let result = b.apply(node.op.clone(), new)?;
            return Ok(Some(Permuted::as_it_is(b, result)));
        }
        let Some(leader) = self.leader(graph, node) else { return Ok(None) };
        if matches!(self.layout, Layout::Planar) && !self.is_worth_keeping(graph, node) {
            return Ok(None);
        }
        let mut order = leader.order.clone();
        let op = match &node.op {
            Op::Transpose(permutation) => {
                let order = permuted(&inverse_permutation(permutation), &order);
                return Ok(Some(Permuted { value: leader.value, order }));
            }
            Op::Reshape(to) => {
                return reshape::reshape(b, leader, graph.shape(node.operands[0]), to).map(Some);
            }
            op => in_order(op, &order),
        };
        let Some(op) = op else { return Ok(None) };

        let mut operands = new.to_vec();
        for position in (0..new.len()).filter(|&position| has_layout(&op, position)) {
            let kept = self.kept[node.operands[position].index()].clone();
            let kept = kept.unwrap_or_else(|| Permuted::as_it_is(b, new[position]));
            operands[position] = kept.reordered(b, &order)?;
        }
        let value = b.apply(op, &operands)?;
        order.extend(order.len()..b.rank(value));
        Ok(Some(Permuted { value, order }))
    }

    fn is_worth_keeping(&self, graph: &Graph, node: &Node) -> bool {
        let is_in_order = |&x: &Value| self.kept[x.index()].is_some() || is_free(graph, x);
        let is_epilogue =
            node.op.class() == OpClass::Elementwise && node.operands.iter().all(is_in_order);
        is_epilogue
            || matches!(node.op, Op::Transpose(_))
            || self.ends_transposed[node.results[0].index()]
    }

    /// The operand whose order the others follow: one that would be costly to transpose.
    ///
    /// On the way out, the old order is needed soon anyway, so an operand that has it leads. A
    /// weight is then updated where it is, by a gradient that is transposed once.
    fn leader(&self, graph: &Graph, node: &Node) -> Option<&Permuted> {
        let is_leaving =
            node.op.class() == OpClass::Elementwise && self.is_leaving[node.results[0].index()];
        let positions = (0..node.operands.len()).filter(|&at| has_layout(&node.op, at));
        let leader = positions.map(|at| node.operands[at]).rev().max_by_key(|&operand| {
            let kept = self.kept[operand.index()].as_ref();
            (
                !is_free(graph, operand),
                is_leaving && kept.is_none(),
                kept.map(|kept| !kept.order.is_sorted()),
            )
        })?;
        self.kept[leader.index()].as_ref()
    }
}

/// Whether the operand at a position has the axes of the result, unlike a fill or indices.
fn has_layout(op: &Op, position: usize) -> bool {
    match op {
        Op::Pad(_) | Op::Gather { .. } | Op::Scatter { .. } => position != 1,
        Op::Quantize(form) | Op::Dequantize(form) => {
            position == 0 || matches!(form.granularity, Granularity::Blocks { .. })
        }
        _ => true,
    }
}

/// The op that does the same to operands whose axes are in `order`.
fn in_order(op: &Op, order: &[usize]) -> Option<Op> {
    let place = inverse_permutation(order);
    let mut op = op.clone();
    match &mut op {
        Op::Broadcast(shape) => *shape = permuted(shape, order),
        Op::Slice(spans) => *spans = permuted(spans, order),
        Op::Pad(amounts) => *amounts = permuted(amounts, order),
        Op::Reduce { axes, .. } | Op::LayerNorm { axes, .. } => {
            *axes = permuted(&place, axes);
            axes.sort_unstable();
        }
        Op::Unfold { axis, .. }
        | Op::Concat { axis }
        | Op::Gather { axis }
        | Op::Scatter { axis, .. }
        | Op::Scan { axis, .. }
        | Op::ArgSort { axis, .. }
        | Op::Softmax { axis }
        | Op::LogSoftmax { axis } => *axis = place[*axis],
        Op::Quantize(form) | Op::Dequantize(form) => *form = form.map_axis(|axis| place[axis]),
        Op::MayQuantize { .. } if order.last() == Some(&order.len().wrapping_sub(1)) => {}
        Op::Gelu { .. } | Op::StopGradient | Op::Barrier => {}
        other if other.class() == OpClass::Elementwise => {}
        _ => return None,
    }
    Some(op)
}

fn permuted<T: Copy>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis]).collect()
}
