//! Elementwise kernels, with a thread for each vector of the output.
//!
//! ```text
//! parallel for vector of the output, one to a thread:
//!     output[vector] = the fused region at that index
//! ```
//!
//! A transposing read would not coalesce in that order, so it goes through shared memory:
//!
//! ```text
//! parallel for 32 by 32 tile of the output:
//!     tile = the transposed input, with each warp reading down a column
//!     barrier
//!     output = the fused region, reading from tile, with each warp writing along a row
//!     barrier
//! ```

use pdc_ir::{Dim, Graph};
use pdc_passes::processor::gpu::{SECTOR_ELEMENTS, WARP};

use super::collapsed::{CollapsedLoop, vector_lanes};
use super::{COLUMNS, ROWS, THREADS, if_below, launch, thread_per_position};
use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::nest::Nest;
use crate::schedule::parts::Piece;
use crate::schedule::transposed_reads::TransposedReads;
use crate::schedule::{Cost, Scheduled, element_work};

/// The most values that go through tiles; any others are read directly. Four tiles of 64-bit
/// elements take 33 KB of the 48 KB of shared memory that a kernel may declare.
const MAX_TILES: usize = 4;

pub(super) fn piece(body: &Graph, piece: &Piece) -> Scheduled {
    let probe = piece.probe(body);
    let nest = Nest::over(&probe, 0..piece.shape.len());
    let reads =
        piece.read(body).and_then(|value| TransposedReads::of(body, value, &nest, SECTOR_ELEMENTS));
    let scheduled = launch(piece.name, body, THREADS, |k, evaluator| {
        let tasks = match reads {
            Some(reads) => transposing(k, evaluator, piece, &nest, &reads),
            None if nest.depth() == 1 => {
                let lanes = vector_lanes(body, &probe, &nest);
                flat(k, evaluator, piece, CollapsedLoop { nest: &nest, lanes })
            }
            None => {
                let vectors = CollapsedLoop::vectorised(body, &probe, &nest);
                thread_per_position(k, vectors.len(), |k, step| {
                    let index = vectors.index(k, step);
                    piece.fill(k, evaluator, &index);
                })
            }
        };
        Cost::of_elements(body, tasks, nest.count(), element_work(body).into())
    });
    Scheduled { is_skipped_in_place: piece.is_skipped_in_place, ..scheduled }
}

/// Writes a nest of one loop, and returns the number of tasks. There is no second row to misalign,
/// so the vector width need not divide the length. The first threads each take one element of the
/// remainder as well.
fn flat(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    piece: &Piece,
    vectors: CollapsedLoop,
) -> Dim {
    let count = vectors.nest.count();
    let remainder_start = vectors.len() * vectors.lanes;
    let thread = k.thread();
    let tasks = count.ceil_div(THREADS * vectors.lanes as i64);
    k.tasks(tasks, |k, task| {
        let position = k.named_position("at", task * THREADS + thread);
        if_below(k, position, vectors.len(), |k, step| {
            let index = vectors.index(k, step);
            piece.fill(k, evaluator, &index);
        });
        if remainder_start != count {
            if_below(k, remainder_start + position, count, |k, position| {
                let index = vectors.nest.index_at(k, &[position]);
                piece.fill(k, evaluator, &index);
            });
        }
    });
    tasks
}

/// Writes the tiled nest, and returns the number of tasks. A tile's rows are the loop along which
/// the transposed values are contiguous, and its columns the loop along which the output is.
fn transposing(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    piece: &Piece,
    nest: &Nest,
    reads: &TransposedReads,
) -> Dim {
    // An odd stride spreads a column over as many banks of shared memory as a row.
    const STRIDE: i64 = WARP + 1;
    const WARPS: i64 = THREADS / WARP;
    let row_loop = reads.contiguous_loop;
    let column_loop = nest.depth() - 1;
    let extents = nest.extents();
    let mut grid = Vec::from_iter(extents.iter().map(|&extent| ("", extent)));
    grid[row_loop] = ("tile_row", extents[row_loop].ceil_div(WARP));
    grid[column_loop] = ("tile_column", extents[column_loop].ceil_div(WARP));
    let tile = |&value| (value, k.shared("tile", evaluator.body.ty(value).dtype, WARP * STRIDE));
    let tiles = Vec::from_iter(reads.values.iter().take(MAX_TILES).map(tile));
    let thread = k.thread();
    let [warp, member] = k.fixed_coordinates(thread, [("warp", WARPS), ("member", WARP)]);

    let tasks = grid.iter().map(|&(_, extent)| extent).product();
    k.tasks(tasks, |k, task| {
        let tile_index = k.coordinates(task, &grid);
        for is_reading in [true, false] {
            k.unrolled(WARP / WARPS, |k, round| {
                // A warp reads one column of the tile, or writes one row.
                let line = round * WARPS + warp;
                let [row, column] = if is_reading { [member, line] } else { [line, member] };
                let bounds = [
                    (tile_index[row_loop] * WARP + row, extents[row_loop]),
                    (tile_index[column_loop] * WARP + column, extents[column_loop]),
                ];
                k.within(&bounds, |k, checked| {
                    let mut positions = tile_index.clone();
                    positions[row_loop] = checked[ROWS];
                    positions[column_loop] = checked[COLUMNS];
                    let index = nest.index_at(k, &positions);
                    let offset = row * STRIDE + column;
                    for &(value, tile) in &tiles {
                        if is_reading {
                            let element = evaluator.at(k, value, &index);
                            k.store(tile, offset, element);
                        } else {
                            evaluator.provide(value, &index, k.load(tile, offset));
                        }
                    }
                    if !is_reading {
                        piece.fill(k, evaluator, &index);
                    }
                });
            });
            // The first barrier completes the tiles. The second keeps the next task from
            // overwriting them while they are still being read.
            k.barrier();
        }
    });
    tasks
}
