//! Stores weights in fewer bits. That changes results, so it is no pass, and runs only on request.
//!
//! A weight becomes `cast(barrier(narrow))`, and its scales multiply the product's result. The
//! barrier keeps the cast from folding, so any backend can run that; a CPU's tile kernels take the
//! narrow constant itself.

mod rounding;

use std::collections::HashMap;

use pdc_ir::{Builder, DType, Graph, Node, Op, Origin, Program, Result, Rewriter, Tensor, Value};

use crate::canonical::{dce, fold_constants};
use rounding::{Channels, Rounded};

/// A smaller weight stays as it is: it would save next to nothing.
const FEW_ELEMENTS: usize = 4096;

/// So does one with fewer elements than this for each channel, whose scales would undo the saving.
const SHORT_CHANNEL: usize = 16;

/// How weights are stored. Arithmetic is in `f32` either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightFormat {
    /// Each is rounded to the nearest `f16`.
    F16,
    /// Each is a whole multiple, from -127 to 127, of its output channel's scale.
    Int8,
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
        let Some(Rounded { elements, scales, .. }) = self.round(weight, channels, node) else {
            return Ok(None);
        };
        let narrow = b.constant(elements);
        let other = operands[1 - position];
        let mut scales = scales.map(|scales| b.constant(scales));

        let mut result = if let Op::Gather { .. } = node.op {
            let mut pick = |table| b.apply(node.op.clone(), &[table, other]);
            scales = scales.map(&mut pick).transpose()?;
            let rows = pick(narrow)?;
            b.cast(rows, DType::F32)?
        } else {
            let unfolded = b.apply(Op::Barrier, &[narrow])?;
            let mut factors = [b.cast(other, DType::F32)?; 2];
            factors[position] = b.cast(unfolded, DType::F32)?;
            b.apply(node.op.clone(), &factors)?
        };
        if let Some(scales) = scales {
            result = b.mul(result, scales)?;
        }
        b.cast(result, dtype).map(Some)
    }

    fn round(&mut self, weight: &Tensor, channels: Channels, user: &Node) -> Option<Rounded> {
        let is_float = weight.dtype() == DType::F32 || weight.dtype().is_half();
        if !is_float || weight.count() < FEW_ELEMENTS || channels.length < SHORT_CHANNEL {
            return None;
        }
        let entry = self.rounded.entry((weight.clone(), channels));
        let rounded = entry.or_insert_with(|| {
            let rounded = match self.format {
                WeightFormat::F16 => rounding::to_f16(weight),
                WeightFormat::Int8 => rounding::to_int8(weight, channels),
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
