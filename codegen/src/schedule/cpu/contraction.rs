//! Matrix products and direct convolutions, as loops around a tile kernel of the runtime.
//!
//! ```text
//! parallel for product of the batch, some rows, some columns:
//!     offsets = where each tap of each row starts in the left operand
//!     for block of those columns:
//!         results = left[rows] . weights[columns]         (tile kernel)
//!         for row, column in block:
//!             output[row, column] = epilogue(results[row, column])
//! ```
//!
//! The *epilogue* is the ops fused after the product. It reads each block from scratch memory while
//! that is still in cache. Ops that are fused before the product are [staged](super::operands) once
//! for each task.
//!
//! In a convolution, a row is one output position, a column is one output channel, a *tap* is one
//! position of the filter, and the batch is the groups. The tile kernel reads the input in place,
//! through the offsets. A depthwise convolution has a parallel loop over the lines of its output in
//! place of the groups, because its tile kernel takes rows from one line only. See
//! [`windows`](super::windows).

use pdc_format::abi::{PANEL, Tile};
use pdc_format::{Grid, Side};
use pdc_ir::{Conv, DType, Dim, Graph, Node, Op, Value};
use pdc_passes::processor::cpu::{MULTIPLY_ADDS_PER_CYCLE, STAGED_ROWS};

use super::operands::Rows;
use super::patches::{Patches, Task, side};
use super::routines::{self, Area, Goal};
use super::windows::Windows;
use super::{Widths, even_pieces};
use crate::kernel::{Buffer, KernelBuilder, Prefetch, TileProduct};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::{Cost, Destination, Scheduled, WORK_PER_CYCLE, element_work, launch_into};

/// The most rows in a block. Each panel of weights is read once for this many, and their part of
/// the left operand stays in L2 from panel to panel.
pub(super) const BLOCK_ROWS: i64 = 144;

/// Blocks have a multiple of this many rows, as the register tiles have.
pub(super) const ROW_MULTIPLE: i64 = 6;

/// The columns in a block. The results of a full block take 36 KiB, about the size of an L1 cache.
pub(super) const BLOCK_COLUMNS: i64 = 4 * PANEL as i64;

/// The cycles to find where one tap of one row starts.
const LOCATING_CYCLES: i64 = 4;

/// A batch of products of `[rows, taps * depth]` by `[taps * depth, columns]`.
pub(super) struct Product {
    pub tile: Tile,
    pub batch: Dim,
    pub rows: Dim,
    pub columns: Dim,
    pub taps: Dim,
    pub depth: Dim,
    /// The stride between the left operands of the batch, in elements.
    pub batch_stride: Dim,
    /// For a convolution, whose batch is its groups.
    pub windows: Option<Windows>,
}

pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    node: &Node,
    destination: Option<Destination>,
) -> Scheduled {
    let (name, product) = match &node.op {
        Op::PackedConv { conv, taps, kernel, .. } => {
            ("conv", Product::of_conv(body, node, *kernel, conv, taps))
        }
        Op::PackedMatMul { kernel, .. } => ("matmul", Product::of_matmul(body, node, *kernel)),
        _ => unreachable!("a CPU schedules only packed products"),
    };
    launch_into(destination, name, body, |k, evaluator| product.write(k, evaluator, node, widths))
}

/// The block height that cuts `rows` into nearly equal blocks, so that none is much lower.
/// It is a multiple of [`ROW_MULTIPLE`], and at most `max_rows` if that is one too.
pub(super) fn even_block_rows(rows: Dim, max_rows: Dim) -> Dim {
    even_pieces(rows, max_rows).ceil_div(ROW_MULTIPLE) * ROW_MULTIPLE
}

impl Product {
    pub fn of_matmul(body: &Graph, node: &Node, tile: Tile) -> Product {
        let a = body.ty(node.operands[0]);
        let result = body.shape(node.results[0]);
        // The packed right operand is `[batch..., panels, depth, PANEL]`.
        let batch_rank = body.ty(node.operands[1]).rank() - 3;
        let rows: Dim = a.shape[batch_rank..a.rank() - 1].iter().product();
        let depth = a.shape[a.rank() - 1];
        Product {
            tile,
            batch: a.shape[..batch_rank].iter().product(),
            rows,
            columns: result[result.len() - 1],
            taps: Dim::ONE,
            depth,
            batch_stride: rows * depth,
            windows: None,
        }
    }

    pub fn of_conv(body: &Graph, node: &Node, tile: Tile, conv: &Conv, taps: &[Dim]) -> Product {
        let x = body.ty(node.operands[0]);
        let (&outputs, positions) =
            body.shape(node.results[0]).split_last().expect("the result has channels");
        let channels = x.shape[x.rank() - 1];
        // The depthwise kernel takes all the groups at once, as its columns.
        let batch =
            if conv.is_depthwise(channels, outputs) { Dim::ONE } else { conv.groups.into() };
        let mut taps = taps.to_vec();
        let mut depth = channels.floor_div(conv.groups);
        // Without groups, dilation or padding, the taps along the last axis are contiguous in
        // memory with all their channels. They then count as one tap of greater depth.
        if let (Some(window), Some(last), 1) = (conv.windows.last(), taps.last_mut(), conv.groups)
            && (window.dilation, window.low, window.high) == (1, Dim::ZERO, Dim::ZERO)
        {
            depth = depth * std::mem::replace(last, Dim::ONE);
        }
        Product {
            tile,
            batch,
            rows: positions.iter().product(),
            columns: outputs.floor_div(batch),
            taps: taps.iter().product(),
            depth,
            batch_stride: depth,
            windows: Some(Windows::new(&conv.windows, &taps, &x.shape, positions)),
        }
    }

