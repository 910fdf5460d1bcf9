//! What the tile kernels need of an instruction set.

use std::ops::IndexMut;

use pdc_format::abi::PANEL;
use pdc_format::f16;

use super::block::{Kernel, RegisterTile};

/// The size of a lane, which holds an `f32`, an `i32`, two `i16` or four bytes.
pub(super) const WORD: usize = 4;

/// The size of one row of a panel.
pub(super) const LINE: usize = PANEL * WORD;

/// Code that is generic over the instruction set.
pub(super) trait Work {
    /// Must be `#[inline(always)]`, to be compiled for the instruction set.
    unsafe fn run<S: Simd>(&self);
}

/// An instruction set.
///
/// Every unsafe method needs [`is_available`](Self::is_available) to be true, and any pointer to be
/// valid for the words that it touches. No pointer needs alignment.
pub(super) trait Simd: Sized {
    /// One register.
    type Vector: Copy;
    /// The [`VECTORS`](Self::VECTORS) registers that hold one row of a panel.
    type Line: Copy + IndexMut<usize, Output = Self::Vector>;

    /// Words in a vector.
    const LANES: usize;
    /// Vectors in a line.
    const VECTORS: usize = PANEL / Self::LANES;
    /// How many registers a tile may fill with sums, leaving enough for its operands.
    const SUMS: usize;

    /// The types of A that [`dot_bytes`](Self::dot_bytes) takes.
    const DOT_U8: bool = false;
    const DOT_I8: bool = false;
    /// Whether [`pair_bytes`](Self::pair_bytes) is one instruction.
    const PAIRS_BYTES: bool = false;

    /// Whether nearly every CPU that has it also has the dot product. The kernels that use that then
    /// have no copy for the few others, which take a narrower instruction set's.
    const ASSUMES_DOT: bool = false;

    fn is_available() -> bool;

    /// Whether the CPU also has the extension that the `dot` methods need.
    fn has_dot() -> bool;

