//! Keeps the values between quantised layers in bytes.
//!
//! Rounding never changes the order of two numbers. So it gives the same codes before or after an op
//! that only moves or picks elements: a view, a pad, a concat, or the maximum of a pool. This pass
//! takes each `Quantize` back through those, until it meets a `Dequantize`, which it mostly cancels,
//! or a product, which can take it as its last step.
//!
//! ```text
//! quantize(max(unfold(pad(dequantize(codes)))))   becomes   max(unfold(pad(codes)))
//! ```

use pdc_ir::{
    BinaryOp, Builder, DType, Graph, Node, Op, OpClass, ReduceOp, Result, Rewriter, Tensor, Value,
};

use super::codes::{Bound, ByteFunction, Coding, as_clamp, splat, with_sign_of};
use crate::rebuild::{any_op, rebuild};

/// The longest chain of ops that a `Quantize` goes back through. It bounds both the recursion, and
/// the copies of ops that other nodes read too.
const MAX_DISTANCE: usize = 12;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    if !any_op(graph, &|op| matches!(op, Op::Quantize(_))) {
        return Ok(graph.clone());
    }
    let sources = sources(graph);
    rebuild(graph, run, |rewriter, node, _| {
        let coding = Coding::of(graph, node).filter(|_| matches!(node.op, Op::Quantize(_)));
        let x = node.operands.first().map(|x| sources[x.index()]);
        let Some((coding, Source::Codes | Source::Moved(_))) = coding.zip(x) else {
            return Ok(None);
        };
        let mut mover = Mover { rewriter, sources: &sources, quantize: node, coding };
        let codes = mover.codes(node.operands[0])?;
        with_sign_of(&mut rewriter.builder, codes, coding.dtype).map(Some)
    })
}

/// Where a float value comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Other,
    /// It is dequantised.
    Codes,
    /// Sums and products of dequantised values and constants, which hold no NaN.
    Arithmetic,
    /// Those two kinds, through up to so many ops that move or pick elements.
    Moved(usize),
}

/// The operands that an op moves or picks elements of, if that is all it does.
fn moved_operands<'a>(graph: &Graph, node: &'a Node) -> Option<&'a [Value]> {
    match node.op {
        Op::Concat { .. } => Some(&node.operands),
        Op::Pad(_) if splat(graph, node.operands[1])?.to_f64().is_nan() => None,
        Op::Reduce { op: ReduceOp::Max | ReduceOp::Min, ref axes } => {
            // The maximum of nothing is an infinity, which need not round to the least byte.
            let is_filled = |&axis: &usize| graph.shape(node.operands[0])[axis].range().0 > 0;
            axes.iter().all(is_filled).then_some(&node.operands)
        }
        Op::Pad(_) | Op::Gather { .. } => Some(&node.operands[..1]),
        ref op => (op.class() == OpClass::View).then_some(&node.operands),
    }
}

fn sources(graph: &Graph) -> Vec<Source> {
    let uses = graph.use_counts();
    let mut sources = vec![Source::Other; graph.value_count()];
    let mut is_constant = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let &[result] = &node.results[..] else { continue };
        let of = |value: &Value| sources[value.index()];
        let is_weight = |value: &Value| is_constant[value.index()];
        let distance = |value: &Value| match of(value) {
            Source::Codes => Some(0),
            // Another reader would have the floats computed as well.
            Source::Arithmetic => (uses[value.index()] == 1).then_some(0),
            Source::Moved(distance) => (uses[value.index()] == 1).then_some(distance),
            Source::Other => None,
        };
        let is_arithmetic = node.op.is_product()
            || matches!(node.op, Op::Binary(BinaryOp::Add | BinaryOp::Min | BinaryOp::Max));
        let reads_weights = matches!(node.op, Op::Dequantize(_) | Op::Unpack { .. })
            || node.op.class() == OpClass::View;
        let stays_constant = match node.op {
            Op::Constant(ref tensor) => is_finite(tensor),
            _ => reads_weights && node.operands.iter().all(is_weight),
        };
        let bound = Bound::of(graph, node);
        let moved = bound.as_ref().map(|bound| std::slice::from_ref(&bound.value));
        let moved = moved.filter(|bounded| of(&bounded[0]) != Source::Arithmetic);
        let longest = moved.or_else(|| moved_operands(graph, node)).and_then(|operands| {
            operands.iter().try_fold(0, |longest, operand| Some(distance(operand)?.max(longest)))
        });
        sources[result.index()] = match longest {
            _ if stays_constant => Source::Other,
            Some(distance) if distance < MAX_DISTANCE => Source::Moved(distance + 1),
            _ if matches!(node.op, Op::Dequantize(_)) && Coding::of(graph, node).is_some() => {
                Source::Codes
            }
            _ if is_arithmetic
                && node.operands.iter().all(|it| of(it) != Source::Other || is_weight(it)) =>
            {
                Source::Arithmetic
            }
            _ => Source::Other,
        };
        is_constant[result.index()] = stays_constant;
    }
    sources
}

fn is_finite(tensor: &Tensor) -> bool {
    !tensor.dtype().is_float() || tensor.scalars().all(|number| number.to_f64().is_finite())
}

/// Takes one `Quantize` back.
struct Mover<'a, 'b> {
    rewriter: &'a mut Rewriter<'b>,
    sources: &'a [Source],
    quantize: &'a Node,
    coding: Coding,
}

impl Mover<'_, '_> {
    /// Builds the unsigned codes of an old value.
    fn codes(&mut self, value: Value) -> Result<Value> {
        let graph = self.rewriter.source;
        let node = graph.producer(value).expect("a value with a source has a producer");
        if !matches!(self.sources[value.index()], Source::Moved(_)) {
            return self.at_source(node);
        }
        if let Some(Bound { op, value, limit }) = Bound::of(graph, node) {
            let codes = self.codes(value)?;
            let limit = self.code_of(limit);
            return self.rewriter.builder.binary(op, codes, limit);
        }
        let mut operands = self.rewriter.values(&node.operands);
        let moved = moved_operands(graph, node).expect("the node moves its operands");
        for (new, &old) in operands.iter_mut().zip(moved) {
            *new = self.codes(old)?;
        }
        if let Op::Pad(_) = node.op {
            let fill = splat(graph, node.operands[1]).expect("the fill is known");
            operands[1] = self.code_of(fill.to_f64() as f32);
        }
        self.rewriter.builder.set_origin(node.origin.clone());
        self.rewriter.builder.apply(node.op.clone(), &operands)
    }

    fn code_of(&mut self, number: f32) -> Value {
        self.rewriter.builder.scalar(DType::U8, i64::from(self.coding.quantize(number)))
    }

    /// Quantises the result of a node, unless that just gives back the codes that it read.
    fn at_source(&mut self, node: &Node) -> Result<Value> {
        let mut operands = self.rewriter.values(&self.quantize.operands);
        operands[0] = self.rewriter.values(&node.results)[0];
        let b = &mut self.rewriter.builder;
        b.set_origin(self.quantize.origin.clone());
        let codes = b.apply(self.quantize.op.clone(), &operands)?;
        let codes = unchanged_source(b, codes).unwrap_or(codes);
        with_sign_of(b, codes, DType::U8)
    }
}

/// The codes that these were dequantised from, if they stand for the same in unsigned terms.
fn unchanged_source(b: &Builder, codes: Value) -> Option<Value> {
    let function = ByteFunction::find(b.graph(), codes, |_| true)?;
    (as_clamp(&function.table(b.graph())?)? == [0, 255]).then_some(function.source)
}
