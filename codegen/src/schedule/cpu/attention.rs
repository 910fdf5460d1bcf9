//! Attention, a few queries at a time, so that their scores never leave the cache.

use pdc_format::abi::{PANEL, Tile};
use pdc_ir::{DType, Dim, Graph, Node, Value};

use super::contraction::TILE_THROUGHPUT;
use super::{Widths, softmax};
use crate::kernel::{Buffer, KernelBuilder, Statement, TileProduct, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::Stretch;
use crate::schedule::sequences::{Sequences, Tokens};
use crate::schedule::{Cost, FUNCTION_WORK, Scheduled, WORK_PER_CYCLE, launch};

/// The queries whose scores are held at once: with 128 keys they fill a third of L1.
const BLOCK_QUERIES: i64 = 24;

/// The blocks of queries in a task, which packs its head's keys and values once for all of them.
const TASK_BLOCKS: i64 = 12;

/// A matrix in scratch memory, in the layout of a tile kernel's right operand.
#[derive(Clone, Copy)]
struct Panels {
    buffer: Buffer,
    rows: Dim,
    columns: Dim,
}

/// A block of rows in scratch memory.
#[derive(Clone, Copy)]
struct Rows {
    buffer: Buffer,
    stride: Dim,
}

struct Head<'a> {
    /// Its position in the batch, and among the heads.
    item: Dim,
    head: Dim,
    /// Its queries and its keys.
    tokens: [Tokens; 2],
    operands: &'a [Value],
    bias: Option<Value>,
    scale: f64,
    widths: Widths,
    keys: Panels,
    values: Panels,
    queries: Rows,
    scores: Rows,
    mixed: Rows,
    offsets: Buffer,
    reciprocals: Buffer,
}

pub(super) fn schedule(body: &Graph, widths: Widths, root: &Node, scale: f64) -> Scheduled {
    let sequences = Sequences::of(body, root);
    let Sequences { count, heads, depth, width, most: [most_queries, most_keys], .. } = sequences;
    // Only the kernel learns how long a ragged sequence is, so one task takes all its queries.
    let shares = most_queries.ceil_div(BLOCK_QUERIES).ceil_div(TASK_BLOCKS);
    let grid = [count, heads, if sequences.is_ragged { Dim::ONE } else { shares }];
    let tasks = grid.iter().product();
    launch("attention", body, |k, evaluator| {
        k.tasks(tasks, |k, task| {
            let cell = k.unravel(task, &grid);
            let tokens = sequences.tokens(k, evaluator, cell[0]);
            let [queries, keys] = tokens.map(|tokens| tokens.count);
            let head = Head {
                item: cell[0],
                head: cell[1],
                tokens,
                operands: &root.operands,
                bias: sequences.bias(),
                scale,
                widths,
                keys: Panels { columns: keys, ..Panels::new(k, depth, most_keys) },
                values: Panels { rows: keys, ..Panels::new(k, most_keys, width) },
                queries: Rows::new(k, depth),
                scores: Rows { stride: padded(keys), ..Rows::new(k, most_keys) },
                mixed: Rows::new(k, width),
                offsets: k.scratch(DType::I64, BLOCK_QUERIES.into()),
                reciprocals: k.scratch(DType::F32, BLOCK_QUERIES.into()),
            };
            head.pack(k, evaluator);
            let blocks = queries.ceil_div(BLOCK_QUERIES);
            let share = match sequences.is_ragged {
                true => Stretch::whole(blocks),
                false => Stretch::piece(blocks, TASK_BLOCKS.into(), cell[2]),
            };
            share.for_each(k, |k, block| {
                head.attend(k, evaluator, Stretch::piece(queries, BLOCK_QUERIES.into(), block));
            });
        });
        let [queries, keys] = sequences.typical();
        let pairs = count * heads * queries * keys;
        let products = (pairs * (depth + width)).floor_div(TILE_THROUGHPUT);
        let packing = count * heads * keys * (depth + width);
        let cycles = products + packing + pairs * (FUNCTION_WORK / WORK_PER_CYCLE);
        Cost { tasks, cycles, flops: pairs * (depth + width) * 2 }
    })
}

impl Panels {
    fn new(k: &mut KernelBuilder, rows: Dim, columns: Dim) -> Panels {
        Panels { buffer: k.scratch(DType::F32, rows * padded(columns)), rows, columns }
    }

