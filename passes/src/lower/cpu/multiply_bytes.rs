//! Gives quantised products to the tile kernels for bytes, which do four multiplications in a lane.
//!
//! Importers subtract the zero points first, in `i16`. With constant weights that fit in `i8`,
//! `(q - zero) w` is also `q w - zero sum(w)`, where the sums are constant too.

use pdc_ir::{BinaryOp, Builder, DType, Dim, Graph, Op, OpClass, Result, Tensor, Value};

use super::pack_weights::{packed_conv, packed_matmul, pad_explicitly};
use crate::processor::DotProduct;
use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph, dot_product: DotProduct) -> Result<Graph> {
    let left = dot_product.left();
    rebuild(
        graph,
        |region: &Graph| run(region, dot_product),
        |rewriter, node, operands| {
            let b = &mut rewriter.builder;
            let &[x, weights] = operands else { return Ok(None) };
            let has_tile = match (&node.op, b.shape(x), b.shape(weights)) {
                (Op::MatMul, _, [_, _]) => true,
                (Op::Conv(conv), [.., channels], [.., outputs]) => {
                    conv.kernel([left, DType::I8], *channels, *outputs).is_some()
                }
                _ => false,
            };
            let constant = b.graph().constant(weights).filter(|_| has_tile);
            let Some((weights, sums)) = constant.and_then(as_bytes) else { return Ok(None) };
            let Some(centred) = Centred::of(b, x)? else { return Ok(None) };
            let Centred { bytes, zero } = centred.in_type(b, left)?;

            let weights = b.constant(weights);
            let product = match node.op.clone() {
                Op::Conv(mut conv)
                    if b.known_splat(zero).is_none_or(|zero| zero.to_i128() != 0) =>
                {
                    let padded = pad_explicitly(b, &mut conv.windows, bytes, zero)?;
                    packed_conv(b, conv, padded, weights)?
                }
                Op::Conv(conv) => packed_conv(b, conv, bytes, weights)?,
                _ => packed_matmul(b, bytes, weights)?,
            };
            let zero = b.cast(zero, DType::I32)?;
            let sums = b.constant(sums);
            let excess = b.mul(zero, sums)?;
            b.sub(product, excess).map(Some)
        },
    )
}

/// Integer weights as `i8`, if they fit, and their sum for each position on the last axis.
fn as_bytes(weights: &Tensor) -> Option<(Tensor, Tensor)> {
    let bytes: Vec<i8> = match weights.dtype() {
        DType::I8 => weights.to_vec()?,
        DType::I16 => {
            let pairs = weights.bytes().as_chunks().0.iter();
            pairs.map(|&pair| i16::from_le_bytes(pair).try_into().ok()).collect::<Option<_>>()?
        }
        _ => return None,
    };
    let mut sums = vec![0_i32; *weights.shape().last().filter(|_| !bytes.is_empty())?];
    for row in bytes.chunks(sums.len()) {
        sums.iter_mut().zip(row).for_each(|(sum, &byte)| *sum = sum.wrapping_add(byte.into()));
    }
    Some((Tensor::new(weights.shape(), &bytes).ok()?, Tensor::vector(&sums)))
}

/// A value that is `bytes - zero`, where `zero` is a scalar of the same type.
struct Centred {
    bytes: Value,
    zero: Value,
}

impl Centred {
    fn of(b: &mut Builder, x: Value) -> Result<Option<Centred>> {
        if let Some(bytes) = bytes_in(b, x) {
            return Ok(Some(Centred { bytes, zero: b.scalar_like(bytes, 0) }));
        }
        let Some(node) = b.graph().producer(x).cloned() else { return Ok(None) };
        match (&node.op, &node.operands[..]) {
            (Op::Reshape(_) | Op::Transpose(_), &[viewed]) => {
                let Some(inner) = Centred::of(b, viewed)? else { return Ok(None) };
                Ok(Some(Centred { bytes: b.apply(node.op, &[inner.bytes])?, ..inner }))
            }
            (Op::Binary(BinaryOp::Sub), &[wide, zero]) if b.dtype(x) == DType::I16 => {
                let Some(bytes) = bytes_in(b, wide) else { return Ok(None) };
                let zero = one_byte(b, zero, b.dtype(bytes))?;
                Ok(zero.map(|zero| Centred { bytes, zero }))
            }
            _ => Ok(None),
        }
    }

    /// Flipping the top bit moves both by 128, from either type of byte to the other.
    fn in_type(self, b: &mut Builder, dtype: DType) -> Result<Centred> {
        let mut convert = |x| {
            if b.dtype(x) == dtype {
                return Ok(x);
            }
            let top_bit = b.scalar_like(x, 0x80);
            let flipped = b.binary(BinaryOp::Xor, x, top_bit)?;
            b.apply(Op::Bitcast(dtype), &[flipped])
        };
        Ok(Centred { bytes: convert(self.bytes)?, zero: convert(self.zero)? })
    }
}

/// The bytes that a value is, or is widened from.
fn bytes_in(b: &Builder, x: Value) -> Option<Value> {
    let cast = b.graph().producer(x).filter(|node| node.op == Op::Cast(DType::I16));
    let narrow = cast.map_or(x, |cast| cast.operands[0]);
    matches!(b.dtype(narrow), DType::U8 | DType::I8).then_some(narrow)
}

/// The scalar of type `dtype` that every element of `x` is known to equal.
fn one_byte(b: &mut Builder, mut x: Value, dtype: DType) -> Result<Option<Value>> {
    if let Some(number) = b.known_splat(x) {
        return Ok((number.cast(dtype) == number).then(|| b.scalar(dtype, number)));
    }
    while let Some(view) = b.graph().producer(x).filter(|node| node.op.class() == OpClass::View) {
        x = view.operands[0];
    }
    let is_one = |&byte: &Value| b.dtype(byte) == dtype && b.ty(byte).count() == Dim::ONE;
    bytes_in(b, x).filter(is_one).map(|byte| b.reshape(byte, &[])).transpose()
}
