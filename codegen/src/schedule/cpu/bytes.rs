//! Products and convolutions of bytes, whose tile kernels also requantise.
//!
//! ```text
//! parallel for product of the batch, some rows, some columns:
//!     lines = where each tap of each line of rows starts in the left operand
//!     output[rows, columns] = left[rows] . weights[columns]        (tile kernel)
//! ```
//!
//! If any ops are fused after the product, the kernel writes a block of columns at a time to scratch
//! memory instead, and they follow as in [`contraction`](super::contraction).

use std::mem::offset_of;

use pdc_format::Grid;
use pdc_format::abi::{BytesCall, PANEL, Rounding, output};
use pdc_ir::{ByteOperands, ByteOutput, ByteProduct, ByteRounding, DType, Dim, Graph, Node, Value};
use pdc_passes::processor::cpu::{BYTE_MULTIPLY_ADDS_PER_CYCLE, L2_BYTES};

use super::Widths;
use super::contraction::{BLOCK_COLUMNS, Block, Product, ROW_MULTIPLE};
use super::patches::{Patches, Task};
use super::windows::locate_matrix;
use crate::kernel::{Buffer, KernelBuilder, Statement, TileField, TileProduct, Word};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::views::ravel;
use crate::schedule::{Cost, Scheduled, WORK_PER_CYCLE, element_work, launch};

/// The most rows in a block. Each panel of weights is read once for this many.
const MAX_BLOCK_ROWS: i64 = 240;

/// The same if the block goes through scratch memory, where it should stay in the first-level
/// cache, or if the kernel is depthwise, and reads the same rows for each few columns.
const MAX_CACHED_ROWS: i64 = 120;

/// The fewest rows to which a long depth cuts a block.
const MIN_BLOCK_ROWS: i64 = 60;

/// About how fast a task gathers the taps of its rows.
const GATHERED_BYTES_PER_CYCLE: i64 = 16;

/// The CPU's own prefetching follows rows of the result that are shorter than this.
const MIN_PREFETCHED_ROW: i64 = 256;

/// The multiply-adds of a product that take as long as one of a depthwise convolution.
const DEPTHWISE_COST: i64 = 4;

pub(super) fn schedule(body: &Graph, widths: Widths, node: &Node, op: &ByteProduct) -> Scheduled {
    let (name, product) = match &op.conv {
        Some((conv, taps)) => ("conv", Product::of_conv(body, node, op.kernel, conv, taps)),
        None => ("matmul", Product::of_matmul(body, node, op.kernel)),
    };
    let operands = op.operands(&node.operands).expect("the type rule counts the operands");
    let is_result = |&output: &Value| body.aliases(output).contains(&node.results[0]);
    let has_epilogue = !matches!(body.outputs(), [output] if is_result(output));
    let bytes = Bytes { node, op, operands, product, has_epilogue };
    launch(name, body, |k, evaluator| bytes.write(k, evaluator, widths))
}

struct Bytes<'a> {
    node: &'a Node,
    op: &'a ByteProduct,
    operands: ByteOperands<Value>,
    product: Product,
    has_epilogue: bool,
}

