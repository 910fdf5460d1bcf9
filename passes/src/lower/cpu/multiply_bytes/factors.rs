//! Finds the bytes behind the operands of a product.
//!
//! They come in two spellings. A float operand is a `Dequantize`, and an integer one is bytes less
//! their zero point in `i16`, as `MatMulInteger` gives it. Either may be seen through views.

use pdc_ir::{
    BinaryOp, DType, Dim, Granularity, Graph, Node, Op, OpClass, Result, Rewriter, Tensor, Value,
    inverse_permutation,
};

use crate::canonical::fold_constants::evaluate;
use crate::lower::cpu::codes::{is_between_bytes, splat, with_sign_of, without_views};

/// Why a product does not run in integers, unless none of its operands is quantised.
pub(super) type Reason = Option<&'static str>;

/// The most that a byte can differ from its zero point.
const SPAN: i64 = 255;

pub(super) struct Factors<'a> {
    pub left: Bytes<'a>,
    pub right: Weights<'a>,
    /// The scale of the left operand and that of the right, if they are floats. The right one is a
    /// scalar, or has an element for each column.
    pub scales: Option<[Value; 2]>,
    /// The greatest magnitude that a sum can have.
    pub greatest_sum: i64,
}

/// An operand that is `views(codes) - zero`.
pub(super) struct Bytes<'a> {
    pub codes: Value,
    /// It has one element, or one for each position on the last axis.
    pub zero: Zero,
    /// From the product back to the codes.
    pub views: Vec<&'a Node>,
    scale: Option<Value>,
    /// Whether the scale and the zero point are vectors.
    is_by_column: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Zero {
    Known(i64),
    /// Of the type of the codes.
    Value(Value),
}

pub(super) enum Weights<'a> {
    /// The elements of a matrix or a filter, less their zero points. Each column fits in a byte once
    /// it is shifted.
    Constant(Vec<i16>),
    Variable(Bytes<'a>),
}

impl<'a> Factors<'a> {
    pub fn of(graph: &'a Graph, node: &'a Node) -> Result<Factors<'a>, Reason> {
        let &[x, weights] = &node.operands[..] else { return Err(None) };
        let dtype = graph.ty(x).dtype;
        if !matches!(dtype, DType::F32 | DType::I16 | DType::I8 | DType::U8) {
            return Err(None);
        }
        let is_quantised = |value| {
            let source = graph.producer(without_views(graph, value));
            source.is_some_and(|node| matches!(node.op, Op::Dequantize(_)))
        };
        let left = Bytes::of(graph, x).map_err(|reason| {
            reason.or(is_quantised(weights).then_some("its input is not quantised"))
        })?;
        if left.is_by_column {
            return Err(Some("its input has more than one scale or zero point"));
        }
        let shape = graph.shape(weights);
        let is_batched = node.op == Op::MatMul && shape.len() > 2;
        let (&columns, rows) = shape.split_last().expect("weights have columns");
        let depth: Dim = rows[if is_batched { rows.len() - 1 } else { 0 }..].iter().product();

        let constant = graph.constant(weights).filter(|_| dtype.is_integer() && !is_batched);
        let (right, right_scale) = match constant.and_then(centred_as_they_are) {
            Some(centred) => (Weights::Constant(centred), None),
            None => {
                let bytes = Bytes::of(graph, weights)
                    .map_err(|reason| reason.or(Some("its weights are not quantised")))?;
                let scale = bytes.scale;
                match bytes.centred(graph).filter(|centred| !is_batched && !centred.is_empty()) {
                    Some(centred) => (Weights::Constant(centred), scale),
                    None => (Weights::Variable(bytes), scale),
                }
            }
        };
        let scales = left.scale.zip(right_scale).map(<[Value; 2]>::from);
        let greatest_sum = match &right {
            Weights::Constant(centred) => SPAN * greatest_norm(centred, columns),
            Weights::Variable(_) => depth.range().1.saturating_mul(SPAN * SPAN),
        };
        // An integer product wraps by definition, but a float one must not begin to.
        if scales.is_some() && greatest_sum > i32::MAX.into() {
            return Err(Some("its sums could overflow 32 bits"));
        }
        if scales.is_some() && columns.as_size().is_none() {
            return Err(Some("its number of columns is not fixed"));
        }
        Ok(Factors { left, right, scales, greatest_sum })
    }
}

