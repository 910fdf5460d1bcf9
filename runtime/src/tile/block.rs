//! Cuts the block of C that a call covers into tiles that fit in registers.

use std::array;
use std::ops::Range;

use pdc_format::abi::{PANEL, TileCall, Upcoming, ZERO_ROW};

use super::simd::{LINE, Simd, WORD};

/// The height of the tallest tile. With more, x86-64 has too few registers for the row pointers.
pub(super) const MAX_ROWS: usize = 6;

/// What a [`ZERO_ROW`] points at. Longer runs are read in pieces of this size.
pub(super) static ZEROS: [u32; 1024] = [0; 1024];

/// The sums of one tile.
pub(super) type Sums<S, const ROWS: usize, const PANELS: usize> =
    [[<S as Simd>::Line; PANELS]; ROWS];

/// The arithmetic of a tile kernel.
pub(super) trait Kernel {
    /// The size of an element of A.
    const ELEMENT: usize;
    /// The size of an element of B.
    const WEIGHT: usize = Self::ELEMENT;
    /// The most panels that a tile may span.
    const MAX_PANELS: usize = 4;

    /// Adds the products of all taps and all depth to `sums`, in order.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, and a tile of this shape must lie within a valid call.
    unsafe fn accumulate<S: Simd, const ROWS: usize, const PANELS: usize>(
        tile: &RegisterTile,
        sums: &mut Sums<S, ROWS, PANELS>,
    );
}

/// Where a tile lies in its call. Its shape is in the type of the function that computes it.
pub(super) struct RegisterTile<'a> {
    pub call: &'a TileCall,
    pub row: usize,
    pub column: usize,
    /// The first of the tile's panels in B.
    pub b: *const u8,
    pub panel_bytes: usize,
    /// This tile's share of the panels that come next.
    pub prefetch: *const u8,
    /// How far the prefetching moves on for each line of B that the tile reads.
    pub prefetch_step: usize,
}

impl RegisterTile<'_> {
    /// For each row, the address `skip` bytes into its run for this tap, or [`ZEROS`].
    ///
    /// # Safety
    ///
    /// The tap and the rows must lie within the call.
    #[inline(always)]
    pub unsafe fn runs<K: Kernel, const ROWS: usize>(
        &self,
        tap: usize,
        skip: usize,
    ) -> [*const u8; ROWS] {
        let first = tap * self.call.rows as usize + self.row;
        let a = self.call.a.wrapping_add(skip);
        array::from_fn(|row| {
            // SAFETY: there is an offset for each tap and row.
            match unsafe { *self.call.offsets.add(first + row) } {
                ZERO_ROW => ZEROS.as_ptr().cast(),
                offset => a.wrapping_offset(offset as isize * K::ELEMENT as isize),
            }
        })
    }

    /// Asks for the parts of the upcoming blocks that lie under this tile, so that their cache misses
    /// pass while it computes.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`.
    #[inline(always)]
    unsafe fn prefetch_upcoming<S: Simd>(&self, rows: usize, panels: usize) {
        for block in &self.call.upcoming {
            // SAFETY: passed on from the caller.
            unsafe { prefetch_block::<S>(block, self.row..self.row + rows, self.column, panels) };
        }
    }

    /// # Safety
    ///
    /// The CPU must have `S`, and a tile of this shape must lie within a valid call.
    #[inline(always)]
    pub unsafe fn compute<S: Simd, K: Kernel, const ROWS: usize, const PANELS: usize>(&self) {
        let stride = self.call.c_stride as isize * WORD as isize;
        let c = self.call.c.wrapping_offset(self.row as isize * stride);
        // SAFETY: passed on from the caller. C has room for whole panels.
        unsafe {
            self.prefetch_upcoming::<S>(ROWS, PANELS);
            let mut sums = [[S::zeros(); PANELS]; ROWS];
            K::accumulate::<S, ROWS, PANELS>(self, &mut sums);
            for (row, lines) in sums.iter().enumerate() {
                let c = c.offset(row as isize * stride).add(self.column * WORD);
                for (panel, line) in lines.iter().enumerate() {
                    for vector in 0..S::VECTORS {
                        S::store(c.add(panel * LINE + vector * S::LANES * WORD), line[vector]);
                    }
                }
            }
        }
    }
}

