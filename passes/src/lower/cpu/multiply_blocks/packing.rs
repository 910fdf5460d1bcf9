//! Finds a quantised matrix, and lays it out in [blocks](pdc_format::blocks).
//!
//! It reads the codes as the model stores them, and writes each byte once, since a model may have
//! billions.

use pdc_format::abi::PANEL;
use pdc_format::blocks::{GROUP, SHORT_GROUP};
use pdc_ir::{BlockWeights, Builder, Code, DType, Dim, Granularity, Graph, Op, Tensor, Value, f16};

use crate::canonical::fold_constants::{evaluate, viewed_constant};

/// The operands of an [`Op::BlockMatMul`], but its first.
#[derive(Clone)]
pub(super) struct Packed {
    pub weights: BlockWeights,
    /// The rows of the matrix, without those that fill its last group.
    pub depth: usize,
    /// The codes, the scales, and the zero points unless they are all the middle code.
    arrays: Vec<Tensor>,
}

impl Packed {
    /// Packs a value whose products sum along `depth_axis`, if it is a matrix of constant codes that
    /// the tile kernels can take.
    pub fn of(b: &Builder, matrix: Value, depth_axis: usize, may_round: bool) -> Option<Packed> {
        let graph = b.graph();
        let (matrix, depth_axis) = before_transposes(graph, matrix, depth_axis)?;
        let node = graph.producer(matrix).filter(|_| graph.ty(matrix).dtype == DType::F32)?;
        let (Op::Dequantize(form), &[codes, scale, zero]) = (&node.op, &node.operands[..]) else {
            return None;
        };
        let (least, _) = form.code.range()?;
        let shape = graph.ty(matrix).static_shape().filter(|shape| !shape.contains(&0))?;
        let depth = shape[depth_axis];
        let columns = shape[1 - depth_axis];
        let blocks = Blocks::of(form.granularity, depth_axis, depth, columns)?;
        let weights = BlockWeights { bits: form.code.bits(), block: blocks.size, columns };
        weights.format(&[graph.ty(scale)])?;

        let codes = StoredCodes::of(graph, codes, form.code, depth_axis)?;
        let scales = floats(b, scale)?;
        // A kernel scales sums, and an infinity times a sum is not the sum of its products.
        if !scales.iter().all(|scale| scale.is_finite()) {
            return None;
        }
        // The packed codes are unsigned, so signed ones and their zero points move up.
        let middle = (1 << (weights.bits - 1)) as f32;
        let mut zeros = floats(b, zero)?;
        zeros.iter_mut().for_each(|zero| *zero -= least as f32);

        let has_zeros = zeros.iter().any(|&zero| zero != middle);
        // `widen-weights` gives these to a kernel that has less to do for each.
        if weights.bits == 8 && weights.block >= depth && !has_zeros && !may_round {
            return None;
        }

        let mut arrays = vec![codes.pack(weights, depth, least != 0)?];
        arrays.push(as_floats(blocks.in_panels(&scales, weights, depth))?);
        if has_zeros {
            let zeros = blocks.in_panels(&zeros, weights, depth);
            let are_bytes = zeros.1.iter().all(|&zero| f32::from(zero as u8) == zero);
            arrays.push(if are_bytes { as_bytes(zeros)? } else { as_floats(zeros)? });
        }
        Some(Packed { weights, depth, arrays })
    }

    pub fn constants(&self, b: &mut Builder) -> Vec<Value> {
        self.arrays.iter().map(|array| b.constant(array.clone())).collect()
    }
}

/// The matrix that `value` is, or is the transpose of, and where `axis` lies in that.
fn before_transposes(graph: &Graph, value: Value, axis: usize) -> Option<(Value, usize)> {
    let node = graph.producer(value).filter(|_| graph.ty(value).rank() == 2)?;
    match &node.op {
        Op::Transpose(order) => before_transposes(graph, node.operands[0], order[axis]),
        // That is what `simplify` makes of the transpose of one row or column.
        Op::Reshape(shape)
            if shape.contains(&Dim::ONE)
                && graph.shape(node.operands[0]) == [shape[1], shape[0]] =>
        {
            before_transposes(graph, node.operands[0], 1 - axis)
        }
        _ => Some((value, axis)),
    }
}

/// The elements of a scale or a zero point, or just one if they are all the same.
fn floats(b: &Builder, parameter: Value) -> Option<Vec<f32>> {
    if let Some(number) = b.known_splat(parameter) {
        return Some(vec![number.to_f64() as f32]);
    }
    evaluate(&Op::Cast(DType::F32), &[viewed_constant(b.graph(), parameter)?]).ok()?.to_vec()
}

/// An array of parameters in panels: its shape, and its elements.
type Panels = ([usize; 3], Vec<f32>);

/// In 16 bits if that changes none, as for a model that was trained in 16 bits.
fn as_floats((shape, elements): Panels) -> Option<Tensor> {
    let exact_half = |&x: &f32| Some(f16::from_f32(x)).filter(|half| half.to_f32() == x);
    match elements.iter().map(exact_half).collect::<Option<Vec<f16>>>() {
        Some(halves) => Tensor::new(&shape, &halves).ok(),
        None => Tensor::new(&shape, &elements).ok(),
    }
}

fn as_bytes((shape, elements): Panels) -> Option<Tensor> {
    Tensor::new(&shape, &Vec::from_iter(elements.into_iter().map(|x| x as u8))).ok()
}

