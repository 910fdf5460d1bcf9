//! Winograd convolution: a block of tiles is transformed into scratch memory, multiplied point by
//! point by the tile kernel, and transformed back for the fused epilogue.
//!
//! Transforms go one axis at a time, in place, with their lanes along the channels.

use pdc_format::abi::{PANEL, Tile};
use pdc_ir::{DType, Dim, Graph, Node, Window, Winograd};

use super::Widths;
use super::contraction::{ROW_MULTIPLE, TILE_THROUGHPUT, even_blocks};
use super::windows::is_inside;
use crate::kernel::{Buffer, KernelBuilder, Statement, TileProduct, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::Stretch;
use crate::schedule::views::{ravel, reshape_index};
use crate::schedule::{Cost, Scheduled, launch};

/// The transformed inputs of a block aim to fill half of L2.
const BLOCK_ELEMENTS: i64 = 1 << 16;

/// With fewer tiles in a block, the products would wait for their weights.
const MIN_BLOCK_TILES: i64 = 6 * ROW_MULTIPLE;
const MAX_BLOCK_TILES: i64 = 16 * ROW_MULTIPLE;

/// Tiles are split by output channels only until there are this many tasks, since each task
/// transforms its inputs.
const ENOUGH_TASKS: i64 = 4;

struct Convolution<'a> {
    node: &'a Node,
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

/// Scratch memory that holds `[tiles, points..., width]`.
#[derive(Clone, Copy)]
struct Points {
    buffer: Buffer,
    width: Dim,
    point_stride: Dim,
    tile_stride: Dim,
}

pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    node: &Node,
    windows: &[Window],
    axes: &[Winograd],
) -> Scheduled {
    let (input, result) = (body.shape(node.operands[0]), body.shape(node.results[0]));
    let along = (0..axes.len()).map(|at| axes[at].tiles(result[at + 1], &windows[at]));
    let tiles = [input[0]].into_iter().chain(along).collect();
    let points = axes.iter().map(|axis| axis.points().into()).collect();
    let convolution = Convolution { node, windows, axes, input, result, tiles, points, widths };
    launch("winograd", body, |k, evaluator| convolution.write(k, evaluator))
}

impl Points {
    fn new(k: &mut KernelBuilder, tiles: Dim, points: Dim, width: Dim) -> Points {
        // An odd number of cache lines, so that the points do not compete for the same sets.
        let point_stride = (width.ceil_div(PANEL).floor_div(2) * 2 + 1) * PANEL;
        let tile_stride = points * point_stride + PANEL;
        Points {
            buffer: k.scratch(DType::F32, tiles * tile_stride),
            width,
            point_stride,
            tile_stride,
        }
    }

    fn offset(self, slot: Dim, point: Dim) -> Dim {
        slot * self.tile_stride + point * self.point_stride
    }
}

