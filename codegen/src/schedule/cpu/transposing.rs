//! Elementwise kernels that read across the order in which they write.
//!
//! Walked in either order, one side would use a single element of each cache line, and strides that
//! are powers of two evict that line before its next use. So such reads go tile by tile into scratch
//! memory in their own order, and out of it in the output's.

use pdc_ir::{Dim, Graph, Value};

use crate::kernel::KernelBuilder;
use crate::schedule::crossing::Crossing;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::Stretch;
use crate::schedule::nest::{Body, Nest};

/// The side of a tile, which in `f32` fills half of L1.
const SIDE: i64 = 64;

/// A cache keeps this many lines whatever their addresses, so a row up to this length needs no tiles.
const WAYS: i64 = 8;

pub(super) struct Transposing<'a> {
    nest: &'a Nest,
    /// The loop along which the `crossing` values are dense. The output is dense along the last.
    across: usize,
    crossing: Vec<Value>,
}

impl<'a> Transposing<'a> {
    /// The tiling for an elementwise function of views, if any view needs one.
    pub fn of(body: &Graph, value: Value, nest: &'a Nest) -> Option<Transposing<'a>> {
        let Crossing { across, values } = Crossing::of(body, value, nest, WAYS)?;
        Some(Transposing { nest, across, crossing: values })
    }

    /// Like [`Nest::parallel`], and `body` finds the crossing values computed.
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
            grid[level] = extents[level].ceil_div(SIDE);
        }
        // Short reads go on in the next step of some other loop, which should therefore be inside.
        let is_swapped = grid[across] == Dim::ONE;
        if is_swapped {
            grid.swap(across, inner);
        }
        let dtypes = self.crossing.iter().map(|&value| evaluator.body.ty(value).dtype);
        let tiles: Vec<_> = dtypes.map(|dtype| k.scratch(dtype, (SIDE * SIDE).into())).collect();

        let tile_work = work * extents[across].min(SIDE) * extents[inner].min(SIDE);
        let each_tile: Body = &mut |k, cell| {
            let mut cell = cell.to_vec();
            if is_swapped {
                cell.swap(across, inner);
            }
            let [rows, columns] = [across, inner]
                .map(|level| Stretch::piece(extents[level], SIDE.into(), cell[level]));
            let mut locate = |k: &KernelBuilder, row: Dim, column: Dim| {
                (cell[across], cell[inner]) = (row, column);
                (self.nest.index_at(k, &cell), (column - columns.start) * SIDE + row - rows.start)
            };
            columns.for_each(k, |k, column| {
                rows.for_vectors(k, lanes, |k, row| {
                    let (index, offset) = locate(k, row, column);
                    for (&value, &tile) in self.crossing.iter().zip(&tiles) {
                        let element = evaluator.at(k, value, &index);
                        k.store(tile, offset, element);
                    }
                });
            });
            rows.for_each(k, |k, row| {
                columns.for_vectors(k, lanes, |k, column| {
                    let (index, offset) = locate(k, row, column);
                    for (&value, &tile) in self.crossing.iter().zip(&tiles) {
                        evaluator.provide(value, &index, k.load(tile, offset));
                    }
                    body(k, evaluator, &index);
                });
            });
        };
        Nest::plain(grid).parallel(k, 1, tile_work, each_tile)
    }
}
