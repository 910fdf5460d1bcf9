//! Matrix products by weights in [blocks](pdc_format::blocks).
//!
//! ```text
//! parallel for some rows, some columns:
//!     for block of those columns:
//!         results = left[rows] . weights[columns]         (tile kernel)
//!         for row, column in block:
//!             output[row, column] = epilogue(results[row, column])
//! ```
//!
//! The epilogue is that of [`contraction`](super::contraction). A thread gets consecutive tasks, so
//! what the tile kernel prefetches past the end of one block's panels is the start of its next's.

use std::mem::offset_of;

use pdc_format::abi::Tile;
use pdc_format::blocks::{BlockCall, CALL_COLUMNS, SPARE_ROWS};
use pdc_format::{Grid, Side};
use pdc_ir::{BlockWeights, DType, Dim, Graph, Node, Value};
use pdc_passes::processor::cpu::MULTIPLY_ADDS_PER_CYCLE;

use super::Widths;
use super::contraction::{BLOCK_COLUMNS, Block, Product, ROW_MULTIPLE};
use super::patches::{Patches, Task, side};
use crate::kernel::{KernelBuilder, Statement, TileField, TileProduct, Word};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::{Cost, Scheduled, WORK_PER_CYCLE, element_work, launch};

/// The most rows in a block. The weights are unpacked once for so many.
const MAX_BLOCK_ROWS: i64 = 144;

/// Blocks are made lower only to have more tasks while they have at least so many rows.
const MIN_BLOCK_ROWS: i64 = 48;

/// About how many weights a task unpacks in a cycle.
const UNPACKED_PER_CYCLE: i64 = 8;

/// About how many times as fast a product of rounded activations is.
const ROUNDED_SPEED: i64 = 2;

pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    node: &Node,
    weights: BlockWeights,
) -> Scheduled {
    let a = body.ty(node.operands[0]);
    let (rows, depth) = weights.rows_and_depth(a).expect("the type rule has found them");
    let rows: Dim = rows.iter().product();
    let columns = Dim::from(weights.columns);
    let (tile, speed) = match a.dtype {
        DType::F32 => (Tile::ProductF32Blocks, MULTIPLY_ADDS_PER_CYCLE),
        _ => (Tile::ProductRoundedBlocks, MULTIPLY_ADDS_PER_CYCLE * ROUNDED_SPEED),
    };
    let product = Product {
        tile,
        batch: Dim::ONE,
        rows,
        columns,
        taps: Dim::ONE,
        depth: depth.into(),
        batch_stride: Dim::ZERO,
        windows: None,
    };
    launch("matmul", body, |k, evaluator| {
        const { assert!(BLOCK_COLUMNS == CALL_COLUMNS as i64) };
        let results =
            k.scratch(DType::F32, (Dim::from(MAX_BLOCK_ROWS) + SPARE_ROWS) * BLOCK_COLUMNS);
        // With few rows the time goes to loading the weights.
        let cycles = (rows.max(ROW_MULTIPLE) * columns * depth).floor_div(speed)
            + (rows * columns * element_work(body)).floor_div(WORK_PER_CYCLE);
        let row_bytes = if a.dtype == DType::F32 { depth * size_of::<f32>() } else { depth };
        let grid = Grid {
            items: Dim::ONE,
            cycles,
            rows: Side { step: ROW_MULTIPLE.into(), bytes: row_bytes.into(), ..side(rows) },
            columns: Side {
                size: columns,
                step: BLOCK_COLUMNS.into(),
                bytes: body.ty(node.operands[1]).bytes().ceil_div(columns),
                cycles: Dim::from(depth).floor_div(UNPACKED_PER_CYCLE),
            },
            max_rows: MAX_BLOCK_ROWS.into(),
            min_rows: MIN_BLOCK_ROWS.into(),
            wide_step: BLOCK_COLUMNS.into(),
        };
        let left = evaluator.input(k, node.operands[0]);
        let tasks =
            Patches::new(k, grid).parallel_for(k, |k, Task { item, rows, columns, .. }| {
                columns.for_blocks(k, BLOCK_COLUMNS.into(), |k, columns| {
                    // The tile kernel reads no offsets.
                    let block = Block { item, rows, columns, left, offsets: results, results };
                    multiply(k, evaluator, node, weights, &product, &block);
                    product.epilogue(k, evaluator, node, &block, widths);
                });
            });
        Cost { tasks, cycles, flops: rows * columns * depth * 2 }
    })
}

/// Calls the tile kernel for one block.
fn multiply(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    node: &Node,
    weights: BlockWeights,
    product: &Product,
    block: &Block,
) {
    let body = evaluator.body;
    let upcoming = product.upcoming(k, evaluator, node, block);
    // The address of an element of an operand, of which so many last axes make one step.
    let mut address = |k: &mut KernelBuilder, operand: Value, axes: usize, step: Dim| {
        let stride: Dim = body.shape(operand).iter().rev().take(axes).product();
        (evaluator.input(k, operand), k.index(step * stride))
    };
    let panel = block.columns.start.floor_div(BLOCK_COLUMNS);
    let parameters = &node.operands[2..];
    let format = weights.format(&body.types(parameters)).expect("the type rule has checked it");

    let mut more = Vec::new();
    let places =
        [("scales", offset_of!(BlockCall, scales)), ("zeros", offset_of!(BlockCall, zeros))];
    for ((name, offset), &parameter) in places.into_iter().zip(parameters) {
        let (buffer, start) = address(k, parameter, 2, panel);
        more.push(TileField { name, offset, word: Word::Element(buffer, start) });
    }
    for (name, offset, number) in [
        ("panel_step", offset_of!(BlockCall, panel_step), weights.order().calls as i64),
        ("bits", offset_of!(BlockCall, format.bits), format.bits),
        ("block", offset_of!(BlockCall, format.block), format.block),
        ("scale_bytes", offset_of!(BlockCall, format.scale_bytes), format.scale_bytes),
        ("zero_bytes", offset_of!(BlockCall, format.zero_bytes), format.zero_bytes),
    ] {
        more.push(TileField { name, offset, word: Word::Number(k.index(number.into())) });
    }
    let row_axes = if product.tile == Tile::ProductF32Blocks { 1 } else { 2 };
    let call = TileProduct {
        tile: product.tile,
        a: address(k, node.operands[0], row_axes, block.rows.start),
        offsets: block.offsets,
        b: address(k, node.operands[1], 3, panel),
        c: (block.results, k.index(Dim::ZERO)),
        c_stride: k.index(BLOCK_COLUMNS.into()),
        rows: k.index(block.rows.len()),
        columns: k.index(block.columns.len()),
        taps: k.index(Dim::ONE),
        depth: k.index(product.depth),
        upcoming,
        more,
    };
    k.push(Statement::Tile(call.into()));
}
