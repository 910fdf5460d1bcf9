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
use pdc_passes::processor::cpu::{L1_BYTES, L1_WAYS};

use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::nest::{Body, Nest};
use crate::schedule::transposed_reads::TransposedReads;

/// The side of a tile, which in `f32` takes half of the L1 cache.
const TILE_SIDE: i64 = (L1_BYTES / 2 / size_of::<f32>() as i64).isqrt();

pub(super) struct Transposing<'a> {
    nest: &'a Nest,
    /// The level of the loop along which the `transposed` values are contiguous. The output is
    /// contiguous along the innermost loop.
    read_loop: usize,
    transposed: Vec<Value>,
}

impl<'a> Transposing<'a> {
    /// The tiling for an elementwise function of views, if any view needs one.
    pub fn of(body: &Graph, value: Value, nest: &'a Nest) -> Option<Transposing<'a>> {
        // The cache holds a line for each element of a shorter row, whatever their addresses.
        let TransposedReads { contiguous_loop: read_loop, values } =
            TransposedReads::of(body, value, nest, L1_WAYS)?;
        Some(Transposing { nest, read_loop, transposed: values })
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
        let read_loop = self.read_loop;
        let write_loop = self.nest.depth() - 1;
        let extents = self.nest.extents();
        let mut grid = extents.clone();
        for level in [read_loop, write_loop] {
            grid[level] = extents[level].ceil_div(TILE_SIDE);
        }
        // If one tile covers the whole contiguous axis of the reads, they continue in memory at the
        // next step of some other loop. The swap moves the loop over tiles of columns outwards, so
        // that the loops between the two run inside it.
        let is_swapped = grid[read_loop] == Dim::ONE;
        if is_swapped {
            grid.swap(read_loop, write_loop);
        }
        let dtypes = self.transposed.iter().map(|&value| evaluator.body.ty(value).dtype);
        let tiles: Vec<_> =
            dtypes.map(|dtype| k.scratch(dtype, (TILE_SIDE * TILE_SIDE).into())).collect();

        let tile_work =
            work * extents[read_loop].min(TILE_SIDE) * extents[write_loop].min(TILE_SIDE);
        let each_tile: Body = &mut |k, positions| {
            let mut positions = positions.to_vec();
            if is_swapped {
                positions.swap(read_loop, write_loop);
            }
            let [rows, columns] = [read_loop, write_loop]
                .map(|level| LoopRange::piece(extents[level], TILE_SIDE.into(), positions[level]));
            // An element's index in the nest, and its offset in a tile.
            let mut locate = |k: &KernelBuilder, row: Dim, column: Dim| {
                positions[read_loop] = row;
                positions[write_loop] = column;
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
