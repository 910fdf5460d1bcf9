//! Winograd convolution, with a direct one for the tiles that it would get wrong.
//!
//! A *tile* is a small box of results. Its inputs are transformed into values at a few *points*,
//! each point takes one matrix product over the channels, and a second transform turns those
//! products into the results. Each tile is one row of the products. The [`guard`] decides which
//! tiles are accurate enough, and those take the front rows, so that one call covers them all.
//!
//! ```text
//! parallel for block of tiles, some blocks of columns:
//!     for tile in block:
//!         inputs[tile] = transform(x), measuring it on the way
//!         the guard sends the tile to the front of the rows, or to the back
//!     for block of columns:
//!         for point:  products[front rows, point] = inputs[:, point] . weights[point]
//!         for result: products[back rows, result] = window of x . filter
//!         for row:
//!             transform products[row] back, if it is at the front
//!             run the epilogue on its results
//! ```

mod guard;
mod routine;
mod transform;

use pdc_format::abi::{PANEL, Tile};
use pdc_format::{Grid, Side};
use pdc_ir::{DType, Dim, Graph, Node, Value, Window, WinogradAxis};
use pdc_passes::processor::cpu::{L2_BYTES, MULTIPLY_ADDS_PER_CYCLE};

use super::Widths;
use super::contraction::ROW_MULTIPLE;
use super::patches::{Patches, Task, side};
use super::windows::is_inside;
use crate::kernel::{Buffer, KernelBuilder, Statement, TileProduct, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::views::ravel;
use crate::schedule::{Cost, Destination, Scheduled, launch_into};
use guard::Guard;
use transform::{Points, Source, Transform, offset_or_padding};

/// The transformed inputs of a block aim for this many elements, which fill half of the L2 cache.
const BLOCK_ELEMENTS: i64 = L2_BYTES / 2 / size_of::<f32>() as i64;

/// With fewer tiles in a block, the products would wait for their weights.
const MIN_BLOCK_TILES: i64 = 6 * ROW_MULTIPLE;

/// This bounds the scratch memory of a block when there are few channels.
const MAX_BLOCK_TILES: i64 = 16 * ROW_MULTIPLE;

/// The elements that a transform of the inputs gives in a cycle.
const TRANSFORMED_PER_CYCLE: i64 = 2;

struct Convolution<'a> {
    x: Value,
    /// The filter, packed as for a direct convolution.
    filter: Value,
    /// The transformed filter: `[column blocks, points, panels, channels, PANEL]`.
    weights: Value,
    /// A scalar that says whether the filter suits the method. If not, every tile is computed
    /// directly.
    is_suitable: Value,
    /// The convolution's result, which the epilogue reads.
    sums: Value,
    windows: &'a [Window],
    axes: &'a [WinogradAxis],
    /// The shapes of `x` and of `sums`, both `[batch, spatial axes..., channels]`.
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
struct TileRows {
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
    axes: &[WinogradAxis],
    destination: Option<Destination>,
) -> Scheduled {
    let &[x, filter, weights, is_suitable] = &node.operands[..] else {
        unreachable!("the op has four operands")
    };
    let sums = node.results[0];
    let input = body.shape(x);
    let result = body.shape(sums);
    let tile_counts =
        (0..axes.len()).map(|axis| axes[axis].tiles(result[axis + 1], &windows[axis]));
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
        tiles: [input[0]].into_iter().chain(tile_counts).collect(),
        points: axes.iter().map(|axis| axis.points().into()).collect(),
        widths,
    };
    launch_into(destination, "winograd", body, |k, evaluator| convolution.write(k, evaluator))
}

