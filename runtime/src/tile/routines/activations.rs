//! Functions of each element, with the roundings of the formulas that they stand for.

use std::f64::consts::FRAC_1_SQRT_2;

use pdc_format::functions::{Real, erf, exp, sigmoid, tanh};
use pdc_format::routines::{GELU_TANH_TERMS, RoutineCall};

use super::Routine;
use super::rows::{Extremes, Row, spans};
use crate::tile::simd::Simd;

trait Activation {
    fn of<R: Real>(x: R) -> R;
}

impl<A: Activation> Routine for A {
    #[inline(always)]
    unsafe fn apply<S: Simd>(call: &RoutineCall) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut extremes = Extremes::<S>::of(call);
            for row in 0..call.rows {
                let row = Row::of(call, row);
                for span in spans(call) {
                    let results = A::of(row.load::<S>(span));
                    row.store(span, results);
                    extremes.include(span, results);
                }
            }
            extremes.store();
        }
    }
}

/// `x` times the probability that an S-shaped function from -1 to 1 gives.
#[inline(always)]
fn gated<R: Real>(x: R, odd_part: R) -> R {
    x * odd_part.times_plus(x.number(0.5), x.number(0.5))
}

pub(super) struct Gelu;

impl Activation for Gelu {
    #[inline(always)]
    fn of<R: Real>(x: R) -> R {
        gated(x, erf(x * x.number(FRAC_1_SQRT_2)))
    }
}

pub(super) struct GeluTanh;

impl Activation for GeluTanh {
    #[inline(always)]
    fn of<R: Real>(x: R) -> R {
        let [linear, cubic] = GELU_TANH_TERMS;
        gated(x, tanh(x * (x * x * x.number(cubic) + x.number(linear))))
    }
}

pub(super) struct Silu;

impl Activation for Silu {
    #[inline(always)]
    fn of<R: Real>(x: R) -> R {
        x * sigmoid(x)
    }
}

pub(super) struct Sigmoid;

impl Activation for Sigmoid {
    #[inline(always)]
    fn of<R: Real>(x: R) -> R {
        sigmoid(x)
    }
}

pub(super) struct Tanh;

impl Activation for Tanh {
    #[inline(always)]
    fn of<R: Real>(x: R) -> R {
        tanh(x)
    }
}

pub(super) struct Exp;

impl Activation for Exp {
    #[inline(always)]
    fn of<R: Real>(x: R) -> R {
        exp(x)
    }
}

pub(super) struct Erf;

impl Activation for Erf {
    #[inline(always)]
    fn of<R: Real>(x: R) -> R {
        erf(x)
    }
}
