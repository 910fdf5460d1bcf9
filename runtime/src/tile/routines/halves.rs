//! Converts between `f16` and `f32`.

use pdc_format::abi::PANEL;
use pdc_format::routines::RoutineCall;

use super::Routine;
use crate::tile::simd::{LINE, Simd, WORD};

const HALF: usize = 2;

/// From elements of `FROM` bytes to those of `TO`.
pub(super) struct Convert<const FROM: usize, const TO: usize>;

pub(super) type Widen = Convert<HALF, WORD>;
pub(super) type Narrow = Convert<WORD, HALF>;

impl<const FROM: usize, const TO: usize> Routine for Convert<FROM, TO> {
    #[inline(always)]
    unsafe fn apply<S: Simd>(call: &RoutineCall) {
        const { assert!(S::LANES <= PANEL) };
        let columns = call.columns as usize;
        let rest = columns % S::LANES;
        let whole = columns - rest;
        for row in 0..call.rows as isize {
            // SAFETY: passed on from the caller. A line has room for any vector.
            unsafe {
                let source = call.source.cast::<u8>();
                let source = source.offset(row * call.source_stride as isize * FROM as isize);
                let target = call.target.offset(row * call.target_stride as isize * TO as isize);
                for first in (0..whole).step_by(S::LANES) {
                    Self::vector::<S>(source.add(first * FROM), target.add(first * TO));
                }
                if rest > 0 {
                    let mut line = [0_u8; LINE];
                    let line = line.as_mut_ptr();
                    line.copy_from(source.add(whole * FROM), rest * FROM);
                    Self::vector::<S>(line, line);
                    target.add(whole * TO).copy_from(line, rest * TO);
                }
            }
        }
    }
}

impl<const FROM: usize, const TO: usize> Convert<FROM, TO> {
    /// # Safety
    ///
    /// The CPU must have `S`, and both addresses must have an element for each lane.
    #[inline(always)]
    unsafe fn vector<S: Simd>(from: *const u8, to: *mut u8) {
        // SAFETY: passed on from the caller.
        unsafe {
            match FROM {
                HALF => S::store(to, S::load_f16(from)),
                _ => S::store_f16(to, S::load(from)),
            }
        }
    }
}
