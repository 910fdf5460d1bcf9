//! A 1 by 1 convolution and the depthwise one after it, as a [`Chain`]. The wide image between them
//! exists only in a task's *band*: some of its lines, in some of its channels.
//!
//! ```text
//! parallel for image, some lines of the result, some channels:
//!     for block of those channels:
//!         for block of rows in the lines that those read:
//!             band[rows] = first epilogue(x[rows] . weights[channels])        (tile kernel)
//!         for line of the result:
//!             output[line, channels] = second epilogue(depthwise(band))       (tile kernel)
//! ```

use pdc_format::abi::{PANEL, Tile};
use pdc_format::{Grid, Side};
use pdc_ir::{DType, Dim, Graph, Node, Op};
use pdc_passes::Chain;
use pdc_passes::processor::cpu::{L2_BYTES, MULTIPLY_ADDS_PER_CYCLE};

use super::Widths;
use super::contraction::{BLOCK_COLUMNS, BLOCK_ROWS, Block, Product, even_block_rows};
use super::patches::{Patches, Task, side};
use super::routines::{Goal, Rows};
use crate::kernel::KernelBuilder;
use crate::schedule::loops::LoopRange;
use crate::schedule::{Cost, Destination, Scheduled, launch_into};

/// The elements that a band aims for, which fill half of the second-level cache.
const BAND_ELEMENTS: i64 = L2_BYTES / 8;

/// A band has at least this many lines of the result, however wide those are, so that the lines that
/// it shares are a small part.
const MIN_LINES: i64 = 6;

pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    chain: Chain,
    destination: Option<Destination>,
) -> Scheduled {
    let product_of = |node: &Node| match &node.op {
        Op::PackedConv { conv, taps, kernel, .. } => {
            let reach = conv.windows[0].reach(taps[0]);
            (Product::of_conv(body, node, *kernel, conv, taps), conv.windows[0], reach)
        }
        _ => unreachable!("a chain has convolutions"),
    };
    let (first, ..) = product_of(chain.pointwise);
    let (second, window, reach) = product_of(chain.depthwise);
    debug_assert_eq!(second.tile, Tile::DepthwiseF32);
    let wide = chain.depthwise.operands[0];
    let [images, height, width, channels] = [0, 1, 2, 3].map(|axis| body.shape(wide)[axis]);
    let [lines, line_width] = [1, 2].map(|axis| body.shape(chain.depthwise.results[0])[axis]);

    let block_channels = (channels.ceil_div(PANEL) * PANEL).clamp(1, BLOCK_COLUMNS);
    let fitting = Dim::from(BAND_ELEMENTS).floor_div((width * block_channels).max(1));
    let max_lines = fitting.floor_div(window.stride).max(MIN_LINES);
    let cycles = first.cycles(body) + second.cycles(body);
    // The first convolution is done again for the lines that two bands share.
    let shared_rows = (reach - window.stride).max(0) * width;
    let grid = Grid {
        items: images,
        cycles,
        rows: Side { bytes: width * window.stride * first.depth * size_of::<f32>(), ..side(lines) },
        columns: Side {
            size: channels,
            step: PANEL.into(),
            bytes: (first.depth + second.taps) * size_of::<f32>(),
            cycles: (shared_rows * first.depth).floor_div(MULTIPLY_ADDS_PER_CYCLE),
        },
        max_rows: max_lines,
        min_rows: max_lines,
        wide_step: BLOCK_COLUMNS.into(),
    };
    launch_into(destination, "chain", body, |k, evaluator| {
        let patches = Patches::new(k, grid);
        let band_rows = ((patches.most_rows() - 1) * window.stride + reach).min(height) * width;
        let band = k.scratch(DType::F32, band_rows * block_channels);
        let offsets = k.scratch(DType::I64, second.taps * 3 + BLOCK_ROWS);
        let results = k.scratch(DType::F32, (BLOCK_ROWS * BLOCK_COLUMNS).into());
        let mut through_band = |k: &mut KernelBuilder, task: Task, columns: LoopRange| {
            let Task { item: image, rows: own_lines, .. } = task;
            let top = own_lines.start * window.stride - window.low;
            let bottom = (own_lines.end - 1) * window.stride - window.low + reach;
            let [top, bottom] = [top, bottom].map(|line| k.limited(line, height));
            let first_row = (image * height + top) * width;
            let count = k.limited((bottom - top) * width, band_rows);

            let block_rows = even_block_rows(count, BLOCK_ROWS.into());
            k.for_each(count.ceil_div(block_rows), |k, row_block| {
                let skipped = row_block * block_rows;
                let start = k.limited(first_row + skipped, first.rows);
                let end = start + k.limited(count - skipped, block_rows);
                let rows = LoopRange { start, end, extent: first.rows };
                let left = evaluator.input(k, chain.pointwise.operands[0]);
                let block = Block { item: Dim::ZERO, rows, columns, left, offsets, results };
                first.locate_rows(k, offsets, rows);
                let target =
                    Rows { buffer: band, start: skipped * block_channels, stride: block_channels };
                let goal = Goal::Scratch(wide, target);
                first.compute(k, evaluator, chain.pointwise, &block, goal, widths);
            });

            // The tile kernel adds the block's first column to each offset.
            let origin = first_row * block_channels + columns.start;
            let windows = second.windows.as_ref().expect("it is a convolution");
            let windows = windows.in_part(block_channels, origin);
            let piece = even_block_rows(line_width, BLOCK_ROWS.into());
            own_lines.for_each(k, |k, line| {
                k.for_each(line_width.ceil_div(piece), |k, number| {
                    let line = image * lines + line;
                    let within = LoopRange::piece(line_width, piece, number);
                    let [start, end] = [within.start, within.end].map(|it| line * line_width + it);
                    let rows = LoopRange { start, end, extent: second.rows };
                    let block =
                        Block { item: Dim::ZERO, rows, columns, left: band, offsets, results };
                    windows.locate_line(k, offsets, line, within.start);
                    second.compute(k, evaluator, chain.depthwise, &block, Goal::Outputs, widths);
                });
            });
        };
        let tasks = patches.parallel_for(k, |k, task| {
            task.columns.for_blocks(k, block_channels, |k, columns| through_band(k, task, columns));
        });
        let [first, second] = [&first, &second].map(|product| product.cost(body, tasks));
        Cost { tasks, cycles, flops: first.flops + second.flops }
    })
}
