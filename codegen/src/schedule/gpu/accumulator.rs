//! A block of a product's sums, spread over the registers of a block's threads.

use pdc_ir::{DType, Dim};

use super::operand::{DEPTH, OUTER, Operand};
use super::share_out;
use super::staging::{Staging, Tile};
use super::walk::dividing;
use crate::kernel::{KernelBuilder, Kind, Registers, Var, WARP};
use crate::schedule::evaluator::Evaluator;

/// The sums in one register: adjacent columns, or a thread's part of one `mma`.
const LANES: usize = 4;

/// The rows and columns of one `mma`, and the bytes of its depth.
const MMA: [i64; 2] = [16, 8];
const MMA_BYTES: i64 = 32;

/// The most shared memory through which sums leave their registers.
const DRAIN_BYTES: i64 = 16 << 10;

/// What multiplies, and in which types.
#[derive(Clone, Copy)]
pub(super) struct Engine {
    pub has_tensor_cores: bool,
    /// That of tiles in shared memory.
    pub operands: DType,
    pub sums: DType,
}

impl Engine {
    pub fn new(operands: DType, result: DType, tf32: bool) -> Engine {
        match operands.is_half() || (tf32 && operands == DType::F32) {
            true => Engine { has_tensor_cores: true, operands, sums: DType::F32 },
            false => Engine { has_tensor_cores: false, operands: result, sums: result },
        }
    }

    /// A tile for an operand that would best be dense along one side. Tensor cores take either, but
    /// a thread wants several rows or columns from one access.
    pub fn tile(
        self,
        k: &mut KernelBuilder,
        name: &'static str,
        shape: [i64; 2],
        dense: usize,
    ) -> Tile {
        Tile::new(k, name, self.operands, shape, if self.has_tensor_cores { dense } else { OUTER })
    }
}

pub(super) struct Accumulator {
    engine: Engine,
    /// Its rows and columns.
    shape: [i64; 2],
    /// Into how many groups the threads divide, each of which sums a part of every tile's depth.
    slices: i64,
    slice: Dim,
    /// How the threads of a slice, or for tensor cores its warps, lie over the block.
    grid: [i64; 2],
    /// This thread's place in that grid.
    place: [Dim; 2],
    /// How its registers lie.
    held: [i64; 2],
    sums: Registers,
}

/// Where the lanes of a register are in the block.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    /// The row of the first lane. The others are in the same 16.
    first_row: Dim,
    pub row: Dim,
    pub column: Dim,
}

impl Accumulator {
    /// One that holds zeros.
    pub fn new(
        k: &mut KernelBuilder,
        name: &'static str,
        engine: Engine,
        shape: [i64; 2],
        slices: i64,
    ) -> Accumulator {
        let [rows, columns] = shape;
        let threads = k.threads() / slices;
        let (unit, members) =
            if engine.has_tensor_cores { (MMA, WARP) } else { ([1, LANES as i64], 1) };
        let across = match engine.has_tensor_cores {
            true => (columns / 16).min(4).min(threads / WARP),
            false => (columns / unit[1]).min(16),
        };
        let grid = [threads / members / across, across];
        let held = [rows / grid[0] / unit[0], columns / grid[1] / unit[1]];
        let thread = k.thread();
        let [slice, y, x, _] = k
            .cell(thread, [("slice", slices), ("y", grid[0]), ("x", grid[1]), ("member", members)]);
        let sums = k.registers(name, Kind { dtype: engine.sums, lanes: LANES }, held[0] * held[1]);
        let zero = k.constant(engine.sums, 0);
        k.unrolled(held[0] * held[1], |k, slot| sums.set(k, slot, zero));
        Accumulator { engine, shape, slices, slice, grid, place: [y, x], held, sums }
    }

    /// Adds the whole product of some rows and columns, `depth` at a time.
    pub fn add_product(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        operands: &[Operand; 2],
        item: &[Dim],
        block: [Dim; 2],
        depth: i64,
    ) {
        let stagings =
            [(0, "a_tile", "a_next"), (1, "b_tile", "b_next")].map(|(at, tile, held)| {
                let tile = self.engine.tile(k, tile, [self.shape[at], depth], operands[at].dense);
                Staging::new(k, held, &operands[at], tile)
            });
        let mut fetch = |k: &mut KernelBuilder, step: Dim| {
            for (staging, outer) in stagings.iter().zip(block) {
                staging.fetch(k, evaluator, item, [outer, step]);
            }
        };
        let steps = operands[0].extent(DEPTH).ceil_div(depth);
        fetch(k, Dim::ZERO);
        k.for_range(Dim::ZERO, steps, steps, |k, step| {
            k.called("step", step);
            stagings.iter().for_each(|staging| staging.stash(k));
            k.barrier();
            if steps != Dim::ONE {
                fetch(k, step + 1);
            }
            self.add_tiles(k, stagings[0].tile, stagings[1].tile);
            k.barrier();
        });
    }

