//! Matrix products and convolutions: loops around a tile kernel, which leaves a block of the result
//! in scratch memory for the fused epilogue to read while it is in cache.

use pdc_format::abi::{PANEL, Tile, ZERO_ROW};
use pdc_ir::{Conv, DType, Dim, Graph, Node, Op, Value, Window};

use super::Widths;
use crate::kernel::{Buffer, KernelBuilder, Prefetch, Statement, TileProduct, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::Stretch;
use crate::schedule::views::{ravel, reshape_index};
use crate::schedule::{Cost, Scheduled, WORK_PER_CYCLE, element_work, launch};

/// The most rows in a block. Each panel of weights is read once for this many, and their part of
/// the left operand stays in L2 from panel to panel.
const BLOCK_ROWS: i64 = 144;

/// Blocks have a multiple of this many rows, as the register tiles have.
pub(super) const ROW_MULTIPLE: i64 = 6;

/// The columns in a block, whose results then about fill L1.
const BLOCK_COLUMNS: i64 = 4 * PANEL as i64;

/// A block of rows is split by columns only until there are this many tasks, since each task works
/// out where its rows are.
const ENOUGH_TASKS: i64 = 32;

/// Multiply-adds in a cycle.
pub(super) const TILE_THROUGHPUT: i64 = 16;

/// A batch of products of `[rows, taps * depth]` by `[taps * depth, columns]`.
struct Product<'a> {
    tile: Tile,
    batch: Dim,
    rows: Dim,
    columns: Dim,
    taps: Dim,
    depth: Dim,
    /// How far apart the left operands of the batch are.
    batch_stride: Dim,
    /// For a convolution, whose batch is its groups.
    windows: Option<Windows<'a>>,
}

/// Where a convolution's taps are in its input.
struct Windows<'a> {
    windows: &'a [Window],
    /// The taps along each spatial axis.
    taps: Vec<Dim>,
    input: &'a [Dim],
    /// The shape of the result, less its channels.
    positions: &'a [Dim],
}

pub(super) fn schedule(body: &Graph, widths: Widths, node: &Node) -> Scheduled {
    let (name, product) = match &node.op {
        Op::PackedConv { conv, taps, .. } => ("conv", Product::of_conv(body, node, conv, taps)),
        _ => ("matmul", Product::of_matmul(body, node)),
    };
    launch(name, body, |k, evaluator| product.write(k, evaluator, node, widths.map))
}

/// The height that cuts `rows` into about equal blocks of at most `most`.
pub(super) fn even_blocks(rows: Dim, most: Dim) -> Dim {
    rows.ceil_div(rows.ceil_div(most).max(1)).ceil_div(ROW_MULTIPLE).max(1) * ROW_MULTIPLE
}

/// Whether a position is on an axis of this size, rather than in its padding.
pub(super) fn is_inside(k: &mut KernelBuilder, position: Dim, size: Dim) -> Var {
    // As unsigned numbers, positions before the axis are beyond its end too.
    let [position, size] = [position, size].map(|dim| {
        let signed = k.index(dim);
        k.bitcast(signed, DType::U64)
    });
    k.less(position, size)
}

fn product_tile(dtype: DType) -> Tile {
    if dtype == DType::I16 { Tile::ProductI16 } else { Tile::ProductF32 }
}