    /// Calls [`RegisterTile::compute`] in a function that is compiled for this instruction set.
    /// Each shape gets a function of its own, and so all the registers.
    unsafe fn compute<K: Kernel, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile);

    unsafe fn zeros() -> Self::Line;

    unsafe fn load(from: *const u8) -> Self::Vector;

    /// Loads up to `words` lanes, and zeroes the rest without touching their memory.
    #[inline(always)]
    unsafe fn load_first(from: *const u8, words: usize) -> Self::Vector {
        let mut lanes = [0_u32; PANEL];
        for (index, lane) in lanes.iter_mut().enumerate().take(Self::LANES) {
            if index < words {
                // SAFETY: this is one of the words that the caller vouches for.
                *lane = unsafe { from.cast::<u32>().add(index).read_unaligned() };
            }
        }
        // SAFETY: a vector is no longer than a line.
        unsafe { Self::load(lanes.as_ptr().cast()) }
    }

    /// Loads an `f16` for each lane, as `f32`.
    unsafe fn load_f16(from: *const u8) -> Self::Vector;

    /// Stores each lane as the nearest `f16`.
    #[inline(always)]
    unsafe fn store_f16(to: *mut u8, vector: Self::Vector) {
        let mut lanes = [0_f32; PANEL];
        // SAFETY: a vector is no longer than a line.
        unsafe { Self::store(lanes.as_mut_ptr().cast(), vector) };
        for (index, &lane) in lanes.iter().enumerate().take(Self::LANES) {
            // SAFETY: the caller has room for each lane.
            unsafe { to.cast::<f16>().add(index).write_unaligned(f16::from_f32(lane)) };
        }
    }

    /// Loads an `i8` for each lane, as `f32`.
    unsafe fn load_i8(from: *const u8) -> Self::Vector;

    /// Loads one word into every lane.
    unsafe fn splat(from: *const u8) -> Self::Vector;

    unsafe fn store(to: *mut u8, vector: Self::Vector);

    /// `sum + a * b`.
    unsafe fn add_f32(sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Loads an `f64` into each two lanes.
    unsafe fn splat_f64(from: *const u8) -> Self::Vector;

    /// `sum + a * b`, with an `f64` in each two lanes.
    unsafe fn add_f64(sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `sum + a[0] * b[0] + a[1] * b[1]`, from pairs of `i16` into wrapping `i32`.
    unsafe fn add_i16(sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The same, in one instruction if there is one.
    #[inline(always)]
    unsafe fn dot_i16(sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: passed on from the caller.
        unsafe { Self::add_i16(sum, a, b) }
    }

    /// `sum + a[0] * b[0] + ... + a[3] * b[3]` in wrapping `i32`. The bytes of `b` are signed.
    unsafe fn dot_bytes<const SIGNED: bool>(
        sum: Self::Vector,
        a: Self::Vector,
        b: Self::Vector,
    ) -> Self::Vector;

    /// Does `work` in a function of its own, which is compiled for this instruction set.
    unsafe fn run<W: Work>(work: &W);

    /// Loads a `u8` for each lane, as `f32`.
    unsafe fn load_u8(from: *const u8) -> Self::Vector;

    /// Stores a byte for each lane, which must hold an `i32` from -128 to 127.
    unsafe fn store_bytes(to: *mut u8, vector: Self::Vector);

    /// The same bits in every lane.
    unsafe fn constant(word: u32) -> Self::Vector;

    /// `a & b`.
    unsafe fn and(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Shifts zeros into each lane, by fewer than 32 bits.
    unsafe fn shift_right(vector: Self::Vector, bits: u32) -> Self::Vector;

    /// Converts from `i32`.
    unsafe fn to_f32(vector: Self::Vector) -> Self::Vector;

    /// Rounds to the nearest `i32`, ties to even. The result is unspecified if there is none.
    unsafe fn to_i32(vector: Self::Vector) -> Self::Vector;

    /// `a * b`.
    unsafe fn mul_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The greater of each two `i32`.
    unsafe fn max_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a + b` in wrapping `i32`.
    unsafe fn sum_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a + b` in wrapping `i16`.
    unsafe fn sum_i16(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Multiplies bytes, and adds each two neighbouring products into an `i16`. The result is
    /// unspecified if that overflows.
    unsafe fn pair_bytes(unsigned: Self::Vector, signed: Self::Vector) -> Self::Vector;

    /// The greatest of the lanes.
    unsafe fn greatest_i32(vector: Self::Vector) -> i32;

    /// The wrapping sum of the lanes.
    unsafe fn total_i32(vector: Self::Vector) -> i32;

    /// The vector itself, which the compiler must hold in a register and cannot see through. That
    /// keeps it from regrouping a chain of integer sums, for which it would need more registers.
    unsafe fn pin(vector: Self::Vector) -> Self::Vector;

    /// `a ^ b`.
    unsafe fn xor(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a * b` in wrapping `i32`.
    unsafe fn mul_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The lesser of each two `i32`.
    unsafe fn min_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a + b`.
    unsafe fn sum_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a / b`.
    unsafe fn div_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The first `i8` of each two, as `i16`.
    unsafe fn even_i8(bytes: Self::Vector) -> Self::Vector;

    /// The second `i8` of each two, as `i16`.
    unsafe fn odd_i8(bytes: Self::Vector) -> Self::Vector;

    /// Within each 128 bits, takes bytes from `a` and `b` in turn: from their first halves for the
    /// first result, and from their second halves for the second.
    unsafe fn zip_8(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// The same for 16-bit elements.
    unsafe fn zip_16(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// The same for whole lanes.
    unsafe fn zip_32(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Loads each 128 bits from the next of these addresses. Those left over are not read.
    unsafe fn load_quarters(from: [*const u8; 4]) -> Self::Vector;

    /// Adds `zero`, which is one byte's value in each `i16`, to `i32` lanes and saturates them to
    /// `u8`. Each 128 bits of the result come from the same 128 bits of the four vectors in turn.
    unsafe fn narrow(words: [Self::Vector; 4], zero: Self::Vector) -> Self::Vector;

    /// Moves the bytes that [`narrow`](Self::narrow) gave, so that each vector's are together.
    unsafe fn order_narrowed(bytes: Self::Vector) -> Self::Vector;

    /// `min(max(bytes, low), high)` for each `u8`.
    unsafe fn clamp_u8(bytes: Self::Vector, low: Self::Vector, high: Self::Vector) -> Self::Vector;

    /// Replaces each byte by the one that it picks from a table of 256.
    unsafe fn look_up(table: *const u8, bytes: Self::Vector) -> Self::Vector;

    /// Stores up to `words` lanes, and leaves the memory of the rest untouched.
    #[inline(always)]
    unsafe fn store_first(to: *mut u8, vector: Self::Vector, words: usize) {
        let mut lanes = [0_u32; PANEL];
        // SAFETY: a vector is no longer than a line.
        unsafe { Self::store(lanes.as_mut_ptr().cast(), vector) };
        for (index, &lane) in lanes.iter().enumerate().take(Self::LANES) {
            if index < words {
                // SAFETY: this is one of the words that the caller vouches for.
                unsafe { to.cast::<u32>().add(index).write_unaligned(lane) };
            }
        }
    }

    /// `a | b`.
    unsafe fn or(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Shifts each lane left, by fewer than 32 bits.
    unsafe fn shift_left(vector: Self::Vector, bits: u32) -> Self::Vector;

    /// `a - b`.
    unsafe fn difference_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `if a < b { a } else { b }`.
    unsafe fn min_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `if a > b { a } else { b }`.
    unsafe fn max_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `if x < 0.0 { then } else { otherwise }`.
    unsafe fn if_negative(
        x: Self::Vector,
        then: Self::Vector,
        otherwise: Self::Vector,
    ) -> Self::Vector;

    /// Gives each lane `i` the value of lane `i ^ distance`. The distance is less than the lanes.
    unsafe fn swap_lanes(vector: Self::Vector, distance: usize) -> Self::Vector;

    /// Asks for a cache line to be brought to the second level. Any address will do.
    unsafe fn prefetch(address: *const u8);
    /// The same for the L1 cache, where that is faster. It is for what will be read very soon.
    #[inline(always)]
    unsafe fn prefetch_near(address: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe { Self::prefetch(address) }
    }
}