    fn store(self, k: &mut KernelBuilder, row: Dim, column: Dim, element: Var) {
        let panel = column.floor_div(PANEL);
        let within = column.modulo(PANEL);
        k.store(self.buffer, (panel * self.rows + row) * PANEL + within, element);
    }

    /// Zeroes the last panel if the columns will not fill it.
    fn clear_padding(self, k: &mut KernelBuilder) {
        let zero = k.constant(DType::F32, 0);
        let panels = self.columns.ceil_div(PANEL);
        k.for_range(self.columns.floor_div(PANEL), panels, panels, |k, panel| {
            let lane = k.lane(PANEL);
            k.for_each(self.rows, |k, row| self.store(k, row, panel * PANEL + lane, zero));
        });
    }
}

fn padded(columns: Dim) -> Dim {
    columns.ceil_div(PANEL) * PANEL
}

impl Rows {
    fn new(k: &mut KernelBuilder, columns: Dim) -> Rows {
        Rows {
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

impl Head<'_> {
    fn pack(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) {
        self.keys.clear_padding(k);
        self.values.clear_padding(k);
        k.for_each(self.keys.columns, |k, key| {
            Stretch::whole(self.keys.rows).for_vectors(k, self.widths.map, |k, feature| {
                let element = evaluator.at(
                    k,
                    self.operands[1],
                    &self.tokens[1].index(key, self.head, feature),
                );
                self.keys.store(k, feature, key, element);
            });
            Stretch::whole(self.values.columns).for_vectors(k, PANEL, |k, feature| {
                let element = evaluator.at(
                    k,
                    self.operands[2],
                    &self.tokens[1].index(key, self.head, feature),
                );
                self.values.store(k, key, feature, element);
            });
        });
    }

    fn attend(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, queries: Stretch) {
        let scale = k.constant(DType::F32, self.scale);
        queries.for_each(k, |k, query| {
            Stretch::whole(self.keys.rows).for_vectors(k, self.widths.fold, |k, feature| {
                let element = evaluator.at(
                    k,
                    self.operands[0],
                    &self.tokens[0].index(query, self.head, feature),
                );
                let scaled = k.mul(element, scale);
                self.queries.store(k, query - queries.start, feature, scaled);
            });
        });
        self.multiply(k, queries.len(), self.queries, self.keys, self.scores);
        queries
            .for_each(k, |k, query| self.exponentiate(k, evaluator, query, query - queries.start));
        self.multiply(k, queries.len(), self.scores, self.values, self.mixed);
        queries.for_each(k, |k, query| {
            let row = query - queries.start;
            let reciprocal = k.load(self.reciprocals, row);
            Stretch::whole(self.values.columns).for_vectors(k, self.widths.fold, |k, feature| {
                let sum = self.mixed.load(k, row, feature);
                let element = k.mul(sum, reciprocal);
                evaluator.store(k, &self.tokens[0].index(query, self.head, feature), element);
            });
        });
    }

    /// Turns a row of scores into softmax's numerators. Its denominator is applied to the result.
    fn exponentiate(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, query: Dim, row: Dim) {
        let scores = (self.scores.buffer, row * self.scores.stride);
        let reciprocal =
            softmax::exponentiate(k, self.widths, scores, self.keys.columns, |k, key| {
                Some(evaluator.at(k, self.bias?, &[self.item, self.head, query, key]))
            });
        k.store(self.reciprocals, row, reciprocal);
    }

    fn multiply(&self, k: &mut KernelBuilder, rows: Dim, a: Rows, b: Panels, c: Rows) {
        k.for_range(Dim::ZERO, rows, BLOCK_QUERIES.into(), |k, row| {
            let offset = k.index(row * a.stride);
            k.store(self.offsets, row, offset);
        });
        let call = TileProduct {
            tile: Tile::ProductF32,
            a: (a.buffer, k.index(Dim::ZERO)),
            offsets: self.offsets,
            b: (b.buffer, k.index(Dim::ZERO)),
            c: (c.buffer, k.index(Dim::ZERO)),
            c_stride: k.index(c.stride),
            rows: k.index(rows),
            columns: k.index(b.columns),
            taps: k.index(Dim::ONE),
            depth: k.index(b.rows),
            upcoming: Vec::new(),
        };
        k.push(Statement::Tile(call.into()));
    }
}
