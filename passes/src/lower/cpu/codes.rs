//! Reads the quantising of activations: one scale and one zero point, and a byte for each element.
//!
//! Tile kernels take and give `u8`. A signed code is its `u8` less 128, which is the same byte with
//! its top bit flipped, so the passes describe both in unsigned terms.

use std::collections::HashMap;

use pdc_ir::{
    BinaryOp, Builder, ByteRounding, DType, Granularity, Graph, Node, Op, OpClass, Quantization,
    Result, Scalar, Tensor, Value, evaluate,
};

/// The most ops in a function that is tabulated, which keeps the search for one short.
const MAX_TABULATED_OPS: usize = 48;

/// The one number that fills a value, if it is a constant or a view of one.
pub(super) fn splat(graph: &Graph, value: Value) -> Option<Scalar> {
    let tensor = graph.constant(without_views(graph, value))?;
    (tensor.count() == 1).then(|| tensor.get(0))
}

pub(super) fn without_views(graph: &Graph, mut value: Value) -> Value {
    while let Some(view) = graph.producer(value).filter(|node| node.op.class() == OpClass::View) {
        value = view.operands[0];
    }
    value
}

/// What a byte of this type is less than the `u8` that stands for it.
pub(super) fn offset(dtype: DType) -> i32 {
    if dtype == DType::I8 { 128 } else { 0 }
}

/// The bytes of the given type that stand for the same codes, once the zero point has moved too.
pub(super) fn with_sign_of(b: &mut Builder, bytes: Value, dtype: DType) -> Result<Value> {
    if b.dtype(bytes) == dtype {
        return Ok(bytes);
    }
    if let Some(original) = flipped_from(b.graph(), bytes) {
        return Ok(original);
    }
    let top_bit = b.scalar_like(bytes, 0x80);
    let flipped = b.binary(BinaryOp::Xor, bytes, top_bit)?;
    b.apply(Op::Bitcast(dtype), &[flipped])
}

/// The bytes that [`with_sign_of`] made these from.
fn flipped_from(graph: &Graph, bytes: Value) -> Option<Value> {
    let bitcast = graph.producer(bytes).filter(|node| matches!(node.op, Op::Bitcast(_)))?;
    let xor =
        graph.producer(bitcast.operands[0]).filter(|it| it.op == Op::Binary(BinaryOp::Xor))?;
    let is_top_bit = splat(graph, xor.operands[1])?.to_i128() & 0xff == 0x80;
    let changes_sign = offset(graph.ty(bytes).dtype) != offset(graph.ty(xor.results[0]).dtype);
    (is_top_bit && changes_sign).then_some(xor.operands[0])
}

/// Whether a node is a `Quantize` or a `Dequantize` between `f32` and integer codes in bytes.
pub(super) fn is_between_bytes(graph: &Graph, node: &Node) -> bool {
    let (Op::Quantize(form) | Op::Dequantize(form)) = node.op else { return false };
    form.code.range().is_some()
        && form.code.dtype().size() == 1
        && graph.ty(node.operands[1]).dtype == DType::F32
        && graph.ty(node.operands[2]).dtype == form.code.dtype()
}

/// The constant parameters of such a node, if it has one of each and its scale is an ordinary one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Coding {
    pub scale: f32,
    pub rounding: ByteRounding,
    /// The type of the codes in the graph.
    pub dtype: DType,
}

impl Coding {
    pub fn of(graph: &Graph, node: &Node) -> Option<Coding> {
        let (Op::Quantize(form) | Op::Dequantize(form)) = node.op else { return None };
        let Quantization { code, granularity: Granularity::Tensor } = form else { return None };
        let (least, greatest) = code.range().filter(|_| is_between_bytes(graph, node))?;
        let scale = splat(graph, node.operands[1])?.to_f64() as f32;
        let zero = splat(graph, node.operands[2])?.to_i128() as i32;
        let [zero, low, high] = [zero, least, greatest].map(|it| (it + offset(code.dtype())) as u8);
        // Every code must stand for a finite number.
        (scale.is_normal() && scale > 0.0 && (scale * 512.0).is_finite()).then_some(Coding {
            scale,
            rounding: ByteRounding { zero, low, high },
            dtype: code.dtype(),
        })
    }

