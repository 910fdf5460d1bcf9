//! Rounds floats to bytes, with one scale and one zero point.

use pdc_format::abi::PANEL;
use pdc_format::routines::RoutineCall;

use super::Routine;
use crate::tile::simd::{Simd, WORD};

/// A quotient of this magnitude saturates, whatever the zero point.
const SATURATING: f32 = 256.0;

pub(super) struct QuantizeU8;

impl Routine for QuantizeU8 {
    #[inline(always)]
    unsafe fn apply<S: Simd>(call: &RoutineCall) {
        // A register of bytes.
        let step = WORD * S::LANES;
        let columns = call.columns as usize;
        let whole = columns - columns % step;
        // SAFETY: passed on from the caller. The arrays on the stack have room for any `step`.
        unsafe {
            let scale = S::splat(call.scale.cast());
            let zero = S::constant(*call.shift as u32 * 0x1_0001);
            for row in 0..call.rows {
                let source = call.source.offset((row * call.source_stride) as isize);
                let target = call.target.offset((row * call.target_stride) as isize);
                for first in (0..whole).step_by(step) {
                    S::store(target.add(first), codes::<S>(source.add(first), scale, zero));
                }
                if whole < columns {
                    let mut floats = [0.0; WORD * PANEL];
                    let mut bytes = [0; WORD * PANEL];
                    floats.as_mut_ptr().copy_from(source.add(whole), columns - whole);
                    S::store(bytes.as_mut_ptr(), codes::<S>(floats.as_ptr(), scale, zero));
                    target.add(whole).copy_from(bytes.as_ptr(), columns - whole);
                }
            }
        }
    }
}

/// The codes of four vectors.
///
/// # Safety
///
/// The CPU must have `S`, and the vectors must be readable.
#[inline(always)]
unsafe fn codes<S: Simd>(from: *const f32, scale: S::Vector, zero: S::Vector) -> S::Vector {
    // SAFETY: passed on from the caller.
    unsafe {
        let mut words = [zero; WORD];
        for (vector, word) in words.iter_mut().enumerate() {
            let quotient = S::div_f32(S::load(from.add(vector * S::LANES).cast()), scale);
            // NaN becomes the lower bound, and so the code 0.
            let raised = S::max_f32(quotient, S::constant((-SATURATING).to_bits()));
            *word = S::to_i32(S::min_f32(raised, S::constant(SATURATING.to_bits())));
        }
        S::order_narrowed(S::narrow(words, zero))
    }
}
