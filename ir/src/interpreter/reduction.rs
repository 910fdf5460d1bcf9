//! Ops that combine or order elements along axes. Results are not empty.

use std::cmp::Ordering;

use pdc_format::ragged::{Entries, check_offsets};

use super::elementwise::binary;
use super::movement::{around, strided, strides};
use crate::{DType, Error, ErrorKind, Op, ReduceOp, Result, Scalar, Tensor};

pub(super) fn evaluate(
    op: &Op,
    operands: &[Tensor],
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let elements = match (op, operands) {
        (Op::Reduce { op, axes }, [x]) => reduce(*op, x, axes, shape.iter().product())?,
        (&Op::SegmentReduce(op), [x, offsets]) => segment_reduce(op, x, offsets)?,
        (&Op::Scan { op, axis }, [x]) => map_lines(x, axis, |line| {
            for at in 1..line.len() {
                line[at] = binary(op.binary(), line[at - 1], line[at], dtype)?;
            }
            Ok(())
        })?,
        (&Op::ArgSort { axis, descending }, [x]) => map_lines(x, axis, |line| {
            let mut order: Vec<usize> = (0..line.len()).collect();
            order.sort_by(|&a, &b| {
                if descending { compare(line[b], line[a]) } else { compare(line[a], line[b]) }
            });
            line.iter_mut().zip(order).for_each(|(slot, from)| *slot = Scalar::Int(from as i128));
            Ok(())
        })?,
        (Op::MatMul, [a, b]) if dtype.is_float() => {
            let sums = matmul(a, b, shape, Scalar::to_f64, |sum, a, b| sum + a * b);
            sums.into_iter().map(Scalar::Float).collect()
        }
        (Op::MatMul, [a, b]) => {
            let narrow = |element: Scalar| element.to_i128() as i64;
            let sums = matmul(a, b, shape, narrow, |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)));
            sums.into_iter().map(Scalar::from).collect()
        }
        _ => unreachable!("{} is no reduction", op.name()),
    };
    Ok(Tensor::from_fn(dtype, shape, |at| elements[at]))
}

fn reduce(op: ReduceOp, x: &Tensor, axes: &[usize], count: usize) -> Result<Vec<Scalar>> {
    let kept = (0..x.shape().len()).filter(|axis| !axes.contains(axis));
    let steps = strides(x.shape());
    let (shape, steps): (Vec<usize>, Vec<isize>) =
        kept.chain(axes.iter().copied()).map(|axis| (x.shape()[axis], steps[axis])).unzip();
    let rows = strided(x, 0, &shape, &steps)?;
    let length = x.count() / count;
    let combine = |total, at| binary(op.binary(), total, rows.get(at), x.dtype());
    (0..count)
        .map(|row| (row * length..(row + 1) * length).try_fold(op.identity(x.dtype()), combine))
        .collect()
}

fn segment_reduce(op: ReduceOp, x: &Tensor, offsets: &Tensor) -> Result<Vec<Scalar>> {
    let offsets: Vec<i64> = offsets.to_vec().expect("offsets are i64");
    check_offsets(&offsets, Entries::Rows(x.shape()[0]))
        .map_err(|cause| Error::new(ErrorKind::Input, format!("the offsets {cause}")))?;
    let width: usize = x.shape()[1..].iter().product();
    let combine = |total, at| binary(op.binary(), total, x.get(at), x.dtype());
    let element = |at: usize| {
        let rows = offsets[at / width] as usize..offsets[at / width + 1] as usize;
        rows.map(|row| row * width + at % width).try_fold(op.identity(x.dtype()), combine)
    };
    (0..(offsets.len() - 1) * width).map(element).collect()
}

/// The elements of `x`, with each line along `axis` changed by `change`.
fn map_lines(
    x: &Tensor,
    axis: usize,
    change: impl Fn(&mut [Scalar]) -> Result<()>,
) -> Result<Vec<Scalar>> {
    let (outer, length, inner) = around(x.shape(), axis);
    let mut elements: Vec<Scalar> = x.scalars().collect();
    for line in 0..outer * inner {
        let position = |at: usize| (line / inner * length + at) * inner + line % inner;
        let mut values: Vec<Scalar> = (0..length).map(|at| elements[position(at)]).collect();
        change(&mut values)?;
        values.into_iter().enumerate().for_each(|(at, value)| elements[position(at)] = value);
    }
    Ok(elements)
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}

fn matmul<T: Copy + Default>(
    a: &Tensor,
    b: &Tensor,
    shape: &[usize],
    convert: impl Fn(Scalar) -> T,
    multiply_add: impl Fn(T, T, T) -> T,
) -> Vec<T> {
    let rows = shape[shape.len() - 2];
    let columns = shape[shape.len() - 1];
    let depth = a.shape()[shape.len() - 1];
    let batch_stride = if b.shape().len() > 2 { depth * columns } else { 0 };
    let [a, b] = [a, b].map(|x| x.scalars().map(&convert).collect::<Vec<T>>());
    let mut sums = vec![T::default(); shape.iter().product()];
    for (row, sums) in sums.chunks_mut(columns).enumerate() {
        let matrix = &b[row / rows * batch_stride..][..depth * columns];
        for (&a, b_row) in a[row * depth..][..depth].iter().zip(matrix.chunks(columns)) {
            sums.iter_mut().zip(b_row).for_each(|(sum, &b)| *sum = multiply_add(*sum, a, b));
        }
    }
    sums
}
