//! Attention for many queries. It takes a block of them at a time, so that their scores stay in
//! cache between the two products.
//!
//! ```text
//! parallel for sequence, head, group of query blocks:
//!     pack the head's keys and values into panels
//!     for block of queries in group:
//!         scores = (scale * queries) . keys               (tile kernel)
//!         for query in block:
//!             scores[query] = exp(scores[query] + bias - their maximum)
//!         sums = scores . values                          (tile kernel)
//!         for query in block:
//!             output[query] = sums[query] / sum(scores[query])
//! ```

use pdc_format::abi::PANEL;
use pdc_ir::{DType, Dim, Graph, Node};
use pdc_passes::processor::cpu::MULTIPLY_ADDS_PER_CYCLE;

use super::operands::{Panels, padded};
use super::routines::Rows;
use super::softmax::{QUERY_AXIS, Softmax};
use super::{Widths, parallel_for};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::sequences::{Operands, Sequences, Tokens};
use crate::schedule::{Cost, FUNCTION_WORK, Scheduled, WORK_PER_CYCLE, launch};

/// The queries whose scores are held at once. With 128 keys those take 12 KiB, about a third of an
/// L1 cache.
const BLOCK_QUERIES: i64 = 24;

/// The blocks of queries in a task. A task packs its head's keys and values once for all of them,
/// so more blocks mean less packing, but fewer tasks to share among threads.
const BLOCKS_PER_TASK: i64 = 12;

/// A row-major matrix in scratch memory, with a row for each query of a block. Rows are padded to
/// whole panels, because a tile kernel writes whole panels.
#[derive(Clone, Copy)]
struct BlockMatrix {
    buffer: Buffer,
    stride: Dim,
}

/// One head of one sequence, and the scratch memory of the task that computes it.
struct Head {
    sequence: Dim,
    head: Dim,
    query_tokens: Tokens,
    key_tokens: Tokens,
    operands: Operands,
    scale: f64,
    widths: Widths,
    /// The keys, transposed: a row for each feature, and a column for each key.
    keys: Panels,
    /// A row for each key, and a column for each feature.
    values: Panels,
    /// The block's queries, multiplied by the scale.
    queries: BlockMatrix,
    scores: BlockMatrix,
    /// The weighted sums of the values, before softmax's division.
    sums: BlockMatrix,
    /// Where each row of a product's left operand starts.
    offsets: Buffer,
    /// The reciprocal of softmax's denominator, for each query of the block.
    reciprocals: Buffer,
}

pub(super) fn schedule(body: &Graph, widths: Widths, root: &Node, scale: f64) -> Scheduled {
    let sequences = Sequences::of(body, root);
    let Sequences { count, heads, key_width, value_width, max_queries, max_keys, .. } = sequences;
    // Only the kernel learns how long a ragged sequence is, so one task takes all its queries.
    let block_groups = max_queries.ceil_div(BLOCK_QUERIES).ceil_div(BLOCKS_PER_TASK);
    let grid = [count, heads, if sequences.is_ragged { Dim::ONE } else { block_groups }];
    launch("attention", body, |k, evaluator| {
        let tasks = parallel_for(k, grid, |k, [sequence, head, block_group]| {
            let [query_tokens, key_tokens] = sequences.tokens(k, evaluator, sequence);
            let queries = query_tokens.count;
            let keys = key_tokens.count;
            // A buffer's size cannot depend on the task, so each is allocated for `max_keys`, and
            // then laid out for the keys that this sequence has.
            let head = Head {
                sequence,
                head,
                query_tokens,
                key_tokens,
                operands: sequences.operands(),
                scale,
                widths,
                keys: Panels { columns: keys, ..Panels::new(k, key_width, max_keys) },
                values: Panels { rows: keys, ..Panels::new(k, max_keys, value_width) },
                queries: BlockMatrix::new(k, key_width),
                scores: BlockMatrix { stride: padded(keys), ..BlockMatrix::new(k, max_keys) },
                sums: BlockMatrix::new(k, value_width),
                offsets: k.scratch(DType::I64, BLOCK_QUERIES.into()),
                reciprocals: k.scratch(DType::F32, BLOCK_QUERIES.into()),
            };
            head.pack(k, evaluator);
            let blocks = queries.ceil_div(BLOCK_QUERIES);
            let task_blocks = match sequences.is_ragged {
                true => LoopRange::whole(blocks),
                false => LoopRange::piece(blocks, BLOCKS_PER_TASK.into(), block_group),
            };
            task_blocks.for_each(k, |k, block| {
                head.attend(k, evaluator, LoopRange::piece(queries, BLOCK_QUERIES.into(), block));
            });
        });
        let [queries, keys] = sequences.mean_lengths();
        let pairs = count * heads * queries * keys;
        let products = (pairs * (key_width + value_width)).floor_div(MULTIPLY_ADDS_PER_CYCLE);
        let packing = count * heads * keys * (key_width + value_width);
        let cycles = products + packing + pairs * (FUNCTION_WORK / WORK_PER_CYCLE);
        Cost { tasks, cycles, flops: pairs * (key_width + value_width) * 2 }
    })
}

