//! Hands products and convolutions to the tile kernels, which take `f32` and `i16`.
//!
//! Packing is made of ordinary ops, so it folds when the weights are constant.

use pdc_ir::{Builder, Conv, DType, Dim, Graph, Op, Result, Value, Window};

use crate::rebuild::rebuild;

/// With fewer input channels than this, one tap is too short a run for the tile kernel.
const FEW_CHANNELS: usize = 16;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rebuild(graph, run, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let &[x, weights] = operands else { return Ok(None) };
        let dtype = match b.dtype(x) {
            DType::F32 => DType::F32,
            DType::I8 | DType::U8 | DType::I16 => DType::I16,
            _ => return Ok(None),
        };
        match &node.op {
            Op::MatMul => matmul(b, x, weights, dtype).map(Some),
            Op::Conv(conv) if dtype == DType::I16 && is_depthwise(b, conv, x, weights) => Ok(None),
            Op::Conv(conv) => convolution(b, conv.clone(), x, weights, dtype).map(Some),
            _ => Ok(None),
        }
    })
}

fn last_size(b: &Builder, x: Value) -> Dim {
    b.shape(x)[b.rank(x) - 1]
}

fn is_depthwise(b: &Builder, conv: &Conv, x: Value, filter: Value) -> bool {
    conv.is_depthwise(last_size(b, x), last_size(b, filter))
}

/// Converts to the tile kernel's type. That takes `i16` in pairs, so `axis` is padded to even.
fn for_tile(b: &mut Builder, x: Value, axis: usize, dtype: DType) -> Result<Value> {
    let x = b.cast(x, dtype)?;
    let padding = if dtype == DType::I16 { b.shape(x)[axis].modulo(2) } else { Dim::ZERO };
    b.pad_axis(x, axis, Dim::ZERO, padding)
}

fn matmul(b: &mut Builder, left: Value, right: Value, dtype: DType) -> Result<Value> {
    let is_constant = |value| b.graph().constant(value).is_some();
    if b.rank(left) == 2 && is_constant(left) && !is_constant(right) {
        // Only the right operand is packed, and packing a constant costs the run nothing.
        let (new_left, new_right) = (b.transpose(right, &[1, 0])?, b.transpose(left, &[1, 0])?);
        let product = packed_matmul(b, new_left, new_right, dtype)?;
        return b.transpose(product, &[1, 0]);
    }
    packed_matmul(b, left, right, dtype)
}

fn packed_matmul(b: &mut Builder, left: Value, right: Value, dtype: DType) -> Result<Value> {
    let columns = last_size(b, right);
    let left = for_tile(b, left, b.rank(left) - 1, dtype)?;
    let right = for_tile(b, right, b.rank(right) - 2, dtype)?;
    let panels = b.pack(right)?;
    b.apply(Op::PackedMatMul { columns }, &[left, panels])
}

fn convolution(
    b: &mut Builder,
    mut conv: Conv,
    mut x: Value,
    filter: Value,
    dtype: DType,
) -> Result<Value> {
    let spatial = conv.windows.len();
    let (taps, outputs) = (b.shape(filter)[..spatial].to_vec(), last_size(b, filter));
    if dtype == DType::I16 {
        let (positions, groups) = (b.shape(x)[..=spatial].to_vec(), Dim::from(conv.groups));
        let per_group = b.shape(filter)[spatial];
        let grouped = b.reshape(x, &[&positions[..], &[groups, per_group]].concat())?;
        let even = for_tile(b, grouped, spatial + 2, dtype)?;
        x = b.reshape(even, &[&positions[..], &[groups * last_size(b, even)]].concat())?;
    }
    if conv.groups == 1 && last_size(b, x).as_size().is_some_and(|size| size < FEW_CHANNELS) {
        x = pad_explicitly(b, &mut conv.windows, x)?;
    }
    let filter = for_tile(b, filter, spatial, dtype)?;
    let panels = b.pack_filter(filter, &conv)?;
    b.apply(Op::PackedConv { conv, taps, outputs }, &[x, panels])
}

/// Moves the windows' padding into the input, where each row of taps is then one run in memory.
fn pad_explicitly(b: &mut Builder, windows: &mut [Window], x: Value) -> Result<Value> {
    let none = (Dim::ZERO, Dim::ZERO);
    let mut amounts = vec![none; b.rank(x)];
    for (amount, window) in amounts[1..].iter_mut().zip(windows) {
        *amount = (window.low, window.high);
        (window.low, window.high) = none;
    }
    if amounts.iter().all(|&amount| amount == none) {
        return Ok(x);
    }
    let zero = b.scalar_like(x, 0);
    b.apply(Op::Pad(amounts), &[x, zero])
}
