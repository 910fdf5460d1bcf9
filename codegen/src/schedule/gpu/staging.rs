//! Moving tiles of an operand from global memory to shared memory.
//!
//! ```text
//! fetch: for vector in this thread's share of the tile:
//!            start a copy from operand[vector] to tile[vector]    if the operand is in memory
//!            registers[vector] = operand[vector]                  if it must be computed
//! land:  for vector in this thread's share of the tile:
//!            tile[vector] = registers[vector]                     if it was computed
//! ```
//!
//! Either way, the loads are in flight while an earlier tile is multiplied. Past the operand's
//! edges a tile holds zeros, which add nothing to a sum, so multiplying needs no bounds checks.

use pdc_ir::{BinaryOp, DType, Dim};
use pdc_passes::processor::gpu::{MIN_COPY_BYTES, VECTOR_BYTES};

use super::accumulator::Engine;
use super::operand::{DEPTH, OUTER, Operand};
use super::tile::{CHUNKS, SharedTile};
use super::{extent_in_tile, if_below, power_of_two};
use crate::kernel::{Async, KernelBuilder, Kind, Named, Registers};
use crate::schedule::evaluator::Evaluator;

/// Up to so many neighbouring threads read along the operand's contiguous side. With vectors of 16
/// bytes they read one line.
const THREADS_ALONG: i64 = CHUNKS;

/// How the tiles of one block of an operand are filled.
pub(super) struct Staging<'a> {
    operand: &'a Operand<'a>,
    item: &'a [Dim],
    /// How many elements a vector covers along each side.
    lanes: [usize; 2],
    is_copied: bool,
    /// The tile's shape, counted in vectors.
    vectors: [i64; 2],
    /// The shape of the grid that the threads form. It is laid over the tile again and again.
    grid: [i64; 2],
    /// This thread's place in that grid.
    place: [Dim; 2],
    /// Where each of this thread's rounds down the outer side is. These are worked out once, and
    /// serve for every tile.
    outer: Vec<Coordinate>,
}

/// Where a vector is along one side of an operand.
struct Coordinate {
    index: Vec<Dim>,
    /// The `(position, extent)` that tells whether it lies within the operand.
    bound: (Dim, Dim),
}

/// A tile that is on its way.
#[must_use]
pub(super) struct Fetched {
    tile: SharedTile,
    /// This thread's vectors, unless they are being copied.
    vectors: Option<Registers>,
}

/// How many elements of an operand go to a tile at once, and whether they are copied there. The
/// tile has this `dtype` and this `contiguous_side`.
pub(super) fn transfer(operand: &Operand, dtype: DType, contiguous_side: usize) -> (usize, bool) {
    let most =
        if operand.contiguous_side == contiguous_side { VECTOR_BYTES / dtype.size() } else { 1 };
    let copied = operand.stored_lanes.min(most);
    if operand.dtype == dtype && copied * dtype.size() >= MIN_COPY_BYTES {
        (copied, true)
    } else {
        (operand.lanes.min(most), false)
    }
}

/// Which of so many `stages` holds the tiles of a `step`.
pub(super) fn stage_of(k: &mut KernelBuilder, step: Dim, stages: i64) -> Dim {
    // As a remainder it takes 32 bits, however many steps there are.
    let [step, count] = [step, stages.into()].map(|dim| k.index(dim));
    let stage = k.binary(BinaryOp::Rem, step, count);
    k.name(Named::Var(stage), "stage");
    k.position(stage, stages.into())
}

/// Waits until an `engine` can read all of the block's tiles, but for so many `pending` groups of
/// copies. It ends with a barrier.
pub(super) fn await_tiles(k: &mut KernelBuilder, engine: Engine, pending: i64) {
    k.issue(Async::AwaitCopies { pending: pending as usize });
    if engine == Engine::Wgmma {
        k.issue(Async::PublishTiles);
    }
    k.barrier();
}

impl<'a> Staging<'a> {
    /// Prepares to fill tiles like `tile` from one `block` of the operand's outer side. `order`
    /// gives the position in the block that each position in the tile holds.
    pub fn new(
        k: &mut KernelBuilder,
        operand: &'a Operand<'a>,
        item: &'a [Dim],
        tile: SharedTile,
        block: Dim,
        order: impl Fn(&mut KernelBuilder, Dim) -> Dim,
    ) -> Staging<'a> {
        let (along, is_copied) = transfer(operand, tile.dtype, tile.contiguous_side);
        let side = operand.contiguous_side;
        let mut lanes = [1; 2];
        lanes[side] = along;
        let vectors = [OUTER, DEPTH].map(|side| tile.shape[side] / lanes[side] as i64);

        let thread = k.thread();
        let threads_along = power_of_two(vectors[side], 1, THREADS_ALONG);
        let threads_across = k.threads() / threads_along;
        let [across, along] =
            k.fixed_coordinates(thread, [("across", threads_across), ("along", threads_along)]);
        let mut grid = [threads_across; 2];
        let mut place = [across; 2];
        grid[side] = threads_along;
        place[side] = along;

