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
//!
//! A tile kernel turns 32-bit words as it copies them, so that the second loop's reads are contiguous.

use pdc_format::abi::Tile;
use pdc_ir::{Dim, Graph, Value};
use pdc_passes::processor::cpu::{L1_BYTES, L1_WAYS};

use super::calls::Call;
use super::routines::Rows;
use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::nest::{Body, Nest};
use crate::schedule::probe::Probe;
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
        let tile_work =
            work * extents[read_loop].min(TILE_SIDE) * extents[write_loop].min(TILE_SIDE);
        let each_tile: Body = &mut |k, positions| {
            let mut positions = positions.to_vec();
            if is_swapped {
                positions.swap(read_loop, write_loop);
            }
            let [rows, columns] = [read_loop, write_loop]
                .map(|level| LoopRange::piece(extents[level], TILE_SIDE.into(), positions[level]));
            let mut index_of = |k: &KernelBuilder, row: Dim, column: Dim| {
                positions[read_loop] = row;
                positions[write_loop] = column;
                self.nest.index_at(k, &positions)
            };
            // The tile that each value ends in, and its strides along the rows and the columns.
            let mut staged = Vec::new();
            for &value in &self.transposed {
                let dtype = evaluator.body.ty(value).dtype;
                let new_tile = |k: &mut KernelBuilder| {
                    let buffer = k.scratch(dtype, (TILE_SIDE * TILE_SIDE).into());
                    Rows { buffer, start: Dim::ZERO, stride: TILE_SIDE.into() }
                };
                let corner = index_of(k, rows.start, columns.start);
                let source =
                    self.words_in_memory(k, evaluator, value, &corner).unwrap_or_else(|| {
                        let tile = new_tile(k);
                        columns.for_each(k, |k, column| {
                            rows.for_vectors(k, lanes, |k, row| {
                                let index = index_of(k, row, column);
                                let element = evaluator.at(k, value, &index);
                                let offset = tile.offset(column - columns.start, row - rows.start);
                                k.store(tile.buffer, offset, element);
                            });
                        });
                        tile
                    });
                staged.push(if dtype.size() == size_of::<u32>() {
                    let tile = new_tile(k);
                    let sizes = [columns.len(), rows.len()];
                    Call::transpose(Tile::TransposeWords, source, tile, sizes).write(k);
                    (tile.buffer, [TILE_SIDE, 1])
                } else {
                    (source.buffer, [1, TILE_SIDE])
                });
            }
            rows.for_each(k, |k, row| {
                columns.for_vectors(k, lanes, |k, column| {
                    let index = index_of(k, row, column);
                    for (&value, &(tile, [down, across])) in self.transposed.iter().zip(&staged) {
                        let offset = (row - rows.start) * down + (column - columns.start) * across;
                        evaluator.provide(value, &index, k.load(tile, offset));
                    }
                    body(k, evaluator, &index);
                });
            });
        };
        Nest::plain(grid).parallel(k, 1, tile_work, each_tile)
    }

    /// Where the columns of a tile are, if its value is a view of 32-bit words.
    fn words_in_memory(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        value: Value,
        corner: &[Dim],
    ) -> Option<Rows> {
        let body = evaluator.body;
        let probe = Probe::of(body, &[value], body.shape(value));
        let stride = probe.stride(self.nest.innermost()?.0)?;
        let suits = body.ty(value).dtype.size() == size_of::<u32>()
            && probe.stride(self.nest.fastest_axis(self.read_loop)) == Some(Dim::ONE)
            && stride.range().0 >= 0;
        let (buffer, start) = suits.then(|| evaluator.locate(k, value, corner))??;
        Some(Rows { buffer, start, stride })
    }
}
