//! Sums a group of `f32` activations by codes less their zero points.

use super::tile::{Arithmetic, Codes, Parameters, Totals, Unpack};
use crate::tile::block::Sums;
use crate::tile::simd::{LINE, Simd, WORD};

/// Codes as they are stored.
pub(super) struct Floats<const BITS: usize>;

/// Codes less their zero points, as `f32`.
pub(super) struct UnpackedFloats;

/// The code in one row of a word, less the zero point.
#[inline(always)]
unsafe fn centred<S: Simd>(
    packed: S::Vector,
    bits: usize,
    row: usize,
    minus_zero: S::Vector,
) -> S::Vector {
    let position = (row % WORD * 8 + row / WORD * bits) as u32;
    // SAFETY: passed on from the caller.
    unsafe {
        // A code is masked where it lies, and the product that moves it down is exact. The topmost
        // one would be negative there, but a shift alone takes it out.
        let (code, weight) = if position as usize + bits == 32 {
            (S::shift_right(packed, position), 1.0_f32)
        } else {
            let mask = S::constant(((1 << bits) - 1) << position);
            (S::and(packed, mask), 1.0 / (1_u32 << position) as f32)
        };
        S::add_f32(minus_zero, S::to_f32(code), S::constant(weight.to_bits()))
    }
}

#[inline(always)]
unsafe fn negated<S: Simd>(mut line: S::Line) -> S::Line {
    for vector in 0..S::VECTORS {
        // SAFETY: passed on from the caller.
        line[vector] = unsafe { S::mul_f32(line[vector], S::constant((-1.0_f32).to_bits())) };
    }
    line
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn add_scaled<S: Simd, const ROWS: usize, const PANELS: usize>(
    totals: Totals,
    sums: &Sums<S, ROWS, PANELS>,
    scales: &[S::Line; PANELS],
) {
    for panel in 0..PANELS {
        // SAFETY: passed on from the caller.
        unsafe {
            for row in 0..ROWS {
                for vector in 0..S::VECTORS {
                    totals.add::<S>(
                        [row, panel, vector],
                        sums[row][panel][vector],
                        scales[panel][vector],
                    );
                }
            }
        }
    }
}

impl<const BITS: usize> Floats<BITS> {
    /// The rows of B in a line of codes.
    const LINE_ROWS: usize = 32 / BITS;

    /// Adds the products of one of the rows in a line of codes.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn step<S: Simd, const ROWS: usize, const PANELS: usize>(
        sums: &mut Sums<S, ROWS, PANELS>,
        a: &[*const u8; ROWS],
        codes: Codes,
        minus_zeros: &[S::Line; PANELS],
        line: usize,
        within: usize,
    ) {
        for panel in 0..PANELS {
            for vector in 0..S::VECTORS {
                // SAFETY: passed on from the caller.
                unsafe {
                    let packed = codes.load::<S>(panel, line, vector);
                    let weight = centred::<S>(packed, BITS, within, minus_zeros[panel][vector]);
                    for row in 0..ROWS {
                        let a = S::splat(a[row].add((line * Self::LINE_ROWS + within) * WORD));
                        let sum = &mut sums[row][panel][vector];
                        *sum = S::pin(S::add_f32(*sum, a, weight));
                    }
                }
            }
        }
    }
}

impl<const BITS: usize> Arithmetic for Floats<BITS> {
    const BITS: usize = BITS;
    const HEIGHTS: &[usize] = &[];
    /// The codes, and the zero points.
    const OPERANDS: usize = 2;

    #[inline(always)]
    fn activation_bytes(group: usize) -> usize {
        group * WORD
    }

    #[inline(always)]
    unsafe fn add_group<S: Simd, const ROWS: usize, const PANELS: usize>(
        totals: Totals,
        a: &[*const u8; ROWS],
        codes: Codes,
        scales: &[S::Line; PANELS],
        parameters: &Parameters,
        group: usize,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut minus_zeros = [S::zeros(); PANELS];
            for (panel, line) in minus_zeros.iter_mut().enumerate() {
                *line = negated::<S>(parameters.zeros::<S>(panel));
            }
            let mut sums = [[S::zeros(); PANELS]; ROWS];
            for line in 0..group / Self::LINE_ROWS {
                // The masks must be constants, which a loop would leave to the optimiser.
                macro_rules! steps {
                    ($($within:literal)*) => {
                        $(if $within < Self::LINE_ROWS {
                            Self::step::<S, ROWS, PANELS>(
                                &mut sums, a, codes, &minus_zeros, line, $within,
                            );
                        })*
                    };
                }
                steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            }
            add_scaled::<S, ROWS, PANELS>(totals, &sums, scales);
        }
    }
}

impl<const BITS: usize> Unpack for Floats<BITS> {
    type Unpacked = UnpackedFloats;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(from: *const u8, to: *mut u8, group: usize, zeros: S::Line) {
        // SAFETY: passed on from the caller.
        unsafe {
            let minus_zeros = negated::<S>(zeros);
            for line in 0..group / Self::LINE_ROWS {
                for row in 0..Self::LINE_ROWS {
                    for vector in 0..S::VECTORS {
                        let within = vector * S::LANES * WORD;
                        let packed = S::load(from.add(line * LINE + within));
                        let to = to.add((line * Self::LINE_ROWS + row) * LINE + within);
                        S::store(to, centred::<S>(packed, BITS, row, minus_zeros[vector]));
                    }
                }
            }
        }
    }
}

impl UnpackedFloats {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn step<S: Simd, const ROWS: usize, const PANELS: usize>(
        sums: &mut Sums<S, ROWS, PANELS>,
        a: &[*const u8; ROWS],
        codes: Codes,
        line: usize,
    ) {
        for row in 0..ROWS {
            for panel in 0..PANELS {
                for vector in 0..S::VECTORS {
                    let sum = &mut sums[row][panel][vector];
                    // SAFETY: passed on from the caller.
                    unsafe {
                        let weight = codes.load::<S>(panel, line, vector);
                        *sum = S::add_f32(*sum, S::splat(a[row].add(line * WORD)), weight);
                    }
                }
            }
        }
    }
}

impl Arithmetic for UnpackedFloats {
    const BITS: usize = 32;
    const HEIGHTS: &[usize] = &[4, 6];

    #[inline(always)]
    fn activation_bytes(group: usize) -> usize {
        group * WORD
    }

    #[inline(always)]
    unsafe fn add_group<S: Simd, const ROWS: usize, const PANELS: usize>(
        totals: Totals,
        a: &[*const u8; ROWS],
        codes: Codes,
        scales: &[S::Line; PANELS],
        _: &Parameters,
        group: usize,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut sums = [[S::zeros(); PANELS]; ROWS];
            for turn in 0..group / 4 {
                Self::step::<S, ROWS, PANELS>(&mut sums, a, codes, 4 * turn);
                Self::step::<S, ROWS, PANELS>(&mut sums, a, codes, 4 * turn + 1);
                Self::step::<S, ROWS, PANELS>(&mut sums, a, codes, 4 * turn + 2);
                Self::step::<S, ROWS, PANELS>(&mut sums, a, codes, 4 * turn + 3);
            }
            add_scaled::<S, ROWS, PANELS>(totals, &sums, scales);
        }
    }
}
