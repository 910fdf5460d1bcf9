//! Stores weights in fewer bits. That changes results, so it is no pass, and runs only on request.
//!
//! A weight becomes `dequantize(codes, ..)`, as in a model that was quantised elsewhere, or for
//! `f16`, `cast(barrier(narrow))`. The barrier keeps the cast from folding.

mod rounding;

use std::collections::HashMap;

use pdc_ir::{
    Builder, Code, DType, Graph, Node, Op, Origin, Program, Quantization, Result, Rewriter, Tensor,
    Value,
};

use crate::canonical::{dce, fold_constants};
use rounding::{BLOCK, Channels, Rounded, Stored};

/// A smaller weight stays as it is: it would save next to nothing.
const FEW_ELEMENTS: usize = 4096;

/// So does one with fewer elements than this for each channel, whose scales would undo the saving.
const SHORT_CHANNEL: usize = 16;

/// How weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightFormat {
    /// Each is rounded to the nearest `f16`.
    F16,
    /// Each is a whole multiple, from -127 to 127, of its output channel's scale.
    Int8,
    /// Each is a whole multiple, from -8 to 7, of a scale that 32 share. A product may round its
    /// other operand to 8 bits. Convolutions and batches of matrices get [`Int8`](Self::Int8).
    Int4,
}

/// What became of one weight.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NarrowedWeight {
    /// The first source node that uses it.
    pub node: Origin,
    /// Its size as it was.
    pub bytes_before: usize,
    /// Its size now, with its scales.
    pub bytes_after: usize,
    /// The norm of its change as a share of its own norm, or `None` if it stays as it was because
    /// the format cannot hold one of its values.
    pub error: Option<f64>,
}

/// Stores the constant operands of products and convolutions, and tables of embeddings, in
/// `format`.
pub fn narrow_weights(
    program: &Program,
    format: WeightFormat,
) -> crate::Result<(Program, Vec<NarrowedWeight>)> {
    pdc_ir::verify(program).map_err(crate::Error::Model)?;
    let mut narrower = Narrower { format, rounded: HashMap::new(), report: Vec::new() };
    let mut narrow = || {
        // Exporters leave weights behind transposes, casts and the like.
        let folded = fold_constants::run(&dce::run(program.graph())?)?;
        let narrowed = Rewriter::run(&folded, &mut |b, node, operands| {
            Ok(narrower.rewrite(b, node, operands)?.map(|result| vec![result]))
        })?;
        program.with_graph(dce::run(&narrowed)?)
    };
    let program =
        narrow().map_err(|cause| crate::Error::Fault { pass: "narrow-weights", cause })?;
    Ok((program, narrower.report))
}

/// The `narrow` of a value that is `cast(barrier(narrow))`.
pub(crate) fn widened_from(graph: &Graph, value: Value) -> Option<Value> {
    let operand_of =
        |op, value| graph.producer(value).filter(|node| node.op == op).map(|node| node.operands[0]);
    operand_of(Op::Barrier, operand_of(Op::Cast(graph.ty(value).dtype), value)?)
}

struct Narrower {
    format: WeightFormat,
    /// So that a weight with several users is rounded and reported once.
    rounded: HashMap<(Tensor, Channels), Option<Rounded>>,
    report: Vec<NarrowedWeight>,
}

/// Which operand of an op is a weight, and how its channels lie.
fn weight_of(b: &Builder, op: &Op, operands: &[Value]) -> Option<(usize, Channels)> {
    let &[left, right] = operands else { return None };
    let shape_of = |value| b.graph().constant(value).map(Tensor::shape);
    match (op, shape_of(left), shape_of(right)) {
        (Op::MatMul, _, Some(&[.., length, across])) => Some((1, Channels { length, across })),
        (Op::MatMul | Op::Gather { axis: 0 }, Some(&[_, length]), _) => {
            Some((0, Channels { length, across: 1 }))
        }
        (Op::Conv(conv), _, Some([rows @ .., across])) => {
            let is_depthwise = conv.is_depthwise(*b.shape(left).last()?, (*across).into());
            (!is_depthwise)
                .then(|| (1, Channels { length: rows.iter().product(), across: *across }))
        }
        _ => None,
    }
}

