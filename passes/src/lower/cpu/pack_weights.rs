//! Hands products and convolutions to the tile kernels, in `f32` or `i16`.
//!
//! The kernel is chosen here, from the types of the operands, and the node names it for the
//! schedule. Packing is made of ordinary ops, so it folds when the weights are constant.

use pdc_format::abi::{PANEL, Tile};
use pdc_ir::packed::interleaved_rows;
use pdc_ir::{Builder, Conv, DType, Dim, Graph, Op, OpClass, Result, Value, Window};

use crate::processor::cpu::MAX_STREAMING_ROWS;
use crate::rebuild::rebuild;
use crate::rewrite::narrow::widened_from;

/// With fewer input channels than this, one tap is too short a run for the tile kernel.
const FEW_CHANNELS: usize = 16;

const NO_KERNEL: &str = "no tile kernel takes these operands";

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rebuild(graph, run, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let (Op::MatMul | Op::Conv(_), &[x, weights]) = (&node.op, operands) else {
            return Ok(None);
        };
        let dtype = match b.dtype(x) {
            DType::F32 => DType::F32,
            DType::I8 | DType::U8 | DType::I16 => DType::I16,
            _ => return Ok(None),
        };
        if node.op == Op::MatMul && dtype == DType::F32 {
            if is_by_vector(b, x, weights) {
                return transposed_product(b, x, weights).map(Some);
            }
            if stays_unpacked(b, x, weights) {
                return Ok(None);
            }
        }
        let x = b.cast(x, dtype)?;
        let weights = b.cast(weights, dtype)?;
        let Op::Conv(conv) = &node.op else { return matmul(b, x, weights).map(Some) };
        let forms = [as_stored(b, weights), weights];
        let filter = forms.into_iter().find(|&filter| conv_kernel(b, conv, x, filter).is_some());
        filter.map(|filter| packed_conv(b, conv.clone(), x, filter)).transpose()
    })
}

/// Whether a value is new in each run.
fn is_new(b: &Builder, value: Value) -> bool {
    b.graph().constant(value).is_none() && stored_form(b, value).is_none()
}

/// Whether a product has long rows and one column, which would leave a panel nearly empty.
fn is_by_vector(b: &Builder, left: Value, right: Value) -> bool {
    matches!(b.shape(right), [depth, Dim::ONE] if depth.range().1 >= PANEL as i64)
        && is_new(b, left)
        && stored_form(b, right).is_none()
}

/// The vector times the transposed matrix: a product of one row, which streams the other operand.
fn transposed_product(b: &mut Builder, left: Value, vector: Value) -> Result<Value> {
    let (&depth, rows) = b.shape(left).split_last().expect("it is a matrix");
    let matrix = b.reshape(left, &[rows.iter().product(), depth])?;
    let columns = b.transpose(matrix, &[1, 0])?;
    let row = b.reshape(vector, &[Dim::ONE, depth])?;
    b.apply(Op::MatMul, &[row, columns])
}

/// Whether a product is left to the schedule that packs its right operand block by block, or not at
/// all. That suits an operand that is new in each run.
fn stays_unpacked(b: &Builder, left: Value, right: Value) -> bool {
    let graph = b.graph();
    let rows: Dim = b.shape(left)[..b.rank(left) - 1].iter().product();
    // Its tile kernel reads the left operand's rows where they lie.
    let views =
        std::iter::successors(graph.producer(left), |view| graph.producer(*view.operands.first()?));
    let has_whole_rows =
        views.take_while(|node| node.op.class() == OpClass::View).all(|view| match &view.op {
            Op::Transpose(permutation) => permutation.last() == Some(&(permutation.len() - 1)),
            op => matches!(op, Op::Reshape(_) | Op::Broadcast(_) | Op::Slice(_)),
        });
    // A constant on the left is better packed, and multiplied from the right.
    let has_nothing_to_pack = is_new(b, left) || b.rank(right) > 2;
    is_new(b, right)
        && has_whole_rows
        && (has_nothing_to_pack || rows.range().1 <= MAX_STREAMING_ROWS)
}

fn last_size(b: &Builder, x: Value) -> Dim {
    b.shape(x)[b.rank(x) - 1]
}

fn conv_kernel(b: &Builder, conv: &Conv, x: Value, filter: Value) -> Option<Tile> {
    conv.kernel([b.dtype(x), b.dtype(filter)], last_size(b, x), last_size(b, filter))
}