/// The greatest sum of a column's magnitudes.
fn greatest_norm(centred: &[i16], columns: Dim) -> i64 {
    let mut norms = vec![0_i64; columns.as_size().expect("a constant has fixed sizes")];
    for row in centred.chunks(norms.len()) {
        norms.iter_mut().zip(row).for_each(|(norm, weight)| *norm += i64::from(weight.abs()));
    }
    norms.into_iter().max().unwrap_or(0)
}

fn widened(integers: &Tensor) -> Option<Vec<i16>> {
    let bytes = integers.bytes();
    Some(match integers.dtype() {
        DType::U8 => bytes.iter().map(|&byte| byte.into()).collect(),
        DType::I8 => bytes.iter().map(|&byte| (byte as i8).into()).collect(),
        DType::I16 => bytes.as_chunks().0.iter().map(|&pair| i16::from_le_bytes(pair)).collect(),
        _ => return None,
    })
}

/// The least and the greatest of each column, with zero counted among them.
pub(super) fn column_ranges(centred: &[i16], columns: usize) -> Vec<(i16, i16)> {
    let mut least = vec![0_i16; columns];
    let mut greatest = vec![0_i16; columns];
    for row in centred.chunks(columns) {
        least.iter_mut().zip(row).for_each(|(least, &weight)| *least = weight.min(*least));
        greatest.iter_mut().zip(row).for_each(|(most, &weight)| *most = weight.max(*most));
    }
    least.into_iter().zip(greatest).collect()
}

/// Integer weights whose zero points have been subtracted already, if they can have been bytes.
pub(super) fn centred_as_they_are(weights: &Tensor) -> Option<Vec<i16>> {
    let centred = widened(weights).filter(|centred| !centred.is_empty())?;
    let ranges = column_ranges(&centred, *weights.shape().last()?);
    let fits = |&(least, greatest): &(i16, i16)| i64::from(greatest) - i64::from(least) <= SPAN;
    ranges.iter().all(fits).then_some(centred)
}

impl<'a> Bytes<'a> {
    fn of(graph: &'a Graph, operand: Value) -> Result<Bytes<'a>, Reason> {
        let mut views = Vec::new();
        let mut value = operand;
        let pads_with_zeros = |node: &Node| {
            matches!(node.op, Op::Pad(_))
                && splat(graph, node.operands[1]).is_some_and(|fill| fill.to_f64() == 0.0)
        };
        let is_view = |node: &&Node| node.op.class() == OpClass::View || pads_with_zeros(node);
        while let Some(view) = graph.producer(value).filter(is_view) {
            views.push(view);
            value = view.operands[0];
        }
        let mut bytes =
            Bytes { codes: value, zero: Zero::Known(0), views, scale: None, is_by_column: false };
        if let Some(codes) = bytes_in(graph, value) {
            return Ok(Bytes { codes, ..bytes });
        }
        let node = graph.producer(value).ok_or(None)?;
        match node.op {
            Op::Dequantize(form) => {
                if !is_between_bytes(graph, node) {
                    return Err(Some("an operand's codes are not integers of 8 bits or fewer"));
                }
                bytes.is_by_column = match form.granularity {
                    Granularity::Tensor => false,
                    Granularity::Axis(axis) if ends_last(graph, &bytes.views, value, axis) => true,
                    _ => return Err(Some("an operand has scales for its rows, or for blocks")),
                };
                bytes.codes = node.operands[0];
                bytes.scale = Some(node.operands[1]);
                bytes.zero = Zero::Value(node.operands[2]);
            }
            Op::Binary(BinaryOp::Sub) if graph.ty(value).dtype == DType::I16 => {
                bytes.codes = bytes_in(graph, node.operands[0]).ok_or(None)?;
                let zero = single_byte(graph, node.operands[1], graph.ty(bytes.codes).dtype);
                bytes.zero = zero.ok_or(Some("a zero point varies, so it multiplies 16 bits"))?;
            }
            _ => return Err(None),
        }
        Ok(bytes)
    }

    /// The operand's elements, if they are constant.
    fn centred(&self, graph: &Graph) -> Option<Vec<i16>> {
        let mut codes = graph.constant_codes(self.codes)?;
        for view in self.views.iter().rev() {
            // These others would make a larger constant.
            let keeps_size = matches!(view.op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_));
            codes = evaluate(Some(&view.op).filter(|_| keeps_size)?, &[codes]).ok()?;
        }
        let zeros = match self.zero {
            Zero::Known(zero) => vec![zero as i16],
            Zero::Value(zero) => match splat(graph, zero) {
                Some(zero) => vec![zero.to_i128() as i16],
                None => widened(&graph.constant_codes(zero)?)?,
            },
        };
        let mut centred = widened(&codes)?;
        if zeros.iter().any(|&zero| zero != 0) {
            centred.iter_mut().zip(zeros.iter().cycle()).for_each(|(weight, zero)| *weight -= zero);
        }
        Some(centred)
    }

