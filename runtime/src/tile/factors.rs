//! The element types that a product can have.

use super::block::{MAX_PANELS, MAX_ROWS};
use super::product::FEW_ROWS;
use super::simd::Simd;

/// The elements of A and B. The methods are unsafe as those of [`Simd`] are.
pub(super) trait Factors {
    const A_BYTES: usize;
    const B_BYTES: usize;
    /// The tallest tile that takes four steps a turn. Integer sums are associative, so the compiler would
    /// regroup their steps and run out of registers.
    const UNROLLED_ROWS: usize = if Self::A_BYTES == size_of::<f32>() { MAX_ROWS } else { 0 };
    /// As in [`Kernel`](super::block::Kernel). Most calls have four panels, and only the last of a
    /// product has fewer.
    const WIDTHS: [bool; MAX_PANELS] = [true, false, false, true];

    /// Loads a vector of B, in the form that [`add`](Self::add) takes.
    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::load(from) }
    }

    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector;
}

/// `f32` by `f32`.
pub(super) struct F32;

impl Factors for F32 {
    const A_BYTES: usize = 4;
    const B_BYTES: usize = 4;
    const WIDTHS: [bool; MAX_PANELS] = [true; MAX_PANELS];

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::add_f32(sum, a, b) }
    }
}

/// `f32` by `f16`, which is widened as it is loaded.
pub(super) struct F32F16;

impl Factors for F32F16 {
    const A_BYTES: usize = 4;
    const B_BYTES: usize = 2;
    const WIDTHS: [bool; MAX_PANELS] = [true, true, false, true];

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::load_f16(from) }
    }

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::add_f32(sum, a, b) }
    }
}

/// `f32` by `i8`, likewise.
pub(super) struct F32I8;

impl Factors for F32I8 {
    const A_BYTES: usize = 4;
    const B_BYTES: usize = 1;
    const UNROLLED_ROWS: usize = FEW_ROWS;
    const WIDTHS: [bool; MAX_PANELS] = [true, true, false, true];

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const u8) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::load_i8(from) }
    }

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::add_f32(sum, a, b) }
    }
}

/// `i16` by `i16`.
pub(super) struct I16;

impl Factors for I16 {
    const A_BYTES: usize = 2;
    const B_BYTES: usize = 2;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::add_i16(sum, a, b) }
    }
}

/// `i16` by `i16`, on a CPU with dot products.
pub(super) struct DotI16;

impl Factors for DotI16 {
    const A_BYTES: usize = 2;
    const B_BYTES: usize = 2;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::dot_i16(sum, a, b) }
    }
}

/// `i8` or `u8` by `i8`, on a CPU with dot products.
pub(super) struct DotBytes<const SIGNED: bool>;

impl<const SIGNED: bool> Factors for DotBytes<SIGNED> {
    const A_BYTES: usize = 1;
    const B_BYTES: usize = 1;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::dot_bytes::<SIGNED>(sum, a, b) }
    }
}
