//! Routines that are cheap for each element, but meet very many: the usual end of a product, and the
//! products of rows by one vector.

use pdc_format::functions::Real;
use pdc_format::routines::{RoutineCall, SUM_BLOCK};

use super::Routine;
use super::floats::{Floats, WIDTH};
use super::rows::{Row, spans};
use crate::tile::simd::Simd;

pub(super) struct Clamp;

impl Routine for Clamp {
    #[inline(always)]
    unsafe fn apply<S: Simd>(call: &RoutineCall) {
        // The stores could change the caller's copy, for all that the compiler knows.
        let call = &{ *call };
        // SAFETY: passed on from the caller.
        unsafe {
            let low = Floats::<S>::splat(*call.scale);
            let high = Floats::<S>::splat(*call.scale.add(1));
            for index in 0..call.rows {
                let row = Row::of(call, index);
                let residual = call.shift.wrapping_offset((index * call.shift_stride) as isize);
                for span in spans(call) {
                    let mut sum = row.load::<S>(span);
                    if !call.shift.is_null() {
                        sum = sum + Floats::load(residual.add(span.first), span.count);
                    }
                    row.store(span, high.min(low.max(sum)));
                }
            }
        }
    }
}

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
