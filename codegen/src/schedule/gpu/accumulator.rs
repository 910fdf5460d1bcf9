//! One block of a product's sums, divided among the registers of the threads that compute it.
//!
//! Each warp has a rectangle of the block, made of *units* of 16 rows and 8 columns. A thread holds
//! four sums of each unit in one vector register, as tensor cores lay them out:
//!
//! ```text
//! quad, in_quad = the thread's position in its warp, divided by 4 and modulo 4
//! register = sums[quad][2 * in_quad],     sums[quad][2 * in_quad + 1],
//!            sums[quad + 8][2 * in_quad], sums[quad + 8][2 * in_quad + 1]
//! ```
//!
//! All three [engines](Engine) keep that layout, so nothing else depends on which one multiplies.

use pdc_ir::{DType, Dim};

use super::operand::{DEPTH, OUTER};
use super::tile::Tile;
use super::{COLUMNS, ROWS};
use crate::kernel::{Async, Buffer, KernelBuilder, Kind, Registers, Var, WARP};

/// The rows and columns of a unit.
pub(super) const UNIT: [i64; 2] = [16, 8];

/// The sums of a unit that each thread holds.
pub(super) const LANES: usize = 4;

/// The warps that run a `wgmma` together. Each has one row of units.
const WARP_GROUP: i64 = 4;

/// The instructions that multiply tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Engine {
    /// Tensor cores, which read the tiles themselves while the threads go on.
    Wgmma,
    /// Tensor cores, whose operands each warp loads into registers.
    Mma,
    /// Ordinary multiply-adds.
    Fma,
}

/// Whether a product runs on tensor cores, and in which types.
#[derive(Clone, Copy)]
pub(super) struct MathMode {
    pub has_tensor_cores: bool,
    /// The type of the operands' tiles in shared memory.
    pub operand_type: DType,
    pub sum_type: DType,
}

impl MathMode {
    /// Tensor cores take 16-bit floats, and `f32` if it may be cut to tf32. Other operands are
    /// converted to the result's type as they are stored in their tiles.
    pub fn new(operand_type: DType, result: DType, tf32: bool) -> MathMode {
        match operand_type.is_half() || (tf32 && operand_type == DType::F32) {
            true => MathMode { has_tensor_cores: true, operand_type, sum_type: DType::F32 },
            false => MathMode { has_tensor_cores: false, operand_type: result, sum_type: result },
        }
    }
}

pub(super) struct Accumulator {
    engine: Engine,
    pub dtype: DType,
    /// The rows and columns of units that a warp has. `sums` holds them row by row.
    pub units: [i64; 2],
    /// The first row and column of this warp in the block.
    pub corner: [Dim; 2],
    /// The first row of this warp's group.
    group_row: Dim,
    pub quad: Dim,
    pub in_quad: Dim,
    pub sums: Registers,
    /// The same registers, counted in elements.
    pub elements: Buffer,
}

impl Accumulator {
    /// Allocates the registers for a block of this `shape`, and sets them to zero. So many `warps`
    /// lie down and across it.
    pub fn new(
        k: &mut KernelBuilder,
        name: &'static str,
        engine: Engine,
        dtype: DType,
        shape: [i64; 2],
        warps: [i64; 2],
    ) -> Accumulator {
        let units = [ROWS, COLUMNS].map(|axis| shape[axis] / warps[axis] / UNIT[axis]);
        let group = if engine == Engine::Wgmma { WARP_GROUP } else { 1 };
        let thread = k.thread();
        let [warp_column, group_row, in_group, quad, in_quad] = k.cell(
            thread,
            [
                ("warp_column", warps[COLUMNS]),
                ("warp_row", warps[ROWS] / group),
                ("in_group", group),
                ("quad", WARP / 4),
                ("in_quad", 4),
            ],
        );
        let [warp_rows, warp_columns] = [ROWS, COLUMNS].map(|axis| shape[axis] / warps[axis]);
        let group_row = group_row * (group * warp_rows);
        let corner = [group_row + in_group * warp_rows, warp_column * warp_columns];

        let sums = k.registers(name, Kind { dtype, lanes: LANES }, units[ROWS] * units[COLUMNS]);
        let elements = sums.elements(k, "each_sum");
        let accumulator =
            Accumulator { engine, dtype, units, corner, group_row, quad, in_quad, sums, elements };
        accumulator.clear(k);
        accumulator
    }

    /// The number of vector registers.
    pub fn len(&self) -> i64 {
        self.units[ROWS] * self.units[COLUMNS]
    }

    pub fn clear(&self, k: &mut KernelBuilder) {
        let zero = k.constant(self.dtype, 0);
        k.unrolled(self.len(), |k, slot| self.sums.set(k, slot, zero));
    }

    /// The row in the block of this thread's `nth` row. It has two in each row of units.
    pub fn row(&self, nth: Dim) -> Dim {
        self.corner[ROWS] + nth * 8 + self.quad
    }

    /// The column in the block of this thread's `nth` column. It has two in each column of units.
    pub fn column(&self, nth: Dim) -> Dim {
        self.corner[COLUMNS] + nth.floor_div(2) * UNIT[COLUMNS] + self.in_quad * 2 + nth.modulo(2)
    }

    /// Where in `elements` the sum of this thread's nth row and nth column is.
    pub fn element(&self, [row, column]: [Dim; 2]) -> Dim {
        let unit = row.floor_div(2) * self.units[COLUMNS] + column.floor_div(2);
        unit * LANES + row.modulo(2) * 2 + column.modulo(2)
    }