impl BlockMatrix {
    fn new(k: &mut KernelBuilder, columns: Dim) -> BlockMatrix {
        BlockMatrix {
            buffer: k.scratch(DType::F32, padded(columns) * BLOCK_QUERIES),
            stride: padded(columns),
        }
    }

    fn load(self, k: &mut KernelBuilder, row: Dim, column: Dim) -> Var {
        k.load(self.buffer, row * self.stride + column)
    }

    fn store(self, k: &mut KernelBuilder, row: Dim, column: Dim, element: Var) {
        k.store(self.buffer, row * self.stride + column, element);
    }
}

impl Head {
    /// Copies the head's keys and values into panels. The padding is cleared first, because
    /// clearing covers the whole of the last panel.
    fn pack(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) {
        self.keys.clear_padding(k);
        self.values.clear_padding(k);
        k.for_each(self.keys.columns, |k, key| {
            LoopRange::whole(self.keys.rows).for_vectors(k, self.widths.map, |k, feature| {
                let element = evaluator.at(
                    k,
                    self.operands.keys,
                    &self.key_tokens.index(key, self.head, feature),
                );
                self.keys.store(k, feature, key, element);
            });
            // A vector is one row of a panel, so that its store is contiguous.
            LoopRange::whole(self.values.columns).for_vectors(k, PANEL, |k, feature| {
                let element = evaluator.at(
                    k,
                    self.operands.values,
                    &self.key_tokens.index(key, self.head, feature),
                );
                self.values.store(k, key, feature, element);
            });
        });
    }

    /// Computes and stores the output for one block of queries.
    fn attend(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, queries: LoopRange) {
        let scale = k.constant(DType::F32, self.scale);
        queries.for_each(k, |k, query| {
            LoopRange::whole(self.keys.rows).for_vectors(k, self.widths.fold, |k, feature| {
                let element = evaluator.at(
                    k,
                    self.operands.queries,
                    &self.query_tokens.index(query, self.head, feature),
                );
                let scaled = k.mul(element, scale);
                self.queries.store(k, query - queries.start, feature, scaled);
            });
        });
        self.multiply(k, queries.len(), self.queries, self.keys, self.scores);
        let softmax = Softmax {
            scores: Rows {
                buffer: self.scores.buffer,
                start: Dim::ZERO,
                stride: self.scores.stride,
            },
            rows: queries,
            row_axis: QUERY_AXIS,
            first: [self.sequence, self.head, queries.start],
            keys: self.keys.columns,
            bias: self.operands.bias,
            reciprocals: self.reciprocals,
        };
        softmax.exponentiate(k, evaluator, self.widths);
        self.multiply(k, queries.len(), self.scores, self.values, self.sums);
        queries.for_each(k, |k, query| {
            let row = query - queries.start;
            let reciprocal = k.load(self.reciprocals, row);
            LoopRange::whole(self.values.columns).for_vectors(k, self.widths.fold, |k, feature| {
                let sum = self.sums.load(k, row, feature);
                let element = k.mul(sum, reciprocal);
                evaluator.store(k, &self.query_tokens.index(query, self.head, feature), element);
            });
        });
    }

    /// Calls the tile kernel for `c = a . b`, on the first `rows` rows.
    fn multiply(
        &self,
        k: &mut KernelBuilder,
        rows: Dim,
        a: BlockMatrix,
        b: Panels,
        c: BlockMatrix,
    ) {
        k.for_range(Dim::ZERO, rows, BLOCK_QUERIES.into(), |k, row| {
            let offset = k.index(row * a.stride);
            k.store(self.offsets, row, offset);
        });
        b.multiply(k, rows, (a.buffer, self.offsets), (c.buffer, c.stride));
    }
}