/// What signed codes stand for, in `f32`.
fn dequantized(b: &mut Builder, codes: Value, scales: Tensor, form: Quantization) -> Result<Value> {
    let scales = b.constant(scales);
    let scales = b.cast(scales, DType::F32)?;
    let zeros = b.full(&b.ty(scales).with_dtype(DType::I8), 0)?;
    b.dequantize(codes, scales, zeros, form)
}

impl Narrower {
    fn rewrite(
        &mut self,
        b: &mut Builder,
        node: &Node,
        operands: &[Value],
    ) -> Result<Option<Value>> {
        let Some((position, channels)) = weight_of(b, &node.op, operands) else { return Ok(None) };
        let weight = b.graph().constant(operands[position]).expect("a weight is a constant");
        let dtype = weight.dtype();
        let is_matrix = weight.shape().len() == 2 && !matches!(node.op, Op::Conv(_));
        let format = match self.format {
            WeightFormat::Int4 if !is_matrix => WeightFormat::Int8,
            format => format,
        };
        let Some(Rounded { stored, .. }) = self.round(weight, channels, format, node) else {
            return Ok(None);
        };
        let mut operands = operands.to_vec();
        if !matches!(node.op, Op::Gather { .. }) {
            operands[1 - position] = b.cast(operands[1 - position], DType::F32)?;
        }
        operands[position] = match stored {
            Stored::Halves(halves) => {
                let halves = b.constant(halves);
                if let Op::Gather { .. } = node.op {
                    let rows = b.apply(node.op.clone(), &[halves, operands[1]])?;
                    return b.cast(rows, dtype).map(Some);
                }
                let unfolded = b.apply(Op::Barrier, &[halves])?;
                b.cast(unfolded, DType::F32)?
            }
            Stored::Bytes { codes, scales, granularity } => {
                let codes = b.constant(codes);
                dequantized(b, codes, scales, Quantization { code: Code::I8, granularity })?
            }
            Stored::Nibbles { bytes, scales } => {
                let bytes = b.constant(bytes);
                let codes = b.unpack_codes(bytes, Code::I4, channels.length)?;
                let rows =
                    dequantized(b, codes, scales, Quantization::per_block(Code::I4, 1, BLOCK))?;
                if position == 0 {
                    rows
                } else {
                    operands[0] = b.apply(Op::MayQuantize { block: BLOCK }, &operands[..1])?;
                    b.transpose(rows, &[1, 0])?
                }
            }
        };
        let result = b.apply(node.op.clone(), &operands)?;
        b.cast(result, dtype).map(Some)
    }

    fn round(
        &mut self,
        weight: &Tensor,
        channels: Channels,
        format: WeightFormat,
        user: &Node,
    ) -> Option<Rounded> {
        let is_float = weight.dtype() == DType::F32 || weight.dtype().is_half();
        if !is_float || weight.count() < FEW_ELEMENTS || channels.length < SHORT_CHANNEL {
            return None;
        }
        let entry = self.rounded.entry((weight.clone(), channels));
        let rounded = entry.or_insert_with(|| {
            let rounded = match format {
                WeightFormat::F16 => rounding::to_f16(weight),
                WeightFormat::Int8 => rounding::to_int8(weight, channels),
                WeightFormat::Int4 => rounding::to_int4(weight, channels),
            };
            let bytes_before = weight.bytes().len();
            self.report.push(NarrowedWeight {
                node: user.origin.clone(),
                bytes_before,
                bytes_after: rounded.as_ref().map_or(bytes_before, Rounded::bytes),
                error: rounded.as_ref().map(|rounded| rounded.error),
            });
            rounded
        });
        rounded.clone()
    }
}
