//! Transposes bytes, which generated code can do only one at a time.
//!
//! Four rounds of zips transpose each square of 16 by 16 in sixteen vectors.

use std::ptr;

use pdc_format::abi::TileCall;

use crate::tile::simd::{Simd, WORD, Work};
use crate::tile::transpose::starts;

/// The side of a square, which is the bytes in the part of a register that a zip stays within.
const SIDE: usize = 16;

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn run<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe { S::run(&Transpose(*call)) }
}

struct Transpose(TileCall);

impl Work for Transpose {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let TileCall { a, c, c_stride, rows, columns, depth, .. } = self.0;
        let [rows, columns, a_stride, c_stride] =
            [rows, columns, depth, c_stride].map(|size| size as usize);
        let width = S::LANES * WORD;
        // SAFETY: every row and column is one of the call's.
        unsafe {
            if rows < SIDE || columns < width {
                for column in 0..columns {
                    for row in 0..rows {
                        *c.add(column * c_stride + row) = *a.add(row * a_stride + column);
                    }
                }
                return;
            }
            for column in starts(columns, width) {
                for row in starts(rows, SIDE) {
                    let mut vectors = [S::constant(0); SIDE];
                    for (index, vector) in vectors.iter_mut().enumerate() {
                        *vector = S::load(a.add((row + index) * a_stride + column));
                    }
                    for _ in 0..SIDE.ilog2() {
                        let before = vectors;
                        for (index, pair) in vectors.as_chunks_mut().0.iter_mut().enumerate() {
                            *pair = S::zip_8(before[index], before[index + SIDE / 2]);
                        }
                    }
                    for (index, vector) in vectors.into_iter().enumerate() {
                        for square in (0..width).step_by(SIDE) {
                            let from = (&raw const vector).cast::<u8>().add(square);
                            let to = c.add((column + square + index) * c_stride + row);
                            ptr::copy_nonoverlapping(from, to, SIDE);
                        }
                    }
                }
            }
        }
    }
}
