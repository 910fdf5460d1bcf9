//! ONNX Runtime's operators on weights of a few bits, which have a scale for each block.

use pdc_ir::formula::of;
use pdc_ir::{Code, Granularity};
use pdc_ops::math::widen;
use pdc_ops::quantize::Scaling;
use pdc_ops::tensor::{broadcast_like, flatten, line};

use super::conv::positive;
use super::microsoft::{DOMAIN, last_axis};
use super::prelude::*;
use super::qlinear::linear;
use super::quantized::codes_type;
use crate::onnx::coded::ElementType;

pub const OPERATORS: &[Operator] = &[
    one("MatMulNBits", 1, matmul_n_bits)
        .ignoring("weight_prepacked=0")
        .in_domain(DOMAIN)
        .with_note("2, 4 or 8 bits, not prepacked"),
    one("MatMulBnb4", 1, matmul_bnb4).ignoring("training_mode").in_domain(DOMAIN),
    one("GatherBlockQuantized", 1, gather).ignoring("bits").in_domain(DOMAIN),
];

/// The `accuracy_level` at which a product may round its input to 8 bits.
const INT8_ACCURACY: i64 = 4;

/// The unsigned integer that the attribute `bits` names.
fn unsigned_code(n: &Node) -> Result<Code> {
    match n.int("bits", 4)? {
        2 => Ok(Code::U2),
        4 => Ok(Code::U4),
        8 => Ok(Code::U8),
        _ => Err(n.error("only weights of 2, 4 or 8 bits are supported")),
    }
}

/// The elements of `x`, whatever its shape, in one that they must fill exactly.
fn filling(b: &mut Builder, x: Value, shape: &[Dim], role: &str) -> Result<Value> {
    let message = format!("{role} must fill the shape {shape:?}, but is {}", b.ty(x));
    b.require_equal(b.ty(x).count(), shape.iter().product(), &message)?;
    b.reshape(x, shape)
}

/// The first `count` codes of each row of bytes.
fn unpack(b: &mut Builder, bytes: Value, code: Code, count: Dim) -> Result<Value> {
    if code == Code::U8 {
        return b.slice(bytes, last_axis(b, bytes)?, Span::new(0, count));
    }
    let unknown = || b.error(format!("the rows of {} must have a fixed length", b.ty(bytes)));
    let count = count.as_size().ok_or_else(unknown)?;
    b.unpack_codes(bytes, code, count)
}

/// The zero point of unsigned codes that have none: the middle of their range.
fn middle(b: &mut Builder, code: Code, scale: Value) -> Result<Value> {
    b.full(&b.ty(scale).with_dtype(DType::U8), 1 << (code.bits() - 1))
}

fn matmul_n_bits(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, packed, scale] = n.inputs()?;
    let code = unsigned_code(n)?;
    let depth = Dim::from(positive(n, "K", None)?);
    let columns = Dim::from(positive(n, "N", None)?);
    let block = positive(n, "block_size", None)?;
    let blocks = depth.ceil_div(block);
    let bytes_for = |count: Dim| [columns, count.ceil_div(code.per_byte())];

    let packed = filling(b, packed, &bytes_for(blocks * block), "the input B")?;
    let codes = unpack(b, packed, code, depth)?;
    let mut scale = filling(b, scale, &[columns, blocks], "the input scales")?;
    let role = "the input zero_points";
    let mut zero = match n.optional(3)? {
        Some(zero) if b.dtype(zero).is_float() => filling(b, zero, &[columns, blocks], role)?,
        Some(zero) => {
            let bytes = filling(b, zero, &bytes_for(blocks), role)?;
            unpack(b, bytes, code, blocks)?
        }
        None => middle(b, code, scale)?,
    };
    let mut size = block;
    if let Some(owners) = n.optional(4)?.filter(|&owners| !is_in_order(b, owners, block)) {
        let owners = flatten(b, owners)?;
        let owners = b.slice(owners, 0, Span::new(0, depth))?;
        b.require_all(of(owners).at_least(0.0), "row", "g_idx has a negative block")?;
        scale = b.gather(scale, 1, owners)?;
        zero = b.gather(zero, 1, owners)?;
        size = 1;
    }
    let granularity = Granularity::Blocks { axis: 1, size };
    let scaling = Scaling { scale, zero: Some(zero), granularity }.cast(b, DType::F32)?;
    let weights = scaling.dequantize(b, codes, code)?;
    let weights = b.transpose(weights, &[1, 0])?;

    let mut wide = widen(b, x)?;
    if n.int("accuracy_level", 0)? == INT8_ACCURACY {
        wide = b.apply(Op::MayQuantize { block }, &[wide])?;
    }
    let y = linear(b, wide, weights, n.optional(5)?)?;
    b.cast(y, b.dtype(x))
}

