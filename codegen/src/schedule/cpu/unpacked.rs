//! Products whose right operand is not packed beforehand, because each run brings a new one. Those
//! of an attention that also gives its weights are an example.
//!
//! With many rows, a task packs the block of it that the task needs:
//!
//! ```text
//! parallel for product of the batch, some rows, some columns:
//!     for block of those columns:
//!         pack right[columns] into panels
//!         for block of those rows:
//!             results = left[rows] . panels               (tile kernel)
//!             for row, column in block:  output[row, column] = epilogue(results[row, column])
//! ```
//!
//! With a few dozen rows, packing would take about as long as multiplying, so the tile kernel reads the
//! right operand's rows where they lie, if it can. `f64` is packed as rows of a block, for that same
//! kind of kernel.
//!
//! With a row or two, the right operand is streamed
//! in the order in which it lies in memory:
//!
//! ```text
//! parallel for product of the batch, some rows, some columns:
//!     for block of those columns, row:
//!         either  for column:  results[column] = left[row] . right[column]
//!         or      for step of the depth, column:  results[column] += left[row, step] * right[step, column]
//!         for column:  output[row, column] = epilogue(results[column])
//! ```

use pdc_format::abi::{PANEL, Tile};
use pdc_format::{Grid, Side};
use pdc_ir::{DType, Dim, Graph, Node, ReduceOp, Value};
use pdc_passes::processor::cpu::{MAX_STREAMING_ROWS, MULTIPLY_ADDS_PER_CYCLE};

use super::calls::Call;
use super::contraction::{ROW_MULTIPLE, even_block_rows};
use super::operands::{Panels, Rows};
use super::patches::{Patches, Task, side};
use super::routines::{self, Area, Goal};
use super::{Widths, only_if};
use crate::kernel::{Buffer, KernelBuilder, Var, stride_of};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{Fold, LoopRange};
use crate::schedule::probe::{Probe, Regularity};
use crate::schedule::{Cost, Scheduled, WORK_PER_CYCLE, element_work, launch};

/// The most rows in a block. With [`BLOCK_COLUMNS`], their results fill most of an L1 cache.
const BLOCK_ROWS: i64 = 96;

/// The columns that a task packs.
const BLOCK_COLUMNS: i64 = 4 * PANEL as i64;

/// The elements of the right operand that a task packs in a cycle.
const PACKED_PER_CYCLE: i64 = 2;

/// The most rows for which the right operand is read in place.
const MAX_ROWS_IN_PLACE: i64 = 48;

/// The columns of a task that streams. A CPU prefetches shorter runs badly.
const STREAMED_COLUMNS: i64 = 256;

/// The fewest that it takes so that every thread has some.
const MIN_STREAMED_COLUMNS: i64 = 2 * PANEL as i64;

/// The steps of the depth that are added to the results between loading and storing those.
const UNROLLED_STEPS: i64 = 4;

/// The positions of the operands.
const LEFT: usize = 0;
const RIGHT: usize = 1;

/// How the right operand is read.
#[derive(Clone, Copy)]
enum Right {
    Streamed,
    /// With this distance between its rows.
    InPlace(Dim),
    Packed,
}

/// A batch of products of `[rows, depth]` by `[depth, columns]`.
struct Product<'a> {
    body: &'a Graph,
    node: &'a Node,
    widths: Widths,
    dtype: DType,
    batch: Dim,
    rows: Dim,
    depth: Dim,
    columns: Dim,
    /// Whether the right operand is contiguous along the depth, as a transposed one is.
    is_by_columns: bool,
    /// The distance between its columns, if a routine can multiply those by a row of the left operand.
    column_stride: Option<Dim>,
}

