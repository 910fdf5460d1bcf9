//! The interpreter's results, sooner, for the ops that whole weights go through.

use pdc_ir::{BinaryOp, Code, DType, Granularity, Op, Quantization, Result, Tensor};

pub(crate) fn evaluate(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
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
        (Op::MatMul, [a, b]) if a.dtype() == DType::F32 && a.count() > 0 => matmul_f32(a, b),
        (&Op::Unpack { code, count }, [bytes]) => code.unpack(bytes, count),
        (&Op::Quantize(Quantization { code, granularity }), [x, scale, zero])
            if x.dtype() == DType::F32 && matches!(code, Code::U8 | Code::I8) =>
        {
            match granularity {
                Granularity::Tensor => quantize_f32([x, scale, zero], code, x.count()),
                Granularity::Axis(axis) => {
                    quantize_f32([x, scale, zero], code, x.shape()[axis + 1..].iter().product())
                }
                Granularity::Blocks { .. } => pdc_ir::evaluate(op, operands),
            }
        }
        (&Op::Cast(to), [x]) => match (x.dtype().size(), to.size()) {
            (1, 2) => cast_by_table::<1, 2>(x, to),
            (1, 4) => cast_by_table::<1, 4>(x, to),
            (2, 4) => cast_by_table::<2, 4>(x, to),
            _ => Ok(x.cast(to)),
        },
        (Op::Transpose(order), [x]) if is_rotation(order) && x.count() > 0 => {
            match x.dtype().size() {
                1 => rotate_axes::<1>(x, order[0]),
                2 => rotate_axes::<2>(x, order[0]),
                4 => rotate_axes::<4>(x, order[0]),
                _ => rotate_axes::<8>(x, order[0]),
            }
        }
        _ => pdc_ir::evaluate(op, operands),
    }
}

/// Whether a permutation swaps some first axes with all the others, as it does those of a matrix.
fn is_rotation(order: &[usize]) -> bool {
    order.len() > 1 && order.windows(2).all(|pair| (pair[0] + 1) % order.len() == pair[1])
}

/// Moves the axes before `first` to the end. It goes by square blocks, so that each cache line is
/// used up while it is in the cache.
fn rotate_axes<const SIZE: usize>(x: &Tensor, first: usize) -> Result<Tensor> {
    const BLOCK: usize = 32;
    let (before, after) = x.shape().split_at(first);
    let rows: usize = before.iter().product();
    let columns: usize = after.iter().product();
    let from = x.bytes().as_chunks::<SIZE>().0;
    let mut to = vec![[0; SIZE]; from.len()];
    for (block, lines) in to.chunks_mut(BLOCK * rows).enumerate() {
        for top in (0..rows).step_by(BLOCK) {
            for (column, line) in (block * BLOCK..).zip(lines.chunks_mut(rows)) {
                let down = from[top * columns + column..].iter().step_by(columns);
                line[top..].iter_mut().take(BLOCK).zip(down).for_each(|(to, from)| *to = *from);
            }
        }
    }
    Tensor::from_bytes(x.dtype(), &[after, before].concat(), to.into_flattened())
}

fn zip_f32(a: &Tensor, b: &Tensor, combine: impl Fn(f32, f32) -> f32) -> Result<Tensor> {
    let pairs = a.bytes().as_chunks().0.iter().zip(b.bytes().as_chunks().0);
    let element = |(&a, &b)| combine(f32::from_le_bytes(a), f32::from_le_bytes(b)).to_le_bytes();
    let elements: Vec<[u8; 4]> = pairs.map(element).collect();
    Tensor::from_bytes(DType::F32, a.shape(), elements.into_flattened())
}

/// Quantises to bytes, where each `run` of so many elements takes the next scale and zero point.
fn quantize_f32([x, scale, zero]: [&Tensor; 3], code: Code, run: usize) -> Result<Tensor> {
    let single = |parameter: &Tensor, at: usize| parameter.get(at).to_f64() as f32;
    let parameters = (0..scale.count()).map(|at| (single(scale, at), single(zero, at)));
    let runs = x.bytes().as_chunks().0.chunks(run.max(1));
    let mut codes = Vec::with_capacity(x.count());
    for (run, (scale, zero)) in runs.zip(Vec::from_iter(parameters).into_iter().cycle()) {
        codes.extend(run.iter().map(|&bytes| {
            let nearest = (f32::from_le_bytes(bytes) / scale).round_ties_even() + zero;
            if code == Code::I8 { nearest as i8 as u8 } else { nearest as u8 }
        }));
    }
    Tensor::from_bytes(code.dtype(), x.shape(), codes)
}

/// Sums in `f64` and in order, as the interpreter does, for a few columns at a time.
fn matmul_f32(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    const COLUMNS: usize = 256;
    let (&[.., rows, depth], &[.., columns]) = (a.shape(), b.shape()) else {
        return pdc_ir::evaluate(&Op::MatMul, &[a.clone(), b.clone()]);
    };
    let widen = |bytes: &[u8; 4]| f64::from(f32::from_le_bytes(*bytes));
    let batch_stride = if b.shape().len() > 2 { depth * columns } else { 0 };
    let mut elements: Vec<[u8; 4]> = Vec::with_capacity(a.count() / depth * columns);
    for (row, factors) in a.bytes().as_chunks().0.chunks(depth).enumerate() {
        let matrix = &b.bytes().as_chunks().0[row / rows * batch_stride..];
        for start in (0..columns).step_by(COLUMNS) {
            let sums = &mut [0.0; COLUMNS][..COLUMNS.min(columns - start)];
            for (at, factor) in factors.iter().map(widen).enumerate() {
                let terms = sums.iter_mut().zip(&matrix[at * columns + start..]);
                terms.for_each(|(sum, b)| *sum += factor * widen(b));
            }
            elements.extend(sums.iter().map(|&sum| (sum as f32).to_le_bytes()));
        }
    }
    let shape = [&a.shape()[..a.shape().len() - 1], &[columns]].concat();
    Tensor::from_bytes(DType::F32, &shape, elements.into_flattened())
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