    /// Adds the product of a tile of the left operand and a tile of the right one. With `wgmma`
    /// this only starts the work, as one group, and the caller must wait for it.
    pub fn add_tiles(&self, k: &mut KernelBuilder, left: Tile, right: Tile) {
        // An instruction of the tensor cores is two chunks deep.
        let chunks = if self.engine == Engine::Fma { 1 } else { 2 };
        let stride = chunks * left.chunk_length();
        if self.engine == Engine::Wgmma {
            k.issue(Async::WgmmaFence);
        }
        k.unrolled(left.shape[DEPTH] / stride, |k, round| {
            let depth = k.called("d", round) * stride;
            match self.engine {
                Engine::Wgmma => self.start_wgmma(k, left, right, depth),
                Engine::Mma => self.add_by_mma(k, left, right, depth),
                Engine::Fma => self.add_by_fma(k, left, right, depth),
            }
        });
        if self.engine == Engine::Wgmma {
            k.issue(Async::CommitWgmmas);
        }
    }

    fn start_wgmma(&self, k: &mut KernelBuilder, left: Tile, right: Tile, depth: Dim) {
        let wgmma = Async::Wgmma {
            sums: self.sums.buffer,
            dtype: left.dtype,
            left: left.descriptor(k, [self.group_row, depth]),
            right: right.descriptor(k, [self.corner[COLUMNS], depth]),
            transposed: [left, right].map(Tile::is_transposed),
        };
        k.issue(wgmma);
    }

    fn add_by_mma(&self, k: &mut KernelBuilder, left: Tile, right: Tile, depth: Dim) {
        let kind = Kind { dtype: left.dtype, lanes: left.chunk_length() as usize };
        let rows = k.registers("left", kind, self.units[ROWS]);
        k.unrolled(self.units[ROWS], |k, row| {
            let loaded = fragment(k, left, ROWS, [self.corner[ROWS] + row * UNIT[ROWS], depth]);
            rows.set(k, row, loaded);
        });
        // One load gives the right operands of two columns of units.
        let pair = k.registers("right", kind, 1);
        let halves = pair.elements(k, "each_right");
        k.unrolled(self.units[COLUMNS] / 2, |k, pair_number| {
            let column = self.corner[COLUMNS] + pair_number * (2 * UNIT[COLUMNS]);
            let loaded = fragment(k, right, COLUMNS, [column, depth]);
            pair.set(k, Dim::ZERO, loaded);
            k.unrolled(self.units[ROWS], |k, row| {
                k.unrolled(2, |k, half| {
                    let slot = row * self.units[COLUMNS] + pair_number * 2 + half;
                    let lane = k.lane(kind.lanes / 2);
                    let a = rows.get(k, row);
                    let b = k.load(halves, half * (kind.lanes / 2) + lane);
                    let old = self.sums.get(k, slot);
                    let new = k.mma(a, b, old);
                    self.sums.set(k, slot, new);
                });
            });
        });
    }

    /// Adds one chunk's depth. Each load gives that much of a row or of a column.
    fn add_by_fma(&self, k: &mut KernelBuilder, left: Tile, right: Tile, depth: Dim) {
        let kind = Kind { dtype: left.dtype, lanes: left.chunk_length() as usize };
        let chunk = |k: &mut KernelBuilder, tile: Tile, outer: Dim| {
            let lane = k.lane(kind.lanes);
            let offset = tile.offset(k, [outer, depth]);
            k.load(tile.buffer, offset + lane)
        };
        let [row_count, column_count] = self.units.map(|units| units * 2);
        let rows = k.registers("left", kind, row_count);
        k.unrolled(row_count, |k, row| {
            let loaded = chunk(k, left, self.row(row));
            rows.set(k, row, loaded);
        });
        k.unrolled(column_count, |k, column| {
            let b = chunk(k, right, self.column(column));
            k.unrolled(row_count, |k, row| {
                let a = rows.get(k, row);
                let mut sum = k.load(self.elements, self.element([row, column]));
                for lane in 0..kind.lanes {
                    let [a, b] = [a, b].map(|vector| k.lane_of(vector, lane.into()));
                    sum = k.mul_add(a, b, sum);
                }
                k.store(self.elements, self.element([row, column]), sum);
            });
        });
    }
}

/// Loads this thread's part of the matrix that starts at `corner` in a tile. It has 16 rows or
/// columns, as `axis` says, and is two chunks deep.
///
/// `ldmatrix` loads it as four pieces, each with 8 rows or columns and one chunk of the depth. Eight
/// consecutive threads give the addresses of a piece's lines. `mma` takes the pieces of its left
/// operand depth by depth, and those of its right operands one operand after the other.
pub(super) fn fragment(k: &mut KernelBuilder, tile: Tile, axis: usize, corner: [Dim; 2]) -> Var {
    let thread = k.thread();
    let warps = k.threads() / WARP;
    let [_, slow, fast, line] = k.cell(thread, [("", warps), ("", 2), ("", 2), ("", 8)]);
    let [piece, chunk] = if axis == ROWS { [fast, slow] } else { [slow, fast] };
    let mut position = [corner[OUTER] + piece * 8, corner[DEPTH] + chunk * tile.chunk_length()];
    position[1 - tile.contiguous_side] = position[1 - tile.contiguous_side] + line;
    let offset = tile.offset(k, position);
    k.fragment(tile.buffer, offset, tile.chunk_length() as usize, tile.is_transposed())
}