impl Bytes<'_> {
    fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, widths: Widths) -> Cost {
        let body = evaluator.body;
        let Product { batch, rows, columns, taps, depth, .. } = self.product;
        let elements = batch * rows * columns;
        // With few rows the time goes to loading the weights.
        let padded = batch * rows.max(ROW_MULTIPLE) * columns * taps * depth;
        let effort = if self.op.is_depthwise() { padded * DEPTHWISE_COST } else { padded };
        let cycles = effort.floor_div(BYTE_MULTIPLY_ADDS_PER_CYCLE)
            + (elements * element_work(body)).floor_div(WORK_PER_CYCLE);

        let is_cached = self.has_epilogue || self.op.is_depthwise();
        // The block's rows of the left operand stay in a quarter of the second-level cache.
        let max_rows = (Dim::from(L2_BYTES / 4 / ROW_MULTIPLE).floor_div((taps * depth).max(1))
            * ROW_MULTIPLE)
            .max(MIN_BLOCK_ROWS)
            .min(if is_cached { MAX_CACHED_ROWS } else { MAX_BLOCK_ROWS });
        let mut grid =
            Grid { max_rows, min_rows: max_rows, ..self.product.grid(body, self.node, cycles) };
        if self.op.is_depthwise() {
            // A task reads only its own channels.
            grid.rows.bytes = Dim::ZERO;
        } else {
            grid.rows.cycles =
                grid.rows.cycles + (taps * depth).floor_div(GATHERED_BYTES_PER_CYCLE);
        }
        let patches = Patches::new(k, grid);

        let windows = self.product.windows.as_ref().filter(|windows| !windows.is_pointwise());
        let most_lines = windows.map_or(Dim::ONE, |windows| windows.most_lines(max_rows));
        let offsets = k.scratch(DType::I64, most_lines * (taps * 3 + 1) + 1);
        let run = if self.op.is_depthwise() { columns } else { depth };
        let scratch =
            k.scratch(DType::U8, BytesCall::scratch_bytes(patches.most_rows(), taps, depth, run));
        let results = match self.has_epilogue {
            true => k.scratch(body.ty(self.node.results[0]).dtype, max_rows * BLOCK_COLUMNS),
            false => evaluator.output(k),
        };
        let left = evaluator.input(k, self.operands.x);
        let tasks = patches.parallel_for(k, |k, Task { item, rows, columns, .. }| {
            match windows {
                Some(windows) => windows.locate_lines(k, offsets, rows),
                None => locate_matrix(k, offsets, rows, self.product.row_stride()),
            }
            if !self.has_epilogue {
                let columns = columns.range();
                let block = Block { item, rows, columns, left, offsets, results };
                return self.multiply(k, evaluator, &block, scratch);
            }
            columns.for_blocks(k, BLOCK_COLUMNS.into(), |k, columns| {
                let block = Block { item, rows, columns, left, offsets, results };
                self.multiply(k, evaluator, &block, scratch);
                self.product.epilogue(k, evaluator, self.node, &block, widths);
            });
        });

        Cost { tasks, cycles, flops: elements * taps * depth * 2 }
    }

    /// Calls the tile kernel for one block.
    fn multiply(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        block: &Block,
        scratch: Buffer,
    ) {
        let body = evaluator.body;
        let Product { columns, taps, depth, .. } = self.product;
        let given = &self.operands;
        let first_column = block.columns.start;
        let (corner, sizes) = self.product.result_index(block.item, block.rows.start, first_column);
        let in_result = ravel(&corner, &sizes);
        let [_, row_length] = sizes;
        let [c_offset, c_stride] = match self.has_epilogue {
            true => [Dim::ZERO, BLOCK_COLUMNS.into()],
            false => [in_result, row_length],
        };
        let weights = body.shape(given.weights);
        let steps = weights[weights.len() - 2];
        let first_line =
            (block.item * columns.ceil_div(PANEL) + first_column.floor_div(PANEL)) * steps;
        let [a_offset, b_offset] = match self.op.is_depthwise() {
            true => [first_column; 2],
            false => {
                [block.item * self.product.batch_stride, first_line * weights[weights.len() - 1]]
            }
        };
        let zero = evaluator.at(k, given.zero, &[]);

        let mut fields = Fields { k, evaluator, list: Vec::new() };
        macro_rules! set {
            ($how:ident $($field:ident).+ = $($value:expr),+) => {
                fields.$how((stringify!($($field).+), offset_of!(BytesCall, $($field).+)), $($value),+)
            };
        }
        let of_item = block.item * columns + first_column;
        let zero = fields.k.cast(zero, DType::I64);
        set!(number a_bytes = body.ty(given.x).count() - a_offset);
        set!(word a_zero = Word::Number(zero));
        set!(number b_stride = columns);
        set!(address b_sums = Some(given.weight_sums), of_item);
        set!(address b_zeros = given.weight_zeros, of_item);
        set!(address order = given.order, first_line);
        set!(number steps = steps);
        set!(word scratch = Word::Start(scratch));
        set!(address scales = given.scales, corner[1]);
        set!(address biases = given.biases, corner[1]);
        set!(address table = given.table, Dim::ZERO);
        set!(number output = self.output_kind().into());
        if let Some(steps) = self.op.output.requantization() {
            set!(rounding rounding = steps.rounding);
            if let Some(sum) = steps.residual {
                set!(address residual.start = given.residual, in_result);
                set!(number residual.stride = row_length);
                set!(number residual.zero = i64::from(sum.zero).into());
                set!(float residual.scale = sum.scale.get());
                set!(float residual.own_scale = sum.own_scale.get());
                set!(float residual.sum_scale = sum.sum_scale.get());
                set!(rounding residual.rounding = sum.rounding);
            }
        }
        let more = fields.list;
        let mut upcoming = Vec::new();
        if row_length.range().1 >= MIN_PREFETCHED_ROW {
            upcoming = self.product.upcoming(k, evaluator, self.node, block);
        }

        let call = TileProduct {
            tile: self.op.kernel,
            a: (block.left, k.index(a_offset)),
            offsets: block.offsets,
            b: (evaluator.input(k, given.weights), k.index(b_offset)),
            c: (block.results, k.index(c_offset)),
            c_stride: k.index(c_stride),
            rows: k.index(block.rows.len()),
            columns: k.index(block.columns.len()),
            taps: k.index(taps),
            depth: k.index(depth),
            upcoming,
            more,
        };
        k.push(Statement::Tile(call.into()));
    }

    fn output_kind(&self) -> i64 {
        match self.op.output {
            ByteOutput::Sums => output::SUMS,
            ByteOutput::Floats => output::FLOATS,
            ByteOutput::Bytes(steps) if steps.residual.is_none() => output::BYTES,
            ByteOutput::Bytes(_) => output::BYTES_WITH_RESIDUAL,
        }
    }
}

/// The name of a field of a [`BytesCall`], and its offset.
type Place = (&'static str, usize);

/// Collects the fields of a call.
struct Fields<'a, 'b> {
    k: &'a mut KernelBuilder,
    evaluator: &'a mut Evaluator<'b>,
    list: Vec<TileField>,
}

impl Fields<'_, '_> {
    fn word(&mut self, (name, offset): Place, word: Word) {
        self.list.push(TileField { name, offset, word });
    }

    fn number(&mut self, place: Place, number: Dim) {
        let number = self.k.index(number);
        self.word(place, Word::Number(number));
    }

    fn float(&mut self, place: Place, number: f64) {
        let bits = self.k.constant(DType::I64, number.to_bits() as i64);
        self.word(place, Word::Number(bits));
    }

    /// An absent operand stays null.
    fn address(&mut self, place: Place, operand: Option<Value>, offset: Dim) {
        if let Some(operand) = operand {
            let buffer = self.evaluator.input(self.k, operand);
            let offset = self.k.index(offset);
            self.word(place, Word::Element(buffer, offset));
        }
    }

    fn rounding(&mut self, (_, offset): Place, ByteRounding { zero, low, high }: ByteRounding) {
        self.number(("zero", offset + offset_of!(Rounding, zero)), i64::from(zero).into());
        self.number(("low", offset + offset_of!(Rounding, low)), i64::from(low).into());
        self.number(("high", offset + offset_of!(Rounding, high)), i64::from(high).into());
    }
}
