//! Transposes 32-bit words. Two rounds of zips turn each square of 4 by 4 in four vectors.

use std::ptr;

use pdc_format::abi::TileCall;

use super::simd::{Simd, WORD, Work};

/// The side of a square, which is the words in the part of a register that a zip stays within.
const SIDE: usize = 4;

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn run<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let TileCall { a, c, c_stride, rows, columns, depth, .. } = *call;
        let [rows, columns, a_stride, c_stride] =
            [rows, columns, depth, c_stride].map(|size| size as usize);
        S::run(&Transpose { a, a_stride, c, c_stride, rows, columns })
    }
}

/// The starts of pieces of some `length` that cover a `size`. The last piece overlaps the one before,
/// and a size that is too short has one piece, which reaches past it.
pub(super) fn starts(size: usize, length: usize) -> impl Iterator<Item = usize> {
    let last = size.saturating_sub(length);
    (0..size.div_ceil(length)).map(move |piece| (piece * length).min(last))
}

/// The rows and the columns are those of A. Each method needs a CPU that has `S`, and a valid call.
#[derive(Clone, Copy)]
struct Transpose {
    a: *const u8,
    a_stride: usize,
    c: *mut u8,
    c_stride: usize,
    rows: usize,
    columns: usize,
}

impl Work for Transpose {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let this = *self;
        let Transpose { a_stride, c_stride, rows, columns, .. } = this;
        // A line of under four words is read or written together with the start of the next ones. The
        // last lines have no next ones, so they go word by word.
        let rows_with_next = if a_stride > 0 { rows.saturating_sub(SIDE - 1) } else { 0 };
        let columns_with_next = if c_stride == rows { columns.saturating_sub(SIDE - 1) } else { 0 };
        let whole_rows = if columns >= SIDE { rows } else { rows_with_next };
        let whole_columns = if rows >= SIDE { columns } else { columns_with_next };
        // SAFETY: passed on from the caller.
        unsafe {
            let [first_row, first_column] = if whole_rows >= S::LANES {
                this.gather::<S>(whole_rows);
                [whole_rows, 0]
            } else if whole_columns >= S::LANES && rows > 0 {
                this.scatter::<S>(whole_columns);
                [0, whole_columns]
            } else {
                [0, 0]
            };
            for row in first_row..rows {
                for column in first_column..columns {
                    let word = this.source(row, column);
                    ptr::copy_nonoverlapping(word, this.target(row, column), WORD);
                }
            }
        }
    }
}

impl Transpose {
    #[inline(always)]
    fn source(self, row: usize, column: usize) -> *const u8 {
        self.a.wrapping_add((row * self.a_stride + column) * WORD)
    }

    #[inline(always)]
    fn target(self, row: usize, column: usize) -> *mut u8 {
        self.c.wrapping_add((column * self.c_stride + row) * WORD)
    }

    /// Turns the first `rows`, reading four words at a time and writing whole vectors.
    #[inline(always)]
    unsafe fn gather<S: Simd>(self, rows: usize) {
        let square_bytes = SIDE * self.a_stride * WORD;
        for row in starts(rows, S::LANES) {
            for column in starts(self.columns, SIDE) {
                // SAFETY: each of these rows has four words from that column on, or is followed by
                // enough others.
                unsafe {
                    let mut vectors = [S::constant(0); SIDE];
                    let mut first = self.source(row, column);
                    for vector in &mut vectors {
                        let quarter = |square| first.wrapping_add(square * square_bytes);
                        *vector = S::load_quarters([0, 1, 2, 3].map(quarter));
                        first = first.wrapping_add(self.a_stride * WORD);
                    }
                    for (line, vector) in turned::<S>(vectors).into_iter().enumerate() {
                        if line < self.columns {
                            S::store(self.target(row, column + line), vector);
                        }
                    }
                }
            }
        }
    }

    /// Turns the first `columns`, reading whole vectors and writing four words at a time.
    #[inline(always)]
    unsafe fn scatter<S: Simd>(self, columns: usize) {
        for column in starts(columns, S::LANES) {
            for row in starts(self.rows, SIDE) {
                // SAFETY: each of these columns has room for four words from that row on. Or else it
                // is followed by enough others, which are written after it.
                unsafe {
                    let mut vectors = [S::constant(0); SIDE];
                    for (line, vector) in vectors.iter_mut().enumerate() {
                        *vector = S::load(self.source((row + line).min(self.rows - 1), column));
                    }
                    let vectors = turned::<S>(vectors);
                    for lane in 0..S::LANES {
                        let vector = (&raw const vectors[lane % SIDE]).cast::<u8>();
                        let quarter = vector.add(lane / SIDE * SIDE * WORD);
                        let target = self.target(row, column + lane);
                        ptr::copy_nonoverlapping(quarter, target, SIDE * WORD);
                    }
                }
            }
        }
    }
}

/// # Safety
///
/// The CPU must have `S`.
#[inline(always)]
unsafe fn turned<S: Simd>([a, b, c, d]: [S::Vector; SIDE]) -> [S::Vector; SIDE] {
    // SAFETY: passed on from the caller.
    unsafe {
        let even = S::zip_32(a, c);
        let odd = S::zip_32(b, d);
        let [first, second] = S::zip_32(even[0], odd[0]);
        let [third, fourth] = S::zip_32(even[1], odd[1]);
        [first, second, third, fourth]
    }
}