    /// Adds the product of a tile of rows and a tile of columns.
    pub fn add_tiles(&self, k: &mut KernelBuilder, a: Tile, b: Tile) {
        let unit = if self.engine.has_tensor_cores { MMA_BYTES / a.dtype.size() as i64 } else { 1 };
        let share = a.shape[DEPTH] / self.slices;
        k.unrolled(share / unit, |k, step| {
            let depth = self.slice * share + k.called("d", step) * unit;
            match self.engine.has_tensor_cores {
                true => self.add_on_tensor_cores(k, a, b, depth),
                false => self.add_outer_product(k, a, b, depth),
            }
        });
    }

    /// How many of a thread's rows are adjacent, so that one access reads them.
    fn row_run(&self) -> i64 {
        self.held[0].min(LANES as i64)
    }

    /// The first of a run of this thread's rows or columns. Threads take turns, so that a warp's
    /// reads are in different banks. For tensor cores it is one of the warp's matrices.
    fn start(&self, side: usize, run: Dim) -> Dim {
        let length =
            if self.engine.has_tensor_cores { MMA } else { [self.row_run(), LANES as i64] };
        (run * self.grid[side] + self.place[side]) * length[side]
    }

    fn add_outer_product(&self, k: &mut KernelBuilder, a: Tile, b: Tile, depth: Dim) {
        let length = self.row_run();
        let columns = self.hold_columns(k, Kind { dtype: b.dtype, lanes: LANES }, |k, first| {
            let lane = k.lane(LANES);
            k.load(b.buffer, b.offset([first + lane, depth]))
        });
        k.unrolled(self.held[0] / length, |k, run| {
            let lane = k.lane(length as usize);
            let rows = k.load(a.buffer, a.offset([self.start(0, run) + lane, depth]));
            k.unrolled(length, |k, at| {
                let left = k.lane_of(rows, at);
                self.update_row(k, run * length + at, |k, column, sum| {
                    let right = columns.get(k, column);
                    k.mul_add(left, right, sum)
                });
            });
        });
    }

    fn add_on_tensor_cores(&self, k: &mut KernelBuilder, a: Tile, b: Tile, depth: Dim) {
        let kind = Kind { dtype: b.dtype, lanes: fragment_lanes(b, MMA[1]) };
        let columns = self.hold_columns(k, kind, |k, first| fragment(k, b, MMA[1], [first, depth]));
        k.unrolled(self.held[0], |k, row| {
            let left = fragment(k, a, MMA[0], [self.start(0, row), depth]);
            self.update_row(k, row, |k, column, sum| {
                let right = columns.get(k, column);
                k.mma(left, right, sum)
            });
        });
    }

    /// Reads each run of this thread's columns into registers, given its first column.
    fn hold_columns(
        &self,
        k: &mut KernelBuilder,
        kind: Kind,
        read: impl FnOnce(&mut KernelBuilder, Dim) -> Var,
    ) -> Registers {
        let columns = k.registers("b", kind, self.held[1]);
        k.unrolled(self.held[1], |k, run| {
            let vector = read(k, self.start(1, run));
            columns.set(k, run, vector);
        });
        columns
    }

    /// Replaces each register of one row by what `change` makes of its column and its sums.
    fn update_row(
        &self,
        k: &mut KernelBuilder,
        row: Dim,
        change: impl FnOnce(&mut KernelBuilder, Dim, Var) -> Var,
    ) {
        k.unrolled(self.held[1], |k, column| {
            let slot = row * self.held[1] + column;
            let old = self.sums.get(k, slot);
            let new = change(k, column, old);
            self.sums.set(k, slot, new);
        });
    }

    /// Runs `body` with the place and the slot of each register.
    fn for_each(&self, k: &mut KernelBuilder, body: impl FnOnce(&mut KernelBuilder, Spot, Dim)) {
        let lane = k.lane(LANES);
        let (length, [down, right]) = match self.engine.has_tensor_cores {
            true => (1, quad(k)),
            false => (self.row_run(), [Dim::ZERO; 2]),
        };
        let [lane_down, lane_right] = match self.engine.has_tensor_cores {
            true => [lane.floor_div(2) * 8, lane.modulo(2)],
            false => [Dim::ZERO, lane],
        };
        k.unrolled(self.held[0] / length, |k, run| {
            k.unrolled(length, |k, at| {
                k.unrolled(self.held[1], |k, across| {
                    let first_row = self.start(0, run) + at + down;
                    let column = self.start(1, across) + right * 2 + lane_right;
                    let spot = Spot { first_row, row: first_row + lane_down, column };
                    body(k, spot, (run * length + at) * self.held[1] + across);
                });
            });
        });
    }