/// The narrow weights that an `f32` value is widened from, if a tile kernel can widen them itself.
pub(super) fn stored_form(b: &Builder, value: Value) -> Option<Value> {
    let narrow = widened_from(b.graph(), value).filter(|_| b.dtype(value) == DType::F32)?;
    let dtype = b.dtype(narrow);
    (dtype != DType::F32 && Tile::product(DType::F32, dtype).is_some()).then_some(narrow)
}

fn as_stored(b: &Builder, weights: Value) -> Value {
    stored_form(b, weights).unwrap_or(weights)
}

/// A tile kernel takes 32 bits of its `left` operand at a time, so `axis` is padded to suit that.
fn in_words(b: &mut Builder, x: Value, axis: usize, left: DType) -> Result<Value> {
    let padding = (-b.shape(x)[axis]).modulo(interleaved_rows(left));
    b.pad_axis(x, axis, Dim::ZERO, padding)
}

fn matmul(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let [stored_left, stored_right] = [left, right].map(|value| as_stored(b, value));
    let is_constant = |value| b.graph().constant(value).is_some();
    if b.rank(left) == 2 && is_constant(stored_left) && !is_constant(stored_right) {
        // Only the right operand is packed, and packing a constant costs the run nothing.
        let new_left = b.transpose(right, &[1, 0])?;
        let new_right = b.transpose(stored_left, &[1, 0])?;
        let product = packed_matmul(b, new_left, new_right)?;
        return b.transpose(product, &[1, 0]);
    }
    packed_matmul(b, left, stored_right)
}

/// A product of operands that have the types of a tile kernel.
fn packed_matmul(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let dtype = b.dtype(left);
    let columns = last_size(b, right);
    let left = in_words(b, left, b.rank(left) - 1, dtype)?;
    let right = in_words(b, right, b.rank(right) - 2, dtype)?;
    let kernel = Tile::product(dtype, b.dtype(right)).ok_or_else(|| b.error(NO_KERNEL))?;
    let panels = b.pack(dtype, right)?;
    b.apply(Op::PackedMatMul { columns, kernel }, &[left, panels])
}

/// The same for a convolution.
fn packed_conv(b: &mut Builder, mut conv: Conv, mut x: Value, filter: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    let spatial = conv.windows.len();
    let taps = b.shape(filter)[..spatial].to_vec();
    let outputs = last_size(b, filter);
    if dtype.is_integer() {
        let positions = b.shape(x)[..=spatial].to_vec();
        let groups = Dim::from(conv.groups);
        let per_group = b.shape(filter)[spatial];
        let grouped = b.reshape(x, &[&positions[..], &[groups, per_group]].concat())?;
        let whole = in_words(b, grouped, spatial + 2, dtype)?;
        x = b.reshape(whole, &[&positions[..], &[groups * last_size(b, whole)]].concat())?;
    }
    if has_few_channels(b, &conv, x) {
        let zero = b.scalar_like(x, 0);
        x = pad_explicitly(b, &mut conv.windows, x, zero)?;
    }
    let filter = in_words(b, filter, spatial, dtype)?;
    let kernel = conv_kernel(b, &conv, x, filter).ok_or_else(|| b.error(NO_KERNEL))?;
    let panels = b.pack_filter(dtype, filter, &conv)?;
    b.apply(Op::PackedConv { conv, taps, outputs, kernel }, &[x, panels])
}

/// Whether a convolution should have its padding in its input, so that each row of its taps is one
/// run in memory.
pub(super) fn has_few_channels(b: &Builder, conv: &Conv, x: Value) -> bool {
    conv.groups == 1 && last_size(b, x).as_size().is_some_and(|size| size < FEW_CHANNELS)
}

/// Moves the windows' padding into the input, as copies of `fill`.
pub(super) fn pad_explicitly(
    b: &mut Builder,
    windows: &mut [Window],
    x: Value,
    fill: Value,
) -> Result<Value> {
    let none = (Dim::ZERO, Dim::ZERO);
    let mut amounts = vec![none; b.rank(x)];
    for (amount, window) in amounts[1..].iter_mut().zip(windows) {
        *amount = (window.low, window.high);
        (window.low, window.high) = none;
    }
    if amounts.iter().all(|&amount| amount == none) {
        return Ok(x);
    }
    b.apply(Op::Pad(amounts), &[x, fill])
}
