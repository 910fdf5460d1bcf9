//! Finding the nodes that mix the examples of a ragged batch.
//!
//! No layout describes uneven sequences, so an axis runs along the batch if its size counts rows or
//! sequences. The sequence operators move along such an axis only by places that come from the
//! offsets. So each value gets a [`Kind`], and any other move is refused. Whether such a place is the
//! right one depends on the data, so the trainer's trials find that out.

mod control;
mod kind;

use std::collections::HashMap;

use pdc_ir::{BinaryOp, DType, Dim, Graph, Node, Op, Program, ReduceOp, Span, Value};

use super::elements::Cause;
use super::examples::{Sizes, Symbols, mentions, reduced_axes};
use crate::step::graphs::{behind, number, operands_of};
use kind::Kind;

/// A value's kind, or the node that has mixed it. That is an error only if an output depends on it.
type Found<'a> = Result<Kind, (&'a Node, Cause)>;

/// `batch` has the positions of the inputs that the workers divide.
pub(super) fn refuse_mixing(
    program: &Program,
    batch: &[usize],
    sizes: &Sizes,
) -> pdc_ir::Result<()> {
    if !sizes.is_ragged {
        return Ok(());
    }
    let mut inputs = vec![Ok(Kind::Fixed); program.graph().inputs().len()];
    for &position in batch {
        inputs[position] = Ok(Kind::Data);
    }
    for &position in program.input_levels().iter().flatten() {
        inputs[position] = Ok(Kind::Position);
    }
    let mut walk = Walk { sizes, rows: sizes.counts.clone(), cuts: Symbols::new() };
    let mixed = walk.follow(program.graph(), &inputs, false).into_iter().find_map(Result::err);
    mixed.map_or(Ok(()), |(node, cause)| Err(cause.at(node)))
}

/// The number that fills a value, as a constant or as a size that is one.
fn constant(graph: &Graph, value: Value) -> Option<f64> {
    match &graph.producer(behind(graph, value))?.op {
        Op::Dims { dims, .. } if dims.len() == 1 => dims[0].as_constant().map(|it| it as f64),
        _ => number(graph, value),
    }
}

struct Walk<'s> {
    sizes: &'s Sizes,
    /// The sizes that count rows or sequences.
    rows: Symbols,
    /// Those that the run reads from positions, such as the number of an RNN's living sequences.
    cuts: Symbols,
}

