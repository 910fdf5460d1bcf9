//! Winograd convolution, with a direct one for the tiles that it would get wrong.
//!
//! ```text
//! parallel for block of tiles, group of column blocks:
//!     for tile in block:
//!         inputs[tile] = transform(x), measuring it on the way
//!         the guard sends the tile to the front of the rows, or to the back
//!     for column block in group:
//!         for point:  products[front rows, point] = inputs[:, point] . weights[point]
//!         for result: products[back rows, result] = window of x . filter
//!         for row:
//!             transform products[row] back, if it is at the front
//!             run the epilogue on its results
//! ```

mod guard;
mod transform;

use pdc_format::abi::{PANEL, Tile, ZERO_ROW};
use pdc_ir::{DType, Dim, Graph, Node, Value, Window, Winograd};

use super::Widths;
use super::contraction::{ROW_MULTIPLE, TILE_THROUGHPUT, even_blocks};
use super::windows::is_inside;
use crate::kernel::{Buffer, KernelBuilder, Statement, TileProduct, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::Stretch;
use crate::schedule::views::{ravel, reshape_index};
use crate::schedule::{Cost, Scheduled, launch};
use guard::Guard;
use transform::Points;

/// The transformed inputs of a block aim to fill half of L2.
const BLOCK_ELEMENTS: i64 = 1 << 16;

/// With fewer tiles in a block, the products would wait for their weights.
const MIN_BLOCK_TILES: i64 = 6 * ROW_MULTIPLE;
const MAX_BLOCK_TILES: i64 = 16 * ROW_MULTIPLE;

/// Tiles are split by output channels only until there are this many tasks, since each task
/// transforms its inputs.
const ENOUGH_TASKS: i64 = 4;

struct Convolution<'a> {
    x: Value,
    /// The filter, packed as for a direct convolution.
    filter: Value,
    /// The filter at each point.
    weights: Value,
    /// Whether the filter suits the method at all.
    is_suitable: Value,
    sums: Value,
    windows: &'a [Window],
    axes: &'a [Winograd],
    input: &'a [Dim],
    result: &'a [Dim],
    /// The batch, and then the tiles along each axis.
    tiles: Vec<Dim>,
    /// The points along each axis.
    points: Vec<Dim>,
    widths: Widths,
}

/// A task's tiles, as the rows of its products.
#[derive(Clone, Copy)]
struct Rows {
    /// The number of each row's tile.
    tiles: Buffer,
    /// How many of the first rows take Winograd's method. The others are computed directly.
    transformed: Dim,
    count: Dim,
    /// The most rows that any task has.
    capacity: Dim,
}

pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    node: &Node,
    windows: &[Window],
    axes: &[Winograd],
) -> Scheduled {
    let &[x, filter, weights, is_suitable] = &node.operands[..] else {
        unreachable!("the op has four operands")
    };
    let sums = node.results[0];
    let input = body.shape(x);
    let result = body.shape(sums);
    let along = (0..axes.len()).map(|at| axes[at].tiles(result[at + 1], &windows[at]));
    let convolution = Convolution {
        x,
        filter,
        weights,
        is_suitable,
        sums,
        windows,
        axes,
        input,
        result,
        tiles: [input[0]].into_iter().chain(along).collect(),
        points: axes.iter().map(|axis| axis.points().into()).collect(),
        widths,
    };
    launch("winograd", body, |k, evaluator| convolution.write(k, evaluator))
}

