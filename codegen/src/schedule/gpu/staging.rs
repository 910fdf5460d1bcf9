//! Moving tiles of an operand from global memory to shared memory.
//!
//! They go by way of registers, so that the next tile can be on its way while the last is in use.

use pdc_ir::{DType, Dim};

use super::operand::{DEPTH, OUTER, Operand};
use crate::kernel::{Buffer, KernelBuilder, Kind, Registers, VECTOR_BYTES};
use crate::schedule::evaluator::Evaluator;

/// A matrix in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub buffer: Buffer,
    pub dtype: DType,
    pub shape: [i64; 2],
    /// The side along which elements are adjacent.
    pub dense: usize,
    /// The distance between lines along that side.
    stride: i64,
}

impl Tile {
    pub fn new(
        k: &mut KernelBuilder,
        name: &'static str,
        dtype: DType,
        shape: [i64; 2],
        dense: usize,
    ) -> Tile {
        // The gap starts each line in the next banks, and keeps it aligned.
        let stride = shape[dense] + (VECTOR_BYTES / dtype.size()) as i64;
        Tile {
            buffer: k.shared(name, dtype, stride * shape[1 - dense]),
            dtype,
            shape,
            dense,
            stride,
        }
    }

    pub fn offset(self, place: [Dim; 2]) -> Dim {
        place[1 - self.dense] * self.stride + place[self.dense]
    }
}

pub(super) struct Staging<'a> {
    operand: &'a Operand<'a>,
    pub tile: Tile,
    held: Registers,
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
            [OUTER, DEPTH].map(|side| tile.shape[side] / operand.lanes_along(side) as i64);
        let kind = Kind { dtype: operand.dtype, lanes: operand.lanes };
        let held = k.registers(name, kind, rounds(k, vectors));
        Staging { operand, tile, held, vectors }
    }

    /// Starts to read the tile at a place among the operand's tiles. Beyond its edges are zeros.
    pub fn fetch(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        place: [Dim; 2],
    ) {
        let operand = self.operand;
        self.for_each_vector(k, |k, slot, cell| {
            let bounds = [OUTER, DEPTH].map(|side| {
                let extent = operand.extent(side).floor_div(operand.lanes_along(side));
                (place[side] * self.vectors[side] + cell[side], extent)
            });
            let zero = k.constant(operand.dtype, 0);
            let zeros = k.splat(zero, operand.lanes);
            let vector =
                k.within_or(&bounds, zeros, |k, at| operand.vector(k, evaluator, item, at));
            self.held.set(k, slot, vector);
        });
    }

    /// Writes what was fetched to shared memory.
    pub fn stash(&self, k: &mut KernelBuilder) {
        let Operand { dense, lanes, .. } = *self.operand;
        self.for_each_vector(k, |k, slot, mut cell| {
            let vector = self.held.get(k, slot);
            let converted = k.cast(vector, self.tile.dtype);
            cell[dense] = cell[dense] * lanes + k.lane(lanes);
            k.store(self.tile.buffer, self.tile.offset(cell), converted);
        });
    }

    /// Runs `body` for each of this thread's vectors, with its register and its place in the tile.
    fn for_each_vector(
        &self,
        k: &mut KernelBuilder,
        body: impl FnOnce(&mut KernelBuilder, Dim, [Dim; 2]),
    ) {
        let dense = self.operand.dense;
        let thread = k.thread();
        let width = self.vectors[dense];
        let height = self.vectors[1 - dense];
        let lines = k.threads() / width;
        let [line, along] = k.cell(thread, [("line", lines), ("along", width)]);
        k.unrolled(rounds(k, self.vectors), |k, slot| {
            k.within(&[(slot * lines + line, height.into())], |k, line| {
                body(k, slot, if dense == OUTER { [along, line[0]] } else { [line[0], along] });
            });
        });
    }
}

/// How many vectors each thread moves.
fn rounds(k: &KernelBuilder, [height, width]: [i64; 2]) -> i64 {
    (height * width / k.threads()).max(1)
}
