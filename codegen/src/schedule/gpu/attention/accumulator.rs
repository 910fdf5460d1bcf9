#![allow(dead_code)]
//! One block of a product's sums, divided among the registers of the threads that compute it.
//!
//! ```text
//! prefetch the first tile of each operand into registers
//! for step along the depth:
//!     store the prefetched tiles in shared memory
//!     barrier
//!     prefetch the next tiles
//!     for d in this slice's part of the tiles' depth:
//!         sums[this thread's rows, its columns] += left[rows, d] * right[columns, d]
//!     barrier
//! for band of rows:
//!     store the band's sums in shared memory
//!     barrier
//!     for vector in band, divided among the threads:
//!         add up the slices, and run the epilogue
//!     barrier
//! ```
//!
//! On tensor cores, a warp does the innermost update with `mma` instructions. A slice is a group of
//! threads that has its own copy of the sums, for its own part of each tile's depth. Most tilings
//! have only one.

use pdc_ir::{DType, Dim};

use super::staging::{Staging, Tile};
use crate::kernel::{KernelBuilder, Kind, Registers, Var, WARP};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::gpu::collapsed::lanes_dividing;
use crate::schedule::gpu::operand::{DEPTH, OUTER, Operand};
use crate::schedule::gpu::{COLUMNS, ROWS, block_stride_loop, if_below};

/// The number of sums in one vector register: four adjacent columns, or the four results that an
/// `mma` gives each thread.
const LANES: usize = 4;

/// The rows and columns of one `mma`, and its depth in bytes. The instruction fixes both.
const MMA: [i64; 2] = [16, 8];
const MMA_BYTES: i64 = 32;

/// The most bytes of sums that pass through shared memory at a time on their way to the epilogue.
/// They and the operands' tiles must together fit in the 48 KB that a kernel may declare.
const MAX_BAND_BYTES: i64 = 16 << 10;

/// Whether a product runs on tensor cores, and in which types.
#[derive(Clone, Copy)]
pub(super) struct MathMode {
    pub has_tensor_cores: bool,
    /// The type of the operands' tiles in shared memory.
    pub operand_type: DType,
    pub sum_type: DType,
}

impl MathMode {
    /// Tensor cores take 16-bit floats, and `f32` if it may be rounded to tf32. Other operands are
    /// converted to the result's type as they are stored in their tiles.
    pub fn new(operand_type: DType, result: DType, tf32: bool) -> MathMode {
        match operand_type.is_half() || (tf32 && operand_type == DType::F32) {
            true => MathMode { has_tensor_cores: true, operand_type, sum_type: DType::F32 },
            false => MathMode { has_tensor_cores: false, operand_type: result, sum_type: result },
        }
    }

    /// Allocates a tile for an operand. Tensor cores read either layout, so their tiles keep the
    /// operand's `contiguous_side`. Without them the outer side is contiguous, so that a thread
    /// loads several of its rows or columns in one access.
    pub fn tile(
        self,
        k: &mut KernelBuilder,
        name: &'static str,
        shape: [i64; 2],
        contiguous_side: usize,
    ) -> Tile {
        let contiguous_side = if self.has_tensor_cores { contiguous_side } else { OUTER };
        Tile::new(k, name, self.operand_type, shape, contiguous_side)
    }
}

pub(super) struct Accumulator {
    mode: MathMode,
    /// The rows and columns of the block.
    shape: [i64; 2],
    /// The number of groups of threads, each of which sums a part of every tile's depth.
    slices: i64,
    /// The group that this thread is in.
    slice: Dim,
    /// The rows and columns of the grid that a slice's threads form, or its warps on tensor cores.
    grid: [i64; 2],
    /// This thread's row and column in that grid.
    grid_position: [Dim; 2],
    /// The rows and columns of this thread's array of vector registers, which `sums` holds row by
    /// row.
    register_shape: [i64; 2],
    sums: Registers,
}

/// The row and column in the block of each lane of a register.
#[derive(Clone, Copy)]
pub(super) struct LanePosition {
    /// The row of the first lane. The other lanes are in the same aligned group of 16 rows.
    first_row: Dim,
    pub row: Dim,
    pub column: Dim,
}

