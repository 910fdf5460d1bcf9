//! Elementwise kernels: a thread for each vector of the output.

use pdc_ir::{Dim, Graph};

use super::walk::{Walk, lanes_for};
use super::{THREADS, launch, spread};
use crate::kernel::{KernelBuilder, WARP};
use crate::schedule::crossing::Crossing;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::nest::Nest;
use crate::schedule::parts::Piece;
use crate::schedule::{Cost, Scheduled, element_work};

/// The `f32` in one sector of memory, which is fetched whole. Shorter strides waste little.
const SECTOR: i64 = 8;

/// The most values that go through tiles, as many as fit in shared memory at any element type.
const MAX_TILES: usize = 4;

pub(super) fn piece(body: &Graph, piece: &Piece) -> Scheduled {
    let probe = piece.probe(body);
    let nest = Nest::over(&probe, 0..piece.shape.len());
    let crossing = piece.read(body).and_then(|value| Crossing::of(body, value, &nest, SECTOR));
    let scheduled = launch(piece.name, body, THREADS, |k, evaluator| {
        let tasks = match crossing {
            Some(crossing) => transposing(k, evaluator, piece, &nest, &crossing),
            None if nest.depth() == 1 => flat(
                k,
                evaluator,
                piece,
                Walk { nest: &nest, lanes: lanes_for(body, &probe, &nest) },
            ),
            None => {
                let walk = Walk::whole(body, &probe, &nest);
                spread(k, walk.len(), |k, step| {
                    let index = walk.index(k, step);
                    piece.fill(k, evaluator, &index);
                })
            }
        };
        Cost::of_elements(body, tasks, nest.count(), element_work(body).into())
    });
    Scheduled { is_carry_over: piece.is_carry_over, ..scheduled }
}

/// One loop, whose vectors are aligned whatever its length. The first threads also do the rest.
fn flat(k: &mut KernelBuilder, evaluator: &mut Evaluator, piece: &Piece, walk: Walk) -> Dim {
    let count = walk.nest.count();
    let covered = walk.len() * walk.lanes;
    let thread = k.thread();
    let tasks = count.ceil_div(THREADS * walk.lanes as i64);
    k.tasks(tasks, |k, task| {
        let position = k.called("at", task * THREADS + thread);
        k.within(&[(position, walk.len())], |k, at| {
            let index = walk.index(k, at[0]);
            piece.fill(k, evaluator, &index);
        });
        if covered != count {
            k.within(&[(covered + position, count)], |k, at| {
                let index = walk.nest.index_at(k, at);
                piece.fill(k, evaluator, &index);
            });
        }
    });
    tasks
}

/// Square tiles, which the crossing values enter in their own order and leave in the output's.
fn transposing(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    piece: &Piece,
    nest: &Nest,
    crossing: &Crossing,
) -> Dim {
    // With an odd stride, a column of a tile is in as many banks as a row.
    const STRIDE: i64 = WARP + 1;
    const WARPS: i64 = THREADS / WARP;
    let levels = [crossing.across, nest.depth() - 1];
    let extents = nest.extents();
    let mut grid = Vec::from_iter(extents.iter().map(|&extent| ("", extent)));
    for (level, name) in levels.into_iter().zip(["tile_row", "tile_column"]) {
        grid[level] = (name, extents[level].ceil_div(WARP));
    }
    let tile = |&value| (value, k.shared("tile", evaluator.body.ty(value).dtype, WARP * STRIDE));
    let tiles = Vec::from_iter(crossing.values.iter().take(MAX_TILES).map(tile));
    let thread = k.thread();
    let [warp, member] = k.cell(thread, [("warp", WARPS), ("member", WARP)]);

    let tasks = grid.iter().map(|&(_, extent)| extent).product();
    k.tasks(tasks, |k, task| {
        let cell = k.coordinates(task, &grid);
        for is_reading in [true, false] {
            k.unrolled(WARP / WARPS, |k, round| {
                let slow = round * WARPS + warp;
                let place = if is_reading { [member, slow] } else { [slow, member] };
                let bound = |at: usize| (cell[levels[at]] * WARP + place[at], extents[levels[at]]);
                k.within(&[bound(0), bound(1)], |k, inside| {
                    let mut positions = cell.clone();
                    (positions[levels[0]], positions[levels[1]]) = (inside[0], inside[1]);
                    let index = nest.index_at(k, &positions);
                    let offset = place[0] * STRIDE + place[1];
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
            k.barrier();
        }
    });
    tasks
}
