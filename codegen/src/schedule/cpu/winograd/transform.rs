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
//! Along its first axis, the input transform reads the convolution's input instead of the tile. Where
//! the runtime has wider vectors, a [`Routine`] takes the two inner loops.

use pdc_format::abi::{PANEL, Tile, ZERO_ROW};
use pdc_ir::{DType, Dim, WinogradAxis};
use pdc_passes::winograd::{input_transform, output_transform};

use super::Widths;
use super::guard::Guard;
use super::routine::{Lines, Reading, Routine};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::cpu::routines::Rows;
use crate::schedule::loops::LoopRange;
use crate::schedule::views::ravel;

/// Gives whether a point is in the input rather than its padding, and its offset if so.
type Locate<'a> = &'a dyn Fn(&mut KernelBuilder, &[Dim]) -> (Var, Var);

/// The convolution's input.
pub(super) struct Source<'a> {
    pub buffer: Buffer,
    pub count: Dim,
    pub locate: Locate<'a>,
}

impl Source<'_> {
    fn element(&self, k: &mut KernelBuilder, point: &[Dim], channel: Dim) -> Var {
        let (inside, offset) = (self.locate)(k, point);
        // In the padding this reads the tensor's start, which exists if any result does. The mask then
        // turns what was read into zero, with no branch.
        let zero = k.index(Dim::ZERO);
        let offset = k.select(inside, offset, zero);
        let offset = k.position(offset, self.count);
        let ones = k.constant(DType::U32, i64::from(u32::MAX));
        let zeros = k.constant(DType::U32, 0);
        let mask = k.select(inside, ones, zeros);
        let element = k.load(self.buffer, offset + channel);
        let bits = k.bitcast(element, DType::U32);
        let kept = k.and(bits, mask);
        k.bitcast(kept, DType::F32)
    }
}

/// The offset of a point that has been located, as a tile kernel takes it.
pub(super) fn offset_or_padding(k: &mut KernelBuilder, (inside, offset): (Var, Var)) -> Var {
    let padding = k.constant(DType::I64, ZERO_ROW);
    k.select(inside, offset, padding)
}

/// The matrix for one axis, and the routine that applies it, if there is one.
pub(super) struct Transform {
    matrix: Vec<Vec<f64>>,
    routine: Option<Routine>,
}

impl Transform {
    /// The transforms that a `tile` kernel is for, along each axis, for so many channels.
    pub fn along(
        k: &mut KernelBuilder,
        axes: &[WinogradAxis],
        tile: Tile,
        channels: Dim,
        widths: Widths,
    ) -> Vec<Transform> {
        let matrix_of =
            if tile == Tile::WinogradPoints { input_transform } else { output_transform };
        let transform = |&axis: &WinogradAxis| {
            let matrix = matrix_of(axis);
            let routine = widths.has_routines.then(|| Routine::new(k, tile, &matrix, channels));
            Transform { matrix, routine: routine.flatten() }
        };
        axes.iter().map(transform).collect()
    }
}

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
        transforms: &[Transform],
        guard: &Guard,
        source: &Source,
    ) {
        match &transforms[0] {
            Transform { routine: Some(routine), .. } => {
                self.read_by_routine(k, slot, routine, guard, source);
            }
            Transform { matrix, .. } => self.read(k, slot, matrix, guard, source),
        }
        for (axis, transform) in transforms.iter().enumerate().skip(1) {
            self.transform(k, slot, self.shape, axis, transform);
        }
    }

    /// Transforms the inputs along the first axis.
    fn read(
        self,
        k: &mut KernelBuilder,
        slot: Dim,
        matrix: &[Vec<f64>],
        guard: &Guard,
        source: &Source,
    ) {
        let channels = LoopRange::whole(self.width);
        for_each_line(k, slot, self.shape, 0, |k, line| {
            let energies = guard.start_line(k, &channels.vector_widths(self.lanes));
            channels.for_vectors(k, self.lanes, |k, channel| {
                let read = |step| source.element(k, &line.point(step), channel);
                let values = Vec::from_iter((0..matrix.len()).map(read));
                energies.add(k, &values);
                self.store_product(k, line, channel, matrix, &values);
            });
            guard.end_line(k, energies, &line.first[1..]);
        });
    }

    /// The same by one call. The lines along the first axis are evenly spaced.
    fn read_by_routine(
        self,
        k: &mut KernelBuilder,
        slot: Dim,
        routine: &Routine,
        guard: &Guard,
        source: &Source,
    ) {
        let (&points, others) = self.shape.split_first().expect("a tile has an axis");
        let count: Dim = others.iter().product();
        let offsets = k.scratch(DType::I64, count * points);
        for_each_line(k, slot, self.shape, 0, |k, line| {
            for step in 0..routine.points() {
                let place = (source.locate)(k, &line.point(step));
                let offset = offset_or_padding(k, place);
                k.store(offsets, ravel(&line.first[1..], others) * points + step, offset);
            }
        });
        let (energies, cell_length) = guard.for_routine();
        let reading = Reading { source: source.buffer, offsets, energies, cell_length };
        let start = self.offset(slot, Dim::ZERO);
        let first = Rows { buffer: self.buffer, start, stride: self.point_stride };
        let lines = Lines { first, count, point_stride: count * self.point_stride };
        routine.call(k, lines, Some(reading));
    }

    /// Turns the products in a slot into results, which take the first points of each axis.
    pub fn to_results(self, k: &mut KernelBuilder, slot: Dim, transforms: &[Transform]) {
        let mut extents = self.shape.to_vec();
        for (axis, transform) in transforms.iter().enumerate() {
            self.transform(k, slot, &extents, axis, transform);
            extents[axis] = transform.matrix.len().into();
        }
    }

    /// Applies a matrix along one axis of the tile in a slot, of which `extents` are in use.
    fn transform(
        self,
        k: &mut KernelBuilder,
        slot: Dim,
        extents: &[Dim],
        axis: usize,
        Transform { matrix, routine }: &Transform,
    ) {
        if let Some(routine) = routine {
            // A call takes the lines along one other axis.
            let across = (0..extents.len()).rfind(|&other| other != axis).unwrap_or(axis);
            let mut calls = extents.to_vec();
            calls[axis] = Dim::ONE;
            let count = std::mem::replace(&mut calls[across], Dim::ONE);
            let stride = |axis: usize| self.shape[axis + 1..].iter().product::<Dim>();
            let [stride, point_stride] = [across, axis].map(|it| stride(it) * self.point_stride);
            for_each_line(k, slot, &calls, axis, |k, line| {
                let first = Rows { buffer: self.buffer, start: self.on_line(line, 0), stride };
                routine.call(k, Lines { first, count, point_stride }, None);
            });
        } else if extents[axis] != Dim::ONE {
            for_each_line(k, slot, extents, axis, |k, line| {
                LoopRange::whole(self.width).for_vectors(k, self.lanes, |k, channel| {
                    let read = |step| k.load(self.buffer, self.on_line(line, step) + channel);
                    let values = Vec::from_iter((0..matrix[0].len()).map(read));
                    self.store_product(k, line, channel, matrix, &values);
                });
            });
        }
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
