//! Rounds groups of activations to 8 bits.

use pdc_format::abi::TileCall;
use pdc_format::blocks::{
    GREATEST_CODE, GROUP, LEAST_ROUNDED, SHORT_GROUP, USUAL_ZERO, record_words,
};

use crate::tile::simd::{Simd, WORD, Work};

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(in crate::tile) unsafe extern "C" fn round_groups<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        match (*call).depth as usize {
            GROUP => S::run(&Rounding::<GROUP>(&*call)),
            _ => S::run(&Rounding::<SHORT_GROUP>(&*call)),
        }
    }
}

/// The groups whose magnitudes are found before any is rounded. Each takes a long chain of
/// instructions, and a division, which can so run side by side.
const BATCH: usize = 16;

struct Rounding<'a, const LENGTH: usize>(&'a TileCall);

impl<const LENGTH: usize> Work for Rounding<'_, LENGTH> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let TileCall { a, c, rows, .. } = *self.0;
        let groups = rows as usize;
        let source = |group: usize| a.wrapping_add(group * LENGTH * WORD);
        for first in (0..groups).step_by(BATCH) {
            let count = BATCH.min(groups - first);
            let mut greatest = [0.0_f32; BATCH];
            for (group, greatest) in greatest[..count].iter_mut().enumerate() {
                // SAFETY: the call has this group.
                *greatest = unsafe { Self::greatest_magnitude::<S>(source(first + group)) };
            }
            let mut scales = [0.0; BATCH];
            let mut factors = [0.0; BATCH];
            for group in 0..BATCH {
                scales[group] = greatest[group] / GREATEST_CODE;
                factors[group] = GREATEST_CODE / greatest[group];
            }
            for group in 0..count {
                // SAFETY: the call has this group, and room for its record.
                unsafe {
                    let record = c.add((first + group) * record_words(LENGTH) * WORD);
                    let sum = if (LEAST_ROUNDED..f32::INFINITY).contains(&greatest[group]) {
                        Self::write_codes::<S>(source(first + group), factors[group], record)
                    } else {
                        record.write_bytes(0, LENGTH);
                        0
                    };
                    let words = [scales[group], -USUAL_ZERO * sum as f32 * scales[group]];
                    record.add(LENGTH).cast::<[f32; 2]>().write_unaligned(words);
                }
            }
        }
    }
}

impl<const LENGTH: usize> Rounding<'_, LENGTH> {
    /// Magnitudes are in the order of their bits, in which NaN is greatest.
    #[inline(always)]
    unsafe fn greatest_magnitude<S: Simd>(from: *const u8) -> f32 {
        // SAFETY: passed on from the caller.
        unsafe {
            let without_sign = S::constant(i32::MAX as u32);
            let mut greatest = S::and(S::load(from), without_sign);
            for vector in 1..LENGTH / S::LANES {
                let x = S::load(from.add(vector * S::LANES * WORD));
                greatest = S::max_i32(greatest, S::and(x, without_sign));
            }
            f32::from_bits(S::greatest_i32(greatest) as u32)
        }
    }

    /// Returns their sum.
    #[inline(always)]
    unsafe fn write_codes<S: Simd>(from: *const u8, factor: f32, to: *mut u8) -> i32 {
        // SAFETY: passed on from the caller.
        unsafe {
            let factor = S::constant(factor.to_bits());
            let mut sum = S::constant(0);
            for vector in 0..LENGTH / S::LANES {
                let x = S::load(from.add(vector * S::LANES * WORD));
                let codes = S::to_i32(S::mul_f32(x, factor));
                S::store_bytes(to.add(vector * S::LANES), codes);
                sum = S::sum_i32(sum, codes);
            }
            S::total_i32(sum)
        }
    }
}
