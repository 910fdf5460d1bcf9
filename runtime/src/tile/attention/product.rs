//! A matrix product whose operands are both read in place, with any distance between their rows.

use pdc_format::abi::PANEL;

use super::prefetch::Prefetcher;
use crate::tile::simd::{Simd, Work};

/// The most rows of a register tile.
const MAX_ROWS: usize = 8;

/// A tile with up to so many rows waits for its own sums, and so has time to prefetch.
const MAX_PREFETCHING_ROWS: usize = 5;

/// `result = left . right`, with each sum in the order of the depth.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub left: *const f32,
    pub left_stride: usize,
    pub right: *const f32,
    pub right_stride: isize,
    pub depth: usize,
    pub result: *mut f32,
    pub result_stride: usize,
    pub ahead: &'a Prefetcher,
}

impl Product<'_> {
    /// Takes a strip of columns at a time, which stays in the L1 cache for all the rows.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, and the matrices must have these sizes. The columns are whole panels.
    pub unsafe fn compute<S: Simd>(&self, rows: usize, columns: usize) {
        let mut column = 0;
        while column < columns {
            let right = self.right.wrapping_add(column);
            let strip = Product { right, result: self.result.wrapping_add(column), ..*self };
            // With one register to a panel, there would be more loads than multiplications.
            let is_double = const { S::VECTORS == 1 } && column + PANEL < columns;
            // SAFETY: the strip is part of the product.
            unsafe { if is_double { strip.strip::<S, 2>(rows) } else { strip.strip::<S, 1>(rows) } }
            column += if is_double { 2 * PANEL } else { PANEL };
        }
    }

    /// # Safety
    ///
    /// As for [`compute`](Self::compute), with so many panels.
    #[inline(always)]
    unsafe fn strip<S: Simd, const PANELS: usize>(&self, rows: usize) {
        let tallest = const { tallest::<S>(PANELS) };
        let whole = rows / tallest;
        let rest = Product {
            left: self.left.wrapping_add(whole * tallest * self.left_stride),
            result: self.result.wrapping_add(whole * tallest * self.result_stride),
            ..*self
        };
        for (product, height, count) in [(self, tallest, whole), (&rest, rows % tallest, 1)] {
            macro_rules! by_height {
                ($($rows:literal)*) => {
                    match height {
                        $($rows if const { $rows <= self::tallest::<S>(PANELS) } && count > 0 => {
                            // SAFETY: these tiles are part of the strip.
                            unsafe { S::run(&Tiles::<$rows, PANELS> { product, count }) }
                        })*
                        _ => {}
                    }
                };
            }
            by_height!(1 2 3 4 5 6 7 8);
        }
    }
}

/// The most rows of so many panels whose sums fit in registers.
const fn tallest<S: Simd>(panels: usize) -> usize {
    match S::SUMS / (S::VECTORS * panels) {
        0 => 1,
        rows @ 1..MAX_ROWS => rows,
        _ => MAX_ROWS,
    }
}

/// So many register tiles, each below the last.
struct Tiles<'a, const ROWS: usize, const PANELS: usize> {
    product: &'a Product<'a>,
    count: usize,
}

impl<const ROWS: usize, const PANELS: usize> Work for Tiles<'_, ROWS, PANELS> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices also give addresses")]
    unsafe fn run<S: Simd>(&self) {
        let product = *self.product;
        let mut ahead = product.ahead.0.get();
        for tile in 0..self.count {
            let left = product.left.wrapping_add(tile * ROWS * product.left_stride);
            let result = product.result.wrapping_add(tile * ROWS * product.result_stride);
            // SAFETY: the caller vouches for the CPU, and for these rows and columns.
            unsafe {
                let mut sums = [[S::zeros(); PANELS]; ROWS];
                let mut right = product.right;
                for step in 0..product.depth {
                    let mut lines = [S::zeros(); PANELS];
                    for panel in 0..PANELS {
                        for vector in 0..S::VECTORS {
                            let column = panel * PANEL + vector * S::LANES;
                            lines[panel][vector] = S::load(right.add(column).cast());
                        }
                        if ROWS <= MAX_PREFETCHING_ROWS {
                            ahead.advance::<S>();
                        }
                    }
                    right = right.wrapping_offset(product.right_stride);
                    for row in 0..ROWS {
                        let factor = S::splat(left.add(row * product.left_stride + step).cast());
                        for panel in 0..PANELS {
                            for vector in 0..S::VECTORS {
                                let sum = &mut sums[row][panel][vector];
                                *sum = S::add_f32(*sum, factor, lines[panel][vector]);
                            }
                        }
                    }
                }
                for row in 0..ROWS {
                    for panel in 0..PANELS {
                        for vector in 0..S::VECTORS {
                            let column = panel * PANEL + vector * S::LANES;
                            let target = result.add(row * product.result_stride + column);
                            S::store(target.cast(), sums[row][panel][vector]);
                        }
                    }
                }
            }
        }
        product.ahead.0.set(ahead);
    }
}
