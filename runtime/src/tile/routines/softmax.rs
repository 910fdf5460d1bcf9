//! The softmax of each row, or its logarithm.

use pdc_format::abi::TileCall;
use pdc_format::functions::exp_of_bounded;
use pdc_format::routines::{RoutineCall, SUM_BLOCK};

use super::floats::{Floats, WIDTH};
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
        let columns = call.columns as usize;
        let whole = columns / WIDTH;
        // The last span, with room for its padding.
        let mut rest = [0.0; WIDTH];
        let rest = rest.as_mut_ptr();
        for row in 0..call.rows {
            let next = Row::of(call, row + 1);
            let row = Row::of(call, row);
            // Where a span is kept between the passes.
            let place =
                |at: usize| if at < whole { row.target.wrapping_add(at * WIDTH) } else { rest };
            // SAFETY: passed on from the caller. Each place has room for a whole span.
            unsafe {
                // This may miss a NaN, whose exponential then spoils the total all the same.
                let mut greatest = Floats::<S>::splat(f32::NEG_INFINITY);
                for (at, span) in spans(call).enumerate() {
                    let x = row.load(span).padded(span.count, f32::NEG_INFINITY);
                    x.store(place(at), WIDTH);
                    greatest = x.max(greatest);
                }
                let greatest = greatest.greatest();

                let mut total = 0.0;
                for first in (0..columns.div_ceil(WIDTH)).step_by(SUM_BLOCK / WIDTH) {
                    let mut sums = Floats::<S>::splat(0.0);
                    for at in first..columns.div_ceil(WIDTH).min(first + SUM_BLOCK / WIDTH) {
                        // Only this pass has the time to wait for memory.
                        next.prefetch::<S>(at * WIDTH);
                        let shifted = Floats::load(place(at), WIDTH) - Floats::splat(greatest);
                        let exponentials = exp_of_bounded(shifted);
                        let kept = if self.is_logarithm { shifted } else { exponentials };
                        kept.store(place(at), WIDTH);
                        sums = sums + exponentials;
                    }
                    total += sums.total();
                }

                let [factor, term] =
                    if self.is_logarithm { [1.0, total.ln()] } else { [total.recip(), 0.0] };
                let factor = Floats::<S>::splat(factor);
                let term = Floats::<S>::splat(term);
                for (at, span) in spans(call).enumerate() {
                    row.store(span, Floats::load(place(at), WIDTH) * factor - term);
                }
            }
        }
    }
}
