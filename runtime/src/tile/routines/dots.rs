//! The products of some rows by one vector.

use pdc_format::functions::Real;
use pdc_format::routines::{RoutineCall, SUM_BLOCK};

use super::Routine;
use super::floats::{Floats, WIDTH};
use crate::tile::simd::Simd;

pub(super) struct Dots;

impl Routine for Dots {
    #[inline(always)]
    unsafe fn apply<S: Simd>(call: &RoutineCall) {
        let columns = call.columns as usize;
        // SAFETY: passed on from the caller.
        unsafe {
            for row in 0..call.rows as isize {
                let source = call.source.wrapping_offset(row * call.source_stride as isize);
                let mut total = Floats::<S>::splat(0.0);
                for start in (0..columns).step_by(SUM_BLOCK) {
                    let mut part = Floats::splat(0.0);
                    for first in (start..columns.min(start + SUM_BLOCK)).step_by(WIDTH) {
                        let factors = Floats::load(call.scale.add(first), columns - first);
                        let elements = Floats::load(source.add(first), columns - first);
                        part = elements.times_plus(factors, part);
                    }
                    total = total + part;
                }
                *call.target.cast::<f32>().offset(row * call.target_stride as isize) =
                    total.total();
            }
        }
    }
}