impl Convolution<'_> {
    fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Cost {
        let &[blocks, points, panels, channels, _] = evaluator.body.shape(self.weights) else {
            unreachable!("the weights have five axes")
        };
        let width = panels * PANEL;
        let all_tiles = self.tiles.iter().product();
        let outputs = self.result[self.tiles.len()];
        let fitting = Dim::from(BLOCK_ELEMENTS).floor_div(points * channels * ROW_MULTIPLE);
        let most_tiles = (fitting * ROW_MULTIPLE).clamp(MIN_BLOCK_TILES, MAX_BLOCK_TILES);
        let block_tiles = even_blocks(all_tiles, most_tiles);
        let tile_blocks = all_tiles.ceil_div(block_tiles);
        let blocks_per_task = (tile_blocks * blocks).floor_div(ENOUGH_TASKS).min(blocks).max(1);
        let grid = [tile_blocks, blocks.ceil_div(blocks_per_task)];

        let offsets = k.scratch(DType::I64, most_tiles);
        let inputs = Points::new(k, block_tiles, &self.points, channels, self.widths.register);
        let products = Points::new(k, block_tiles, &self.points, width, self.widths.register);
        let tasks = grid.iter().product();
        k.tasks(tasks, |k, task| {
            let cell = k.unravel(task, &grid);
            let tiles = Stretch::piece(all_tiles, block_tiles, cell[0]);
            let rows = self.transform_inputs(k, evaluator, tiles, block_tiles, inputs, offsets);
            Stretch::piece(blocks, blocks_per_task, cell[1]).for_each(k, |k, block| {
                let weights = evaluator.input(k, self.weights);
                k.unless_empty(rows.transformed, |k| {
                    k.for_each(points, |k, point| {
                        let call = TileProduct {
                            tile: Tile::ProductF32,
                            a: (inputs.buffer, k.index(inputs.offset(Dim::ZERO, point))),
                            offsets,
                            b: (weights, k.index((block * points + point) * width * channels)),
                            c: (products.buffer, k.index(products.offset(Dim::ZERO, point))),
                            c_stride: k.index(products.tile_stride),
                            rows: k.index(rows.transformed),
                            columns: k.index(width),
                            taps: k.index(Dim::ONE),
                            depth: k.index(channels),
                            upcoming: Vec::new(),
                        };
                        k.push(Statement::Tile(call.into()));
                    });
                });
                let columns = Stretch::piece(outputs, width, block);
                self.multiply_directly(k, evaluator, rows, products, columns);
                k.for_range(Dim::ZERO, rows.count, rows.capacity, |k, row| {
                    let [position, transformed] = [row, rows.transformed].map(|dim| k.index(dim));
                    let is_transformed = k.less(position, transformed);
                    k.if_else(is_transformed, |k| products.to_results(k, row, self.axes), |_| {});
                    let corner = self.corner_of_row(k, rows, row);
                    self.epilogue(k, evaluator, &corner, products, row, columns);
                });
            });
        });
        let multiply_adds = all_tiles * points * channels * outputs;
        let transforms = all_tiles * points * (channels + outputs);
        let cycles = multiply_adds.floor_div(TILE_THROUGHPUT) + transforms;
        Cost { tasks, cycles, flops: multiply_adds * 2 }
    }

    /// The index of a tile's first result, less its channel.
    fn corner(&self, k: &mut KernelBuilder, tile: Dim) -> Vec<Dim> {
        let mut corner = k.unravel(tile, &self.tiles);
        for (at, (axis, window)) in (1..).zip(self.axes.iter().zip(self.windows)) {
            let (step, phase) = k.split(corner[at], window.dilation.into());
            let reach = axis.results() * window.dilation;
            let first = k.index(step * reach + phase);
            corner[at] = k.position(first, self.tiles[at] * axis.results());
        }
        corner
    }

    fn corner_of_row(&self, k: &mut KernelBuilder, rows: Rows, row: Dim) -> Vec<Dim> {
        let tile = k.load(rows.tiles, row);
        let tile = k.position(tile, self.tiles.iter().product());
        self.corner(k, tile)
    }

    /// The index that is `steps` from a corner along each axis.
    fn beyond(&self, corner: &[Dim], steps: &[Dim]) -> Vec<Dim> {
        let along =
            (0..steps.len()).map(|at| corner[at + 1] + steps[at] * self.windows[at].dilation);
        [corner[0]].into_iter().chain(along).collect()
    }

    /// How many results a tile has along each axis: fewer at the far edges.
    fn results_from(&self, corner: &[Dim]) -> Vec<Dim> {
        let along = |(at, axis): (usize, &Winograd)| {
            let left = (self.result[at + 1] - corner[at + 1]).max(0);
            Dim::from(axis.results()).min(left.ceil_div(self.windows[at].dilation))
        };
        self.axes.iter().enumerate().map(along).collect()
    }

    /// Whether a tile's point is in the input rather than its padding, and its offset if so.
    fn locate(&self, k: &mut KernelBuilder, corner: &[Dim], point: &[Dim]) -> (Var, Var) {
        let mut index = self.beyond(corner, point);
        let mut inside = k.constant(DType::Bool, true);
        for (at, window) in (1..).zip(self.windows) {
            index[at] = index[at] - window.low;
            let on_axis = is_inside(k, index[at], self.input[at]);
            inside = k.and(inside, on_axis);
        }
        index.push(Dim::ZERO);
        (inside, k.index(ravel(&index, self.input)))
    }

    /// Transforms some tiles into `inputs`, and writes the `offsets` of those that the guard passes.
    fn transform_inputs(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        tiles: Stretch,
        capacity: Dim,
        inputs: Points,
        offsets: Buffer,
    ) -> Rows {
        let x = evaluator.input(k, self.x);
        let is_suitable = evaluator.at(k, self.is_suitable, &[]);
        let guard = Guard::new(k, self.axes);
        let row_tiles = k.scratch(DType::I64, capacity);
        let zero = k.index(Dim::ZERO);
        let passed = k.local(zero);
        tiles.for_each(k, |k, tile| {
            let slot = tile - tiles.start;
            let corner = self.corner(k, tile);
            inputs.fill(k, slot, self.axes, &guard, &|k, point, channel| {
                let (inside, offset) = self.locate(k, &corner, point);
                // In the padding this reads the tensor's start, which exists if any result does.
                let offset = k.select(inside, offset, zero);
                let offset = k.position(offset, self.input.iter().product());
                let ones = k.constant(DType::U32, i64::from(u32::MAX));
                let zeros = k.constant(DType::U32, 0);
                let mask = k.select(inside, ones, zeros);
                let element = k.load(x, offset + channel);
                let bits = k.bitcast(element, DType::U32);
                let kept = k.and(bits, mask);
                k.bitcast(kept, DType::F32)
            });
            let is_even = guard.passes(k, &self.results_from(&corner));
            let passes = k.and(is_suitable, is_even);

            let front = k.read(passed);
            let front_row = k.position(front, capacity);
            let offset = k.index(inputs.offset(slot, Dim::ZERO));
            k.store(offsets, front_row, offset);
            let refused = slot - front_row;
            let back = k.index(tiles.len() - 1 - refused);
            let row = k.select(passes, front, back);
            let row = k.position(row, capacity);
            let number = k.index(tile);
            k.store(row_tiles, row, number);
            let next = k.index(front_row + 1);
            let next = k.select(passes, next, front);
            k.assign(passed, next);
        });
        let passed = k.read(passed);
        let transformed = k.position(passed, capacity + 1);
        Rows { tiles: row_tiles, transformed, count: tiles.len(), capacity }
    }

    /// Puts the results of the refused tiles where the output transform leaves those of the others.
    /// One product gives the same result of every such tile, since those lie evenly apart.
    fn multiply_directly(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        rows: Rows,
        products: Points,
        columns: Stretch,
    ) {
        let x = evaluator.input(k, self.x);
        let filter = evaluator.input(k, self.filter);
        let taps = Vec::from_iter(self.axes.iter().map(|axis| Dim::from(axis.taps())));
        let results = Vec::from_iter(self.axes.iter().map(|axis| Dim::from(axis.results())));
        let tap_count: Dim = taps.iter().product();
        let channels = self.input[self.tiles.len()];
        let offsets = k.scratch(DType::I64, rows.capacity * tap_count);
        let refused = rows.count - rows.transformed;
        k.unless_empty(refused.max(0), |k| {
            k.for_each_index(&results, &mut |k, steps| {
                k.for_range(rows.transformed, rows.count, rows.capacity, |k, row| {
                    let corner = self.corner_of_row(k, rows, row);
                    k.for_each_index(&taps, &mut |k, tap| {
                        let point = Vec::from_iter(steps.iter().zip(tap).map(|(&a, &b)| a + b));
                        let (inside, offset) = self.locate(k, &corner, &point);
                        let padding = k.constant(DType::I64, ZERO_ROW);
                        let offset = k.select(inside, offset, padding);
                        let entry = ravel(tap, &taps) * refused + row - rows.transformed;
                        k.store(offsets, entry, offset);
                    });
                });
                let first = products.offset(rows.transformed, ravel(steps, &self.points));
                let call = TileProduct {
                    tile: Tile::ProductF32,
                    a: (x, k.index(Dim::ZERO)),
                    offsets,
                    b: (filter, k.index(columns.start * tap_count * channels)),
                    c: (products.buffer, k.index(first)),
                    c_stride: k.index(products.tile_stride),
                    rows: k.index(refused),
                    columns: k.index(columns.len()),
                    taps: k.index(tap_count),
                    depth: k.index(channels),
                    upcoming: Vec::new(),
                };
                k.push(Statement::Tile(call.into()));
            });
        });
    }

    /// Computes the output from the results of one tile.
    fn epilogue(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        corner: &[Dim],
        products: Points,
        row: Dim,
        columns: Stretch,
    ) {
        let output = evaluator.body.outputs()[0];
        k.for_each_index(&self.results_from(corner), &mut |k, steps| {
            let start = products.offset(row, ravel(steps, &self.points));
            columns.for_vectors(k, self.widths.map, |k, column| {
                let sum = k.load(products.buffer, start + column - columns.start);
                evaluator.residents.insert(self.sums, Resident::Var(sum));
                let index = [&self.beyond(corner, steps)[..], &[column]].concat();
                let index = reshape_index(k, &index, self.result, evaluator.body.shape(output));
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
        });
    }
}
