//! The calls of *routines*: tile kernels that apply a costly function to some rows of `f32`.
//!
//! Generated code with narrow vectors leaves such functions to the runtime, which has the CPU's
//! widest. Each [`Tile`](crate::abi::Tile) that is a routine says what it makes of `x`, where
//!
//! ```text
//! x[row][column] = source[row][column] + addend[row][column]
//! ```
//!
//! A routine touches no element outside the rows and the columns of its call. AVX2 and AVX-512 sum
//! a row in the same order, and so give the same bits.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The coefficients of `x` and `x^3` in the argument of the tanh that stands in for GELU's erf.
pub const GELU_TANH_TERMS: [f64; 2] = {
    let slope = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    [slope, 0.044715 * slope]
};

/// A longer sum of floats is taken in blocks of this many elements, whose totals are then added. That
/// keeps its rounding error small.
pub const SUM_BLOCK: usize = 1 << 12;

/// The operands of a routine, each a 64-bit word. Strides count elements, and may be 0 for what is
/// only read.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RoutineCall {
    /// The first element to read.
    pub source: *const f32,
    /// The distance between its rows.
    pub source_stride: i64,
    /// What is added to the source, unless it is null.
    pub addend: *const f32,
    /// The distance between its rows.
    pub addend_stride: i64,
    /// The first element to write. It may be the same rows as the source or the addend.
    pub target: *mut u8,
    /// The distance between its rows.
    pub target_stride: i64,
    /// How many rows there are.
    pub rows: i64,
    /// How many elements each has.
    pub columns: i64,
    /// The factors or the divisor of a routine that has them.
    pub scale: *const f32,
    /// The terms that it adds last.
    pub shift: *const f32,
    /// The bits of the `f32` that it adds to a variance.
    pub epsilon: u64,
    /// Unless it is null, an activation or a norm stores its least and then its greatest result
    /// here. Both are NaN if any result is.
    pub summary: *mut f32,
}

/// The most channels of a [`WinogradCall`].
pub const MAX_WINOGRAD_CHANNELS: usize = 1024;

/// The operands of Winograd's transform along one axis of a tile, each a 64-bit word. For each of some
/// *lines* along that axis, and each channel, it multiplies the values at the points by a matrix, in
/// place. Strides count elements.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WinogradCall {
    /// The first channel at the first point of the first line.
    pub tile: *mut f32,
    /// How many lines there are.
    pub lines: i64,
    /// The distance between them.
    pub line_stride: i64,
    /// How many points each has: 4, 6 or 8. They are 0, pairs of opposite numbers, and infinity.
    pub points: i64,
    /// The distance between them.
    pub point_stride: i64,
    /// A multiple of [`PANEL`](crate::abi::PANEL), up to [`MAX_WINOGRAD_CHANNELS`].
    pub channels: i64,
    /// `[results][points]`. To the points, each row is the monic polynomial that is 0 at the other finite
    /// ones. To the results, each column has the powers of its point.
    pub matrix: *const f32,
    /// The rows of the matrix, and so the values that are written to the start of each line.
    pub results: i64,
    /// Unless it is null, a transform to the points reads from here, not from the tile.
    pub source: *const f32,
    /// `[lines][points]`: where each starts in the source, or [`ZERO_ROW`](crate::abi::ZERO_ROW).
    pub offsets: *const i64,
    /// Unless it is null, a transform to the points stores `[cells][lines]` sums of the squares that it
    /// reads. A *cell* is some neighbouring points.
    pub energies: *mut f32,
    /// The distance between the cells.
    pub energy_stride: i64,
    /// The points in a cell, of which the last may have fewer. It is at least 1.
    pub cell_length: i64,
}
