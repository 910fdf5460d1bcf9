//! Notices the tiles that Winograd's method would get wrong.
//!
//! The method mixes all the inputs of a tile, and then cancels those that are outside each result's
//! window. The rounding error that remains is small relative to the whole tile, but may be large
//! relative to one window. So a tile passes only if it is finite, and no part of it is far larger
//! than a window that a result depends on.
//!
//! The measure is *energy*, the sum of squares over all channels, which costs one multiply-add for
//! each element. It is taken over *cells* of half a window along each axis. Every window holds a
//! whole cell, whose energy is then a lower bound on the window's.
//!
//! ```text
//! for cell:  energy[cell] = sum of x * x over its points and all channels
//! passes = MIN_ENERGY < sum(energy) < infinity
//!     and for each cell that a result relies on:  energy[cell] >= max(energy) / MAX_ENERGY_RATIO
//! ```

use pdc_ir::{CompareOp, DType, Dim, ReduceOp, WinogradAxis};

use crate::kernel::{Buffer, KernelBuilder, Local, Var};
use crate::schedule::cpu::routines::Rows;
use crate::schedule::loops::Fold;
use crate::schedule::views::ravel;

/// The most energy that a cell may have, as a multiple of another's. Errors grow with the square
/// root, and at this limit are about six times those of an even tile.
const MAX_ENERGY_RATIO: f64 = 256.0;

/// Below this, squares underflow and the measure says nothing.
const MIN_ENERGY: f64 = 1e-30;

const SUM: Fold = Fold { op: ReduceOp::Sum, dtype: DType::F32, outer_lanes: 1 };

pub(super) struct Guard<'a> {
    axes: &'a [WinogradAxis],
    /// Energies by cell along the first axis, and by point along the others.
    energies: Buffer,
    /// The shape of `energies`.
    shape: Vec<usize>,
}

/// The running energies of the cells of one line along the first axis.
pub(super) struct LineEnergies {
    cell_length: usize,
    /// For each width of vector that the loop over the channels uses, a sum for each cell.
    sums: Vec<(usize, Vec<Local>)>,
}

/// The points in a cell along one axis. With this length, every window holds a whole cell.
fn cell_length(axis: WinogradAxis) -> usize {
    axis.taps().div_ceil(2)
}

fn dims(sizes: &[usize]) -> Vec<Dim> {
    sizes.iter().map(|&size| size.into()).collect()
}

impl<'a> Guard<'a> {
    pub fn new(k: &mut KernelBuilder, axes: &'a [WinogradAxis]) -> Guard<'a> {
        let mut shape = Vec::from_iter(axes.iter().map(|axis| axis.points()));
        shape[0] = shape[0].div_ceil(cell_length(axes[0]));
        let energies = k.scratch(DType::F32, shape.iter().product::<usize>().into());
        Guard { axes, energies, shape }
    }

    /// Where a routine puts the energies, with a row for each cell, and the points in a cell.
    pub fn for_routine(&self) -> (Rows, usize) {
        let stride = self.shape[1..].iter().product::<usize>().into();
        (Rows { buffer: self.energies, start: Dim::ZERO, stride }, cell_length(self.axes[0]))
    }

    /// Starts the energies of one line at zero.
    pub fn start_line(&self, k: &mut KernelBuilder, vector_widths: &[usize]) -> LineEnergies {
        let zero = k.constant(DType::F32, 0.0);
        let sums = vector_widths.iter().map(|&lanes| {
            let zeros = k.splat(zero, lanes);
            (lanes, (0..self.shape[0]).map(|_| k.local(zeros)).collect())
        });
        LineEnergies { cell_length: cell_length(self.axes[0]), sums: sums.collect() }
    }

    /// Records the energies of the line at these points of the other axes.
    pub fn end_line(&self, k: &mut KernelBuilder, line: LineEnergies, points: &[Dim]) {
        for cell in 0..self.shape[0] {
            let mut parts = Vec::new();
            for (_, sums) in &line.sums {
                let lanes = k.read(sums[cell]);
                parts.push(k.reduce_lanes(ReduceOp::Sum, lanes));
            }
            let energy = SUM.of_values(k, parts);
            let index = [&[cell.into()], points].concat();
            k.store(self.energies, ravel(&index, &dims(&self.shape)), energy);
        }
    }

    /// Whether the tile that was just measured is safe. `results` is how many results it has along
    /// each axis.
    pub fn passes(&self, k: &mut KernelBuilder, results: &[Dim]) -> Var {
        let cells = self.cells(k);
        let energy = SUM.of_values(k, cells.iter().map(|&(_, energy)| energy).collect());
        let least = k.constant(DType::F32, MIN_ENERGY);
        let infinity = k.constant(DType::F32, f64::INFINITY);
        let is_measurable = k.less(least, energy);
        let is_finite = k.less(energy, infinity);
        let mut passes = k.and(is_measurable, is_finite);

        let min_fraction = k.constant(DType::F32, MAX_ENERGY_RATIO.recip());
        let greatest = cells.iter().fold(least, |greatest, &(_, energy)| {
            // This is cheaper than `max`, which must keep a NaN.
            let is_greater = k.less(greatest, energy);
            k.select(is_greater, energy, greatest)
        });
        let needed = k.mul(greatest, min_fraction);
        for (cell, energy) in cells {
            let mut is_enough = k.compare(CompareOp::LessEqual, needed, energy);
            for ((&position, &axis), &count) in cell.iter().zip(self.axes).zip(results) {
                // A result relies on the first cell that starts in its window. Later cells, as in
                // the padding, may be empty.
                let first_result =
                    (position * cell_length(axis) + 1).saturating_sub(cell_length(axis));
                let [count, first_result] = [count, first_result.into()].map(|dim| k.index(dim));
                let is_unused = k.compare(CompareOp::LessEqual, count, first_result);
                is_enough = k.or(is_enough, is_unused);
            }
            passes = k.and(passes, is_enough);
        }
        passes
    }

    /// The index and the energy of each cell.
    fn cells(&self, k: &mut KernelBuilder) -> Vec<(Vec<usize>, Var)> {
        let mut cells: Vec<(Vec<usize>, Var)> = Vec::new();
        for entry in 0..self.shape.iter().product::<usize>() {
            let mut cell = vec![0; self.shape.len()];
            let mut rest = entry;
            for axis in (1..self.shape.len()).rev() {
                cell[axis] = rest % self.shape[axis] / cell_length(self.axes[axis]);
                rest /= self.shape[axis];
            }
            cell[0] = rest;
            let energy = k.load(self.energies, entry.into());
            match cells.iter_mut().find(|(other, _)| *other == cell) {
                Some((_, sum)) => *sum = k.add(*sum, energy),
                None => cells.push((cell, energy)),
            }
        }
        cells
    }
}

impl LineEnergies {
    /// Adds the squares of `values`, which hold one vector of channels for each point of the line.
    pub fn add(&self, k: &mut KernelBuilder, values: &[Var]) {
        let lanes = k.kind(values[0]).lanes;
        let (_, sums) =
            self.sums.iter().find(|(width, _)| *width == lanes).expect("each width has sums");
        for (&sum, cell) in sums.iter().zip(values.chunks(self.cell_length)) {
            let so_far = k.read(sum);
            let energy = cell.iter().fold(so_far, |sum, &value| k.mul_add(value, value, sum));
            k.assign(sum, energy);
        }
    }
}
