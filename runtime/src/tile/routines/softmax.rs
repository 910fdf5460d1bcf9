//! The softmax of each row, or its logarithm.

use pdc_format::abi::TileCall;
use pdc_format::functions::exp_of_bounded;
use pdc_format::routines::{RoutineCall, SUM_BLOCK};

use super::floats::Floats;
use super::rows::{Row, spans};
use crate::tile::simd::{Simd, Work};

/// # Safety
///
/// The CPU must have `S`, and `call` must point to a valid [`RoutineCall`].
pub(super) unsafe extern "C" fn run<S: Simd, const IS_LOGARITHM: bool>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe { S::run(&Softmax { call: *call.cast(), is_logarithm: IS_LOGARITHM }) }
}

struct Softmax {
    call: RoutineCall,
    is_logarithm: bool,
}

impl Work for Softmax {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let call = &{ self.call };
        for row in 0..call.rows {
            let row = Row::of(call, row);
            // SAFETY: passed on from the caller.
            unsafe {
                // This may miss a NaN, whose exponential then spoils the total all the same.
                let mut greatest = Floats::<S>::splat(f32::NEG_INFINITY);
                for span in spans(call) {
                    greatest = row.load(span).padded(span.count, f32::NEG_INFINITY).max(greatest);
                }
                let greatest = Floats::<S>::splat(greatest.greatest());

                let mut total = 0.0;
                let mut sums = Floats::<S>::splat(0.0);
                for span in spans(call) {
                    if span.first > 0 && span.first % SUM_BLOCK == 0 {
                        total += sums.total();
                        sums = Floats::splat(0.0);
                    }
                    let shifted = (row.load(span) - greatest).padded(span.count, 0.0);
                    let exponentials = exp_of_bounded(shifted);
                    row.store(span, if self.is_logarithm { shifted } else { exponentials });
                    sums = sums + exponentials.padded(span.count, 0.0);
                }
                total += sums.total();

                let [factor, term] =
                    if self.is_logarithm { [1.0, total.ln()] } else { [total.recip(), 0.0] };
                let factor = Floats::<S>::splat(factor);
                let term = Floats::<S>::splat(term);
                for span in spans(call) {
                    row.store(span, row.stored(span) * factor - term);
                }
            }
        }
    }
}
