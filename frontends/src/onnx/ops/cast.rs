//! Conversions between element types.

use pdc_ir::Code;
use pdc_ops::quantize::{Rounding, Scaling, to_powers_of_two};

use super::prelude::*;
use crate::items::Item;
use crate::onnx::coded::{ElementType, to_short_integers};
use crate::onnx::table::items;

const NOTE: &str = "not to or from strings";
/// The attributes that only matter to a cast to 8-bit floats.
const TO_FLOAT8: &str = "saturate round_mode";

pub const OPERATORS: &[Operator] = &[
    items("Cast", 6, |b, n| cast(b, n, n.required("to")?)).ignoring(TO_FLOAT8).with_note(NOTE),
    items("CastLike", 15, |b, n| cast(b, n, n.item(1)?.elements(b)?.1))
        .ignoring(TO_FLOAT8)
        .with_note(NOTE),
    one("BitCast", 26, bit_cast),
];

fn cast(b: &mut Builder, n: &Node, to: ElementType) -> Result<Vec<Item>> {
    let x = n.item(0)?.numbers(b)?;
    let saturates = n.flag("saturate", true)?;
    let elements = match to {
        ElementType::Plain(dtype) => b.cast(x, dtype)?,
        ElementType::Coded(code) if code.range().is_some() => to_short_integers(b, x, code)?,
        ElementType::Coded(Code::F8E8M0) => {
            let modes =
                [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
            to_powers_of_two(b, x, n.choice("round_mode", &modes)?, saturates)?
        }
        ElementType::Coded(code) if saturates => {
            Scaling::unit(b, DType::F32).quantize(b, x, code)?
        }
        ElementType::Coded(code) => {
            Scaling::unit(b, DType::F32).quantize_or_overflow(b, x, code)?
        }
    };
    Ok(vec![to.item(elements)])
}

fn bit_cast(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let to: DType = n.required("to")?;
    let as_number = |dtype| if dtype == DType::Bool { DType::U8 } else { dtype };
    let number = b.cast(x, as_number(b.dtype(x)))?;
    let bits = b.apply(Op::Bitcast(as_number(to)), &[number])?;
    b.cast(bits, to)
}
