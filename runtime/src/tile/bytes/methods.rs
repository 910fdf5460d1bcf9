//! The ways to add four products of bytes to each 32-bit lane.

use crate::tile::simd::Simd;

/// A way to multiply a word of A by a word of B. Its methods are unsafe as those of [`Simd`] are.
pub(super) trait Method {
    /// Whether it takes A as `i8`, which is the `u8` less 128.
    const IS_SIGNED: bool = false;
    /// Whether it sums pairs of products in 16 bits, which is exact for small operands only.
    const SUMS_PAIRS: bool = false;
    /// Whether it takes both operands as `i16`, in two *planes*: the even bytes and the odd ones.
    const WIDENS: bool = false;

    /// The method to use where pairs might overflow.
    type Exact: Method;

    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector;
}

/// One instruction: x86's VNNI, or Arm's dot product if `SIGNED`.
pub(super) struct Dot<const SIGNED: bool>;

impl<const SIGNED: bool> Method for Dot<SIGNED> {
    const IS_SIGNED: bool = SIGNED;
    type Exact = Self;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::dot_bytes::<SIGNED>(sum, a, b) }
    }
}

/// x86 without VNNI: products in pairs, and then pairs of those.
pub(super) struct Pairs;

/// 1 in each 16-bit half.
pub(super) const ONES: u32 = 0x0001_0001;

impl Method for Pairs {
    const SUMS_PAIRS: bool = true;
    type Exact = Widening;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::pin(S::add_i16(sum, S::pair_bytes(a, b), S::constant(ONES))) }
    }
}

/// Products of `i16`, which every instruction set has.
pub(super) struct Widening;

impl Method for Widening {
    const WIDENS: bool = true;
    type Exact = Self;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, a: S::Vector, b: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::pin(S::add_i16(sum, a, b)) }
    }
}

/// What to xor with four bytes of A to make them signed.
pub(super) const TOP_BITS: u32 = 0x8080_8080;

/// What the method's bytes of A are less than the real ones.
pub(super) const fn shift_of<M: Method>() -> i32 {
    if M::IS_SIGNED { 128 } else { 0 }
}