impl Convolution<'_> {
    fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Cost {
        let weights = evaluator.body.shape(self.node.operands[1]);
        let [blocks, points, width, channels] =
            [weights[0], weights[1], weights[2] * PANEL, weights[3]];
        let (all_tiles, outputs) = (self.tiles.iter().product(), self.result[self.tiles.len()]);
        let fitting = Dim::from(BLOCK_ELEMENTS).floor_div(points * channels * ROW_MULTIPLE);
        let most_tiles = (fitting * ROW_MULTIPLE).clamp(MIN_BLOCK_TILES, MAX_BLOCK_TILES);
        let block_tiles = even_blocks(all_tiles, most_tiles);
        let tile_blocks = all_tiles.ceil_div(block_tiles);
        let blocks_per_task = (tile_blocks * blocks).floor_div(ENOUGH_TASKS).min(blocks).max(1);
        let grid = [tile_blocks, blocks.ceil_div(blocks_per_task)];

        let offsets = k.scratch(DType::I64, most_tiles);
        let inputs = Points::new(k, block_tiles, points, channels);
        let products = Points::new(k, block_tiles, points, width);
        let tasks = grid.iter().product();
        k.tasks(tasks, |k, task| {
            let cell = k.unravel(task, &grid);
            let tiles = Stretch::piece(all_tiles, block_tiles, cell[0]);
            tiles.for_each(k, |k, tile| {
                let slot = tile - tiles.start;
                let offset = k.index(inputs.offset(slot, Dim::ZERO));
                k.store(offsets, slot, offset);
                self.transform_input(k, evaluator, tile, inputs, slot);
            });
            Stretch::piece(blocks, blocks_per_task, cell[1]).for_each(k, |k, block| {
                let weights = evaluator.input(k, self.node.operands[1]);
                k.for_each(points, |k, point| {
                    let call = TileProduct {
                        tile: Tile::ProductF32,
                        a: (inputs.buffer, k.index(inputs.offset(Dim::ZERO, point))),
                        offsets,
                        b: (weights, k.index((block * points + point) * width * channels)),
                        c: (products.buffer, k.index(products.offset(Dim::ZERO, point))),
                        c_stride: k.index(products.tile_stride),
                        rows: k.index(tiles.len()),
                        columns: k.index(width),
                        taps: k.index(Dim::ONE),
                        depth: k.index(channels),
                        upcoming: Vec::new(),
                    };
                    k.push(Statement::Tile(call.into()));
                });
                let columns = Stretch::piece(outputs, width, block);
                tiles.for_each(k, |k, tile| {
                    self.finish(k, evaluator, tile, products, tile - tiles.start, columns);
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

    /// The index that is `steps` from a corner along each axis.
    fn beyond(&self, corner: &[Dim], steps: &[Dim]) -> Vec<Dim> {
        let along =
            (0..steps.len()).map(|at| corner[at + 1] + steps[at] * self.windows[at].dilation);
        [corner[0]].into_iter().chain(along).collect()
    }

    fn transform_input(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        tile: Dim,
        inputs: Points,
        slot: Dim,
    ) {
        let (x, mut corner) = (evaluator.input(k, self.node.operands[0]), self.corner(k, tile));
        corner[1..].iter_mut().zip(self.windows).for_each(|(at, window)| *at = *at - window.low);
        // In the padding this reads the tensor's start, which exists if any result does.
        let read = |k: &mut KernelBuilder, point: &[Dim], channel: Dim| {
            let index = self.beyond(&corner, point);
            let mut inside = k.constant(DType::Bool, true);
            for (&at, &size) in index.iter().zip(self.input).skip(1) {
                let on_axis = is_inside(k, at, size);
                inside = k.and(inside, on_axis);
            }
            let offset = ravel(&[&index[..], &[Dim::ZERO]].concat(), self.input);
            let (offset, start) = (k.index(offset), k.index(Dim::ZERO));
            let offset = k.select(inside, offset, start);
            let offset = k.position(offset, self.input.iter().product());
            let (ones, zeros) =
                (k.constant(DType::U32, i64::from(u32::MAX)), k.constant(DType::U32, 0));
            let (mask, element) = (k.select(inside, ones, zeros), k.load(x, offset + channel));
            let bits = k.bitcast(element, DType::U32);
            let kept = k.and(bits, mask);
            k.bitcast(kept, DType::F32)
        };
        for (at, axis) in self.axes.iter().enumerate() {
            let source: Option<Source> = (at == 0).then_some(&read);
            self.transform(k, (inputs, slot), &self.points, at, &axis.input_transform(), source);
        }
    }

    /// Turns a tile's products into results, and computes the output from those.
    fn finish(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        tile: Dim,
        products: Points,
        slot: Dim,
        columns: Stretch,
    ) {
        let mut extents = self.points.clone();
        for (at, axis) in self.axes.iter().enumerate() {
            self.transform(k, (products, slot), &extents, at, &axis.output_transform(), None);
            extents[at] = axis.results().into();
        }
        let corner = self.corner(k, tile);
        for (at, window) in self.windows.iter().enumerate() {
            let left = (self.result[at + 1] - corner[at + 1]).max(0);
            extents[at] = extents[at].min(left.ceil_div(window.dilation));
        }
        let output = evaluator.body.outputs()[0];
        k.for_each_index(&extents, &mut |k, steps| {
            let start = products.offset(slot, ravel(steps, &self.points));
            columns.for_vectors(k, self.widths.map, |k, column| {
                let sum = k.load(products.buffer, start + column - columns.start);
                evaluator.residents.insert(self.node.results[0], Resident::Var(sum));
                let index = [&self.beyond(&corner, steps)[..], &[column]].concat();
                let index = reshape_index(k, &index, self.result, evaluator.body.shape(output));
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
        });
    }

    /// Applies a matrix along one axis of the tile in a slot, of which `extents` are in use. It
    /// reads from `source`, or else from the tile.
    fn transform(
        &self,
        k: &mut KernelBuilder,
        (points, slot): (Points, Dim),
        extents: &[Dim],
        axis: usize,
        matrix: &[Vec<f64>],
        source: Option<Source>,
    ) {
        if extents[axis] == Dim::ONE && source.is_none() {
            return;
        }
        let mut lines = extents.to_vec();
        lines[axis] = Dim::ONE;
        k.for_each_index(&lines, &mut |k, line| {
            let point = |step: usize| [&line[..axis], &[step.into()], &line[axis + 1..]].concat();
            let offset = |step: usize| points.offset(slot, ravel(&point(step), &self.points));
            // All the points of an axis are held at once, so each gets just one register.
            Stretch::whole(points.width).for_vectors(k, self.widths.register, |k, channel| {
                let read = |step| match source {
                    Some(read) => read(k, &point(step), channel),
                    None => k.load(points.buffer, offset(step) + channel),
                };
                let values: Vec<Var> = (0..matrix[0].len()).map(read).collect();
                for (step, row) in matrix.iter().enumerate() {
                    let sum = combination(k, row, &values);
                    k.store(points.buffer, offset(step) + channel, sum);
                }
            });
        });
    }
}

/// Gives the element at a point and a channel.
type Source<'a> = &'a dyn Fn(&mut KernelBuilder, &[Dim], Dim) -> Var;

/// The sum of `values` by their `weights`. Neighbours of equal weight are added first, since the
/// points come in opposite pairs, and rows then share those sums.
fn combination(k: &mut KernelBuilder, weights: &[f64], values: &[Var]) -> Var {
    let mut terms: Vec<(f64, Var)> = Vec::new();
    let mut is_paired = true;
    for (&weight, &value) in weights.iter().zip(values).rev().filter(|(weight, _)| **weight != 0.0)
    {
        match terms.last_mut() {
            Some((other, sum)) if !is_paired && other.abs() == weight.abs() => {
                *sum = if *other == weight { k.add(*sum, value) } else { k.sub(*sum, value) };
                is_paired = true;
            }
            _ => {
                terms.push((weight, value));
                is_paired = false;
            }
        }
    }
    terms.sort_by_key(|&(weight, _)| weight != 1.0);
    let add_term = |sum: Option<Var>, (weight, value): (f64, Var)| {
        let factor = k.constant(DType::F32, weight);
        Some(match sum {
            None if weight == 1.0 => value,
            None => k.mul(value, factor),
            Some(sum) => k.mul_add(value, factor, sum),
        })
    };
    terms.into_iter().fold(None, add_term).expect("no row of a transform is zero")
}