impl Accumulator {
    /// Allocates the registers for a block of sums, and sets them to zero.
    pub fn new(
        k: &mut KernelBuilder,
        name: &'static str,
        mode: MathMode,
        shape: [i64; 2],
        slices: i64,
    ) -> Accumulator {
        let [rows, columns] = shape;
        let threads = k.threads() / slices;
        // A unit is the part of the block that one register covers, over the threads that share it.
        let [unit_rows, unit_columns] = if mode.has_tensor_cores { MMA } else { [1, LANES as i64] };
        let unit_threads = if mode.has_tensor_cores { WARP } else { 1 };
        // On tensor cores the grid is at most 4 warps wide, and each warp takes at least 16
        // columns. Otherwise it is at most 16 threads wide.
        let grid_columns = match mode.has_tensor_cores {
            true => (columns / 16).min(4).min(threads / WARP),
            false => (columns / unit_columns).min(16),
        };
        let grid_rows = threads / unit_threads / grid_columns;
        let grid = [grid_rows, grid_columns];
        let register_shape = [rows / grid_rows / unit_rows, columns / grid_columns / unit_columns];
        let registers = register_shape[ROWS] * register_shape[COLUMNS];
        let thread = k.thread();
        let axes =
            [("slice", slices), ("y", grid_rows), ("x", grid_columns), ("member", unit_threads)];
        let [slice, y, x, _] = k.cell(thread, axes);
        let sums = k.registers(name, Kind { dtype: mode.sum_type, lanes: LANES }, registers);
        let zero = k.constant(mode.sum_type, 0);
        k.unrolled(registers, |k, slot| sums.set(k, slot, zero));
        Accumulator {
            mode,
            shape,
            slices,
            slice,
            grid,
            grid_position: [y, x],
            register_shape,
            sums,
        }
    }

    /// Adds one `block` of the product of two operands, over their whole depth, in tiles that are
    /// `depth` deep. Each step ends with a barrier.
    pub fn add_product(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        operands: &[Operand; 2],
        item: &[Dim],
        block: [Dim; 2],
        depth: i64,
    ) {
        let stagings = [(ROWS, "a_tile", "a_next"), (COLUMNS, "b_tile", "b_next")].map(
            |(axis, tile_name, registers_name)| {
                let operand = &operands[axis];
                let shape = [self.shape[axis], depth];
                let tile = self.mode.tile(k, tile_name, shape, operand.contiguous_side);
                Staging::new(k, registers_name, operand, tile)
            },
        );
        let [left, right] = &stagings;
        let mut prefetch = |k: &mut KernelBuilder, step: Dim| {
            for (staging, outer) in stagings.iter().zip(block) {
                staging.prefetch(k, evaluator, item, [outer, step]);
            }
        };
        let steps = operands[ROWS].extent(DEPTH).ceil_div(depth);
        prefetch(k, Dim::ZERO);
        k.for_range(Dim::ZERO, steps, steps, |k, step| {
            k.called("step", step);
            stagings.iter().for_each(|staging| staging.store(k));
            k.barrier();
            // These loads are in flight during the multiplication. In the last step they are past
            // the operands' ends, and read nothing.
            if steps != Dim::ONE {
                prefetch(k, step + 1);
            }
            self.add_tiles(k, left.tile, right.tile);
            // The next step overwrites the tiles.
            k.barrier();
        });
    }

    /// Adds the product of a tile of the left operand, `a`, and a tile of the right one, `b`.
    pub fn add_tiles(&self, k: &mut KernelBuilder, a: Tile, b: Tile) {
        let depth_per_step =
            if self.mode.has_tensor_cores { MMA_BYTES / a.dtype.size() as i64 } else { 1 };
        let slice_depth = a.shape[DEPTH] / self.slices;
        k.unrolled(slice_depth / depth_per_step, |k, step| {
            let depth = self.slice * slice_depth + k.called("d", step) * depth_per_step;
            match self.mode.has_tensor_cores {
                true => self.add_on_tensor_cores(k, a, b, depth),
                false => self.add_outer_product(k, a, b, depth),
            }
        });
    }

    /// How many of a thread's rows are adjacent, so that one access reads them.
    fn rows_per_run(&self) -> i64 {
        self.register_shape[ROWS].min(LANES as i64)
    }

    /// Where one run of this thread's adjacent rows or columns starts in the block. On tensor
    /// cores, a run is the rows or columns of one `mma`. The runs of neighbouring threads
    /// alternate, so that a warp's reads fall in different banks of shared memory.
    fn run_start(&self, axis: usize, run: Dim) -> Dim {
        let run_length =
            if self.mode.has_tensor_cores { MMA } else { [self.rows_per_run(), LANES as i64] };
        (run * self.grid[axis] + self.grid_position[axis]) * run_length[axis]
    }

