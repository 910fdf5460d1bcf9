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
use pdc_passes::processor::gpu::WARP;

use super::operand::{DEPTH, OUTER};
use super::tile::{LINE_BYTES, SharedTile};
use super::{COLUMNS, ROWS};
use crate::kernel::{Async, Buffer, KernelBuilder, Kind, Registers, Var};

/// The rows and columns of a unit.
pub(super) const UNIT: [i64; 2] = [16, 8];

/// The sums of a unit that each thread holds.
pub(super) const LANES: usize = 4;

/// The warps that run a `wgmma` together. Each has one row of units.
const WARP_GROUP: i64 = 4;

/// The most multiply-adds in a turn of a loop. With more, ptxas loads operands so far ahead that it
/// runs out of registers, and takes several times as long.
const MAX_UNROLLED_FMAS: i64 = 256;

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
    /// The elements in a line of a tile, which is also how deep a step of a product is.
    pub fn line_length(self) -> i64 {
        LINE_BYTES / self.operand_type.size() as i64
    }

    /// Tensor cores take 16-bit floats, and `f32` if it may be cut to tf32. Other operands are
    /// converted to the result's type as they are stored in their tiles.
    pub fn new(operand_type: DType, result: DType, tf32: bool) -> MathMode {
        match operand_type.is_half() || (tf32 && operand_type == DType::F32) {
            true => MathMode { has_tensor_cores: true, operand_type, sum_type: DType::F32 },
            false => MathMode { has_tensor_cores: false, operand_type: result, sum_type: result },
        }
    }
}

impl Engine {
    /// The depth that a `column` of sums stands for in [`Accumulator::add_held`], with operands of
    /// this type. A thread has two adjacent columns of a unit, but tf32 wants two that are 4 apart.
    pub fn held_depth(self, k: &KernelBuilder, dtype: DType, column: Dim) -> Dim {
        if self == Engine::Fma || dtype.is_half() {
            return column;
        }
        let (unit, in_unit) = k.split(column, UNIT[COLUMNS].into());
        let (in_quad, in_pair) = k.split(in_unit, 2.into());
        unit * UNIT[COLUMNS] + in_pair * 4 + in_quad
    }
}

/// Where the left operand of a product is.
#[derive(Clone, Copy)]
enum Left {
    Tile(SharedTile),
    /// What tensor cores take for each row of units, for one instruction's depth after another.
    Held(Registers),
}

pub(super) struct Accumulator {
    engine: Engine,
    pub dtype: DType,
    /// The rows of the whole block.
    rows: i64,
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
        let [warp_column, group_row, in_group, quad, in_quad] = k.fixed_coordinates(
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

        let (sums, elements) = allocate(k, name, dtype, units);
        let rows = shape[ROWS];
        let accumulator = Accumulator {
            engine,
            dtype,
            rows,
            units,
            corner,
            group_row,
            quad,
            in_quad,
            sums,
            elements,
        };
        accumulator.clear(k);
        accumulator
    }

    /// Zeros for the product of these sums and a matrix of so many `columns`. Each warp keeps its
    /// rows and has all the columns, so warps that lie side by side have parts of the same sums.
    pub fn chained(&self, k: &mut KernelBuilder, name: &'static str, columns: i64) -> Accumulator {
        let units = [self.units[ROWS], columns / UNIT[COLUMNS]];
        let corner = [self.corner[ROWS], Dim::ZERO];
        let (sums, elements) = allocate(k, name, self.dtype, units);
        let accumulator = Accumulator { units, corner, sums, elements, ..*self };
        accumulator.clear(k);
        accumulator
    }

    /// How many rows a thread has.
    pub fn row_count(&self) -> i64 {
        self.units[ROWS] * 2
    }

