//! Lays weights out for the tile kernels for bytes, and chooses among those.

use pdc_format::abi::{PANEL, Tile};
use pdc_ir::formula::of;
use pdc_ir::{Builder, Conv, DType, Dim, Op, ReduceOp, Result, Rewriter, Tensor, Value};

use super::chains::{Line, chained, overflows};
use super::factors::{Bytes, Weights, centred_as_they_are, column_ranges};
use crate::lower::cpu::codes::with_sign_of;
use crate::processor::CpuTarget;

/// The rows of a matrix that share a line of a panel.
const WORD: usize = 4;

/// The operands of a `ByteProduct` that describe its weights.
pub(super) struct Packed {
    pub kernel: Tile,
    pub weights: Value,
    pub sums: Value,
    pub order: Option<Value>,
    pub zeros: Option<Value>,
}

/// Packs a matrix or a filter of this `shape`. A convolution may get fewer, larger groups.
pub(super) fn pack(
    rewriter: &mut Rewriter,
    weights: &Weights,
    shape: &[Dim],
    conv: Option<&mut Conv>,
    cpu: CpuTarget,
) -> Result<Packed> {
    let (&columns, rows) = shape.split_last().expect("weights have columns");
    let per_group = rows[rows.len() - 1];
    let is_depthwise = conv.iter().any(|conv| conv.is_depthwise(per_group * conv.groups, columns));
    let centred = match weights {
        Weights::Constant(centred) => centred,
        Weights::Variable(bytes) => {
            return variable(rewriter, bytes, conv.as_deref(), is_depthwise);
        }
    };
    let b = &mut rewriter.builder;
    let [columns, per_group] =
        [columns, per_group].map(|size| size.as_size().expect("a constant has fixed sizes"));
    let mut matrix = Matrix { centred, columns };
    let widened;
    let mut batch = Vec::new();
    if let Some(conv) = conv.filter(|_| !is_depthwise) {
        let merged = groups_to_merge(conv.groups, columns);
        if merged > 1 {
            widened = matrix.block_diagonal(per_group, columns / conv.groups, merged);
            matrix.centred = &widened;
            conv.groups /= merged;
        }
        batch.push(conv.groups);
    }

    let zeros = matrix.zeros();
    let bytes = matrix.bytes(&zeros);
    let sums = b.constant(Tensor::vector(&matrix.sums()));
    let has_zeros = zeros.iter().any(|&zero| zero != 0);
    let zeros = Vec::from_iter(zeros.into_iter().map(i32::from));
    let zeros = has_zeros.then(|| b.constant(Tensor::vector(&zeros)));
    if is_depthwise {
        let kernel = depthwise_kernel(&bytes, columns);
        let weights = b.constant(Tensor::new(&[bytes.len() / columns, columns], &bytes)?);
        return Ok(Packed { kernel, weights, sums, order: None, zeros });
    }

    let groups = batch.first().copied().unwrap_or(1);
    let mut steps = (bytes.len() / columns).div_ceil(WORD);
    let mut lines = panels(&bytes, columns, groups);
    batch.push((columns / groups).div_ceil(PANEL));
    let mut kernel = Tile::ProductBytes;
    let mut order = None;
    if let Some(chained) = (!cpu.has_dot_product).then(|| chained(&lines, steps)).flatten() {
        kernel = Tile::ProductChainedBytes;
        steps = chained.steps;
        lines = chained.lines;
        order = Some(b.constant(Tensor::new(&[&batch[..], &[steps]].concat(), &chained.order)?));
    }
    let shape = [&batch[..], &[steps, WORD * PANEL]].concat();
    let weights = b.constant(Tensor::new(&shape, lines.as_flattened())?);
    Ok(Packed { kernel, weights, sums, order, zeros })
}

/// For a GPU, which has no such kernels: `i16` weights as the bytes that they came from, which each
/// run widens.
pub(super) fn kept_in_bytes(b: &mut Builder, weights: Value) -> Result<Option<Value>> {
    let constant = b.graph().constant(weights).filter(|tensor| tensor.dtype() == DType::I16);
    let Some((centred, shape)) =
        constant.and_then(|it| Some((centred_as_they_are(it)?, it.shape())))
    else {
        return Ok(None);
    };
    let matrix = Matrix { centred: &centred, columns: shape[shape.len() - 1] };
    let zeros = matrix.zeros();
    let bytes = Tensor::new(shape, &matrix.bytes(&zeros))?;
    let bytes = b.constant(bytes);
    let unfolded = b.apply(Op::Barrier, &[bytes])?;
    let wide = b.cast(unfolded, DType::I16)?;
    if zeros.iter().all(|&zero| zero == 0) {
        return Ok(Some(wide));
    }
    let zeros = b.constant(Tensor::vector(&zeros));
    b.sub(wide, zeros).map(Some)
}

/// How many groups to take as one. A group's columns are padded to a panel anyway, so its
/// neighbours' fit in there at no cost, and the kernel is called for fewer.
fn groups_to_merge(groups: usize, columns: usize) -> usize {
    let room = PANEL / (columns / groups);
    (1..=room).rev().find(|&merged| groups.is_multiple_of(merged)).unwrap_or(1)
}