/// Where the model has the parameters of each block.
struct Blocks {
    size: usize,
    column_stride: usize,
    block_stride: usize,
}

impl Blocks {
    fn of(
        granularity: Granularity,
        depth_axis: usize,
        depth: usize,
        columns: usize,
    ) -> Option<Blocks> {
        // A short group wastes less of a column that long ones do not divide.
        let whole =
            if depth.is_multiple_of(GROUP) { depth } else { depth.next_multiple_of(SHORT_GROUP) };
        let (size, column_stride, block_stride) = match granularity {
            Granularity::Tensor => (whole, 0, 0),
            Granularity::Axis(axis) if axis != depth_axis => (whole, 1, 0),
            Granularity::Blocks { axis, size } if axis == depth_axis && size >= depth => {
                (whole, 1, 0)
            }
            Granularity::Blocks { axis: 0, size } if depth_axis == 0 => (size, 1, columns),
            Granularity::Blocks { axis: 1, size } if depth_axis == 1 => {
                (size, depth.div_ceil(size), 1)
            }
            _ => return None,
        };
        Some(Blocks { size, column_stride, block_stride })
    }

    /// The columns that fill the last panels get zeros.
    fn in_panels(&self, parameters: &[f32], weights: BlockWeights, depth: usize) -> Panels {
        let shape @ [_, blocks, _] = weights.parameter_shape(depth);
        let mut panels = vec![0.0; shape.iter().product()];
        for column in 0..weights.columns {
            let top = weights.order().position(column / PANEL) * blocks * PANEL + column % PANEL;
            for block in 0..blocks {
                let index = column * self.column_stride + block * self.block_stride;
                panels[top + block * PANEL] = parameters[index.min(parameters.len() - 1)];
            }
        }
        (shape, panels)
    }
}

/// A matrix of codes in the model's own bytes. Strides count codes.
struct StoredCodes {
    bytes: Tensor,
    /// What each code takes there, which is more than its own bits if it has a byte to itself.
    bits: usize,
    column_stride: usize,
    row_stride: usize,
}

impl StoredCodes {
    fn of(graph: &Graph, codes: Value, code: Code, depth_axis: usize) -> Option<StoredCodes> {
        let (codes, depth_axis) = before_transposes(graph, codes, depth_axis)?;
        let node = graph.producer(codes)?;
        let (bytes, bits) = match node.op {
            // A cast may have made wider codes of those that are stored.
            Op::Unpack { code: stored, .. } if stored == code => {
                (viewed_constant(graph, node.operands[0])?, code.bits())
            }
            _ => (viewed_constant(graph, codes)?, 8),
        };
        let strides = [bytes.shape()[1] * 8 / bits, 1];
        Some(StoredCodes {
            bytes,
            bits,
            column_stride: strides[1 - depth_axis],
            row_stride: strides[depth_axis],
        })
    }

    /// The codes of some consecutive rows of a column, with `bits` for each, the first one lowest.
    fn word(&self, column: usize, first_row: usize, rows: usize, bits: usize) -> u32 {
        let bytes = self.bytes.bytes();
        let first = column * self.column_stride + first_row * self.row_stride;
        if self.row_stride == 1 && self.bits == bits && rows * bits == 32 {
            let word = bytes[first * bits / 8..].first_chunk().expect("the column has these rows");
            return u32::from_le_bytes(*word);
        }
        (0..rows).fold(0, |word, row| {
            let position = (first + row * self.row_stride) * self.bits;
            let code = u32::from(bytes[position / 8] >> (position % 8)) & ((1 << bits) - 1);
            word | code << (row * bits)
        })
    }

    fn pack(&self, weights: BlockWeights, depth: usize, is_signed: bool) -> Option<Tensor> {
        let BlockWeights { bits, columns, .. } = weights;
        let shape @ [_, lines, ..] = weights.codes_shape(depth.next_multiple_of(weights.group()));
        let line_rows = 32 / bits;
        // Flipping its top bit adds half the range to a signed code.
        let signs = if is_signed { (u32::MAX / ((1 << bits) - 1)) << (bits - 1) } else { 0 };
        let mut words = vec![[0; 4]; shape.iter().product::<usize>() / 4];
        for panel in 0..columns.div_ceil(PANEL) {
            let words = &mut words[weights.order().position(panel) * lines * PANEL..];
            for (first_row, line) in (0..depth).step_by(line_rows).zip(words.chunks_mut(PANEL)) {
                let rows = line_rows.min(depth - first_row);
                for (column, word) in (panel * PANEL..columns).zip(line) {
                    let in_order = self.word(column, first_row, rows, bits) ^ signs;
                    *word = interleave(in_order, bits).to_le_bytes();
                }
            }
        }
        Tensor::from_bytes(DType::U8, &shape, words.into_flattened()).ok()
    }
}

/// Deals the codes of a word out to its four bytes in turn.
fn interleave(in_order: u32, bits: usize) -> u32 {
    let lowest = |bits: usize| u32::MAX >> (32 - bits);
    (0..8 / bits).fold(0, |word, field| {
        let four = (in_order >> (4 * bits * field)) & lowest(4 * bits);
        let pairs = (four | four << (16 - 2 * bits)) & (lowest(2 * bits) * 0x0001_0001);
        let singles = (pairs | pairs << (8 - bits)) & (lowest(bits) * 0x0101_0101);
        word | singles << (bits * field)
    })
}
