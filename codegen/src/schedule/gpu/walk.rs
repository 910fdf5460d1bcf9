//! The indices of a nest in one sequence, which threads can share out.

use pdc_ir::{Dim, Graph};

use crate::kernel::{KernelBuilder, VECTOR_BYTES};
use crate::schedule::nest::Nest;
use crate::schedule::probe::{Probe, Regularity};

#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    pub nest: &'a Nest,
    /// Of the innermost loop. What is left of it after whole vectors is not in the walk.
    pub lanes: usize,
}

/// The lanes of a region's vectors, if its reads suit the innermost loop of a nest.
pub(super) fn lanes_for(body: &Graph, probe: &Probe, nest: &Nest) -> usize {
    let tensors = body.inputs().iter().chain(body.outputs());
    let widest = tensors.map(|&value| body.ty(value).dtype.size()).fold(2, usize::max);
    match nest.innermost() {
        Some((axis, _)) if probe.regularity(axis) == Regularity::Contiguous => {
            (VECTOR_BYTES / widest).max(4)
        }
        _ => 1,
    }
}

/// The most lanes, up to `lanes`, that are known to divide an extent.
pub(super) fn dividing(extent: Dim, mut lanes: usize) -> usize {
    while extent.modulo(lanes) != Dim::ZERO {
        lanes /= 2;
    }
    lanes
}

impl<'a> Walk<'a> {
    /// One element at a time.
    pub fn scalar(nest: &'a Nest) -> Walk<'a> {
        Walk { nest, lanes: 1 }
    }

    /// In the widest vectors that leave nothing over.
    pub fn whole(body: &Graph, probe: &Probe, nest: &'a Nest) -> Walk<'a> {
        let width = nest.innermost().map_or(Dim::ONE, |(_, width)| width);
        Walk { nest, lanes: dividing(width, lanes_for(body, probe, nest)) }
    }

    fn extents(self) -> Vec<Dim> {
        let mut extents = self.nest.extents();
        if let Some(last) = extents.last_mut() {
            *last = last.floor_div(self.lanes);
        }
        extents
    }

    /// How many steps it takes.
    pub fn len(self) -> Dim {
        self.extents().into_iter().product()
    }

    /// The index at one step. Axes outside the nest are at 0.
    pub fn index(self, k: &mut KernelBuilder, step: Dim) -> Vec<Dim> {
        let axes = Vec::from_iter(self.extents().into_iter().map(|extent| ("", extent)));
        let mut positions = k.coordinates(step, &axes);
        if let Some(last) = positions.last_mut() {
            *last = *last * self.lanes + k.lane(self.lanes);
        }
        self.nest.index_at(k, &positions)
    }
}

/// The index that is where each of two is along the axes on which the other is at 0.
pub(super) fn joined(first: &[Dim], second: &[Dim]) -> Vec<Dim> {
    first.iter().zip(second).map(|(&a, &b)| a + b).collect()
}
