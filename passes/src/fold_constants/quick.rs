//! The interpreter's results, sooner, for the elementwise ops that whole weights go through.

use pdc_ir::{BinaryOp, DType, Op, Result, Tensor};

pub(super) fn evaluate(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    match (op, operands) {
        (Op::Constant(tensor), _) => Ok(tensor.clone()),
        // Rounding these to `f64` first, as the interpreter does, gives the same bits.
        (Op::Binary(binary), [a, b]) if a.dtype() == DType::F32 => match binary {
            BinaryOp::Add => zip_f32(a, b, |a, b| a + b),
            BinaryOp::Sub => zip_f32(a, b, |a, b| a - b),
            BinaryOp::Mul => zip_f32(a, b, |a, b| a * b),
            BinaryOp::Div => zip_f32(a, b, |a, b| a / b),
            _ => pdc_ir::evaluate(op, operands),
        },
        (&Op::Cast(to), [x]) => match (x.dtype().size(), to.size()) {
            (1, 2) => cast_by_table::<1, 2>(x, to),
            (1, 4) => cast_by_table::<1, 4>(x, to),
            (2, 4) => cast_by_table::<2, 4>(x, to),
            _ => Ok(x.cast(to)),
        },
        _ => pdc_ir::evaluate(op, operands),
    }
}

fn zip_f32(a: &Tensor, b: &Tensor, combine: impl Fn(f32, f32) -> f32) -> Result<Tensor> {
    let pairs = a.bytes().as_chunks().0.iter().zip(b.bytes().as_chunks().0);
    let element = |(&a, &b)| combine(f32::from_le_bytes(a), f32::from_le_bytes(b)).to_le_bytes();
    let elements: Vec<[u8; 4]> = pairs.map(element).collect();
    Tensor::from_bytes(DType::F32, a.shape(), elements.into_flattened())
}

/// Converts each bit pattern of `FROM` bytes once, and looks the elements up.
fn cast_by_table<const FROM: usize, const TO: usize>(x: &Tensor, to: DType) -> Result<Tensor> {
    let patterns = 1usize << (8 * FROM);
    if x.count() <= patterns {
        return Ok(x.cast(to));
    }
    let all = (0..patterns).flat_map(|bits| bits.to_le_bytes().into_iter().take(FROM));
    let table = Tensor::from_bytes(x.dtype(), &[patterns], all.collect::<Vec<u8>>())?.cast(to);
    let table = table.bytes().as_chunks::<TO>().0;
    let bits = |bytes: &[u8; FROM]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | byte as usize);
    let elements: Vec<_> = x.bytes().as_chunks().0.iter().map(|bytes| table[bits(bytes)]).collect();
    Tensor::from_bytes(to, x.shape(), elements.into_flattened())
}