impl<'a> Product<'a> {
    fn of_matmul(body: &'a Graph, node: &Node) -> Product<'a> {
        let (a, result) = (body.ty(node.operands[0]), body.shape(node.results[0]));
        let batch_rank = body.ty(node.operands[1]).rank() - 3;
        let (rows, depth): (Dim, _) =
            (a.shape[batch_rank..a.rank() - 1].iter().product(), a.shape[a.rank() - 1]);
        Product {
            tile: product_tile(a.dtype),
            batch: a.shape[..batch_rank].iter().product(),
            rows,
            columns: result[result.len() - 1],
            taps: Dim::ONE,
            depth,
            batch_stride: rows * depth,
            windows: None,
        }
    }

    fn of_conv(body: &'a Graph, node: &Node, conv: &'a Conv, taps: &[Dim]) -> Product<'a> {
        let x = body.ty(node.operands[0]);
        let (positions, outputs) = body.shape(node.results[0]).split_at(x.rank() - 1);
        let channels = x.shape[x.rank() - 1];
        let (tile, batch) = match conv.is_depthwise(channels, outputs[0]) {
            true => (Tile::DepthwiseF32, Dim::ONE),
            false => (product_tile(x.dtype), conv.groups.into()),
        };
        let mut taps = taps.to_vec();
        let mut depth = channels.floor_div(conv.groups);
        // Adjacent taps with all their channels are one run in memory.
        if let (Some(window), Some(last), 1) = (conv.windows.last(), taps.last_mut(), conv.groups)
            && (window.dilation, window.low, window.high) == (1, Dim::ZERO, Dim::ZERO)
        {
            depth = depth * std::mem::replace(last, Dim::ONE);
        }
        Product {
            tile,
            batch,
            rows: positions.iter().product(),
            columns: outputs[0].floor_div(batch),
            taps: taps.iter().product(),
            depth,
            batch_stride: depth,
            windows: Some(Windows { windows: &conv.windows, taps, input: &x.shape, positions }),
        }
    }

    fn write(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        lanes: usize,
    ) -> Cost {
        let body = evaluator.body;
        let block_rows = even_blocks(self.rows, BLOCK_ROWS.into());
        let row_blocks = self.rows.ceil_div(block_rows);
        let column_blocks = self.columns.ceil_div(BLOCK_COLUMNS);
        let blocks_per_task = match self.tile {
            Tile::DepthwiseF32 => column_blocks.max(1),
            _ => (self.batch * row_blocks * column_blocks)
                .floor_div(ENOUGH_TASKS)
                .min(column_blocks)
                .max(1),
        };
        let grid = [self.batch, row_blocks, column_blocks.ceil_div(blocks_per_task)];

        let offsets = k.scratch(DType::I64, self.taps * BLOCK_ROWS);
        let results =
            k.scratch(body.ty(node.results[0]).dtype, (BLOCK_ROWS * BLOCK_COLUMNS).into());
        let tasks = grid.iter().product();
        k.tasks(tasks, |k, task| {
            let cell = k.unravel(task, &grid);
            let rows = Stretch::piece(self.rows, block_rows, cell[1]);
            rows.for_each(k, |k, row| self.locate_row(k, offsets, rows, row));
            Stretch::piece(column_blocks, blocks_per_task, cell[2]).for_each(k, |k, block| {
                let columns = Stretch::piece(self.columns, BLOCK_COLUMNS.into(), block);
                let block = Block { item: cell[0], rows, columns, offsets, results };
                self.multiply(k, evaluator, node, &block);
                self.epilogue(k, evaluator, node, &block, lanes);
            });
        });

        let elements = self.batch * self.rows * self.columns;
        let multiply_adds = elements * self.taps * self.depth;
        // With few rows the time goes to loading the weights.
        let padded =
            self.batch * self.rows.max(ROW_MULTIPLE) * self.columns * self.taps * self.depth;
        let cycles = padded.floor_div(TILE_THROUGHPUT)
            + (elements * element_work(body)).floor_div(WORK_PER_CYCLE);
        Cost { tasks, cycles, flops: multiply_adds * 2 }
    }

    /// Writes the offset of each tap of one row.
    fn locate_row(&self, k: &mut KernelBuilder, offsets: Buffer, rows: Stretch, row: Dim) {
        let mut record = |k: &mut KernelBuilder, tap: Dim, offset: Var| {
            k.store(offsets, tap * rows.len() + row - rows.start, offset);
        };
        match &self.windows {
            Some(windows) => {
                let position = k.unravel(row, windows.positions);
                windows.for_each_tap(k, &position, &[], &mut record);
            }
            None => {
                let offset = k.index(row * self.depth);
                record(k, Dim::ZERO, offset);
            }
        }
    }

    fn multiply(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        block: &Block,
    ) {
        let padded_columns = self.columns.ceil_div(PANEL) * PANEL;
        let b_offset = (block.item * padded_columns + block.columns.start) * self.taps * self.depth;
        let a_offset = match self.tile {
            Tile::DepthwiseF32 => block.columns.start,
            _ => block.item * self.batch_stride,
        };
        let call = TileProduct {
            tile: self.tile,
            a: (evaluator.input(k, node.operands[0]), k.index(a_offset)),
            offsets: block.offsets,
            b: (evaluator.input(k, node.operands[1]), k.index(b_offset)),
            c: (block.results, k.index(Dim::ZERO)),
            c_stride: k.index(BLOCK_COLUMNS.into()),
            rows: k.index(block.rows.len()),
            columns: k.index(block.columns.len()),
            taps: k.index(self.taps),
            depth: k.index(self.depth),
            upcoming: self.upcoming(k, evaluator, node, block),
        };
        k.push(Statement::Tile(call.into()));
    }

