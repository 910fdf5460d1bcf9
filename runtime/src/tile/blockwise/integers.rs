//! Sums a group of rounded activations by codes, in exact integers.
//!
//! A *step* multiplies four rows of the codes by one word of each row's activations.

use pdc_format::blocks::{GROUP, SHORT_GROUP, USUAL_ZERO, record_words};

use super::tile::{Arithmetic, Codes, Parameters, Totals, Unpack};
use crate::tile::block::{Sums, for_each_sum};
use crate::tile::simd::{LINE, Simd, WORD};

/// Codes of at most 4 bits, each of which takes `BITS` in memory.
///
/// Without a dot product, a whole group is summed in 16 bits: each half of a lane gets 16 products,
/// and `16 * 15 * 127` is below `2^15`.
pub(super) struct SmallCodes<const BITS: usize, const DOT: bool>;

/// Codes of 8 bits, without a dot product that takes them. Their halves are multiplied apart, so
/// that no pair of products overflows.
pub(super) struct FullBytes;

/// How the products of a step are summed. The methods are unsafe as those of [`Simd`] are.
trait Steps {
    const BITS: usize;
    const HEIGHTS: &[usize];
    const OPERANDS: usize = 0;

    unsafe fn add<S: Simd>(sum: S::Vector, codes: S::Vector, a: S::Vector) -> S::Vector;

    /// A group's sum, as `i32`.
    #[inline(always)]
    unsafe fn finish<S: Simd>(sum: S::Vector) -> S::Vector {
        sum
    }
}

/// The same `i16` in both halves of a word.
const fn in_both_halves(value: u32) -> u32 {
    value * 0x0001_0001
}

/// The codes for one step, from the vector that holds them: one in each byte.
#[inline(always)]
unsafe fn field<S: Simd>(packed: S::Vector, bits: usize, step: usize) -> S::Vector {
    let shift = (step * bits % 8) as u32;
    let mask = ((1 << bits) - 1) * 0x0101_0101;
    // SAFETY: passed on from the caller.
    unsafe { S::and(S::shift_right(packed, shift), S::constant(mask)) }
}

impl<const BITS: usize, const DOT: bool> Steps for SmallCodes<BITS, DOT> {
    const BITS: usize = BITS;
    // Only unpacked codes meet many rows.
    const HEIGHTS: &[usize] = if BITS == 8 { &[4, 6] } else { &[2, 4] };
    // Without a dot product such codes are never streamed, so one row needs no wide tile.
    const OPERANDS: usize = if BITS == 8 && !DOT { 3 } else { 0 };

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, codes: S::Vector, a: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe {
            match (DOT, S::DOT_U8) {
                (true, true) => S::dot_bytes::<false>(sum, codes, a),
                (true, false) => S::dot_bytes::<true>(sum, codes, a),
                (false, _) => S::pin(S::sum_i16(sum, S::pair_bytes(codes, a))),
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(sum: S::Vector) -> S::Vector {
        if DOT {
            return sum;
        }
        // SAFETY: passed on from the caller.
        unsafe { S::add_i16(S::constant(0), sum, S::constant(in_both_halves(1))) }
    }
}

impl Steps for FullBytes {
    const BITS: usize = 8;
    const HEIGHTS: &[usize] = &[4];
    /// The two halves of the codes.
    const OPERANDS: usize = 2;

    #[inline(always)]
    unsafe fn add<S: Simd>(sum: S::Vector, codes: S::Vector, a: S::Vector) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe {
            let low = S::pair_bytes(field::<S>(codes, 4, 0), a);
            let sum = S::add_i16(sum, low, S::constant(in_both_halves(1)));
            let high = S::pair_bytes(field::<S>(codes, 4, 1), a);
            S::pin(S::add_i16(sum, high, S::constant(in_both_halves(16))))
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn step<S: Simd, T: Steps, const ROWS: usize, const PANELS: usize>(
    sums: &mut Sums<S, ROWS, PANELS>,
    a: &[*const u8; ROWS],
    codes: Codes,
    step: usize,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        for_each_sum!(row < ROWS, panel < PANELS, vector < S::VECTORS, {
            let packed = codes.load::<S>(panel, step * T::BITS / 8, vector);
            let word = S::splat(a[row].add(step * WORD));
            let sum = &mut sums[row][panel][vector];
            *sum = T::add::<S>(*sum, field::<S>(packed, T::BITS, step), word);
        });
    }
}

impl<T: Steps> Arithmetic for T {
    const BITS: usize = T::BITS;
    const HEIGHTS: &[usize] = T::HEIGHTS;
    const OPERANDS: usize = T::OPERANDS;

    #[inline(always)]
    fn activation_bytes(group: usize) -> usize {
        record_words(group) * WORD
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn add_group<S: Simd, const ROWS: usize, const PANELS: usize>(
        totals: Totals,
        a: &[*const u8; ROWS],
        codes: Codes,
        scales: &[S::Line; PANELS],
        parameters: &Parameters,
        group: usize,
    ) {
        const { assert!(SHORT_GROUP == 4 * WORD && GROUP == 8 * WORD) };
        // SAFETY: passed on from the caller.
        unsafe {
            let mut sums = [[S::zeros(); PANELS]; ROWS];
            step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 0);
            step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 1);
            step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 2);
            step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 3);
            if group == GROUP {
                step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 4);
                step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 5);
                step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 6);
                step::<S, T, ROWS, PANELS>(&mut sums, a, codes, 7);
            }

            for row in 0..ROWS {
                let a_scale = S::splat(a[row].add(group));
                let correction = S::splat(a[row].add(group + WORD));
                for panel in 0..PANELS {
                    for vector in 0..S::VECTORS {
                        let sum = S::to_f32(T::finish::<S>(sums[row][panel][vector]));
                        let sum = S::add_f32(correction, sum, a_scale);
                        totals.add::<S>([row, panel, vector], sum, scales[panel][vector]);
                    }
                }
            }
            if parameters.has_usual_zeros() {
                return;
            }
            for panel in 0..PANELS {
                let zeros = parameters.zeros::<S>(panel);
                for vector in 0..S::VECTORS {
                    let [minus_one, factor] = [-1.0, USUAL_ZERO.recip()].map(f32::to_bits);
                    let excess =
                        S::add_f32(S::constant(minus_one), zeros[vector], S::constant(factor));
                    let weight = S::mul_f32(excess, scales[panel][vector]);
                    for row in 0..ROWS {
                        totals.add::<S>(
                            [row, panel, vector],
                            S::splat(a[row].add(group + WORD)),
                            weight,
                        );
                    }
                }
            }
        }
    }
}

impl<const BITS: usize, const DOT: bool> Unpack for SmallCodes<BITS, DOT> {
    type Unpacked = SmallCodes<8, DOT>;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(from: *const u8, to: *mut u8, group: usize, _: S::Line) {
        let fields = 8 / BITS;
        for line in 0..group / WORD / fields {
            for vector in 0..S::VECTORS {
                let within = vector * S::LANES * WORD;
                // SAFETY: passed on from the caller.
                unsafe {
                    let packed = S::load(from.add(line * LINE + within));
                    for step in 0..fields {
                        let to = to.add((line * fields + step) * LINE + within);
                        S::store(to, field::<S>(packed, BITS, step));
                    }
                }
            }
        }
    }
}