pub(super) fn schedule(body: &Graph, widths: Widths, node: &Node) -> Vec<Scheduled> {
    let right = node.operands[RIGHT];
    let (batch, &[depth, columns]) = body.shape(right).split_last_chunk().expect("it is a matrix");
    let left = body.shape(node.operands[LEFT]);
    let probe = Probe::of(body, &[right], body.shape(right));
    let runs_along = |axis| probe.regularity(batch.len() + axis) == Regularity::Contiguous;
    let product = Product {
        body,
        node,
        widths,
        dtype: body.ty(right).dtype,
        batch: batch.iter().product(),
        rows: left[batch.len()..left.len() - 1].iter().product(),
        depth,
        columns,
        is_by_columns: runs_along(0)
            && depth != Dim::ONE
            && (!runs_along(1) || columns == Dim::ONE),
        column_stride: probe.stride(batch.len() + 1).filter(|_| {
            widths.has_routines
                && body.ty(right).dtype == DType::F32
                && depth.range().1 >= 2 * PANEL as i64
                && is_contiguous_along(body, right, batch.len())
                && has_whole_rows(body, node.operands[LEFT])
        }),
    };
    let streams = product.rows.less_flag(MAX_STREAMING_ROWS + 1);
    // Where a single panel would have to be padded, any number of rows is better off without.
    let is_small = product.rows.less_flag(MAX_ROWS_IN_PLACE + 1).max(columns.less_flag(PANEL + 1));
    let row_stride = probe.stride(batch.len());
    let row_stride =
        row_stride.filter(|_| product.dtype == DType::F32 && has_whole_rows(body, right));
    let in_place = row_stride.map_or(Dim::ZERO, |_| is_small * (Dim::ONE - streams));
    let variants = [
        (streams, "streaming", Right::Streamed),
        (in_place, "matmul", row_stride.map_or(Right::Packed, Right::InPlace)),
        (Dim::ONE - streams - in_place, "matmul", Right::Packed),
    ];
    let possible = variants.into_iter().filter(|&(flag, ..)| flag != Dim::ZERO);
    let scheduled = possible.map(|(flag, name, right)| {
        let write = |k: &mut KernelBuilder, evaluator: &mut Evaluator| match right {
            Right::Streamed => product.stream(k, evaluator),
            Right::InPlace(row_stride) => product.multiply(k, evaluator, Some(row_stride)),
            Right::Packed => product.multiply(k, evaluator, None),
        };
        only_if(flag, launch(name, body, write))
    });
    scheduled.collect()
}