    /// The operand as `u8`, and its zero point as a scalar or a vector of the same.
    pub fn build(&self, rewriter: &mut Rewriter) -> Result<(Value, Value)> {
        let codes = rewriter.values(&[self.codes])[0];
        let zero = match self.zero {
            Zero::Known(zero) => rewriter.builder.scalar_like(codes, zero),
            Zero::Value(zero) => rewriter.values(&[zero])[0],
        };
        let b = &mut rewriter.builder;
        let zero = if self.is_by_column { zero } else { b.reshape(zero, &[])? };
        let zero = with_sign_of(b, zero, DType::U8)?;
        let mut codes = with_sign_of(b, codes, DType::U8)?;
        for view in self.views.iter().rev() {
            codes = b.apply(view.op.clone(), &[codes, zero][..view.operands.len()])?;
        }
        Ok((codes, zero))
    }
}

/// Whether an axis of a value is the last one once it has gone through some views.
fn ends_last(graph: &Graph, views: &[&Node], value: Value, mut axis: usize) -> bool {
    let mut shape = graph.shape(value);
    for view in views.iter().rev() {
        let next = graph.shape(view.results[0]);
        let moved = match &view.op {
            Op::Transpose(permutation) => Some(inverse_permutation(permutation)[axis]),
            Op::Reshape(_) => {
                let after = |shape: &[Dim], axis: usize| shape[axis + 1..].iter().product::<Dim>();
                let is_same =
                    |&to: &usize| next[to] == shape[axis] && after(next, to) == after(shape, axis);
                (0..next.len()).rev().find(is_same)
            }
            Op::Broadcast(_) => (next[axis] == shape[axis]).then_some(axis),
            _ => None,
        };
        let Some(moved) = moved else { return false };
        axis = moved;
        shape = next;
    }
    axis + 1 == shape.len()
}

/// The bytes that a value is, or is widened from.
fn bytes_in(graph: &Graph, x: Value) -> Option<Value> {
    let cast = graph.producer(x).filter(|node| node.op == Op::Cast(DType::I16));
    let narrow = cast.map_or(x, |cast| cast.operands[0]);
    matches!(graph.ty(narrow).dtype, DType::U8 | DType::I8).then_some(narrow)
}

/// The one byte of type `dtype` that every element of `x` is known to equal.
fn single_byte(graph: &Graph, x: Value, dtype: DType) -> Option<Zero> {
    if let Some(number) = splat(graph, x) {
        return (number.cast(dtype) == number).then(|| Zero::Known(number.to_i128() as i64));
    }
    let is_single =
        |&byte: &Value| graph.ty(byte).dtype == dtype && graph.ty(byte).count() == Dim::ONE;
    bytes_in(graph, without_views(graph, x)).filter(is_single).map(Zero::Value)
}