/// Asks for some rows of an upcoming block, for so many panels from a column on.
///
/// # Safety
///
/// The CPU must have `S`.
#[inline(always)]
pub(super) unsafe fn prefetch_block<S: Simd>(
    block: &Upcoming,
    rows: Range<usize>,
    column: usize,
    panels: usize,
) {
    let row_stride = block.row_stride as usize;
    let panel_bytes = block.panel_bytes as usize;
    let first = column / PANEL * panel_bytes + rows.start.wrapping_mul(row_stride);
    let mut line = 0;
    while line < panels * panel_bytes {
        let mut address = (block.start as *const u8).wrapping_add(first + line);
        for _ in 0..rows.end - rows.start {
            // SAFETY: the CPU has `S`, and a prefetch never faults.
            unsafe { S::prefetch(address) };
            address = address.wrapping_add(row_stride);
        }
        line += LINE;
    }
}

const fn fits<S: Simd, K: Kernel>(rows: usize, panels: usize) -> bool {
    panels <= K::MAX_PANELS && rows * panels * S::VECTORS <= S::SUMS
}

/// Computes these panels of C, for all rows.
///
/// The rows go by under each panel of B, which is therefore read from memory once. While they do,
/// they prefetch an equal share each of the bytes that follow, be those the next panel or the start
/// of the next call's.
///
/// # Safety
///
/// The CPU must have `S`, and the panels must lie within a valid call.
pub(super) unsafe fn sweep<S: Simd, K: Kernel>(call: &TileCall, mut panels: Range<usize>) {
    let rows = call.rows as usize;
    if rows == 0 {
        return;
    }
    // Heights differ by at most one, so no tile is left with too few sums to hide their latency.
    let tiles = rows.div_ceil(MAX_ROWS.min(S::SUMS / S::VECTORS));
    let short = rows / tiles;
    let tall_tiles = rows % tiles;
    let tallest = short + usize::from(tall_tiles > 0);
    let panel_bytes = (call.taps * call.depth) as usize * PANEL * K::WEIGHT;
    let line_bytes = LINE / K::ELEMENT * K::WEIGHT;
    let share = panel_bytes / tiles;
    let prefetch_step = line_bytes.div_ceil(tiles);

    while !panels.is_empty() {
        let suits = |&width: &usize| width <= panels.len() && fits::<S, K>(tallest, width);
        let width = [4, 3, 2].into_iter().find(suits).unwrap_or(1);
        let b = call.b.wrapping_add(panels.start * panel_bytes);
        let mut tile = RegisterTile {
            call,
            row: 0,
            column: panels.start * PANEL,
            b,
            panel_bytes,
            prefetch: b.wrapping_add(width * panel_bytes),
            prefetch_step,
        };
        for index in 0..tiles {
            let height = short + usize::from(index < tall_tiles);
            // SAFETY: the heights add up to the call's rows, and the widths to the panels.
            unsafe { dispatch::<S, K>(&tile, height, width) };
            tile.row += height;
            tile.prefetch = tile.prefetch.wrapping_add(width * share);
        }
        panels.start += width;
    }
}

/// Turns a shape into constants. Only the shapes that fit are compiled.
#[inline(always)]
unsafe fn dispatch<S: Simd, K: Kernel>(tile: &RegisterTile, rows: usize, panels: usize) {
    macro_rules! shapes {
        ($($rows:literal x $panels:literal),*) => {
            match (rows, panels) {
                $(($rows, $panels) if const { fits::<S, K>($rows, $panels) } => {
                    // SAFETY: passed on from the caller.
                    unsafe { S::compute::<K, $rows, $panels>(tile) }
                })*
                _ => unreachable!("{rows} rows of {panels} panels do not fit in registers"),
            }
        };
    }
    shapes! {
        1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
        1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2,
        1 x 3, 2 x 3, 3 x 3, 4 x 3, 5 x 3, 6 x 3,
        1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4
    }
}
