//! The sine, the cosine and the arc tangent.

use std::f64::consts::FRAC_PI_2;

use pdc_format::functions::{Rational, Real};

use super::formula::{Formula, Operand};
use crate::kernel::{KernelBuilder, Var};

/// `sin(r) / r` in terms of `r^2 <= 0.62`, within 3.9e-9.
const SINE_F32: &[f64] = &[1.0, -0.16666655, 0.008332165, -0.0001951535];
/// The same within 3.8e-18.
const SINE_F64: &[f64] = &[
    1.0,
    -0.1666666666666663,
    0.008333333333322016,
    -0.0001984126982947472,
    2.755731357397146e-6,
    -2.50507394390539e-8,
    1.5895704539893337e-10,
];

/// `cos(r)` in terms of `r^2 <= 0.62`, within 6.6e-11.
const COSINE_F32: &[f64] = &[1.0, -0.5, 0.04166662, -0.0013886676, 2.4382809e-5];
/// The same within 4.1e-20.
const COSINE_F64: &[f64] = &[
    1.0,
    -0.5,
    0.04166666666666647,
    -0.0013888888888861574,
    2.4801587283854853e-5,
    -2.7557313051637383e-7,
    2.0875573458894303e-9,
    -1.1352839235156627e-11,
];

/// `atan(t) / t` in terms of `t^2 <= 1`, within 9.8e-10.
const ARC_TANGENT_F32: Rational = Rational {
    numerator: &[1.0, 1.1311797, 0.28749913, 0.008974535],
    denominator: &[1.0, 1.464513, 0.5756723, 0.050798953],
};
/// The same within 6.2e-18.
const ARC_TANGENT_F64: Rational = Rational {
    numerator: &[
        1.0,
        2.5067684340654295,
        2.2853601427706014,
        0.922626779537802,
        0.15962067994900184,
        0.009394833823088974,
        8.111788571249563e-5,
    ],
    denominator: &[
        1.0,
        2.8401017673987607,
        3.032060731903696,
        1.5081504795439542,
        0.350543072983219,
        0.03310618892808811,
        0.0008303305079265534,
    ],
};

impl KernelBuilder {
    /// The sine of `x` plus so many quarter turns.
    pub(super) fn shifted_sine(&mut self, x: Var, shift: i32) -> Var {
        let parts = self.quarter_turns(x);
        self.formula(parts, |[quadrant, r]| {
            let quadrant = quadrant + shift;
            let square = r * r;
            let sine = square.polynomial(r.by_width(SINE_F32, SINE_F64)) * r;
            let cosine = square.polynomial(r.by_width(COSINE_F32, COSINE_F64));
            let value = sine.except((quadrant & 1).equals(1), cosine);
            value.except((quadrant & 2).equals(2), -value)
        })
    }
}

pub(super) fn atan(x: Formula) -> Formula {
    let is_steep = x.abs().above(1.0);
    let t = x.abs().except(is_steep, 1.0.like(x) / x.abs());
    let angle = x.by_width(&ARC_TANGENT_F32, &ARC_TANGENT_F64).at(t * t) * t;
    angle.except(is_steep, FRAC_PI_2.like(x) - angle).times_sign_of(x)
}