    /// The unsigned code nearest to a number.
    pub fn quantize(self, number: f32) -> u8 {
        let ByteRounding { zero, low, high } = self.rounding;
        (((number / self.scale).round_ties_even() + f32::from(zero)) as u8).clamp(low, high)
    }
}

/// A `Min` or a `Max` of a value and a number that is not NaN.
pub(super) struct Bound {
    pub op: BinaryOp,
    pub value: Value,
    pub limit: f32,
}

impl Bound {
    pub fn of(graph: &Graph, node: &Node) -> Option<Bound> {
        let (Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max)), &[a, b]) =
            (&node.op, &node.operands[..])
        else {
            return None;
        };
        let with = |value, limit| Some((value, splat(graph, limit)?.to_f64() as f32));
        let (value, limit) = with(a, b).or_else(|| with(b, a))?;
        (!limit.is_nan()).then_some(Bound { op: *op, value, limit })
    }
}

/// A value that is an elementwise function of one other, which holds bytes.
pub(super) struct ByteFunction<'a> {
    pub source: Value,
    /// The nodes between them, each after those that it reads.
    pub nodes: Vec<&'a Node>,
}

impl<'a> ByteFunction<'a> {
    /// Looks back from a value for the first bytes that `is_source` accepts.
    pub fn find(
        graph: &'a Graph,
        value: Value,
        is_source: impl Fn(Value) -> bool,
    ) -> Option<ByteFunction<'a>> {
        let mut source = None;
        let mut nodes = vec![graph.producer(value).filter(|node| is_pointwise(&node.op))?];
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            next += 1;
            for &operand in &node.operands {
                if splat(graph, operand).is_some() || nodes.iter().any(|it| it.results == [operand])
                {
                    continue;
                }
                if matches!(graph.ty(operand).dtype, DType::U8 | DType::I8) && is_source(operand) {
                    if *source.get_or_insert(operand) != operand {
                        return None;
                    }
                    continue;
                }
                let producer = graph.producer(operand).filter(|node| is_pointwise(&node.op));
                nodes.push(producer.filter(|_| nodes.len() < MAX_TABULATED_OPS)?);
            }
        }
        nodes.sort_by_key(|node| node.results[0]);
        let source = source.filter(|&source| graph.shape(source) == graph.shape(value))?;
        Some(ByteFunction { source, nodes })
    }

    /// The unsigned code of its result for each of its source. The result must be bytes.
    pub fn table(&self, graph: &Graph) -> Option<Vec<u8>> {
        let dtype = graph.ty(self.source).dtype;
        let codes = Tensor::from_fn(dtype, &[256], |code| (code as i32 - offset(dtype)).into());
        let mut tables = HashMap::from([(self.source, codes)]);
        for node in &self.nodes {
            let operand = |(position, &value): (usize, &Value)| {
                let is_parameter = position > 0 && node.op.class() == OpClass::Composite;
                let shape: &[usize] = if is_parameter { &[] } else { &[256] };
                match splat(graph, value) {
                    Some(number) => Some(Tensor::from_fn(graph.ty(value).dtype, shape, |_| number)),
                    None => tables.get(&value).filter(|_| !is_parameter).cloned(),
                }
            };
            let operands: Option<Vec<_>> = node.operands.iter().enumerate().map(operand).collect();
            tables.insert(node.results[0], evaluate(&node.op, &operands?).ok()?);
        }
        let table = &tables[&self.nodes.last()?.results[0]];
        let unsigned = |code: Scalar| (code.to_i128() as i32 + offset(table.dtype())) as u8;
        Some(table.scalars().map(unsigned).collect())
    }
}

/// Whether each element of the result follows from those of the operands at the same position.
fn is_pointwise(op: &Op) -> bool {
    match op {
        Op::Quantize(form) | Op::Dequantize(form) => form.granularity == Granularity::Tensor,
        Op::Gelu { .. } => true,
        Op::WrapIndex(_) => false,
        _ => op.class() == OpClass::Elementwise,
    }
}

/// The least and the greatest byte that a table gives, if all that it does is keep to those.
pub(super) fn as_clamp(table: &[u8]) -> Option<[u8; 2]> {
    let low = table[0];
    let high = table[255].max(low);
    (0..=255)
        .zip(table)
        .all(|(code, &entry)| entry == u8::clamp(code, low, high))
        .then_some([low, high])
}