    /// Adds the outer product of this thread's rows and columns at one position along the depth.
    fn add_outer_product(&self, k: &mut KernelBuilder, a: Tile, b: Tile, depth: Dim) {
        let run_length = self.rows_per_run();
        let columns = self.load_columns(k, Kind { dtype: b.dtype, lanes: LANES }, |k, first| {
            let lane = k.lane(LANES);
            k.load(b.buffer, b.offset([first + lane, depth]))
        });
        k.unrolled(self.register_shape[ROWS] / run_length, |k, run| {
            let lane = k.lane(run_length as usize);
            let rows = k.load(a.buffer, a.offset([self.run_start(ROWS, run) + lane, depth]));
            k.unrolled(run_length, |k, in_run| {
                let left = k.lane_of(rows, in_run);
                self.update_row(k, run * run_length + in_run, |k, column, sum| {
                    let right = columns.get(k, column);
                    k.mul_add(left, right, sum)
                });
            });
        });
    }

    /// Runs one `mma` for each register, on the part of the tiles that starts at `depth`.
    fn add_on_tensor_cores(&self, k: &mut KernelBuilder, a: Tile, b: Tile, depth: Dim) {
        let kind = Kind { dtype: b.dtype, lanes: fragment_lanes(b, MMA[COLUMNS]) };
        let columns =
            self.load_columns(k, kind, |k, first| fragment(k, b, MMA[COLUMNS], [first, depth]));
        k.unrolled(self.register_shape[ROWS], |k, row| {
            let left = fragment(k, a, MMA[ROWS], [self.run_start(ROWS, row), depth]);
            self.update_row(k, row, |k, column, sum| {
                let right = columns.get(k, column);
                k.mma(left, right, sum)
            });
        });
    }

    /// Loads this thread's columns into registers, once for all its rows. `read` loads one run,
    /// given its first column.
    fn load_columns(
        &self,
        k: &mut KernelBuilder,
        kind: Kind,
        read: impl FnOnce(&mut KernelBuilder, Dim) -> Var,
    ) -> Registers {
        let columns = k.registers("b", kind, self.register_shape[COLUMNS]);
        k.unrolled(self.register_shape[COLUMNS], |k, run| {
            let vector = read(k, self.run_start(COLUMNS, run));
            columns.set(k, run, vector);
        });
        columns
    }

    /// Replaces each register in one row of the array by `change(column, sums)`.
    fn update_row(
        &self,
        k: &mut KernelBuilder,
        row: Dim,
        change: impl FnOnce(&mut KernelBuilder, Dim, Var) -> Var,
    ) {
        k.unrolled(self.register_shape[COLUMNS], |k, column| {
            let slot = row * self.register_shape[COLUMNS] + column;
            let old = self.sums.get(k, slot);
            let new = change(k, column, old);
            self.sums.set(k, slot, new);
        });
    }

    /// Runs `body` for each register, with its position in the block and its slot in `sums`.
    fn for_each(
        &self,
        k: &mut KernelBuilder,
        body: impl FnOnce(&mut KernelBuilder, LanePosition, Dim),
    ) {
        let lane = k.lane(LANES);
        let run_length = if self.mode.has_tensor_cores { 1 } else { self.rows_per_run() };
        // An `mma` gives a thread the rows `quad` and `quad + 8`, and in each of them the columns
        // `2 * in_quad` and `2 * in_quad + 1`.
        let [quad, in_quad] =
            if self.mode.has_tensor_cores { quad_position(k) } else { [Dim::ZERO; 2] };
        let [lane_row, lane_column] = match self.mode.has_tensor_cores {
            true => [lane.floor_div(2) * 8, lane.modulo(2)],
            false => [Dim::ZERO, lane],
        };
        k.unrolled(self.register_shape[ROWS] / run_length, |k, run| {
            k.unrolled(run_length, |k, in_run| {
                k.unrolled(self.register_shape[COLUMNS], |k, column_run| {
                    let first_row = self.run_start(ROWS, run) + in_run + quad;
                    let column = self.run_start(COLUMNS, column_run) + in_quad * 2 + lane_column;
                    let position = LanePosition { first_row, row: first_row + lane_row, column };
                    let register_row = run * run_length + in_run;
                    body(k, position, register_row * self.register_shape[COLUMNS] + column_run);
                });
            });
        });
    }

    /// Multiplies each sum by the factor for its position in the block.
    pub fn scale(
        &self,
        k: &mut KernelBuilder,
        factor: impl FnOnce(&mut KernelBuilder, LanePosition) -> Var,
    ) {
        self.for_each(k, |k, position, slot| {
            let factor = factor(k, position);
            let sums = self.sums.get(k, slot);
            let scaled = k.mul(sums, factor);
            self.sums.set(k, slot, scaled);
        });
    }

