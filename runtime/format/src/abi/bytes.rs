//! The call of the tile kernels that multiply bytes and requantise their sums.

use std::ops::{Add, Mul};

use super::TileCall;

/// The operands of [`Tile::ProductBytes`](super::Tile::ProductBytes) and its kin, each a 64-bit
/// word. They take a pointer to this in place of one to a [`TileCall`].
///
/// A is `u8` and B is `i8`. The sum for row `r` and column `j` is that of
/// `(A[r][k] - a_zero) * (B[k][j] - b_zeros[j])` over all `k`, in wrapping `i32`. Nothing saturates.
/// What C gets depends on [`output`](Self::output). Only its `columns` are written, and the vectors
/// with an element for each column need no padding either.
///
/// `tile.offsets` describes the rows by *lines*, within which each tap moves through A by a fixed
/// step. Its first word is that step, which is not negative. Each line then has its number of rows,
/// and `offset`, `start` and `end` for each tap. Row `r` of the line reads that tap at
/// `a + offset + r * step` if `r` is in `start..end`, and otherwise reads `a_zero`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BytesCall {
    /// The operands that every tile kernel has.
    pub tile: TileCall,
    /// How many bytes from `tile.a` on may be read. Kernels read whole vectors where they can.
    pub a_bytes: i64,
    /// The zero point of A, from 0 to 255.
    pub a_zero: i64,
    /// For a depthwise convolution, the distance between the rows of B.
    pub b_stride: i64,
    /// For each column, the sum of `B[k][j] - b_zeros[j]`.
    pub b_sums: *const i32,
    /// The zero point of each column, from -128 to 127, or null if all are 0.
    pub b_zeros: *const i32,
    /// For chained weights, `[panels][steps]` entries, as [`chain`] describes them.
    pub order: *const u16,
    /// For chained weights, the lines of each panel, of which there is at least one.
    pub steps: i64,
    /// At least [`scratch_bytes`](Self::scratch_bytes) bytes, aligned to 64.
    pub scratch: *mut u8,
    /// One of the constants of [`output`].
    pub output: i64,
    /// A factor for each column, unless the output is the sums.
    pub scales: *const f32,
    /// A term for each column, likewise.
    pub biases: *const f32,
    /// How an output of bytes is rounded.
    pub rounding: Rounding,
    /// What is added to an output of bytes, if anything.
    pub residual: Residual,
    /// 256 bytes, or null. Each byte of the output is last of all replaced by the one that it picks.
    pub table: *const u8,
}

/// Takes a float `x` to the byte `clamp(round(x) + zero, low, high)`, with ties to even. The result
/// is unspecified unless `|x|` is below 2³⁰.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Rounding {
    /// The zero point.
    pub zero: i64,
    /// The least byte.
    pub low: i64,
    /// The greatest byte, which is at least `low`.
    pub high: i64,
}

/// Takes the byte `q` that [`BytesCall::rounding`] gave, and the residual's byte `r`, to the
/// rounding of `((q - own zero) * own_scale + (r - zero) * scale) / sum_scale`. Each scale is an
/// `f32`, and so is each step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Residual {
    /// The first byte of a block with the shape of C, which does not overlap it.
    pub start: *const u8,
    /// The distance between its rows.
    pub stride: i64,
    /// The residual's zero point.
    pub zero: i64,
    /// The residual's scale.
    pub scale: f64,
    /// The scale of the product's own bytes.
    pub own_scale: f64,
    /// The scale of the sum.
    pub sum_scale: f64,
    /// How the sum is rounded.
    pub rounding: Rounding,
}

/// What C gets for each sum. No multiplication is fused with an addition, so the bits are the same
/// on every instruction set.
pub mod output {
    /// The sum itself, as `i32`.
    pub const SUMS: i64 = 0;
    /// `f32(sum) * scales[j] + biases[j]`.
    pub const FLOATS: i64 = 1;
    /// The rounding of `(f32(sum) + biases[j]) * scales[j]`, as `u8`.
    pub const BYTES: i64 = 2;
    /// The same, and then the sum with the residual.
    pub const BYTES_WITH_RESIDUAL: i64 = 3;
}

/// The order of chained weights.
///
/// Each line of a panel has an entry: the offset in a row of A of the four bytes that the line
/// multiplies, plus flags. Lines may come in any order, and several may have one offset. A *chain*
/// is a run of lines whose products can be summed in 16 bits. Over a chain, at each two neighbouring
/// bytes of a line, the positive weights sum to at most [`LIMIT`](chain::LIMIT), and the negative
/// ones to at least its negation.
pub mod chain {
    /// Marks the last line of a chain.
    pub const END: u16 = 1;
    /// Marks the last line of every second chain, and of the panel. Two chains fit in 16 bits if no
    /// byte of A is above 127.
    pub const END_OF_TWO: u16 = 2;
    /// The bits of an entry that are its offset.
    pub const OFFSET: u16 = !(END | END_OF_TWO);
    /// 255 times this fits in `i16`.
    pub const LIMIT: i32 = 128;
}

impl BytesCall {
    /// The scratch memory that a call needs, for numbers or for symbolic sizes. A `run` is what one
    /// tap of a row reads: the depth of a product, or the columns of a depthwise convolution, whose
    /// `depth` is 1.
    pub fn scratch_bytes<T>(rows: T, taps: T, depth: T, run: T) -> T
    where
        T: Copy + Add<Output = T> + Mul<Output = T> + Add<i64, Output = T> + Mul<i64, Output = T>,
    {
        // Each row's pointers and sum, and its bytes as they are gathered and then widened.
        let row = taps * 8 + taps * depth * 3 + 512;
        // A run of padding, a copy of A's end, and a depthwise kernel's weights.
        rows * row + run * 3 + taps * 128 + 1024
    }
}