    /// How many columns a thread has.
    pub fn column_count(&self) -> i64 {
        self.units[COLUMNS] * 2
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

    /// Replaces each sum of this thread's nth `row` by what `new` makes of its column's number and
    /// of the sum.
    pub fn update_row(
        &self,
        k: &mut KernelBuilder,
        row: Dim,
        new: impl FnOnce(&mut KernelBuilder, Dim, Var) -> Var,
    ) {
        k.unrolled(self.column_count(), |k, column| {
            let at = self.element([row, column]);
            let old = k.load(self.elements, at);
            let new = new(k, column, old);
            k.store(self.elements, at, new);
        });
    }

    /// Adds the product of a tile of the left operand and a tile of the right one. With `wgmma`
    /// this only starts the work, as one group, and the caller must wait for it.
    pub fn add_tiles(&self, k: &mut KernelBuilder, left: SharedTile, right: SharedTile) {
        self.add(k, Left::Tile(left), right, Dim::ZERO, left.shape[DEPTH]);
    }

    /// Like [`add_tiles`](Self::add_tiles), for a left operand that is the sums from which these
    /// are [`chained`](Self::chained). Its columns are the depth, as [`Engine::held_depth`] says.
    /// Without tensor cores this has a barrier, and another must come before the next call.
    pub fn add_held(&self, k: &mut KernelBuilder, left: &Accumulator, right: SharedTile) {
        let operand = match self.engine {
            Engine::Fma => Left::Tile(left.to_tile(k, right.shape[DEPTH])),
            _ => Left::Held(left.to_fragments(k, right)),
        };
        if self.engine == Engine::Wgmma {
            // Whatever has changed the sums must stay before the fence.
            k.issue(Async::Pin(self.sums.buffer));
        }
        self.add(k, operand, right, left.corner[COLUMNS], left.units[COLUMNS] * UNIT[COLUMNS]);
    }

    /// Adds so much `depth`, from a `first` one on.
    fn add(&self, k: &mut KernelBuilder, left: Left, right: SharedTile, first: Dim, depth: i64) {
        // An instruction of the tensor cores is two chunks deep.
        let chunks = if self.engine == Engine::Fma { 1 } else { 2 };
        let stride = chunks * right.chunk_length();
        let rounds = depth / stride;
        let per_round = self.len() * LANES as i64 * stride;
        let is_short = |&turn: &i64| rounds % turn == 0 && turn * per_round <= MAX_UNROLLED_FMAS;
        let turn = match self.engine {
            Engine::Fma => stride * (1..=rounds).rfind(is_short).unwrap_or(1),
            _ => depth,
        };
        if self.engine == Engine::Wgmma {
            k.issue(Async::WgmmaFence);
        }
        k.rolled(depth / turn, |k, number| {
            k.unrolled(turn / stride, |k, round| {
                let depth = first + number * turn + k.named_position("d", round) * stride;
                match (self.engine, left) {
                    (Engine::Wgmma, _) => self.start_wgmma(k, left, right, [round, depth]),
                    (Engine::Fma, Left::Tile(left)) => self.add_by_fma(k, left, right, depth),
                    _ => self.add_by_mma(k, left, right, [round, depth]),
                }
            });
        });
        if self.engine == Engine::Wgmma {
            k.issue(Async::CommitWgmmas);
        }
    }

    /// The sums as the left operands that tensor cores multiply by a tile like `right`. Their
    /// layout is already that, so no thread needs another's.
    fn to_fragments(&self, k: &mut KernelBuilder, right: SharedTile) -> Registers {
        let kind = Kind { dtype: right.dtype, lanes: right.chunk_length() as usize };
        let rounds = self.units[COLUMNS] * LANES as i64 / kind.lanes as i64;
        let fragments = k.registers("held", kind, rounds * self.units[ROWS]);
        let lane = k.lane(kind.lanes);
        // An operand of tf32 alternates between a thread's two rows.
        let order =
            if kind.dtype.is_half() { lane } else { lane.modulo(2) * 2 + lane.floor_div(2) };
        k.unrolled(rounds, |k, round| {
            k.unrolled(self.units[ROWS], |k, row| {
                let sums = k.load(self.elements, (row * rounds + round) * kind.lanes + order);
                let rounded = k.cast(sums, kind.dtype);
                fragments.set(k, round * self.units[ROWS] + row, rounded);
            });
        });
        fragments
    }

    /// The sums of a block with so many `columns`, in a new tile.
    fn to_tile(&self, k: &mut KernelBuilder, columns: i64) -> SharedTile {
        let tile = SharedTile::new(k, "held", self.dtype, [self.rows, columns], DEPTH, 1);
        let lane = k.lane(2);
        k.unrolled(self.row_count(), |k, row| {
            k.unrolled(self.units[COLUMNS], |k, unit| {
                let pair = k.load(self.elements, self.element([row, unit * 2]) + lane);
                let offset = tile.offset(k, [self.row(row), self.column(unit * 2)]);
                k.store(tile.buffer, offset + lane, pair);
            });
        });
        k.barrier();
        tile
    }

    fn start_wgmma(
        &self,
        k: &mut KernelBuilder,
        left: Left,
        right: SharedTile,
        [round, depth]: [Dim; 2],
    ) {
        let (left, is_transposed) = match left {
            Left::Tile(tile) => (tile.descriptor(k, [self.group_row, depth]), tile.is_transposed()),
            Left::Held(fragments) => (fragments.get(k, round), false),
        };
        let wgmma = Async::Wgmma {
            sums: self.sums.buffer,
            dtype: right.dtype,
            left,
            right: right.descriptor(k, [self.corner[COLUMNS], depth]),
            transposed: [is_transposed, right.is_transposed()],
        };
        k.issue(wgmma);
    }

    fn add_by_mma(
        &self,
        k: &mut KernelBuilder,
        left: Left,
        right: SharedTile,
        [round, depth]: [Dim; 2],
    ) {
        let kind = Kind { dtype: right.dtype, lanes: right.chunk_length() as usize };
        let rows = k.registers("left", kind, self.units[ROWS]);
        k.unrolled(self.units[ROWS], |k, row| {
            let loaded = match left {
                Left::Tile(tile) => {
                    fragment(k, tile, ROWS, [self.corner[ROWS] + row * UNIT[ROWS], depth])
                }
                Left::Held(fragments) => fragments.get(k, round * self.units[ROWS] + row),
            };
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
    fn add_by_fma(&self, k: &mut KernelBuilder, left: SharedTile, right: SharedTile, depth: Dim) {
        let kind = Kind { dtype: left.dtype, lanes: left.chunk_length() as usize };
        let chunk = |k: &mut KernelBuilder, tile: SharedTile, outer: Dim| {
            let lane = k.lane(kind.lanes);
            let offset = tile.offset(k, [outer, depth]);
            k.load(tile.buffer, offset + lane)
        };
        let row_count = self.row_count();
        let rows = k.registers("left", kind, row_count);
        k.unrolled(row_count, |k, row| {
            let loaded = chunk(k, left, self.row(row));
            rows.set(k, row, loaded);
        });
        k.unrolled(self.column_count(), |k, column| {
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

/// Registers for so many `units`, and the same registers counted in elements.
fn allocate(
    k: &mut KernelBuilder,
    name: &'static str,
    dtype: DType,
    units: [i64; 2],
) -> (Registers, Buffer) {
    let sums = k.registers(name, Kind { dtype, lanes: LANES }, units[ROWS] * units[COLUMNS]);
    (sums, sums.elements(k, "each_sum"))
}

/// Loads this thread's part of the matrix that starts at `corner` in a tile. It has 16 rows or
/// columns, as `axis` says, and is two chunks deep.
///
/// `ldmatrix` loads it as four pieces, each with 8 rows or columns and one chunk of the depth.
/// Eight consecutive threads give the addresses of a piece's lines. `mma` takes the pieces of its
/// left operand depth by depth, and those of its right operands one operand after the other.
pub(super) fn fragment(
    k: &mut KernelBuilder,
    tile: SharedTile,
    axis: usize,
    corner: [Dim; 2],
) -> Var {
    let thread = k.thread();
    let warps = k.threads() / WARP;
    let [_, slow, fast, line] =
        k.fixed_coordinates(thread, [("", warps), ("", 2), ("", 2), ("", 8)]);
    let [piece, chunk] = if axis == ROWS { [fast, slow] } else { [slow, fast] };
    let mut position = [corner[OUTER] + piece * 8, corner[DEPTH] + chunk * tile.chunk_length()];
    position[1 - tile.contiguous_side] = position[1 - tile.contiguous_side] + line;
    let offset = tile.offset(k, position);
    k.fragment(tile.buffer, offset, tile.chunk_length() as usize, tile.is_transposed())
}