/// Whether a list of each row's block is known to say only what the size of the blocks does.
fn is_in_order(b: &Builder, owners: Value, block: usize) -> bool {
    let is_own = |(row, &owner): (usize, &i64)| owner == (row / block) as i64;
    known_integers(b, owners).is_some_and(|owners| owners.iter().enumerate().all(is_own))
}

/// Puts the first code of each byte in its low bits, where bitsandbytes has it in the high ones.
fn swap_halves(b: &mut Builder, bytes: Value) -> Result<Value> {
    // Constant folding would take far longer over a model's weights.
    if let Some(stored) = b.known_tensor(bytes).filter(|stored| stored.dtype() == DType::U8) {
        let swapped = Vec::from_iter(stored.bytes().iter().map(|byte| byte.rotate_left(4)));
        return Ok(b.constant(Tensor::from_bytes(DType::U8, stored.shape(), swapped)?));
    }
    (of(bytes).shift_right(4.0) | (of(bytes) * 16.0)).build(b)
}

fn matmul_bnb4(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, packed, scale] = n.inputs()?;
    let code = match n.required("quant_type")? {
        0_i64 => Code::BnbFp4,
        1 => Code::Nf4,
        _ => return Err(n.error("attribute \"quant_type\" must be 0 or 1")),
    };
    let depth = Dim::from(positive(n, "K", None)?);
    let columns = Dim::from(positive(n, "N", None)?);
    let size = positive(n, "block_size", None)?;
    let count = columns * depth;

    // Blocks run on from one row into the next, unless they divide it.
    let has_whole_rows = depth.modulo(size) == Dim::ZERO && depth.modulo(2) == Dim::ZERO;
    let rows = if has_whole_rows { [columns, depth] } else { [Dim::ONE, count] };
    let packed = swap_halves(b, packed)?;
    let packed = filling(b, packed, &[rows[0], rows[1].ceil_div(2)], "the input B")?;
    let codes = unpack(b, packed, code, rows[1])?;
    let scale = filling(b, scale, &[rows[0], rows[1].ceil_div(size)], "the input absmax")?;

    let scaling = Scaling { scale, zero: None, granularity: Granularity::Blocks { axis: 1, size } };
    let weights = scaling.cast(b, DType::F32)?.dequantize(b, codes, code)?;
    let mut weights = b.reshape(weights, &[columns, depth])?;
    if n.flag("transB", true)? {
        weights = b.transpose(weights, &[1, 0])?;
    }
    let wide = widen(b, x)?;
    let y = b.matmul(wide, weights)?;
    b.cast(y, b.dtype(x))
}

/// The floats of the table that `GatherBlockQuantized` picks from. Bytes hold unsigned codes, and
/// their zero points, packed along the last axis.
fn table(b: &mut Builder, n: &Node) -> Result<Value> {
    let (mut codes, ty) = n.item(0)?.elements(b)?;
    let (_, mut code) = codes_type(b, Some(ty), n.optional_item(3))?;
    let is_packed = ty == ElementType::Plain(DType::U8);
    let last = last_axis(b, codes)?;
    if is_packed {
        code = unsigned_code(n)?;
        codes = unpack(b, codes, code, b.shape(codes)[last] * code.per_byte())?;
    }
    let axis = n.axis("quantize_axis", 1, b.rank(codes))?;
    let size = match n.get("block_size")?.unwrap_or(128) {
        0 => b.shape(codes)[axis].as_size().unwrap_or(0),
        size => size,
    };
    let granularity = Granularity::Blocks { axis, size };
    let shape = granularity.parameter_shape(b.ty(codes))?;
    let mut scale = n.input(2)?;
    // Only small floats may share a scale along the other axes.
    if code.range().is_none() {
        scale = b.broadcast(scale, &shape)?;
    }
    let zero = match n.optional_item(3).map(|zero| zero.numbers(b)).transpose()? {
        Some(bytes) if is_packed => Some(unpack(b, bytes, code, shape[last])?),
        None if is_packed => Some(middle(b, code, scale)?),
        zero => zero,
    };
    Scaling { scale, zero, granularity }.dequantize(b, codes, code)
}

/// An index that is out of range picks zeros.
fn gather(b: &mut Builder, n: &Node) -> Result<Value> {
    let table = table(b, n)?;
    let axis = n.axis("gather_axis", 0, b.rank(table))?;
    let length = b.shape(table)[axis];
    let indices = n.input(1)?;
    let shape = [&b.shape(table)[..axis], b.shape(indices), &b.shape(table)[axis + 1..]].concat();
    let indices = flatten(b, indices)?;
    let is_inside = (of(indices).less(length) & of(indices).at_least(-length)).build(b)?;
    let safe = of(is_inside).select(indices, 0.0).build(b)?;
    let picked = b.gather(table, axis, safe)?;
    let is_inside = b.reshape(is_inside, &line(b.rank(picked), axis, b.shape(indices)[0]))?;
    let picked = of(broadcast_like(b, is_inside, picked)?).select(picked, 0.0).build(b)?;
    b.reshape(picked, &shape)
}
