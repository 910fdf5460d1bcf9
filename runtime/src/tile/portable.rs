//! Vectors as plain arrays, for CPUs with none of the other instruction sets.

use std::array;

use bytemuck::Pod;
use pdc_format::f16;

use super::block::{Kernel, RegisterTile};
use super::simd::{Simd, WORD, Work};

/// Any register file, so that tests can stand in for hardware. It does not fuse `a * b + c`, which
/// a CPU that needs it could do only in software.
pub(super) struct Portable<const LANES: usize, const VECTORS: usize, const SUMS: usize>;

/// Compilers turn this into the 128-bit vectors that every 64-bit CPU has, and x86-64 has sixteen.
pub(super) type FallbackForFloats = Portable<4, 4, 12>;

/// For the other kernels, which compilers vectorise badly. Every program carries them and few CPUs
/// need them, so they are small: there is one shape of tile, and long primitives are calls.
pub(super) type Fallback = Portable<16, 1, 1>;

impl<const LANES: usize, const VECTORS: usize, const SUMS: usize> Simd
    for Portable<LANES, VECTORS, SUMS>
{
    type Vector = [u32; LANES];
    type Line = [[u32; LANES]; VECTORS];

    const LANES: usize = LANES;
    const SUMS: usize = SUMS;
    const DOT_U8: bool = true;
    const DOT_I8: bool = true;

    fn is_available() -> bool {
        true
    }

    fn has_dot() -> bool {
        true
    }

    #[inline(never)]
    unsafe fn compute<K: Kernel, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        // SAFETY: passed on from the caller.
        unsafe { K::compute::<Self, ROWS, PANELS>(tile) }
    }

    #[inline(always)]
    unsafe fn zeros() -> Self::Line {
        [[0; LANES]; VECTORS]
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self::Vector {
        // SAFETY: passed on from the caller.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(never)]
    unsafe fn load_first(from: *const u8, words: usize) -> Self::Vector {
        let mut lanes = [0; LANES];
        // SAFETY: the caller vouches for the words, and there is room for them.
        unsafe { lanes.as_mut_ptr().cast::<u8>().copy_from(from, words.min(LANES) * WORD) };
        lanes
    }

    #[inline(never)]
    unsafe fn load_f16(from: *const u8) -> Self::Vector {
        // SAFETY: passed on from the caller.
        let halves = unsafe { from.cast::<[f16; LANES]>().read_unaligned() };
        halves.map(|half| half.to_f32().to_bits())
    }

    #[inline(never)]
    unsafe fn load_i8(from: *const u8) -> Self::Vector {
        // SAFETY: passed on from the caller.
        let bytes = unsafe { from.cast::<[i8; LANES]>().read() };
        bytes.map(|byte| f32::from(byte).to_bits())
    }

    #[inline(always)]
    unsafe fn splat(from: *const u8) -> Self::Vector {
        // SAFETY: passed on from the caller.
        [unsafe { from.cast::<u32>().read_unaligned() }; LANES]
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, vector: Self::Vector) {
        // SAFETY: passed on from the caller.
        unsafe { to.cast::<Self::Vector>().write_unaligned(vector) }
    }

    #[inline]
    unsafe fn add_f32(sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let float = f32::from_bits;
        array::from_fn(|lane| (float(sum[lane]) + float(a[lane]) * float(b[lane])).to_bits())
    }

    #[inline(always)]
    unsafe fn splat_f64(from: *const u8) -> Self::Vector {
        // SAFETY: passed on from the caller.
        let words = unsafe { from.cast::<[u32; 2]>().read_unaligned() };
        array::from_fn(|lane| words[lane % 2])
    }

    #[inline]
    unsafe fn add_f64(mut sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let double = bytemuck::cast::<[u32; 2], f64>;
        let factors = a.as_chunks().0.iter().zip(b.as_chunks().0);
        for (total, (&a, &b)) in sum.as_chunks_mut().0.iter_mut().zip(factors) {
            *total = bytemuck::cast(double(*total) + double(a) * double(b));
        }
        sum
    }

    #[inline(never)]
    unsafe fn add_i16(sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| {
            let half = |word: u32, shift: u32| i32::from((word >> shift) as i16);
            let product = |shift| half(a[lane], shift) * half(b[lane], shift);
            sum[lane].wrapping_add_signed(product(0)).wrapping_add_signed(product(16))
        })
    }

    #[inline(never)]
    unsafe fn dot_bytes<const SIGNED: bool>(
        sum: Self::Vector,
        a: Self::Vector,
        b: Self::Vector,
    ) -> Self::Vector {
        let widen = |byte: u8, signed| if signed { i32::from(byte as i8) } else { byte.into() };
        array::from_fn(|lane| {
            let pairs = a[lane].to_le_bytes().into_iter().zip(b[lane].to_le_bytes());
            sum[lane]
                .wrapping_add_signed(pairs.map(|(a, b)| widen(a, SIGNED) * widen(b, true)).sum())
        })
    }

    #[inline(never)]
    unsafe fn run<W: Work>(work: &W) {
        // SAFETY: passed on from the caller.
        unsafe { work.run::<Self>() }
    }

    #[inline(never)]
    unsafe fn load_u8(from: *const u8) -> Self::Vector {
        // SAFETY: passed on from the caller.
        let bytes = unsafe { from.cast::<[u8; LANES]>().read() };
        bytes.map(|byte| f32::from(byte).to_bits())
    }

    #[inline(never)]
    unsafe fn store_bytes(to: *mut u8, vector: Self::Vector) {
        // SAFETY: passed on from the caller.
        unsafe { to.cast::<[u8; LANES]>().write(vector.map(|word| word as u8)) }
    }

    #[inline]
    unsafe fn constant(word: u32) -> Self::Vector {
        [word; LANES]
    }

    #[inline]
    unsafe fn and(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| a[lane] & b[lane])
    }

    #[inline]
    unsafe fn shift_right(vector: Self::Vector, bits: u32) -> Self::Vector {
        vector.map(|word| word >> bits)
    }

    #[inline]
    unsafe fn to_f32(vector: Self::Vector) -> Self::Vector {
        vector.map(|word| (word as i32 as f32).to_bits())
    }

    #[inline(never)]
    unsafe fn to_i32(vector: Self::Vector) -> Self::Vector {
        vector.map(|word| f32::from_bits(word).round_ties_even() as i32 as u32)
    }

    #[inline]
    unsafe fn mul_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| (f32::from_bits(a[lane]) * f32::from_bits(b[lane])).to_bits())
    }

    #[inline(never)]
    unsafe fn max_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| (a[lane] as i32).max(b[lane] as i32) as u32)
    }

    #[inline]
    unsafe fn sum_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| a[lane].wrapping_add(b[lane]))
    }

    #[inline(never)]
    unsafe fn sum_i16(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| {
            let half =
                |shift: u32| ((a[lane] >> shift) as u16).wrapping_add((b[lane] >> shift) as u16);
            u32::from(half(0)) | u32::from(half(16)) << 16
        })
    }

    #[inline(never)]
    unsafe fn pair_bytes(unsigned: Self::Vector, signed: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| {
            let product = |shift: u32| {
                i16::from((unsigned[lane] >> shift) as u8)
                    * i16::from((signed[lane] >> shift) as i8)
            };
            // It saturates as x86 does, so that tests of this version find what would overflow there.
            let pair = |shift| product(shift).saturating_add(product(shift + 8)) as u16;
            u32::from(pair(0)) | u32::from(pair(16)) << 16
        })
    }

    #[inline(never)]
    unsafe fn greatest_i32(vector: Self::Vector) -> i32 {
        vector.into_iter().fold(i32::MIN, |greatest, word| greatest.max(word as i32))
    }

    #[inline]
    unsafe fn total_i32(vector: Self::Vector) -> i32 {
        vector.into_iter().fold(0, u32::wrapping_add) as i32
    }

    #[inline(always)]
    unsafe fn pin(vector: Self::Vector) -> Self::Vector {
        vector
    }

    #[inline]
    unsafe fn xor(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| a[lane] ^ b[lane])
    }

    #[inline(never)]
    unsafe fn mul_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| a[lane].wrapping_mul(b[lane]))
    }

    #[inline(never)]
    unsafe fn min_i32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| (a[lane] as i32).min(b[lane] as i32) as u32)
    }

    #[inline]
    unsafe fn sum_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| (f32::from_bits(a[lane]) + f32::from_bits(b[lane])).to_bits())
    }

    #[inline(never)]
    unsafe fn div_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| (f32::from_bits(a[lane]) / f32::from_bits(b[lane])).to_bits())
    }

    #[inline(never)]
    unsafe fn even_i8(mut bytes: Self::Vector) -> Self::Vector {
        elements::<i16>(&mut bytes).iter_mut().for_each(|pair| *pair = *pair << 8 >> 8);
        bytes
    }

    #[inline(never)]
    unsafe fn odd_i8(mut bytes: Self::Vector) -> Self::Vector {
        elements::<i16>(&mut bytes).iter_mut().for_each(|pair| *pair >>= 8);
        bytes
    }

    #[inline(never)]
    unsafe fn zip_8(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
        zip::<u8, LANES>([a, b])
    }

    #[inline(never)]
    unsafe fn zip_16(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
        zip::<u16, LANES>([a, b])
    }

    #[inline(never)]
    unsafe fn zip_32(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
        zip::<u32, LANES>([a, b])
    }

    #[inline(never)]
    unsafe fn load_quarters(from: [*const u8; 4]) -> Self::Vector {
        // SAFETY: passed on from the caller.
        array::from_fn(|lane| unsafe {
            from[lane / 4].cast::<u32>().add(lane % 4).read_unaligned()
        })
    }

    #[inline(never)]
    unsafe fn narrow(words: [Self::Vector; 4], zero: Self::Vector) -> Self::Vector {
        let byte =
            |word: u32| (word as i32).saturating_add((zero[0] & 255) as i32).clamp(0, 255) as u8;
        array::from_fn(|lane| {
            u32::from_le_bytes(array::from_fn(|at| byte(words[lane % 4][lane / 4 * 4 + at])))
        })
    }

    #[inline(never)]
    unsafe fn order_narrowed(bytes: Self::Vector) -> Self::Vector {
        let pieces = LANES / 4;
        array::from_fn(|lane| bytes[lane % pieces * 4 + lane / pieces])
    }

    #[inline(never)]
    unsafe fn clamp_u8(
        mut bytes: Self::Vector,
        mut low: Self::Vector,
        mut high: Self::Vector,
    ) -> Self::Vector {
        let bounds = elements::<u8>(&mut low).iter().zip(elements::<u8>(&mut high));
        for (byte, (low, high)) in elements::<u8>(&mut bytes).iter_mut().zip(bounds) {
            *byte = (*byte).max(*low).min(*high);
        }
        bytes
    }

    #[inline(never)]
    unsafe fn look_up(table: *const u8, mut bytes: Self::Vector) -> Self::Vector {
        for byte in elements::<u8>(&mut bytes) {
            // SAFETY: the table has an entry for each byte.
            *byte = unsafe { *table.add(usize::from(*byte)) };
        }
        bytes
    }

    #[inline]
    unsafe fn or(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| a[lane] | b[lane])
    }

    #[inline]
    unsafe fn shift_left(vector: Self::Vector, bits: u32) -> Self::Vector {
        vector.map(|word| word << bits)
    }

    #[inline]
    unsafe fn difference_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| (f32::from_bits(a[lane]) - f32::from_bits(b[lane])).to_bits())
    }

    #[inline]
    unsafe fn min_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| {
            if f32::from_bits(a[lane]) < f32::from_bits(b[lane]) { a[lane] } else { b[lane] }
        })
    }

    #[inline]
    unsafe fn max_f32(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|lane| {
            if f32::from_bits(a[lane]) > f32::from_bits(b[lane]) { a[lane] } else { b[lane] }
        })
    }

    #[inline]
    unsafe fn if_negative(
        x: Self::Vector,
        then: Self::Vector,
        otherwise: Self::Vector,
    ) -> Self::Vector {
        array::from_fn(
            |lane| if f32::from_bits(x[lane]) < 0.0 { then[lane] } else { otherwise[lane] },
        )
    }

    #[inline]
    unsafe fn swap_lanes(vector: Self::Vector, distance: usize) -> Self::Vector {
        array::from_fn(|lane| vector[lane ^ distance])
    }

    #[inline(always)]
    unsafe fn prefetch(_: *const u8) {}
}

#[inline]
fn elements<T: Pod>(vector: &mut [u32]) -> &mut [T] {
    bytemuck::cast_slice_mut(vector)
}

#[inline]
fn zip<T: Pod, const LANES: usize>(mut sources: [[u32; LANES]; 2]) -> [[u32; LANES]; 2] {
    let piece = 16 / size_of::<T>();
    array::from_fn(|half| {
        let mut zipped = [0; LANES];
        for (at, element) in elements::<T>(&mut zipped).iter_mut().enumerate() {
            let from = at / piece * piece + half * piece / 2 + at % piece / 2;
            *element = elements(&mut sources[at % 2])[from];
        }
        zipped
    })
}
