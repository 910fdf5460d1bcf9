//! Winograd's transforms of one tile, in scratch memory. They go one axis at a time, in place, and
//! are vectorised along the channels.
//!
//! ```text
//! for axis, unrolled:
//!     for line of points along the axis:
//!         for channel, in vectors:
//!             line[:, channel] = matrix[axis] . line[:, channel]
//! ```
//!
//! Along its first axis, the input transform reads the convolution's input instead of the tile.

use pdc_format::abi::PANEL;
use pdc_ir::{DType, Dim, WinogradAxis};
use pdc_passes::winograd::{input_transform, output_transform};

use super::guard::Guard;
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::loops::LoopRange;
use crate::schedule::views::ravel;

/// Gives the element at a point and a channel.
type Source<'a> = &'a dyn Fn(&mut KernelBuilder, &[Dim], Dim) -> Var;

/// Scratch memory that holds `[tiles, points..., width]`, with padded strides. A *slot* is one
/// tile's position in it.
#[derive(Clone, Copy)]
pub(super) struct Points<'a> {
    pub buffer: Buffer,
    pub tile_stride: Dim,
    point_stride: Dim,
    /// The points along each axis.
    shape: &'a [Dim],
    width: Dim,
    /// The vector width. All the points of a line are held at once, so each gets one register.
    lanes: usize,
}

/// The points of a tile that differ only along one axis.
#[derive(Clone, Copy)]
struct Line<'a> {
    slot: Dim,
    first: &'a [Dim],
    axis: usize,
}

impl Line<'_> {
    fn point(self, step: usize) -> Vec<Dim> {
        let mut point = self.first.to_vec();
        point[self.axis] = step.into();
        point
    }
}

impl<'a> Points<'a> {
    pub fn new(
        k: &mut KernelBuilder,
        tiles: Dim,
        shape: &'a [Dim],
        width: Dim,
        lanes: usize,
    ) -> Points<'a> {
        // A panel of `f32` is one 64-byte cache line. The stride is an odd number of those, so that
        // the points do not compete for the same cache sets.
        let point_stride = (width.ceil_div(PANEL).floor_div(2) * 2 + 1) * PANEL;
        let tile_stride = shape.iter().product::<Dim>() * point_stride + PANEL;
        let buffer = k.scratch(DType::F32, tiles * tile_stride);
        Points { buffer, tile_stride, point_stride, shape, width, lanes }
    }

    pub fn offset(self, slot: Dim, point: Dim) -> Dim {
        slot * self.tile_stride + point * self.point_stride
    }

    /// Fills a slot with the transform of a tile's inputs, which `guard` measures on the way.
    pub fn fill(
        self,
        k: &mut KernelBuilder,
        slot: Dim,
        axes: &[WinogradAxis],
        guard: &Guard,
        source: Source,
    ) {
        let channels = LoopRange::whole(self.width);
        let matrix = input_transform(axes[0]);
        for_each_line(k, slot, self.shape, 0, |k, line| {
            let energies = guard.start_line(k, &channels.vector_widths(self.lanes));
            channels.for_vectors(k, self.lanes, |k, channel| {
                let read = |step| source(k, &line.point(step), channel);
                let values = Vec::from_iter((0..axes[0].points()).map(read));
                energies.add(k, &values);
                self.store_product(k, line, channel, &matrix, &values);
            });
            guard.end_line(k, energies, &line.first[1..]);
        });
        for (axis, &tiling) in axes.iter().enumerate().skip(1) {
            self.transform(k, slot, self.shape, axis, &input_transform(tiling));
        }
    }

    /// Turns the products in a slot into results, which take the first points of each axis.
    pub fn to_results(self, k: &mut KernelBuilder, slot: Dim, axes: &[WinogradAxis]) {
        let mut extents = self.shape.to_vec();
        for (axis, &tiling) in axes.iter().enumerate() {
            self.transform(k, slot, &extents, axis, &output_transform(tiling));
            extents[axis] = tiling.results().into();
        }
    }

    /// Applies a matrix along one axis of the tile in a slot, of which `extents` are in use.
    fn transform(
        self,
        k: &mut KernelBuilder,
        slot: Dim,
        extents: &[Dim],
        axis: usize,
        matrix: &[Vec<f64>],
    ) {
        if extents[axis] == Dim::ONE {
            return;
        }
        for_each_line(k, slot, extents, axis, |k, line| {
            LoopRange::whole(self.width).for_vectors(k, self.lanes, |k, channel| {
                let read = |step| k.load(self.buffer, self.on_line(line, step) + channel);
                let values = Vec::from_iter((0..matrix[0].len()).map(read));
                self.store_product(k, line, channel, matrix, &values);
            });
        });
    }

    /// The offset of the point at `step` along a line.
    fn on_line(self, line: Line, step: usize) -> Dim {
        self.offset(line.slot, ravel(&line.point(step), self.shape))
    }

    /// Stores `matrix . values` at the first points of a line.
    fn store_product(
        self,
        k: &mut KernelBuilder,
        line: Line,
        channel: Dim,
        matrix: &[Vec<f64>],
        values: &[Var],
    ) {
        for (step, row) in matrix.iter().enumerate() {
            let sum = combination(k, row, values);
            k.store(self.buffer, self.on_line(line, step) + channel, sum);
        }
    }
}

fn for_each_line(
    k: &mut KernelBuilder,
    slot: Dim,
    extents: &[Dim],
    axis: usize,
    mut body: impl FnMut(&mut KernelBuilder, Line),
) {
    let mut lines = extents.to_vec();
    lines[axis] = Dim::ONE;
    k.for_each_index(&lines, &mut |k, first| body(k, Line { slot, first, axis }));
}

/// The sum of `values`, each multiplied by its weight. Neighbours whose weights have the same
/// magnitude are added or subtracted first. The points come in opposite pairs, so several rows of a
/// matrix can share those sums.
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
    // A term of weight 1 goes first, since it can start the sum without a multiplication.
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
