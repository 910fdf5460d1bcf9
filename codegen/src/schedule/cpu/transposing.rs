//! Elementwise kernels that read a transposed operand.
//!
//! In either loop order, the reads or the writes would use one element of each cache line, and a
//! stride that is a power of two evicts the line before its next use. So such an operand is staged
//! through a square tile in scratch memory. Here a row is a run along the output's innermost loop.
//!
//! ```text
//! parallel for tile, and all other loops:
//!     for column, then row in vectors:  tile[column, row] = operand(row, column)
//!     for row, then column in vectors:  output[row, column] = value(tile[column, row], ...)
//! ```

use pdc_ir::{Dim, Graph, Value};

use crate::kernel::KernelBuilder;
use crate::schedule::crossing::Crossing;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::Stretch;
use crate::schedule::nest::{Body, Nest};

/// The side of a tile. In `f32` a tile takes 16 KiB, half of a 32 KiB L1 cache.
const TILE_SIDE: i64 = 64;

/// An 8-way cache can hold this many lines whatever their addresses, so a row up to this length
/// needs no tiles.
const CACHE_WAYS: i64 = 8;

pub(super) struct Transposing<'a> {
    nest: &'a Nest,
    /// The level of the loop along which the `transposed` values are contiguous. The output is
    /// contiguous along the innermost loop.
    across: usize,
    transposed: Vec<Value>,
}

impl<'a> Transposing<'a> {
    /// The tiling for an elementwise function of views, if any view needs one.
    pub fn of(body: &Graph, value: Value, nest: &'a Nest) -> Option<Transposing<'a>> {
        let Crossing { across, values } = Crossing::of(body, value, nest, CACHE_WAYS)?;
        Some(Transposing { nest, across, transposed: values })
    }

    /// Like [`Nest::parallel`], but when `body` runs, the evaluator takes the transposed values
    /// from their tiles.
    pub fn parallel(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        lanes: usize,
        work: Dim,
        mut body: impl FnMut(&mut KernelBuilder, &mut Evaluator, &[Dim]),
    ) -> Dim {
        let across = self.across;
        let inner = self.nest.depth() - 1;
        let extents = self.nest.extents();
        let mut grid = extents.clone();
        for level in [across, inner] {
            grid[level] = extents[level].ceil_div(TILE_SIDE);
        }
        // If one tile covers the whole contiguous axis of the reads, they continue in memory at the
        // next step of some other loop. The swap moves the loop over tiles of columns outwards, so
        // that the loops between the two run inside it.
        let is_swapped = grid[across] == Dim::ONE;
        if is_swapped {
            grid.swap(across, inner);
        }
        let dtypes = self.transposed.iter().map(|&value| evaluator.body.ty(value).dtype);
        let tiles: Vec<_> =
            dtypes.map(|dtype| k.scratch(dtype, (TILE_SIDE * TILE_SIDE).into())).collect();

        let tile_work = work * extents[across].min(TILE_SIDE) * extents[inner].min(TILE_SIDE);
        let each_tile: Body = &mut |k, positions| {
            let mut positions = positions.to_vec();
            if is_swapped {
                positions.swap(across, inner);
            }
            let [rows, columns] = [across, inner]
                .map(|level| Stretch::piece(extents[level], TILE_SIDE.into(), positions[level]));
            // An element's index in the nest, and its offset in a tile.
            let mut locate = |k: &KernelBuilder, row: Dim, column: Dim| {
                positions[across] = row;
                positions[inner] = column;
                let index = self.nest.index_at(k, &positions);
                let offset = (column - columns.start) * TILE_SIDE + row - rows.start;
                (index, offset)
            };
            columns.for_each(k, |k, column| {
                rows.for_vectors(k, lanes, |k, row| {
                    let (index, offset) = locate(k, row, column);
                    for (&value, &tile) in self.transposed.iter().zip(&tiles) {
                        let element = evaluator.at(k, value, &index);
                        k.store(tile, offset, element);
                    }
                });
            });
            rows.for_each(k, |k, row| {
                columns.for_vectors(k, lanes, |k, column| {
                    let (index, offset) = locate(k, row, column);
                    for (&value, &tile) in self.transposed.iter().zip(&tiles) {
                        evaluator.provide(value, &index, k.load(tile, offset));
                    }
                    body(k, evaluator, &index);
                });
            });
        };
        Nest::plain(grid).parallel(k, 1, tile_work, each_tile)
    }
}
