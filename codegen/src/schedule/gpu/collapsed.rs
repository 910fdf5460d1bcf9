//! A loop nest collapsed into one loop, so that its steps can be divided among threads.
//!
//! ```text
//! for step in 0..outer * ... * (inner / lanes):
//!     index = unravel(step), with a vector of `lanes` positions along the innermost loop
//! ```

use pdc_ir::{Dim, Graph};
use pdc_passes::processor::gpu::VECTOR_BYTES;
use pdc_passes::processor::typical;

use crate::kernel::KernelBuilder;
use crate::schedule::nest::Nest;
use crate::schedule::probe::{Probe, Regularity};

/// A tensor whose elements are each read this often comes from the cache, whatever the vectors.
const MIN_REUSE: i64 = 16;

#[derive(Clone, Copy)]
pub(super) struct CollapsedLoop<'a> {
    pub nest: &'a Nest,
    /// The vector width along the innermost loop. No step covers a remainder after whole vectors.
    pub lanes: usize,
}

/// The vector width for the innermost loop of a nest. It is 1 unless each read along that loop is
/// contiguous or uniform. Then it is 4 to 8 lanes, as near as may be to one access of the region's
/// widest input or output. Those that are read many times over, such as scales, do not count.
pub(super) fn vector_lanes(body: &Graph, probe: &Probe, nest: &Nest) -> usize {
    let elements = typical::size(probe.shape.iter().product());
    let types = body.inputs().iter().chain(body.outputs()).map(|&value| body.ty(value));
    let streamed = types.filter(|ty| typical::size(ty.count()) * MIN_REUSE > elements);
    let widest = streamed.map(|ty| ty.dtype.size()).fold(2, usize::max);
    match nest.innermost() {
        Some((axis, _)) if probe.regularity(axis) == Regularity::Contiguous => {
            (VECTOR_BYTES / widest).max(4)
        }
        _ => 1,
    }
}

/// Halves `lanes`, a power of two, until it is known to divide `extent`.
pub(super) fn lanes_dividing(extent: Dim, mut lanes: usize) -> usize {
    while extent.modulo(lanes) != Dim::ZERO {
        lanes /= 2;
    }
    lanes
}

impl<'a> CollapsedLoop<'a> {
    /// A loop that takes one element in each step.
    pub fn scalar(nest: &'a Nest) -> CollapsedLoop<'a> {
        CollapsedLoop { nest, lanes: 1 }
    }

    /// A loop in the widest vectors that leave no remainder.
    pub fn vectorised(body: &Graph, probe: &Probe, nest: &'a Nest) -> CollapsedLoop<'a> {
        let width = nest.innermost().map_or(Dim::ONE, |(_, width)| width);
        CollapsedLoop { nest, lanes: lanes_dividing(width, vector_lanes(body, probe, nest)) }
    }

    /// The extents of the nest's loops, with the innermost counted in vectors.
    fn extents(self) -> Vec<Dim> {
        let mut extents = self.nest.extents();
        if let Some(last) = extents.last_mut() {
            *last = last.floor_div(self.lanes);
        }
        extents
    }

    /// The number of steps.
    pub fn len(self) -> Dim {
        self.extents().into_iter().product()
    }

    /// The tensor index at one step. Axes outside the nest are at 0.
    pub fn index(self, k: &mut KernelBuilder, step: Dim) -> Vec<Dim> {
        let axes = Vec::from_iter(self.extents().into_iter().map(|extent| ("", extent)));
        let mut positions = k.coordinates(step, &axes);
        if let Some(last) = positions.last_mut() {
            *last = *last * self.lanes + k.lane(self.lanes);
        }
        self.nest.index_at(k, &positions)
    }
}

/// Merges the indices of two nests over different axes. Each is 0 along the other's axes, so this
/// is their sum.
pub(super) fn merge_indices(first: &[Dim], second: &[Dim]) -> Vec<Dim> {
    first.iter().zip(second).map(|(&a, &b)| a + b).collect()
}
