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