fn depthwise_kernel(bytes: &[i8], columns: usize) -> Tile {
    let is_large = |pair: &[i8]| {
        let (first, second) = pair.split_at(columns);
        first.iter().zip(second).any(|(&first, &second)| overflows(first, second))
    };
    match bytes.chunks_exact(2 * columns).any(is_large) {
        true => Tile::DepthwiseBytes,
        false => Tile::DepthwiseSmallBytes,
    }
}

/// Constant weights, less their zero points.
struct Matrix<'a> {
    centred: &'a [i16],
    columns: usize,
}

impl Matrix<'_> {
    /// The filter for groups that are `merged` times as large as those with so many `inputs` and
    /// `outputs`, in which each output has zeros for the inputs that it did not read.
    fn block_diagonal(&self, inputs: usize, outputs: usize, merged: usize) -> Vec<i16> {
        let mut wide = vec![0; self.centred.len() * merged];
        for (row, weights) in self.centred.chunks(self.columns).enumerate() {
            for (column, &weight) in weights.iter().enumerate() {
                let part = column / outputs % merged;
                let row = (row / inputs * merged + part) * inputs + row % inputs;
                wide[row * self.columns + column] = weight;
            }
        }
        wide
    }

    /// The zero point nearest to 0 with which each column fits in `i8`.
    fn zeros(&self) -> Vec<i16> {
        let zero = |(least, greatest): (i16, i16)| 0.clamp(-128 - least, 127 - greatest);
        column_ranges(self.centred, self.columns).into_iter().map(zero).collect()
    }

    fn bytes(&self, zeros: &[i16]) -> Vec<i8> {
        let mut bytes = Vec::with_capacity(self.centred.len());
        for row in self.centred.chunks(self.columns) {
            bytes.extend(row.iter().zip(zeros).map(|(weight, zero)| (weight + zero) as i8));
        }
        bytes
    }

    fn sums(&self) -> Vec<i32> {
        let mut sums = vec![0_i32; self.columns];
        for row in self.centred.chunks(self.columns) {
            sums.iter_mut().zip(row).for_each(|(sum, &it)| *sum = sum.wrapping_add(it.into()));
        }
        sums
    }
}

/// The lines of each panel of each group of columns.
fn panels(bytes: &[i8], columns: usize, groups: usize) -> Vec<Line> {
    let words = (bytes.len() / columns).div_ceil(WORD);
    let per_group = columns / groups;
    let mut lines = vec![[0; WORD * PANEL]; groups * per_group.div_ceil(PANEL) * words];
    for (row, weights) in bytes.chunks(columns).enumerate() {
        let parts = weights.chunks(per_group).flat_map(|group| group.chunks(PANEL));
        for (panel, part) in parts.enumerate() {
            let line = lines[panel * words + row / WORD].as_chunks_mut::<WORD>().0;
            line.iter_mut().zip(part).for_each(|(word, &weight)| word[row % WORD] = weight);
        }
    }
    lines
}

/// Packs weights that only the run knows, by ordinary ops.
fn variable(
    rewriter: &mut Rewriter,
    bytes: &Bytes,
    conv: Option<&Conv>,
    is_depthwise: bool,
) -> Result<Packed> {
    let (codes, zero) = bytes.build(rewriter)?;
    let b = &mut rewriter.builder;
    let mut matrices = with_sign_of(b, codes, DType::I8)?;
    let zero = with_sign_of(b, zero, DType::I8)?;
    let has_zeros = b.known_splat(zero).is_none_or(|zero| zero.to_i128() != 0);
    let zero = b.cast(zero, DType::I32)?;
    if conv.is_some() {
        let (&columns, rows) = b.shape(matrices).split_last().expect("weights have columns");
        let rows = rows.iter().product();
        matrices = b.reshape(matrices, &[rows, columns])?;
    }
    let depth_axis = b.rank(matrices) - 2;
    let centred = (of(matrices).cast(DType::I32) - zero).build(b)?;
    let sums = b.reduce(ReduceOp::Sum, centred, &[depth_axis])?;
    let sums = b.squeeze(sums, &[depth_axis])?;
    let of_columns = b.shape(sums).to_vec();
    let zeros = has_zeros.then(|| b.broadcast(zero, &of_columns)).transpose()?;
    let (kernel, weights) = match is_depthwise {
        true => (Tile::DepthwiseBytes, matrices),
        false => (Tile::ProductBytes, in_panels(b, matrices, conv)?),
    };
    Ok(Packed { kernel, weights, sums, order: None, zeros })
}

fn in_panels(b: &mut Builder, matrices: Value, conv: Option<&Conv>) -> Result<Value> {
    let depth_axis = b.rank(matrices) - 2;
    let depth = b.shape(matrices)[depth_axis];
    let padding = depth.ceil_div(WORD) * WORD - depth;
    let mut matrices = b.pad_axis(matrices, depth_axis, Dim::ZERO, padding)?;
    if let Some(Conv { groups, .. }) = conv {
        let [rows, columns] = [0, 1].map(|axis| b.shape(matrices)[axis]);
        let split = b.reshape(matrices, &[rows, (*groups).into(), columns.floor_div(*groups)])?;
        matrices = b.transpose(split, &[1, 0, 2])?;
    }
    b.pack(DType::U8, matrices)
}
