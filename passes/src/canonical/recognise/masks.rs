//! Finds the ranges of keys that the bias of an attention leaves visible.
//!
//! No exporter's idiom is matched. The bias is [bounded](Bounds) at any query and key, which meets
//! some comparisons of positions that could go either way. Each side of each is assumed in turn, and
//! is an [`Edge`] of the ranges if the bias then hides the key:
//!
//! ```text
//! bias = select(key <= query + past, 0, -3.4e38)
//!     assume key >  query + past:   the bias is -3.4e38, so end = query + past + 1
//!     assume key <= query + past:   the bias is 0, so none is left
//! ```
//!
//! A finite bias hides a key only from a query that sees another. Where that depends on data, as
//! with left padding, the whole bias stays and each run finds the ranges in it.

use std::collections::{HashMap, HashSet};

use pdc_ir::formula::{Formula, of};
use pdc_ir::{
    AttentionOperands, Builder, DType, Dim, Graph, Op, OpClass, ReduceOp, Result, Rewriter, Span,
    Value,
};

use crate::canonical::bounds::{Bounds, Positions};

/// A key whose bias is this far below another's has no weight, unless scores are as far apart.
/// Exporters use 10,000 and more, and a bias that is no mask has far less.
const HIDING_GAP: f64 = 5000.0;

/// The most comparisons that are tried. A causal window takes two.
const MAX_COMPARISONS: usize = 16;

// The axes of the op's bias.
const BATCH: usize = 0;
const HEADS: usize = 1;
const QUERIES: usize = 2;
const KEYS: usize = 3;

/// What is known of a bias whose last two axes are queries and keys.
pub(super) struct Mask<'a> {
    graph: &'a Graph,
    bias: Value,
    /// It assumes that the key of `index` is within all the edges.
    bounds: Bounds<'a>,
    /// Of any element of the bias.
    index: Vec<Dim>,
    edges: Vec<Edge>,
    /// Whether some key is within all the edges, for every query.
    is_never_empty: bool,
    /// The greatest bias beyond any edge.
    greatest_hidden: f64,
    /// The least bias within all of them.
    least_visible: f64,
    /// The values that the bias is computed from, with the number that each is within the edges.
    numbers: HashMap<Value, Option<f64>>,
}

/// A bound on the keys that a query sees, at `slope * query + offset`.
#[derive(Clone, Copy, PartialEq)]
struct Edge {
    side: Side,
    slope: Dim,
    offset: Dim,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    /// It is the first key that is seen.
    First,
    /// It is the first key that is no longer seen.
    End,
}

impl Edge {
    /// The edge beyond which `margin` is not negative, if that is a straight line.
    fn of(margin: Dim, [query, key]: [Dim; 2], positions: &Positions) -> Option<Edge> {
        let (side, at) = match margin.divide_terms(key) {
            (Dim::ONE, rest) => (Side::End, -rest),
            (factor, rest) if factor == -Dim::ONE => (Side::First, rest + 1),
            _ => return None,
        };
        let (slope, offset) = at.divide_terms(query);
        let is_straight = positions.is_fixed(slope) && positions.is_fixed(offset);
        is_straight.then_some(Edge { side, slope, offset })
    }
}

