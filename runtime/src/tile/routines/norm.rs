//! Layer norm and RMS norm of each row.

use pdc_format::routines::RoutineCall;

use super::Routine;
use super::floats::Floats;
use super::rows::{Extremes, Row, Span, spans};
use crate::tile::simd::Simd;

/// Only layer norm subtracts the mean.
pub(super) struct Norm<const CENTRES: bool>;

impl<const CENTRES: bool> Routine for Norm<CENTRES> {
    #[inline(always)]
    unsafe fn apply<S: Simd>(call: &RoutineCall) {
        let length = call.columns as f32;
        let epsilon = f32::from_bits(call.epsilon as u32);
        // SAFETY: passed on from the caller. Any scale or shift has an element for each column.
        unsafe {
            let mut extremes = Extremes::<S>::of(call);
            for row in 0..call.rows {
                let row = Row::of(call, row);
                let mut mean = Floats::<S>::splat(0.0);
                if CENTRES {
                    let mut sums = Floats::<S>::splat(0.0);
                    for span in spans(call) {
                        sums = sums + row.load(span);
                    }
                    mean = Floats::splat(sums.total() / length);
                }

                let mut squares = Floats::<S>::splat(0.0);
                for span in spans(call) {
                    let centred = (row.load(span) - mean).padded(span.count, 0.0);
                    squares = squares + centred * centred;
                }
                let factor = Floats::splat(1.0 / (squares.total() / length + epsilon).sqrt());

                for span @ Span { first, count } in spans(call) {
                    let mut results = (row.load(span) - mean) * factor;
                    if !call.scale.is_null() {
                        results = results * Floats::load(call.scale.add(first), count);
                    }
                    if !call.shift.is_null() {
                        results = results + Floats::load(call.shift.add(first), count);
                    }
                    row.store(span, results);
                    extremes.include(span, results);
                }
            }
            extremes.store();
        }
    }
}
