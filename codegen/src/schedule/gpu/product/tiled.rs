//! A product in blocks, whose operands pass through shared memory.
//!
//! ```text
//! parallel for item in batch, block of rows, block of columns, part of the depth:
//!     sums = 0, in the registers of the block's threads
//!     for step along this part of the depth:
//!         sums += left tile . right tile
//!     if the depth is split, the last part to arrive adds up all of them, and the others stop
//!     run the epilogue on sums
//! ```

use pdc_ir::Dim;
use pdc_passes::processor::gpu::{MAX_CACHED_BYTES, VECTOR_BYTES};
use pdc_passes::processor::{GpuTarget, typical};

use super::Product;
use super::epilogue::Epilogue;
use super::pipeline::{Feed, Pipeline};
use crate::kernel::KernelBuilder;
use crate::schedule::element_work;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::gpu::accumulator::{Accumulator, Engine};
use crate::schedule::gpu::operand::{DEPTH, OUTER};
use crate::schedule::gpu::staging::{Staging, transfer};
use crate::schedule::gpu::tile::SharedTile;
use crate::schedule::gpu::tiling::{Problem, Tiling};
use crate::schedule::gpu::{COLUMNS, ROWS, coordinates, split};

impl Product<'_> {
    /// What the choice of its tilings depends on.
    pub(super) fn problem(&self, target: GpuTarget, untiled_rows: i64) -> Problem {
        let dtype = self.mode.operand_type;
        let sides = [ROWS, COLUMNS].map(|axis| self.best_tile_side(axis));
        let is_streamed = |axis: usize| {
            let whole_chunks = (VECTOR_BYTES / dtype.size(), true);
            transfer(&self.operands[axis], dtype, sides[axis]) == whole_chunks
        };
        Problem {
            sizes: self.sizes(),
            depth: self.operands[ROWS].extent(DEPTH),
            mode: self.mode,
            target,
            multiples: sides.map(|side| if side == OUTER { self.mode.line_length() } else { 1 }),
            is_lean: is_streamed(ROWS) && is_streamed(COLUMNS),
            untiled_rows,
            taps: typical::size(self.operands[ROWS].sides[DEPTH].iter().rev().skip(1).product()),
            epilogue_work: element_work(self.body),
            output_bytes: self.body.ty(self.body.outputs()[0]).dtype.size() as i64,
        }
    }

    /// Writes the nest with the depth in so many `parts`, and returns the number of tasks.
    pub(super) fn tiled(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        tiling: Tiling,
        parts: Dim,
    ) -> Dim {
        k.keep_resident(tiling.resident);
        // Arithmetic is what limits these, so an uneven spread loses more than an early start
        // gains.
        if tiling.engine == Engine::Fma {
            k.start_late();
        }
        let [items, block_rows, block_columns] = tiling.grid(self.sizes());
        let blocks = items * block_rows * block_columns;
        let tasks = blocks * parts;
        let slow_side = self.slow_side();
        k.tasks(tasks, |k, task| {
            let [number, part] = coordinates(k, task, [("block", blocks), ("part", parts)]);
            let mut sides = [("block_row", block_rows), ("block_column", block_columns)];
            sides.rotate_left(slow_side);
            let [item, slow, fast] = coordinates(k, number, [("item", items), sides[0], sides[1]]);
            let item = k.unravel(item, &self.batch);
            let block = if slow_side == ROWS { [slow, fast] } else { [fast, slow] };

            let tiles = [ROWS, COLUMNS].map(|axis| self.tile(k, axis, tiling));
            let epilogue = Epilogue::new(self, tiling, &item, block, tiles[COLUMNS]);
            let feeds = [ROWS, COLUMNS].map(|axis| {
                let order = |k: &mut KernelBuilder, position| match axis {
                    ROWS => position,
                    _ => epilogue.column_at(k, position),
                };
                let tile = tiles[axis];
                let staging =
                    Staging::new(k, &self.operands[axis], &item, tile, block[axis], order);
                Feed { staging, tile, is_constant: self.are_constant[axis] }
            });
            let all_steps = self.operands[ROWS].extent(DEPTH).ceil_div(self.mode.line_length());
            let [first, steps] = split::share(k, all_steps, part, parts);
            let pipeline = Pipeline { feeds, tiling, first, steps, all_steps };

            pipeline.start(k, evaluator);
            let Tiling { engine, shape, warps, .. } = tiling;
            let sums = Accumulator::new(k, "sums", engine, self.mode.sum_type, shape, warps);
            let early = epilogue.load_early(k, evaluator, &sums);
            pipeline.run(k, evaluator, &sums);
            if parts == Dim::ONE {
                return epilogue.run(k, evaluator, &sums, early);
            }
            let is_whole = split::join(k, &sums, [number, part], parts);
            k.if_else(is_whole, |k| epilogue.run(k, evaluator, &sums, early), |_| {});
        });
        tasks
    }

    /// The side of the result along which consecutive blocks move last. Its operand is read once,
    /// and the other again for each block along it, which is cheap only if that one stays in the
    /// cache.
    fn slow_side(&self) -> usize {
        let right = &self.operands[COLUMNS];
        let bytes = right.extent(OUTER) * right.extent(DEPTH) * right.dtype.size();
        let is_small_or_unknown = bytes.range().0 <= MAX_CACHED_BYTES;
        if is_small_or_unknown || self.rows.range().0 > self.columns.range().1 {
            ROWS
        } else {
            COLUMNS
        }
    }

    /// The side that should be contiguous in an operand's tiles. Only tiles of 16-bit elements can
    /// be read in either order.
    fn best_tile_side(&self, axis: usize) -> usize {
        let operand = &self.operands[axis];
        let has_vectors = operand.lanes.max(operand.stored_lanes) > 1;
        if self.mode.operand_type.is_half() && has_vectors {
            operand.contiguous_side
        } else {
            DEPTH
        }
    }

    fn tile(&self, k: &mut KernelBuilder, axis: usize, tiling: Tiling) -> SharedTile {
        let shape = [tiling.shape[axis], self.mode.line_length()];
        let has_whole_lines = shape[OUTER] % self.mode.line_length() == 0;
        let side = if has_whole_lines { self.best_tile_side(axis) } else { DEPTH };
        let name = ["a_tiles", "b_tiles"][axis];
        SharedTile::new(k, name, self.mode.operand_type, shape, side, tiling.stages)
    }
}
