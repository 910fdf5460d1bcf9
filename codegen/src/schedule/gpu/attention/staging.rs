#![allow(dead_code)]
//! Moving tiles of an operand from global memory to shared memory.
//!
//! ```text
//! prefetch: for vector in this thread's share of the tile:
//!               registers[vector] = operand[vector], or zeros beyond the operand's edges
//! store:    for vector in this thread's share of the tile:
//!               tile[vector] = registers[vector]
//! ```
//!
//! The two steps are separate so that the loads of the next tile can be in flight while the current
//! one is multiplied. The zeros add nothing to a sum, so multiplying needs no bounds checks.

use pdc_ir::{DType, Dim};

use crate::kernel::{Buffer, KernelBuilder, Kind, Registers, VECTOR_BYTES};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::gpu::if_below;
use crate::schedule::gpu::operand::{DEPTH, OUTER, Operand};

/// A matrix in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub buffer: Buffer,
    pub dtype: DType,
    pub shape: [i64; 2],
    /// The side along which elements are adjacent.
    pub contiguous_side: usize,
    /// The distance in elements for one step along the other side.
    stride: i64,
}

impl Tile {
    pub fn new(
        k: &mut KernelBuilder,
        name: &'static str,
        dtype: DType,
        shape: [i64; 2],
        contiguous_side: usize,
    ) -> Tile {
        // One vector of padding shifts each line to other banks than the line before, which avoids
        // bank conflicts, and keeps it aligned for vector accesses.
        let stride = shape[contiguous_side] + (VECTOR_BYTES / dtype.size()) as i64;
        Tile {
            buffer: k.shared(name, dtype, stride * shape[1 - contiguous_side]),
            dtype,
            shape,
            contiguous_side,
            stride,
        }
    }

    pub fn offset(self, position: [Dim; 2]) -> Dim {
        position[1 - self.contiguous_side] * self.stride + position[self.contiguous_side]
    }
}

/// The copying of one operand's tiles into one tile of shared memory.
pub(super) struct Staging<'a> {
    operand: &'a Operand<'a>,
    pub tile: Tile,
    /// This thread's vectors, between `prefetch` and `store`.
    prefetched: Registers,
    /// The tile's shape, counted in the operand's vectors.
    vectors: [i64; 2],
}

impl<'a> Staging<'a> {
    pub fn new(
        k: &mut KernelBuilder,
        name: &'static str,
        operand: &'a Operand<'a>,
        tile: Tile,
    ) -> Staging<'a> {
        let vectors =
            [OUTER, DEPTH].map(|side| tile.shape[side] / lanes_along(operand, side) as i64);
        let kind = Kind { dtype: operand.dtype, lanes: operand.lanes };
        let prefetched = k.registers(name, kind, vectors_per_thread(k, vectors));
        Staging { operand, tile, prefetched, vectors }
    }

    /// Loads a tile into registers. `tile_index` counts tiles along each side of the operand.
    pub fn prefetch(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        tile_index: [Dim; 2],
    ) {
        let operand = self.operand;
        self.for_each_vector(k, |k, slot, position| {
            let bounds = [OUTER, DEPTH].map(|side| {
                let extent = operand.extent(side).floor_div(lanes_along(operand, side));
                (tile_index[side] * self.vectors[side] + position[side], extent)
            });
            let zero = k.constant(operand.dtype, 0);
            let zeros = k.splat(zero, operand.lanes);
            let vector = k.within_or(&bounds, zeros, |k, checked| {
                let [outer, depth] = [OUTER, DEPTH]
                    .map(|side| operand.index(k, side, checked[side], lanes_along(operand, side)));
                operand.vector(k, evaluator, item, [&outer, &depth], operand.lanes)
            });
            self.prefetched.set(k, slot, vector);
        });
    }

    /// Writes the prefetched tile to shared memory. A barrier must come before any thread reads it.
    pub fn store(&self, k: &mut KernelBuilder) {
        let Operand { contiguous_side, lanes, .. } = *self.operand;
        self.for_each_vector(k, |k, slot, mut position| {
            let vector = self.prefetched.get(k, slot);
            let converted = k.cast(vector, self.tile.dtype);
            position[contiguous_side] = position[contiguous_side] * lanes + k.lane(lanes);
            k.store(self.tile.buffer, self.tile.offset(position), converted);
        });
    }

    /// Runs `body` for each of this thread's vectors, with its register and its position in the
    /// tile. Neighbouring threads take neighbouring vectors along the operand's contiguous side.
    fn for_each_vector(
        &self,
        k: &mut KernelBuilder,
        body: impl FnOnce(&mut KernelBuilder, Dim, [Dim; 2]),
    ) {
        let contiguous_side = self.operand.contiguous_side;
        let thread = k.thread();
        let width = self.vectors[contiguous_side];
        let height = self.vectors[1 - contiguous_side];
        let lines_per_round = k.threads() / width;
        let [first_line, in_line] = k.cell(thread, [("line", lines_per_round), ("along", width)]);
        k.unrolled(vectors_per_thread(k, self.vectors), |k, slot| {
            if_below(k, slot * lines_per_round + first_line, height.into(), |k, line| {
                let position =
                    if contiguous_side == OUTER { [in_line, line] } else { [line, in_line] };
                body(k, slot, position);
            });
        });
    }
}

/// How many vectors each thread moves.
fn vectors_per_thread(k: &KernelBuilder, [height, width]: [i64; 2]) -> i64 {
    (height * width / k.threads()).max(1)
}

fn lanes_along(operand: &Operand, side: usize) -> usize {
    if side == operand.contiguous_side { operand.lanes } else { 1 }
}