        let mut staging =
            Staging { operand, item, lanes, is_copied, vectors, grid, place, outer: Vec::new() };
        for round in 0..staging.rounds(OUTER) {
            let in_block = order(k, place[OUTER] + round * grid[OUTER]);
            staging.outer.push(staging.coordinate(k, OUTER, block, in_block));
        }
        staging
    }

    /// Starts to fill `tile` from one `step` along the operand's depth, if `position < limit`.
    pub fn fetch(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        tile: SharedTile,
        step: Dim,
        (position, limit): (Dim, Dim),
    ) -> Fetched {
        let operand = self.operand;
        let lanes = self.lanes[operand.contiguous_side];
        let kind = Kind { dtype: operand.dtype, lanes };
        let count = self.rounds(OUTER) * self.rounds(DEPTH);
        let vectors = (!self.is_copied).then(|| k.registers("fetched", kind, count));
        if_below(k, position, limit, |k, _| {
            self.for_each_vector(k, |k, slot, in_tile, outer| {
                let inner = self.coordinate(k, DEPTH, step, in_tile[DEPTH]);
                let mut bounds = vec![outer.bound, inner.bound];
                let indices = [&outer.index[..], &inner.index];
                if let Some(vectors) = vectors {
                    let zero = k.constant(kind.dtype, 0);
                    let zeros = k.splat(zero, lanes);
                    let vector = k.within_or(&bounds, zeros, |k, _| {
                        operand.vector(k, evaluator, self.item, indices, lanes)
                    });
                    return vectors.set(k, slot, vector);
                }
                let from = operand.locate(k, evaluator, self.item, indices, &mut bounds);
                let to = self.offset(k, tile, in_tile);
                k.copy_async((tile.buffer, to), from, lanes, &bounds);
            });
        });
        Fetched { tile, vectors }
    }

    /// Stores what was fetched into registers, under the same condition as it was fetched.
    pub fn land(&self, k: &mut KernelBuilder, fetched: Fetched, (position, limit): (Dim, Dim)) {
        let Fetched { tile, vectors: Some(vectors) } = fetched else { return };
        if_below(k, position, limit, |k, _| {
            self.for_each_vector(k, |k, slot, in_tile, _| {
                let vector = vectors.get(k, slot);
                let converted = k.cast(vector, tile.dtype);
                let lane = k.lane(k.kind(vector).lanes);
                let offset = self.offset(k, tile, in_tile);
                k.store(tile.buffer, offset + lane, converted);
            });
        });
    }

    /// Where along one side the vector `in_tile` is, in the tile with this `number`.
    fn coordinate(
        &self,
        k: &mut KernelBuilder,
        side: usize,
        number: Dim,
        in_tile: Dim,
    ) -> Coordinate {
        let extent = self.operand.extent(side).floor_div(self.lanes[side]);
        let position = number * self.vectors[side] + in_tile;
        // Single elements of one line are a constant apart, which a symbol for each would hide.
        let is_in_line = self.is_copied
            && self.lanes[side] == 1
            && [side, self.operand.contiguous_side] == [OUTER; 2]
            && self.operand.sides[side].len() == 1;
        let assumed = if is_in_line { position } else { k.assume(position, extent) };
        let index = self.operand.index(k, side, assumed, self.lanes[side]);
        Coordinate { index, bound: (in_tile, extent_in_tile(extent, number, self.vectors[side])) }
    }

    /// How many vectors a thread has along one side of a tile.
    fn rounds(&self, side: usize) -> i64 {
        (self.vectors[side] + self.grid[side] - 1) / self.grid[side]
    }

    fn offset(&self, k: &mut KernelBuilder, tile: SharedTile, vector: [Dim; 2]) -> Dim {
        tile.offset(k, [OUTER, DEPTH].map(|side| vector[side] * self.lanes[side]))
    }

    /// Runs `body` for each of this thread's vectors, with its register, its position in the tile
    /// and where it is along the operand's outer side. The rounds down that side are written out,
    /// so that their addresses are hoisted from the loop over tiles.
    fn for_each_vector(
        &self,
        k: &mut KernelBuilder,
        mut body: impl FnMut(&mut KernelBuilder, Dim, [Dim; 2], &Coordinate),
    ) {
        k.unrolled(self.rounds(DEPTH), |k, depth_round| {
            let depth = depth_round * self.grid[DEPTH] + self.place[DEPTH];
            for (round, coordinate) in (0..).zip(&self.outer) {
                let outer = self.place[OUTER] + round * self.grid[OUTER];
                let in_tile = [outer, depth];
                let bounds = [OUTER, DEPTH].map(|side| (in_tile[side], self.vectors[side].into()));
                let slot = depth_round * self.rounds(OUTER) + round;
                k.within(&bounds, |k, _| body(k, slot, in_tile, coordinate));
            }
        });
    }
}
