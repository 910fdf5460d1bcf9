//! How a cache stores its numbers.

use pdc_ir::formula::of;
use pdc_ops::tensor::{pick, sizes, stack};

use super::super::prelude::*;
use super::input;

/// The scales broadcast against `[batch, length, heads, width]`.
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
        let channels = [heads, width];
        let shapes: [(&str, Option<&[Dim]>); 3] =
            [("NONE", None), ("PER_TENSOR", Some(&[])), ("PER_CHANNEL", Some(&channels))];
        let Some(shape) = n.choice(["k_quant_type", "v_quant_type"][side], &shapes)? else {
            return Ok(Coding::Floats);
        };
        let scale = b.reshape(n.input(input::KEY_SCALE + side)?, shape)?;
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

    pub fn decode(self, b: &mut Builder, stored: Value) -> Result<Value> {
        match self {
            Coding::Floats => Ok(stored),
            Coding::Bytes { scale } => (of(stored).cast(DType::F32) * scale).build(b),
            Coding::Nibbles { scale } => {
                let [batch, length, heads, bytes] = sizes(b, stored, "the cache")?;
                let low = (of(stored) & 15.0).build(b)?;
                let high = of(stored).shift_right(4.0).build(b)?;
                let pairs = stack(b, &[low, high], 4)?;
                let codes = b.reshape(pairs, &[batch, length, heads, bytes * 2])?;
                ((of(codes).cast(DType::F32) - 8.0) * scale).build(b)
            }
        }
    }
}