    fn write(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        widths: Widths,
    ) -> Cost {
        let body = evaluator.body;
        let left = node.operands[0];
        let staged = body.producer(left).map(|_| Rows::new(k, body, left, STAGED_ROWS.into()));
        let mut grid = self.grid(body, node, self.cycles(body));
        if staged.is_some() {
            grid.max_rows = STAGED_ROWS.into();
            grid.rows.cycles = (self.depth * element_work(body)).floor_div(WORK_PER_CYCLE);
        }
        if let Some(windows) = self.depthwise_windows() {
            // A task reads only its own channels, but it describes its line first.
            grid.items = windows.lines();
            grid.rows = Side { cycles: self.taps * LOCATING_CYCLES, ..side(windows.width()) };
        }

        // This also fits a depthwise description, which is one word and then three for each tap.
        let offsets = k.scratch(DType::I64, self.taps * BLOCK_ROWS + 1);
        let results =
            k.scratch(body.ty(node.results[0]).dtype, (BLOCK_ROWS * BLOCK_COLUMNS).into());
        let tasks = Patches::new(k, grid).parallel_for(k, |k, task| {
            let Task { mut item, mut rows, columns, .. } = task;
            match (staged, self.depthwise_windows()) {
                (Some(staged), _) => staged.stage(k, evaluator, widths, rows, offsets),
                (_, Some(windows)) => {
                    let line = std::mem::replace(&mut item, Dim::ZERO);
                    windows.locate_line(k, offsets, line, rows.start);
                    let [start, end] = [rows.start, rows.end].map(|at| line * rows.extent + at);
                    rows = LoopRange { start, end, extent: self.rows };
                }
                (None, None) => self.locate_rows(k, offsets, rows),
            }
            let left = staged.map_or_else(|| evaluator.input(k, left), |staged| staged.buffer);
            columns.for_blocks(k, BLOCK_COLUMNS.into(), |k, columns| {
                let block = Block { item, rows, columns, left, offsets, results };
                self.compute(k, evaluator, node, &block, Goal::Outputs, widths);
            });
        });
        self.cost(body, tasks)
    }

    /// Its work, which takes so many cycles.
    pub fn grid(&self, body: &Graph, node: &Node, cycles: Dim) -> Grid<Dim> {
        let [left_size, weight_size] =
            [0, 1].map(|operand| body.ty(node.operands[operand]).dtype.size());
        // Neighbouring windows overlap, so a row reads little more than its own step of the input.
        let row_elements = self.windows.as_ref().map_or(self.depth, |windows| {
            windows.elements_per_row().floor_div(self.batch).min(self.taps * self.depth)
        });
        let has_narrow_tiles = !self.tile.is_integer();
        let step = if has_narrow_tiles { PANEL as i64 } else { BLOCK_COLUMNS };
        Grid {
            items: self.batch,
            cycles,
            rows: Side {
                bytes: row_elements * left_size,
                cycles: self.taps * LOCATING_CYCLES,
                ..side(self.rows)
            },
            columns: Side {
                step: step.into(),
                bytes: self.taps * self.depth * weight_size,
                ..side(self.columns)
            },
            max_rows: BLOCK_ROWS.into(),
            min_rows: BLOCK_ROWS.into(),
            wide_step: BLOCK_COLUMNS.into(),
        }
    }

    pub fn cycles(&self, body: &Graph) -> Dim {
        let elements = self.batch * self.rows * self.columns;
        // With few rows the time goes to loading the weights, so they cost as much as
        // `ROW_MULTIPLE` rows.
        let padded =
            self.batch * self.rows.max(ROW_MULTIPLE) * self.columns * self.taps * self.depth;
        padded.floor_div(MULTIPLY_ADDS_PER_CYCLE)
            + (elements * element_work(body)).floor_div(WORK_PER_CYCLE)
    }

    pub fn cost(&self, body: &Graph, tasks: Dim) -> Cost {
        let multiply_adds = self.batch * self.rows * self.columns * self.taps * self.depth;
        Cost { tasks, cycles: self.cycles(body), flops: multiply_adds * 2 }
    }

    /// The windows, if this is a depthwise convolution.
    fn depthwise_windows(&self) -> Option<&Windows> {
        self.windows.as_ref().filter(|_| self.tile == Tile::DepthwiseF32)
    }

    /// The distance between rows of the left operand, unless those are windows.
    pub fn row_stride(&self) -> Dim {
        self.windows.as_ref().map_or(self.depth, Windows::channels)
    }