    /// Multiplies each sum by the factor for its place.
    pub fn scale(
        &self,
        k: &mut KernelBuilder,
        factor: impl FnOnce(&mut KernelBuilder, Spot) -> Var,
    ) {
        self.for_each(k, |k, spot, slot| {
            let factor = factor(k, spot);
            let sums = self.sums.get(k, slot);
            let scaled = k.mul(sums, factor);
            self.sums.set(k, slot, scaled);
        });
    }

    /// Writes as many rows as `tile` has for each slice, from `first` on, and waits for the block.
    pub fn store(&self, k: &mut KernelBuilder, tile: Tile, first: Dim) {
        let band = tile.shape[0] / self.slices;
        self.for_each(k, |k, Spot { first_row, row, column }, slot| {
            k.within(&[(first_row - first, band.into())], |k, at| {
                let row = self.slice * band + at[0] + row - first_row;
                let sums = self.sums.get(k, slot);
                k.store(tile.buffer, tile.offset([row, column]), sums);
            });
        });
        k.barrier();
    }

    /// Gives `finish` the row, column and value of each sum, as this is the `block` of a matrix with
    /// some `extents`. They go through shared memory, a band of rows at a time, so that `finish` is
    /// written once, and neighbouring threads run it on neighbouring vectors.
    pub fn drain(
        &self,
        k: &mut KernelBuilder,
        block: [Dim; 2],
        extents: [Dim; 2],
        finish: impl FnOnce(&mut KernelBuilder, [Dim; 2], Var),
    ) {
        let [rows, columns] = self.shape;
        let dtype = self.engine.sums;
        let band = rows.min(DRAIN_BYTES / (self.slices * columns * dtype.size() as i64));
        let tile = Tile::new(k, "results", dtype, [self.slices * band, columns], 1);
        let lanes = dividing(extents[1], LANES);
        let width = columns / lanes as i64;
        k.for_each((rows / band).into(), |k, number| {
            let first = k.called("band", number) * band;
            self.store(k, tile, first);
            share_out(k, (band * width).into(), |k, position| {
                let [down, right] = k.cell(position, [("", band), ("", width)]);
                let row = k.called("row", block[0] * rows + first + down);
                let column = k.called("column", block[1] * width + right);
                k.within(&[(row, extents[0]), (column, extents[1].floor_div(lanes))], |k, at| {
                    let lane = k.lane(lanes);
                    let part = |slice| {
                        k.load(
                            tile.buffer,
                            tile.offset([down + slice * band, right * lanes + lane]),
                        )
                    };
                    let parts = Vec::from_iter((0..self.slices).map(part));
                    let sum = parts.into_iter().reduce(|all, next| k.add(all, next));
                    finish(k, [at[0], at[1] * lanes + lane], sum.expect("there is a slice"));
                });
            });
            k.barrier();
        });
    }
}

/// The thread's group of four in its warp, and its place in that group.
fn quad(k: &mut KernelBuilder) -> [Dim; 2] {
    let thread = k.thread();
    let warps = k.threads() / WARP;
    let [_, group, member] = k.cell(thread, [("warp", warps), ("quad", WARP / 4), ("in_quad", 4)]);
    [group, member]
}

/// The elements that a thread holds of an operand of `mma` with so many rows or columns.
fn fragment_lanes(tile: Tile, outer: i64) -> usize {
    (outer * MMA_BYTES / WARP) as usize / tile.dtype.size()
}

/// This thread's part of an operand of `mma` that starts at a corner. It is made of pieces that
/// have 8 rows or columns and half of the depth, in that order.
fn fragment(k: &mut KernelBuilder, tile: Tile, outer: i64, corner: [Dim; 2]) -> Var {
    let lanes = fragment_lanes(tile, outer);
    let pieces = outer / 8;
    if !tile.dtype.is_half() {
        let [down, right] = quad(k);
        let lane = k.lane(lanes);
        let place = [down + lane.modulo(pieces) * 8, right + lane.floor_div(pieces) * 4];
        return k.load(tile.buffer, tile.offset([corner[0] + place[0], corner[1] + place[1]]));
    }
    let thread = k.thread();
    let rest = k.threads() / 16 / pieces;
    let [_, half, piece, line] = k.cell(thread, [("", rest), ("", 2), ("", pieces), ("", 8)]);
    let mut place = [corner[0] + piece * 8, corner[1] + half * 8];
    place[1 - tile.dense] = place[1 - tile.dense] + line;
    k.fragment(tile.buffer, tile.offset(place), lanes, tile.dense == OUTER)
}
