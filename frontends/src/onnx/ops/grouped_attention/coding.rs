//! How a cache stores its numbers.

use pdc_ir::formula::of;
use pdc_ops::nn::attention::repeat_heads;
use pdc_ops::tensor::{pick, sizes};

use super::super::prelude::*;
use super::input;

/// A scale is `[heads, width]` or `[1, 1]`.
#[derive(Clone, Copy)]
pub enum Coding {
    Floats,
    /// Multiples of a scale, as `i8`.
    Bytes {
        scale: Value,
    },
    /// Multiples of a scale from -8 to 7, plus 8. A `u8` holds two, the first in its low bits.
    Nibbles {
        scale: Value,
    },
}

impl Coding {
    /// That of the keys if `side` is 0, and that of the values if it is 1. `new` is some of them.
    pub fn of(b: &mut Builder, n: &Node, side: usize, new: Value) -> Result<Coding> {
        let [_, _, heads, width] = sizes(b, new, "a tensor of heads")?;
        let shapes = [
            ("NONE", None),
            ("PER_TENSOR", Some([Dim::ONE; 2])),
            ("PER_CHANNEL", Some([heads, width])),
        ];
        let Some(shape) = n.choice(["k_quant_type", "v_quant_type"][side], &shapes)? else {
            return Ok(Coding::Floats);
        };
        let scale = b.reshape(n.input(input::KEY_SCALE + side)?, &shape)?;
        let scale = b.cast(scale, DType::F32)?;
        match n.int("kv_cache_bit_width", 0)? {
            8 => Ok(Coding::Bytes { scale }),
            4 => Ok(Coding::Nibbles { scale }),
            _ => Err(n.error("attribute \"kv_cache_bit_width\" must be 4 or 8")),
        }
    }

    pub fn encode(self, b: &mut Builder, x: Value) -> Result<Value> {
        // ONNX Runtime multiplies by the reciprocal, so a division would break ties differently.
        let steps = |scale: Value| (of(x).cast(DType::F32) * (1.0 / of(scale))).round();
        match self {
            Coding::Floats => Ok(x),
            Coding::Bytes { scale } => steps(scale).clamp(-128.0, 127.0).cast(DType::I8).build(b),
            Coding::Nibbles { scale } => {
                let [batch, length, heads, width] = sizes(b, x, "a tensor of heads")?;
                b.require_equal(width.modulo(2), Dim::ZERO, "a 4-bit cache needs an even width")?;
                let codes = (steps(scale).clamp(-8.0, 7.0) + 8.0).cast(DType::U8).build(b)?;
                let pairs =
                    b.reshape(codes, &[batch, length, heads, width.floor_div(2), 2.into()])?;
                (of(pick(b, pairs, 4, 1)?) * 16.0 + pick(b, pairs, 4, 0)?).build(b)
            }
        }
    }

    /// The multiples of the scale that a cache holds. Attention reads a cast or a gather in place,
    /// but would store a product, so the scale is left to [`scaled`](Self::scaled).
    pub fn multiples(self, b: &mut Builder, stored: Value) -> Result<Value> {
        match self {
            Coding::Floats => Ok(stored),
            Coding::Bytes { .. } => b.cast(stored, DType::F32),
            Coding::Nibbles { .. } => {
                let [batch, length, heads, bytes] = sizes(b, stored, "the cache")?;
                let multiple = |at: usize| ((((at / 2) >> (at % 2 * 4)) & 15) as f64 - 8.0).into();
                let of_each_byte = b.constant(Tensor::from_fn(DType::F32, &[256, 2], multiple));
                let pairs = b.gather(of_each_byte, 0, stored)?;
                b.reshape(pairs, &[batch, length, heads, bytes * 2])
            }
        }
    }

    /// The queries or the result, with each head times the scale of its group.
    pub fn scaled(self, b: &mut Builder, x: Value) -> Result<Value> {
        let (Coding::Bytes { scale } | Coding::Nibbles { scale }) = self else { return Ok(x) };
        let scale = repeat_heads(b, scale, 0, b.size(x, 2)?)?;
        (of(x).cast(DType::F32) * scale).build(b)
    }
}