impl Product<'_> {
    /// Multiplies with a tile kernel. The right operand is packed, unless its rows are to be read in
    /// place, with this stride.
    fn multiply(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        row_stride: Option<Dim>,
    ) -> Cost {
        let packed = self.batch * self.depth * self.columns;
        let cycles = self.cycles(packed + (packed * self.rows).floor_div(MULTIPLY_ADDS_PER_CYCLE));
        let mut grid = self.grid(cycles, [PANEL as i64, BLOCK_COLUMNS]);
        if row_stride.is_none() {
            grid.columns.cycles = self.depth.floor_div(PACKED_PER_CYCLE);
        }

        let left = self.node.operands[LEFT];
        let staged = (!has_whole_rows(self.body, left))
            .then(|| Rows::new(k, self.body, left, BLOCK_ROWS.into()));
        let widest = self.columns.min(BLOCK_COLUMNS);
        let panels = row_stride.is_none().then(|| Panels::new(k, self.dtype, self.depth, widest));
        // The rows' offsets may be followed by a step and by one tap's.
        let offsets = k.scratch(DType::I64, (BLOCK_ROWS + 2).into());
        let results = k.scratch(self.dtype, (BLOCK_ROWS * BLOCK_COLUMNS).into());
        let mut multiply = |k: &mut KernelBuilder, task: Task, columns: LoopRange| {
            let item = task.item;
            let (tile, b, step) = match panels {
                Some(panels) => {
                    let panels = panels.first(columns.len());
                    self.pack(k, evaluator, item, columns, panels);
                    let tile =
                        if panels.step.is_some() { Tile::GatheredF64 } else { Tile::ProductF32 };
                    (tile, (panels.buffer, Dim::ZERO), panels.step)
                }
                None => {
                    let corner = self.locate(k, evaluator, RIGHT, [item, Dim::ZERO, columns.start]);
                    (Tile::GatheredF32, corner, row_stride)
                }
            };
            let height =
                k.held(even_block_rows(task.rows.len(), BLOCK_ROWS.into()), BLOCK_ROWS.into());
            let blocks = task.rows.len().ceil_div(height);
            k.for_range(Dim::ZERO, blocks, self.rows.ceil_div(ROW_MULTIPLE), |k, block| {
                let start = task.rows.start + block * height;
                let rows = LoopRange { start, end: task.rows.end.min(start + height), ..task.rows };
                let a = self.left_rows(k, evaluator, item, rows, staged, offsets);
                for (place, word) in step.into_iter().flat_map(|step| [(0, step), (1, Dim::ZERO)]) {
                    let word = k.index(word);
                    k.store(offsets, rows.len() + place, word);
                }
                let c = routines::Rows {
                    buffer: results,
                    start: Dim::ZERO,
                    stride: BLOCK_COLUMNS.into(),
                };
                let sizes = [rows.len(), columns.len()];
                let call =
                    Call { a: (a, Dim::ZERO), offsets, b, ..Call::on(tile, c, sizes, self.depth) };
                let area = self.area(item, [rows, columns], c);
                let call = call.fields(k);
                routines::multiply(k, evaluator, call, area, Goal::Outputs, self.widths);
            });
        };
        let tasks = Patches::new(k, grid).parallel_for(k, |k, task| {
            task.columns
                .for_blocks(k, BLOCK_COLUMNS.into(), |k, columns| multiply(k, task, columns));
        });
        self.cost(tasks, cycles)
    }

    /// Its work, which takes so many cycles, if the columns have a narrow and a wide step.
    fn grid(&self, cycles: Dim, [step, wide_step]: [i64; 2]) -> Grid<Dim> {
        let bytes = self.depth * self.dtype.size();
        Grid {
            items: self.batch,
            cycles,
            rows: Side { bytes, ..side(self.rows) },
            columns: Side { step: step.into(), bytes, ..side(self.columns) },
            max_rows: self.rows.max(1),
            min_rows: BLOCK_ROWS.into(),
            wide_step: wide_step.into(),
        }
    }

    /// Copies some columns of the right operand into panels, reading it in its own order.
    fn pack(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: Dim,
        columns: LoopRange,
        panels: Panels,
    ) {
        panels.clear_padding(k);
        let mut copy = |k: &mut KernelBuilder, step: Dim, column: Dim| {
            let element = self.element(k, evaluator, RIGHT, [item, step, column]);
            panels.store(k, step, column - columns.start, element);
        };
        let steps = LoopRange::whole(self.depth);
        if self.is_by_columns {
            columns.for_each(k, |k, column| {
                steps.for_vectors(k, self.widths.map, |k, step| copy(k, step, column));
            });
        } else {
            // A vector is one row of a panel, so that its store is contiguous.
            k.for_each(self.depth, |k, step| {
                columns.for_vectors(k, PANEL, |k, column| copy(k, step, column));
            });
        }
    }

    /// Fills `offsets` with where some rows of the left operand start, in the buffer that it returns.
    fn left_rows(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: Dim,
        rows: LoopRange,
        staged: Option<Rows>,
        offsets: Buffer,
    ) -> Buffer {
        if let Some(staged) = staged {
            let [start, end] = [rows.start, rows.end].map(|row| item * self.rows + row);
            let rows = LoopRange { start, end, extent: self.batch * self.rows };
            staged.stage(k, evaluator, self.widths, rows, offsets);
            return staged.buffer;
        }
        let mut locate = |k: &mut KernelBuilder, row: Dim| {
            self.locate(k, evaluator, LEFT, [item, row, Dim::ZERO])
        };
        rows.for_each(k, |k, row| {
            let (_, offset) = locate(k, row);
            let offset = k.index(offset);
            k.store(offsets, row - rows.start, offset);
        });
        locate(k, rows.start).0
    }

    fn stream(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Cost {
        // Loading the right operand takes most of the time, at about one element a cycle.
        let cycles = self.cycles(self.batch * self.rows * self.depth * self.columns);
        let grid = self.grid(cycles, [MIN_STREAMED_COLUMNS, STREAMED_COLUMNS]);
        let results = k.scratch(self.dtype, STREAMED_COLUMNS.into());
        let mut multiply = |k: &mut KernelBuilder, [item, row]: [Dim; 2], columns: LoopRange| {
            if self.is_by_columns {
                self.dot_columns(k, evaluator, [item, row], columns, results);
            } else {
                self.add_rows(k, evaluator, [item, row], columns, results);
            }
            let rows = LoopRange::piece(self.rows, Dim::ONE, row);
            let stride = STREAMED_COLUMNS.into();
            let sums = routines::Rows { buffer: results, start: Dim::ZERO, stride };
            let area = self.area(item, [rows, columns], sums);
            routines::epilogue(k, evaluator, area, Goal::Outputs, stride, self.widths);
        };
        let tasks = Patches::new(k, grid).parallel_for(k, |k, task| {
            task.columns.for_blocks(k, STREAMED_COLUMNS.into(), |k, columns| {
                task.rows.for_each(k, |k, row| multiply(k, [task.item, row], columns));
            });
        });
        self.cost(tasks, cycles)
    }

    fn dot_columns(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        [item, row]: [Dim; 2],
        columns: LoopRange,
        results: Buffer,
    ) {
        if let Some(stride) = self.column_stride {
            let (buffer, start) =
                self.locate(k, evaluator, RIGHT, [item, Dim::ZERO, columns.start]);
            let source = routines::Rows { buffer, start, stride };
            let target = routines::Rows { buffer: results, start: Dim::ZERO, stride: Dim::ONE };
            let call = routines::Call::new(Tile::Dots, source, target, [columns.len(), self.depth]);
            let vector = self.locate(k, evaluator, LEFT, [item, row, Dim::ZERO]);
            return routines::Call { scale: Some(vector), ..call }.write(k);
        }
        let sum = Fold { op: ReduceOp::Sum, dtype: self.dtype, outer_lanes: 1 };
        columns.for_each(k, |k, column| {
            let result = sum.reduce_axis(k, self.depth, self.widths.fold, &mut |k, step| {
                let factor = self.element(k, evaluator, LEFT, [item, row, step]);
                let element = self.element(k, evaluator, RIGHT, [item, step, column]);
                k.mul(factor, element)
            });
            k.store(results, column - columns.start, result);
        });
    }

    fn add_rows(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        [item, row]: [Dim; 2],
        columns: LoopRange,
        results: Buffer,
    ) {
        let zero = k.constant(self.dtype, 0);
        let lanes = self.widths.fold;
        columns.for_vectors(k, lanes, |k, column| k.store(results, column - columns.start, zero));
        let mut add = |k: &mut KernelBuilder, first: Dim, count: i64| {
            columns.for_vectors(k, lanes, |k, column| {
                let mut sum = k.load(results, column - columns.start);
                for step in (0..count).map(|step| first + step) {
                    let factor = self.element(k, evaluator, LEFT, [item, row, step]);
                    let element = self.element(k, evaluator, RIGHT, [item, step, column]);
                    sum = k.mul_add(factor, element, sum);
                }
                k.store(results, column - columns.start, sum);
            });
        };
        let runs = self.depth.floor_div(UNROLLED_STEPS);
        k.for_each(runs, |k, run| add(k, run * UNROLLED_STEPS, UNROLLED_STEPS));
        let rest = self.depth.modulo(UNROLLED_STEPS);
        k.for_each(rest, |k, step| add(k, runs * UNROLLED_STEPS + step, 1));
    }

    /// Where a block with these `sums` lies in the whole result.
    fn area(&self, item: Dim, [rows, columns]: [LoopRange; 2], sums: routines::Rows) -> Area {
        Area {
            sizes: [self.batch * self.rows, self.columns],
            origin: [item * self.rows, Dim::ZERO],
            rows,
            columns,
            held: Some((self.node.results[0], sums)),
        }
    }

    /// An element of one of the matrices of the left or the right operand.
    fn element(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        side: usize,
        position: [Dim; 3],
    ) -> Var {
        let operand = self.node.operands[side];
        let index = self.index_in(k, operand, position);
        evaluator.at(k, operand, &index)
    }

    /// Where such an element is, in an operand whose rows are in memory.
    fn locate(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        side: usize,
        position: [Dim; 3],
    ) -> (Buffer, Dim) {
        let operand = self.node.operands[side];
        let index = self.index_in(k, operand, position);
        evaluator.locate(k, operand, &index).expect("its rows are in memory")
    }

    /// The index in an operand of an element of one of its matrices.
    fn index_in(
        &self,
        k: &KernelBuilder,
        operand: Value,
        [item, row, column]: [Dim; 3],
    ) -> Vec<Dim> {
        let batch_rank = self.body.ty(self.node.operands[RIGHT]).rank() - 2;
        let shape = self.body.shape(operand);
        let (batch, rows) = shape[..shape.len() - 1].split_at(batch_rank);
        [k.unravel(item, batch), k.unravel(row, rows), vec![column]].concat()
    }

    /// The cycles of the product and its epilogue, given those of the product.
    fn cycles(&self, product: Dim) -> Dim {
        let elements = self.batch * self.rows * self.columns;
        product + (elements * element_work(self.body)).floor_div(WORK_PER_CYCLE)
    }

    fn cost(&self, tasks: Dim, cycles: Dim) -> Cost {
        Cost { tasks, cycles, flops: self.batch * self.rows * self.columns * self.depth * 2 }
    }
}

/// Whether each row of a value is a contiguous run of an input.
fn has_whole_rows(body: &Graph, value: Value) -> bool {
    is_contiguous_along(body, value, body.ty(value).rank() - 1)
}

fn is_contiguous_along(body: &Graph, value: Value, axis: usize) -> bool {
    let k = &mut KernelBuilder::new();
    let index = Vec::from_iter(body.shape(value).iter().map(|&size| k.any_position(size)));
    let along_row = index[axis].as_symbol();
    Evaluator::new(body).locate(k, value, &index).is_some_and(|(_, offset)| {
        along_row.is_none_or(|step| stride_of(offset, step) == Some(Dim::ONE))
    })
}