impl Convolution<'_> {
    fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Cost {
        let &[_, points, panels, channels, _] = evaluator.body.shape(self.weights) else {
            unreachable!("the weights have five axes")
        };
        let width = panels * PANEL;
        let all_tiles: Dim = self.tiles.iter().product();
        let outputs = self.result[self.tiles.len()];
        let fitting_multiples =
            Dim::from(BLOCK_ELEMENTS).floor_div(points * channels * ROW_MULTIPLE);
        let max_tiles = (fitting_multiples * ROW_MULTIPLE).clamp(MIN_BLOCK_TILES, MAX_BLOCK_TILES);
        let multiply_adds = all_tiles * points * channels * outputs;
        let transforms = all_tiles * points * (channels + outputs);
        let cycles = multiply_adds.floor_div(MULTIPLY_ADDS_PER_CYCLE) + transforms;
        let results: usize = self.axes.iter().map(|axis| axis.results()).product();
        // Each task transforms its tiles, so those that share tiles repeat that.
        let tiles = Side {
            bytes: channels * results * size_of::<f32>(),
            cycles: (points * channels).floor_div(TRANSFORMED_PER_CYCLE),
            ..side(all_tiles)
        };
        let blocks =
            Side { step: width, bytes: points * channels * size_of::<f32>(), ..side(outputs) };
        let grid = Grid {
            items: Dim::ONE,
            cycles,
            rows: tiles,
            columns: blocks,
            max_rows: max_tiles,
            min_rows: max_tiles,
            wide_step: width,
        };
        let patches = Patches::new(k, grid);
        let block_tiles = patches.most_rows();

        let offsets = k.scratch(DType::I64, max_tiles);
        let inputs = Points::new(k, block_tiles, &self.points, channels, self.widths.register);
        let products = Points::new(k, block_tiles, &self.points, width, self.widths.register);
        let tasks = patches.parallel_for(k, |k, Task { rows: tiles, columns, .. }| {
            let rows = self.transform_inputs(k, evaluator, tiles, block_tiles, inputs, offsets);
            let backward =
                Transform::along(k, self.axes, Tile::WinogradResults, width, self.widths);
            columns.numbers.for_each(k, |k, block| {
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
                            more: Vec::new(),
                        };
                        k.push(Statement::Tile(call.into()));
                    });
                });
                let columns = LoopRange::piece(outputs, width, block);
                self.multiply_directly(k, evaluator, rows, products, columns);
                k.for_range(Dim::ZERO, rows.count, rows.capacity, |k, row| {
                    let [position, transformed] = [row, rows.transformed].map(|dim| k.index(dim));
                    let is_transformed = k.less(position, transformed);
                    k.if_else(is_transformed, |k| products.to_results(k, row, &backward), |_| {});
                    let corner = self.corner_of_row(k, rows, row);
                    self.epilogue(k, evaluator, &corner, products, row, columns);
                });
            });
        });
        Cost { tasks, cycles, flops: multiply_adds * 2 }
    }

    /// The index of a tile's first result, without its channel. With dilation, a tile's results are
    /// `dilation` apart, and that many tiles interleave, each at its own phase.
    fn corner(&self, k: &mut KernelBuilder, tile: Dim) -> Vec<Dim> {
        let mut corner = k.unravel(tile, &self.tiles);
        for (axis, (tiling, window)) in (1..).zip(self.axes.iter().zip(self.windows)) {
            let (step, phase) = k.split(corner[axis], window.dilation.into());
            let tile_span = tiling.results() * window.dilation;
            let first = k.index(step * tile_span + phase);
            corner[axis] = k.position(first, self.tiles[axis] * tiling.results());
        }
        corner
    }

    fn corner_of_row(&self, k: &mut KernelBuilder, rows: TileRows, row: Dim) -> Vec<Dim> {
        let tile = k.load(rows.tiles, row);
        let tile = k.position(tile, self.tiles.iter().product());
        self.corner(k, tile)
    }

    /// The index that is `steps` dilated steps from a corner along each spatial axis.
    fn index_from(&self, corner: &[Dim], steps: &[Dim]) -> Vec<Dim> {
        let spatial = (0..steps.len())
            .map(|axis| corner[axis + 1] + steps[axis] * self.windows[axis].dilation);
        [corner[0]].into_iter().chain(spatial).collect()
    }

    /// How many results a tile has along each axis: fewer at the far edges.
    fn results_from(&self, corner: &[Dim]) -> Vec<Dim> {
        let count = |(axis, tiling): (usize, &WinogradAxis)| {
            let remaining = (self.result[axis + 1] - corner[axis + 1]).max(0);
            Dim::from(tiling.results()).min(remaining.ceil_div(self.windows[axis].dilation))
        };
        self.axes.iter().enumerate().map(count).collect()
    }

    /// Whether a tile's point is in the input rather than its padding, and its offset if so.
    fn locate(&self, k: &mut KernelBuilder, corner: &[Dim], point: &[Dim]) -> (Var, Var) {
        let mut index = self.index_from(corner, point);
        let mut inside = k.constant(DType::Bool, true);
        for (axis, window) in (1..).zip(self.windows) {
            index[axis] = index[axis] - window.low;
            let on_axis = is_inside(k, index[axis], self.input[axis]);
            inside = k.and(inside, on_axis);
        }
        index.push(Dim::ZERO);
        (inside, k.index(ravel(&index, self.input)))
    }

    /// Transforms some tiles into `inputs`, and gives each a row: from the front if the guard
    /// passes it, and otherwise from the back. `offsets` gets the place in `inputs` of each front
    /// row.
    fn transform_inputs(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        tiles: LoopRange,
        capacity: Dim,
        inputs: Points,
        offsets: Buffer,
    ) -> TileRows {
        let x = evaluator.input(k, self.x);
        let is_suitable = evaluator.at(k, self.is_suitable, &[]);
        let guard = Guard::new(k, self.axes);
        let channels = self.input[self.tiles.len()];
        let forward = Transform::along(k, self.axes, Tile::WinogradPoints, channels, self.widths);
        let row_tiles = k.scratch(DType::I64, capacity);
        let zero = k.index(Dim::ZERO);
        let passed = k.local(zero);
        tiles.for_each(k, |k, tile| {
            let slot = tile - tiles.start;
            let corner = self.corner(k, tile);
            let locate = &|k: &mut KernelBuilder, point: &[Dim]| self.locate(k, &corner, point);
            let source = Source { buffer: x, count: self.input.iter().product(), locate };
            inputs.fill(k, slot, &forward, &guard, &source);
            let is_accurate = guard.passes(k, &self.results_from(&corner));
            let passes = k.and(is_suitable, is_accurate);

            // The offset is stored even for a rejected tile. The next tile then overwrites it, or
            // it lies beyond the front rows and is never read.
            let front = k.read(passed);
            let front_row = k.position(front, capacity);
            let offset = k.index(inputs.offset(slot, Dim::ZERO));
            k.store(offsets, front_row, offset);
            let rejected = slot - front_row;
            let back = k.index(tiles.len() - 1 - rejected);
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
        TileRows { tiles: row_tiles, transformed, count: tiles.len(), capacity }
    }

    /// Convolves the rejected tiles directly, and puts their results where the output transform
    /// leaves those of the others. There is one product for each position in a tile, with a row for
    /// each rejected tile, since those results have a fixed stride in `products`.
    fn multiply_directly(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        rows: TileRows,
        products: Points,
        columns: LoopRange,
    ) {
        let x = evaluator.input(k, self.x);
        let filter = evaluator.input(k, self.filter);
        let taps = Vec::from_iter(self.axes.iter().map(|axis| Dim::from(axis.taps())));
        let results = Vec::from_iter(self.axes.iter().map(|axis| Dim::from(axis.results())));
        let tap_count: Dim = taps.iter().product();
        let channels = self.input[self.tiles.len()];
        let offsets = k.scratch(DType::I64, rows.capacity * tap_count);
        let rejected = rows.count - rows.transformed;
        k.unless_empty(rejected.max(0), |k| {
            k.for_each_index(&results, &mut |k, steps| {
                k.for_range(rows.transformed, rows.count, rows.capacity, |k, row| {
                    let corner = self.corner_of_row(k, rows, row);
                    k.for_each_index(&taps, &mut |k, tap| {
                        let point = Vec::from_iter(steps.iter().zip(tap).map(|(&a, &b)| a + b));
                        let offset = self.locate(k, &corner, &point);
                        let offset = offset_or_padding(k, offset);
                        let entry = ravel(tap, &taps) * rejected + row - rows.transformed;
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
                    rows: k.index(rejected),
                    columns: k.index(columns.len()),
                    taps: k.index(tap_count),
                    depth: k.index(channels),
                    upcoming: Vec::new(),
                    more: Vec::new(),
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
        columns: LoopRange,
    ) {
        k.for_each_index(&self.results_from(corner), &mut |k, steps| {
            let start = products.offset(row, ravel(steps, &self.points));
            columns.for_vectors(k, self.widths.map, |k, column| {
                let sum = k.load(products.buffer, start + column - columns.start);
                let index = [&self.index_from(corner, steps)[..], &[column]].concat();
                evaluator.finish_element(k, self.sums, &index, sum);
            });
        });
    }
}