    /// Writes a band of rows, from the row `first` on, to shared memory, and waits at a barrier.
    /// `tile` holds one band for each slice, one below the other.
    pub fn store(&self, k: &mut KernelBuilder, tile: Tile, first: Dim) {
        let band = tile.shape[ROWS] / self.slices;
        self.for_each(k, |k, LanePosition { first_row, row, column }, slot| {
            if_below(k, first_row - first, band.into(), |k, row_in_band| {
                let row = self.slice * band + row_in_band + row - first_row;
                let sums = self.sums.get(k, slot);
                k.store(tile.buffer, tile.offset([row, column]), sums);
            });
        });
        k.barrier();
    }

    /// Runs `epilogue` with the row, the column and the value of each vector of sums that lies
    /// within the result, and ends with a barrier.
    ///
    /// The sums go through shared memory, a band of rows at a time. That way the kernel has one
    /// copy of the epilogue rather than one for each register, and its stores coalesce.
    pub fn run_epilogue(
        &self,
        k: &mut KernelBuilder,
        [block_row, block_column]: [Dim; 2],
        [result_rows, result_columns]: [Dim; 2],
        epilogue: impl FnOnce(&mut KernelBuilder, [Dim; 2], Var),
    ) {
        let [rows, columns] = self.shape;
        let dtype = self.mode.sum_type;
        let band = rows.min(MAX_BAND_BYTES / (self.slices * columns * dtype.size() as i64));
        let tile = Tile::new(k, "results", dtype, [self.slices * band, columns], COLUMNS);
        let lanes = lanes_dividing(result_columns, LANES);
        let width = columns / lanes as i64;
        k.for_each((rows / band).into(), |k, number| {
            let first = k.called("band", number) * band;
            self.store(k, tile, first);
            block_stride_loop(k, (band * width).into(), |k, position| {
                let [row_in_band, vector] = k.cell(position, [("", band), ("", width)]);
                let row = k.called("row", block_row * rows + first + row_in_band);
                let column = k.called("column", block_column * width + vector);
                let bounds = [(row, result_rows), (column, result_columns.floor_div(lanes))];
                k.within(&bounds, |k, checked| {
                    let lane = k.lane(lanes);
                    let part = |slice| {
                        let position = [row_in_band + slice * band, vector * lanes + lane];
                        k.load(tile.buffer, tile.offset(position))
                    };
                    let parts = Vec::from_iter((0..self.slices).map(part));
                    let sum = parts.into_iter().reduce(|all, next| k.add(all, next));
                    let position = [checked[ROWS], checked[COLUMNS] * lanes + lane];
                    epilogue(k, position, sum.expect("there is a slice"));
                });
            });
            // The next band, or the next task, overwrites the tile.
            k.barrier();
        });
    }
}

/// The number of the thread's quad within its warp, and the thread's number within the quad. A quad
/// is four consecutive threads, and `mma` lays out its matrices by these two numbers.
fn quad_position(k: &mut KernelBuilder) -> [Dim; 2] {
    let thread = k.thread();
    let warps = k.threads() / WARP;
    let [_, quad, in_quad] = k.cell(thread, [("warp", warps), ("quad", WARP / 4), ("in_quad", 4)]);
    [quad, in_quad]
}

/// How many elements each thread holds of an `mma` operand with `outer` rows or columns.
fn fragment_lanes(tile: Tile, outer: i64) -> usize {
    (outer * MMA_BYTES / WARP) as usize / tile.dtype.size()
}

/// Loads this thread's part of the `mma` operand that starts at `corner` in the tile.
///
/// The operand is made of pieces that have 8 rows or columns and half of the depth. `mma` takes all
/// the pieces of the first half, and then those of the second.
fn fragment(k: &mut KernelBuilder, tile: Tile, outer: i64, corner: [Dim; 2]) -> Var {
    let lanes = fragment_lanes(tile, outer);
    let pieces = outer / 8;
    if !tile.dtype.is_half() {
        // In `f32`, a piece is 8 by 4, and each thread loads one element of it.
        let [quad, in_quad] = quad_position(k);
        let lane = k.lane(lanes);
        let line = quad + lane.modulo(pieces) * 8;
        let depth = in_quad + lane.floor_div(pieces) * 4;
        return k.load(tile.buffer, tile.offset([corner[OUTER] + line, corner[DEPTH] + depth]));
    }
    // In 16 bits, a piece is 8 by 8. `ldmatrix` loads it from eight addresses, one for each of its
    // contiguous lines, which eight consecutive threads supply.
    let thread = k.thread();
    let rest = k.threads() / 16 / pieces;
    let [_, half, piece, line] = k.cell(thread, [("", rest), ("", 2), ("", pieces), ("", 8)]);
    let mut position = [corner[OUTER] + piece * 8, corner[DEPTH] + half * 8];
    position[1 - tile.contiguous_side] = position[1 - tile.contiguous_side] + line;
    k.fragment(tile.buffer, tile.offset(position), lanes, tile.contiguous_side == OUTER)
}