impl<'a> Mask<'a> {
    pub fn of(graph: &'a Graph, bias: Value) -> Mask<'a> {
        let mut bounds = Bounds::new(graph);
        let shape = graph.shape(bias);
        let index = Vec::from_iter(shape.iter().map(|&size| bounds.positions.any(size)));
        let &[query, key] = index.last_chunk().expect("a bias has queries and keys");
        bounds.of(bias, &index);
        let comparisons = std::mem::take(&mut bounds.positions.undecided);

        let mut edges = Vec::new();
        let mut within = Vec::new();
        let mut greatest_hidden = f64::NEG_INFINITY;
        for margin in comparisons.into_iter().take(MAX_COMPARISONS).flat_map(|it| [it, -it - 1]) {
            let edge = Edge::of(margin, [query, key], &bounds.positions);
            let Some(edge) = edge.filter(|edge| !edges.contains(edge)) else { continue };
            bounds.assume_margins(vec![margin]);
            let (_, greatest) = bounds.of(bias, &index);
            if greatest <= -HIDING_GAP {
                edges.push(edge);
                within.push(-margin - 1);
                greatest_hidden = greatest_hidden.max(greatest);
            }
        }
        bounds.assume_margins(within);
        let (least_visible, _) = bounds.of(bias, &index);

        let on = |side: Side| {
            let edges = edges.iter().filter(move |edge| edge.side == side);
            edges.map(move |edge| edge.slope * query + edge.offset)
        };
        let is_below = |first: Dim, end: Dim| bounds.positions.proves(end - 1 - first);
        let keys = shape[shape.len() - 1];
        // With no keys at all, the result is zero whatever the ranges are.
        let is_never_empty = on(Side::End).all(|end| is_below(Dim::ZERO, end))
            && on(Side::First)
                .all(|first| on(Side::End).chain([keys]).all(|end| is_below(first, end)));
        let numbers = bounds.numbers();
        Mask {
            graph,
            bias,
            bounds,
            index,
            edges,
            is_never_empty,
            greatest_hidden,
            least_visible,
            numbers,
        }
    }

    /// Whether no key beyond the edges has any weight.
    pub fn has_exact_ranges(&self) -> bool {
        let is_outweighed = self.least_visible - self.greatest_hidden >= HIDING_GAP;
        self.is_never_empty && (self.greatest_hidden == f64::NEG_INFINITY || is_outweighed)
    }

    /// Whether a run can find ranges in the op's bias, at little cost, that are worth skipping.
    pub fn has_ranges_in_run(&self) -> bool {
        self.edges.iter().any(|edge| edge.slope != Dim::ZERO)
            && is_alike_in_all_heads(self.graph, self.bias)
    }

    /// The one number that a step to the bias is within the edges, if it is.
    pub fn where_visible(&self, value: Value) -> Option<f64> {
        *self.numbers.get(&value)?
    }

    /// Moves what it can of the bias into the ranges of the new `operands`. `given` are their ranges
    /// so far, in the old graph.
    pub fn move_to_ranges(
        mut self,
        rewriter: &mut Rewriter,
        operands: &mut AttentionOperands,
        given: Option<[Value; 2]>,
        is_guarded: bool,
    ) -> Result<()> {
        let adds_nothing = self.where_visible(self.bias) == Some(0.0);
        let is_narrower = given.is_none_or(|given| self.is_inside(given));
        if self.edges.is_empty() {
            operands.ranges.take_if(|_| is_narrower);
            operands.bias.take_if(|_| adds_nothing);
            return Ok(());
        }
        // An empty range gives zeros, as a guard does in place of the NaNs of such a row.
        let may_be_empty = is_guarded && self.greatest_hidden == f64::NEG_INFINITY;
        if is_narrower && (self.has_exact_ranges() || may_be_empty) {
            operands.ranges = Some(self.ranges(&mut rewriter.builder)?);
            operands.bias = match adds_nothing {
                true => None,
                false => Some(self.within_edges(rewriter, self.bias, &mut HashMap::new())?),
            };
        } else if given.is_none() && self.has_ranges_in_run() {
            let bias = rewriter.values(&[self.bias])[0];
            operands.ranges = Some(ranges_in_run(&mut rewriter.builder, bias)?);
        }
        Ok(())
    }

    /// Whether other ranges hold every key that is within the edges.
    fn is_inside(&mut self, [first, end]: [Value; 2]) -> bool {
        let key = self.index[KEYS];
        let first = self.loosely(first, ReduceOp::Min);
        let end = self.loosely(end, ReduceOp::Max);
        let mut at_most =
            |lesser, greater| self.bounds.positions.at_most(lesser, greater) == Some(true);
        first.zip(end).is_some_and(|(first, end)| at_most(first, key) && at_most(key + 1, end))
    }

    /// One bound of the query's range. If that is the `extreme` of something over all keys, as when
    /// an importer finds ranges in a mask, this is what the key at hand puts forward.
    fn loosely(&mut self, mut bound: Value, extreme: ReduceOp) -> Option<Dim> {
        let graph = self.graph;
        let mut index = vec![self.index[BATCH], self.index[QUERIES]];
        while let Some(node) = graph.producer(bound) {
            if node.op == (Op::Reduce { op: extreme, axes: vec![HEADS, KEYS] }) {
                let [_, Dim::ONE, _, keys] = *graph.shape(node.operands[0]) else { return None };
                index[KEYS] = self.index[KEYS];
                let has_key = keys == graph.shape(self.bias)[KEYS];
                return self.bounds.exactly(node.operands[0], &index).filter(|_| has_key);
            }
            let Some(inner) = self.bounds.positions.in_operand(graph, node, &index) else { break };
            index = inner;
            bound = node.operands[0];
        }
        self.bounds.exactly(bound, &index)
    }

    fn ranges(&self, b: &mut Builder) -> Result<[Value; 2]> {
        let &[batch, _, queries, keys] = self.graph.shape(self.bias) else {
            unreachable!("the bias of the op has four axes")
        };
        let query = b.iota(&[Dim::ONE, queries], 1)?;
        let on = |side: Side| {
            let edges = self.edges.iter().filter(move |edge| edge.side == side);
            edges.map(move |edge| of(query) * edge.slope + edge.offset)
        };
        let first = on(Side::First).reduce(Formula::max).unwrap_or(of(Dim::ZERO));
        let end = on(Side::End).reduce(Formula::min).unwrap_or(of(keys));
        let first = first.cast(DType::I64).build(b)?;
        let end = end.cast(DType::I64).build(b)?;
        Ok([b.broadcast(first, &[batch, queries])?, b.broadcast(end, &[batch, queries])?])
    }

    /// Builds a step to the bias again, with a constant for whatever is one within the edges.
    fn within_edges(
        &self,
        rewriter: &mut Rewriter,
        value: Value,
        built: &mut HashMap<Value, Value>,
    ) -> Result<Value> {
        let ty = self.graph.ty(value);
        let as_it_is = rewriter.values(&[value])[0];
        let Some(&number) = self.numbers.get(&value).filter(|_| !ty.dtype.is_integer()) else {
            return Ok(as_it_is);
        };
        if let Some(&new) = built.get(&value) {
            return Ok(new);
        }
        let is_followed = |op: &Op| match op.class() {
            OpClass::View => !matches!(op, Op::Unfold { .. }),
            class => class == OpClass::Elementwise,
        };
        let new = match (number, self.graph.producer(value)) {
            (Some(number), _) => rewriter.builder.full(ty, number)?,
            (None, Some(node)) if is_followed(&node.op) => {
                let operands = node.operands.iter().map(|&x| self.within_edges(rewriter, x, built));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                rewriter.builder.apply(node.op.clone(), &operands)?
            }
            _ => as_it_is,
        };
        built.insert(value, new);
        Ok(new)
    }
}

/// For each query, the keys from the first to the last whose bias is not far below the greatest. A
/// query whose keys are all masked alike sees them all, as it does in the model.
fn ranges_in_run(b: &mut Builder, bias: Value) -> Result<[Value; 2]> {
    let bias = b.slice(bias, HEADS, Span::new(0, 1))?;
    let greatest = b.reduce(ReduceOp::Max, bias, &[KEYS])?;
    let is_seen = (!of(bias).less(of(greatest) - HIDING_GAP)).build(b)?;
    b.enclosing_ranges(is_seen)
}

/// Whether a bias is elementwise work on values that have one head.
fn is_alike_in_all_heads(graph: &Graph, bias: Value) -> bool {
    let mut pending = vec![bias];
    let mut seen = HashSet::new();
    while let Some(value) = pending.pop() {
        match graph.producer(value) {
            _ if graph.shape(value)[HEADS] == Dim::ONE || !seen.insert(value) => {}
            Some(node)
                if matches!(node.op, Op::Broadcast(_))
                    || node.op.class() == OpClass::Elementwise =>
            {
                pending.extend(&node.operands);
            }
            _ => return false,
        }
    }
    graph.shape(bias)[HEADS].range().0 > 0
}