    /// Fills `offsets` with the start of each tap of each row in the left operand.
    pub fn locate_rows(&self, k: &mut KernelBuilder, offsets: Buffer, rows: LoopRange) {
        if let Some(windows) = self.windows.as_ref().filter(|windows| !windows.is_pointwise()) {
            return windows.locate_rows(k, offsets, rows);
        }
        let stride = self.row_stride();
        rows.for_each(k, |k, row| {
            let offset = k.index(row * stride);
            k.store(offsets, row - rows.start, offset);
        });
    }

    /// Computes and stores the goal for one block.
    pub fn compute(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        block: &Block,
        goal: Goal,
        widths: Widths,
    ) {
        let padded_columns = self.columns.ceil_div(PANEL) * PANEL;
        let b_offset = (block.item * padded_columns + block.columns.start) * self.taps * self.depth;
        // A depthwise column reads only the input channel of the same number.
        let a_offset = match self.tile {
            Tile::DepthwiseF32 => block.columns.start,
            _ => block.item * self.batch_stride,
        };
        let upcoming = match goal {
            Goal::Outputs => self.upcoming(k, evaluator, node, block),
            Goal::Scratch(..) => Vec::new(),
        };
        let call = TileProduct {
            tile: self.tile,
            a: (block.left, k.index(a_offset)),
            offsets: block.offsets,
            b: (evaluator.input(k, node.operands[1]), k.index(b_offset)),
            c: (block.results, k.index(Dim::ZERO)),
            c_stride: k.index(BLOCK_COLUMNS.into()),
            rows: k.index(block.rows.len()),
            columns: k.index(block.columns.len()),
            taps: k.index(self.taps),
            depth: k.index(self.depth),
            upcoming,
            more: Vec::new(),
        };
        routines::multiply(k, evaluator, call, self.area(node, block), goal, widths);
    }

    /// The memory that the tile kernel should prefetch for the block's epilogue: the output, and
    /// the first other input with as many elements, such as a residual.
    pub fn upcoming(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        block: &Block,
    ) -> Vec<Prefetch> {
        let body = evaluator.body;
        let output = body.ty(body.outputs()[0]);
        let uses = body.use_counts();
        let is_residual = |x: &&Value| {
            !node.operands[..2].contains(x)
                && uses[x.index()] > 0
                && body.ty(**x).count() == output.count()
        };
        let ([row, column], [_, row_length]) =
            self.result_index(block.item, block.rows.start, block.columns.start);
        let in_output = evaluator.output_rows(row_length);
        let mut arrays =
            Vec::from_iter(in_output.map(|at| (evaluator.output(k), output.dtype, at)));
        if let Some(&residual) = body.inputs().iter().find(is_residual) {
            let buffer = evaluator.input(k, residual);
            arrays.push((buffer, body.ty(residual).dtype, (Dim::ZERO, row_length)));
        }
        let prefetch = |(buffer, dtype, (start, stride)): (Buffer, DType, (Dim, Dim))| Prefetch {
            start: (buffer, k.index(start + row * stride + column)),
            row_stride: k.index(stride * dtype.size()),
            panel_bytes: k.index((PANEL * dtype.size()).into()),
        };
        arrays.into_iter().map(prefetch).collect()
    }

    /// An element's index in the whole result seen as one matrix, and that matrix's shape. A
    /// convolution's groups lie side by side in it, and a matrix product's batch is stacked.
    pub fn result_index(&self, item: Dim, row: Dim, column: Dim) -> ([Dim; 2], [Dim; 2]) {
        match self.windows {
            Some(_) => {
                ([row, item * self.columns + column], [self.rows, self.batch * self.columns])
            }
            None => ([item * self.rows + row, column], [self.batch * self.rows, self.columns]),
        }
    }

    /// Computes and stores the output for one block. Only reshapes and elementwise ops follow the
    /// product, so each element of the output needs just one of the block's.
    pub fn epilogue(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        node: &Node,
        block: &Block,
        widths: Widths,
    ) {
        let area = self.area(node, block);
        routines::epilogue(k, evaluator, area, Goal::Outputs, BLOCK_COLUMNS.into(), widths);
    }

    /// Where a block lies in the whole result, and where its sums are.
    fn area(&self, node: &Node, block: &Block) -> Area {
        let (origin, sizes) = self.result_index(block.item, Dim::ZERO, Dim::ZERO);
        let sums = routines::Rows {
            buffer: block.results,
            start: Dim::ZERO,
            stride: BLOCK_COLUMNS.into(),
        };
        let held = Some((node.results[0], sums));
        Area { sizes, origin, rows: block.rows, columns: block.columns, held }
    }
}

/// What one call of the tile kernel computes.
pub(super) struct Block {
    /// Which product of the batch.
    pub item: Dim,
    pub rows: LoopRange,
    pub columns: LoopRange,
    /// The left operand, or the scratch memory in which its rows are staged.
    pub left: Buffer,
    /// Where the rows are in that.
    pub offsets: Buffer,
    /// Scratch memory for the sums, with a row stride of [`BLOCK_COLUMNS`].
    pub results: Buffer,
}