impl Walk<'_> {
    fn is_rows(&self, size: Dim) -> bool {
        mentions(&[size], &self.rows)
    }

    /// What is found of a graph's outputs.
    fn follow<'a>(
        &mut self,
        graph: &'a Graph,
        inputs: &[Found<'a>],
        is_nested: bool,
    ) -> Vec<Found<'a>> {
        let mut found: HashMap<Value, Found<'a>> =
            graph.inputs().iter().copied().zip(inputs.iter().copied()).collect();
        for node in graph.nodes() {
            let operands = Vec::from_iter(node.operands.iter().map(|it| found[it]));
            let results = match &node.op {
                Op::If { .. } | Op::While(_) => self.control(graph, node, &operands),
                Op::Bind(symbols) => {
                    let names = || symbols.iter().map(|it| it.name());
                    let kind = operands[0].unwrap_or(Kind::Count);
                    self.rows.extend(names().filter(|_| kind >= Kind::Count));
                    self.cuts.extend(names().filter(|_| kind >= Kind::Position));
                    continue;
                }
                _ if node.results.is_empty() => continue,
                _ => vec![self.result(graph, node, &operands, is_nested); node.results.len()],
            };
            found.extend(node.results.iter().copied().zip(results));
        }
        graph.outputs().iter().map(|it| found[it]).collect()
    }

    fn result<'a>(
        &self,
        graph: &Graph,
        node: &'a Node,
        operands: &[Found<'a>],
        is_nested: bool,
    ) -> Found<'a> {
        // CTC compares each class with the one before it, and masks the first of each sequence.
        if let (Op::Binary(BinaryOp::And), [Ok(Kind::Length), Err((source, Cause::Indexes))]) =
            (&node.op, operands)
            && !graph.ty(node.results[0]).dtype.is_integer()
            && matches!(source.op, Op::Gather { .. })
        {
            return Ok(Kind::Length);
        }
        let kinds = operands.iter().copied().collect::<Result<Vec<Kind>, _>>()?;
        let kind = self.kind(graph, node, &kinds, is_nested).map_err(|cause| (node, cause))?;
        let ty = graph.ty(node.results[0]);
        let is_paired = |at: usize| ty.shape[..at].contains(&ty.shape[at]);
        match ty.dtype {
            // Random bits are hashes of positions, and each worker is meant to draw its own.
            DType::U64 => Ok(kind.min(Kind::Data)),
            dtype if !dtype.is_float() => Ok(kind),
            _ if kind > Kind::Count => Err((node, Cause::Numbers)),
            _ if (0..ty.rank()).any(|at| is_paired(at) && self.is_rows(ty.shape[at])) => {
                Err((node, Cause::Moves))
            }
            // A count that has become a float is the whole batch's.
            _ => Ok(kind.min(Kind::Data)),
        }
    }

    fn kind(
        &self,
        graph: &Graph,
        node: &Node,
        kinds: &[Kind],
        is_nested: bool,
    ) -> Result<Kind, Cause> {
        let from = node.operands.first().map_or(&[][..], |&it| graph.shape(it));
        let is_float = graph.ty(node.results[0]).dtype.is_float();
        let is_along = |axis: usize| self.is_rows(from[axis]);
        let reduces = reduced_axes(&node.op).iter().any(|&axis| is_along(axis));
        let is_lengths = from.len() == 1 && kinds == [Kind::Length];
        match node.op {
            Op::Dims { ref dims, .. } if mentions(dims, &self.rows) => Ok(Kind::Count),
            Op::Iota { ref shape, axis } if self.is_rows(shape[axis]) => {
                // With one more than there are rows, they are the offsets of single rows.
                let are_offsets = (shape[axis] - 1).as_symbol().is_some();
                Ok(if are_offsets { Kind::Position } else { Kind::Number })
            }
            // A remainder of a sum is a roll. Any other finds a coordinate, as in `x[mask]`.
            Op::Binary(BinaryOp::Rem) if kinds == [Kind::Position, Kind::Count] => {
                let is_shifted = [BinaryOp::Add, BinaryOp::Sub]
                    .into_iter()
                    .any(|op| operands_of(graph, node.operands[0], &Op::Binary(op)).is_some());
                Ok(if is_shifted { Kind::Stray } else { Kind::Position })
            }
            Op::Slice(ref spans) => {
                let mut axes = spans.iter().zip(from);
                axes.try_fold(kinds[0], |kind, (&span, &size)| self.sliced(kind, span, size))
            }
            Op::Gather { axis } => self.gathered(kinds[0], kinds[1], is_along(axis)),
            Op::Scatter { axis, combine } => match kinds[1] {
                index if is_along(axis) && !index.stays_in_example() => Err(Cause::Indexes),
                Kind::Number | Kind::Stray if !is_along(axis) => Err(Cause::Numbers),
                Kind::Fixed => Ok(Kind::last(kinds)),
                // A histogram, whose running sums are positions.
                _ if !is_float && combine == Some(ReduceOp::Sum) && kinds[2] == Kind::Fixed => {
                    Ok(Kind::Position)
                }
                _ => Ok(kinds[0].max(kinds[2]).moved()),
            },
            Op::SegmentReduce(_) | Op::SegmentAttention { .. } => Ok(kinds[0].moved()),
            Op::Scan { op: ReduceOp::Sum, .. }
                if !reduces && matches!(kinds, [Kind::Count | Kind::Packed]) =>
            {
                Ok(Kind::Packed)
            }
            Op::Scan { op: ReduceOp::Sum, .. } if !is_float && (reduces || is_lengths) => {
                Ok(Kind::Position)
            }
            Op::ArgSort { .. } if is_lengths => Ok(Kind::Position),
            Op::ArgSort { axis, .. } if is_along(axis) => {
                Ok(if kinds[0] >= Kind::Position { Kind::Position } else { Kind::Order })
            }
            Op::Reduce { .. } if reduces && is_float && is_nested => Err(Cause::Nested),
            Op::MatMul if is_nested && is_along(from.len() - 1) => Err(Cause::Nested),
            Op::Reduce { op: ReduceOp::Sum, .. } if reduces => Ok(kinds[0].max(Kind::Count)),
            // The longest length, from a table that holds positions too.
            Op::Reduce { op: ReduceOp::Max, .. } if reduces && kinds[0] >= Kind::Position => {
                Ok(Kind::Length)
            }
            Op::Reduce { .. } if kinds[0] != Kind::Number => Ok(kinds[0]),
            Op::Pad(ref amounts)
                if kinds[0] < Kind::Position
                    && (0..from.len()).any(|at| amounts[at].0 != Dim::ZERO && is_along(at)) =>
            {
                Err(Cause::Moves)
            }
            Op::Unfold { axis, .. } if is_along(axis) => Err(Cause::Moves),
            Op::Conv(_) if (1..from.len()).any(is_along) => Err(Cause::Moves),
            Op::Attention(_) if self.is_rows(graph.shape(node.operands[1])[1]) => Err(Cause::Moves),
            _ if reduces => Err(Cause::Moves),
            _ if is_float => Ok(Kind::last(kinds)),
            _ => {
                let constant = node.operands.iter().find_map(|&it| constant(graph, it));
                Ok(Kind::of(&node.op, kinds, constant))
            }
        }
    }

    /// The kind of a span of an axis of this `size`.
    fn sliced(&self, kind: Kind, span: Span, size: Dim) -> Result<Kind, Cause> {
        let is_run = span.step == Dim::ONE;
        let is_whole = span.start == Dim::ZERO
            && self.sizes.canonical(span.size) == self.sizes.canonical(size);
        let bounds = [span.start, span.size];
        if (is_run && is_whole) || !(self.is_rows(size) || mentions(&bounds, &self.rows)) {
            return Ok(kind);
        }
        let mut cuts = Symbols::new();
        for bound in bounds {
            bound.for_each_symbol(&mut |it| cuts.extend(self.cuts.get(it.name())));
        }
        size.for_each_symbol(&mut |it| {
            cuts.remove(it.name());
        });
        match kind {
            _ if is_run && kind >= Kind::Position => Ok(kind.moved()),
            _ if is_run && !cuts.is_empty() => Ok(kind),
            Kind::Fixed if self.is_rows(size) => Ok(kind),
            _ => Err(Cause::Moves),
        }
    }

    /// The kind of what an index picks, on an axis that `is_along` the batch or not.
    fn gathered(&self, x: Kind, index: Kind, is_along: bool) -> Result<Kind, Cause> {
        if is_along {
            // A beam search sorts all candidates, and then sorts them back to their sequences.
            let sorts_positions = index == Kind::Order && x >= Kind::Position;
            let is_sound = index.stays_in_example() || sorts_positions || x == Kind::Fixed;
            return is_sound.then(|| x.moved()).ok_or(Cause::Indexes);
        }
        // A fixed number of sequences looks like any other size.
        let may_be_batch = x != Kind::Fixed || self.sizes.fixed.is_some();
        match index {
            Kind::Fixed | Kind::Data | Kind::Length => Ok(x.max(index)),
            _ if index >= Kind::Position && may_be_batch => Ok(x.moved()),
            _ => Err(Cause::Numbers),
        }
    }
}