    /// What the block's epilogue will write and, if it adds a residual or the like, read.
    fn upcoming(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        block: &Block,
    ) -> Vec<Prefetch> {
        let body = evaluator.body;
        let output = body.ty(body.outputs()[0]);
        let is_residual =
            |x: &&Value| !node.operands.contains(x) && body.ty(**x).count() == output.count();
        let mut arrays = vec![(evaluator.output(k), output.dtype)];
        if let Some(&residual) = body.inputs().iter().find(is_residual) {
            arrays.push((evaluator.input(k, residual), body.ty(residual).dtype));
        }
        let (corner, sizes) = self.result_index(block.item, block.rows.start, block.columns.start);
        let prefetch = |(buffer, dtype): (Buffer, DType)| Prefetch {
            start: (buffer, k.index(ravel(&corner, &sizes))),
            row_stride: k.index(sizes[1] * dtype.size()),
            panel_bytes: k.index((PANEL * dtype.size()).into()),
        };
        arrays.into_iter().map(prefetch).collect()
    }

    /// An element's index in the whole result seen as one matrix, and that matrix's shape.
    fn result_index(&self, item: Dim, row: Dim, column: Dim) -> ([Dim; 2], [Dim; 2]) {
        match self.windows {
            Some(_) => {
                ([row, item * self.columns + column], [self.rows, self.batch * self.columns])
            }
            None => ([item * self.rows + row, column], [self.batch * self.rows, self.columns]),
        }
    }

    /// Computes the output from a block. Only reshapes and elementwise ops lie between them.
    fn epilogue(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        block: &Block,
        lanes: usize,
    ) {
        let output = evaluator.body.outputs()[0];
        let shape = evaluator.body.shape(output);
        let Block { item, rows, columns, .. } = *block;
        rows.for_each(k, |k, row| {
            columns.for_vectors(k, lanes, |k, column| {
                let sum = k.load(
                    block.results,
                    (row - rows.start) * BLOCK_COLUMNS + column - columns.start,
                );
                evaluator.residents.insert(node.results[0], Resident::Var(sum));
                let (index, sizes) = self.result_index(item, row, column);
                let index = reshape_index(k, &index, &sizes, shape);
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
        });
    }
}

/// What one call of the tile kernel computes.
struct Block {
    /// Which product of the batch.
    item: Dim,
    rows: Stretch,
    columns: Stretch,
    offsets: Buffer,
    results: Buffer,
}

impl Windows<'_> {
    /// Gives `record` the number and the offset of each tap of the window at `position`, of those
    /// whose index starts with `tap`.
    fn for_each_tap(
        &self,
        k: &mut KernelBuilder,
        position: &[Dim],
        tap: &[Dim],
        record: &mut dyn FnMut(&mut KernelBuilder, Dim, Var),
    ) {
        if let Some(&count) = self.taps.get(tap.len()) {
            return k.for_each(count, |k, at| {
                self.for_each_tap(k, position, &[tap, &[at]].concat(), record)
            });
        }
        let along = |(axis, window): (usize, &Window)| {
            position[1 + axis] * window.stride + tap[axis] * window.dilation - window.low
        };
        let spatial: Vec<Dim> = self.windows.iter().enumerate().map(along).collect();
        let mut offset =
            k.index(ravel(&[&[position[0]], &spatial[..], &[Dim::ZERO]].concat(), self.input));
        let padding = k.constant(DType::I64, ZERO_ROW);
        for (axis, window) in self.windows.iter().enumerate() {
            if (window.low, window.high) != (Dim::ZERO, Dim::ZERO) {
                let inside = is_inside(k, spatial[axis], self.input[1 + axis]);
                offset = k.select(inside, offset, padding);
            }
        }
        record(k, ravel(tap, &self.taps), offset);
    }
}
