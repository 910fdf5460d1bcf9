//! The numerators of a softmax, and the reciprocal of its denominator.

use pdc_format::functions::exp_of_bounded;
use pdc_format::routines::RoutineCall;

use super::Routine;
use super::floats::Floats;
use super::rows::{Row, spans};
use crate::tile::simd::Simd;

pub(super) struct SoftmaxParts;

impl Routine for SoftmaxParts {
    /// Each pass takes all the rows, so that no row waits for its own greatest element.
    #[inline(always)]
    unsafe fn apply<S: Simd>(call: &RoutineCall) {
        // SAFETY: passed on from the caller. The summary has an element for each row.
        unsafe {
            for number in 0..call.rows {
                let row = Row::of(call, number);
                // This may miss a NaN, whose exponential then spoils the total all the same.
                let mut greatest = Floats::<S>::splat(f32::NEG_INFINITY);
                for span in spans(call) {
                    greatest = row.load(span).padded(span.count, f32::NEG_INFINITY).max(greatest);
                }
                *call.summary.add(number as usize) = greatest.greatest();
            }
            for number in 0..call.rows {
                let row = Row::of(call, number);
                let summary = call.summary.add(number as usize);
                let greatest = Floats::<S>::splat(*summary);
                let mut totals = Floats::splat(0.0);
                for span in spans(call) {
                    let shifted = row.load(span) - greatest;
                    let numerators = exp_of_bounded(shifted.padded(span.count, f32::NEG_INFINITY));
                    row.store(span, numerators);
                    totals = totals + numerators;
                }
                let total = totals.total();
                *summary = if total < 1.0 { 1.0 } else { 1.0 / total };
            }
        }
    }
}
