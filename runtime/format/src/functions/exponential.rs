//! The exponential, and the S-shaped functions.

use std::f64::consts::{FRAC_2_SQRT_PI, LOG2_E};

use super::{Rational, Real};

/// `(e^r - 1) / r` for `|r| <= ln 2`, within 3.3e-8.
const GROWTH_F32: &[f64] =
    &[1.0, 0.50000024, 0.16666648, 0.04166196, 0.008334261, 0.0014093836, 0.00019854217];
/// The same within 2.6e-17.
const GROWTH_F64: &[f64] = &[
    1.0,
    0.49999999999999967,
    0.16666666666666743,
    0.04166666666669019,
    0.008333333333312123,
    0.0013888888884782,
    0.0001984126986001521,
    2.4801590308543012e-5,
    2.755731233877425e-6,
    2.755625929010647e-7,
    2.5053076529760925e-8,
    2.1055070137712986e-9,
    1.6060337636239905e-10,
];

/// `tanh(x) / x` in terms of `x^2 <= 81`, within 2.2e-8.
const TANH_F32: Rational = Rational {
    numerator: &[1.0, 0.1338314, 0.0034979894, 2.0644415e-5, 1.33961136e-8],
    denominator: &[1.0, 0.4671646, 0.025886398, 0.0003289379, 7.7950926e-7],
};
/// The same for `x^2 <= 361`, within 6.6e-17.
const TANH_F64: Rational = Rational {
    numerator: &[
        1.0,
        0.15181677931786483,
        0.005976420423346689,
        9.36672723490427e-5,
        6.839639650180282e-7,
        2.4461691667067126e-9,
        4.186422546298531e-12,
        3.0808083966779694e-15,
        7.473709750608932e-19,
        2.5295690612415377e-23,
    ],
    denominator: &[
        1.0,
        0.4851501126511977,
        0.03435979130708057,
        0.000828503322802227,
        8.76218675409495e-6,
        4.471189903953068e-8,
        1.114430190568304e-10,
        1.2762276474797143e-13,
        5.669703464279407e-17,
        6.282930183537426e-21,
    ],
};

/// `erf(x) / x` in terms of `x^2 <= 15.4`, within 2.0e-8.
const ERF_F32: Rational = Rational {
    numerator: &[
        FRAC_2_SQRT_PI,
        0.19002628,
        0.052694313,
        0.0037479955,
        0.00028425243,
        2.0500242e-6,
    ],
    denominator: &[1.0, 0.5017393, 0.11394804, 0.014934415, 0.0011578102, 3.8057944e-5],
};
/// The same for `x^2 <= 35`, within 4.5e-16.
const ERF_F64: Rational = Rational {
    numerator: &[
        FRAC_2_SQRT_PI,
        0.25506381582891857,
        0.07235539670459021,
        0.008804601786889766,
        0.0010312940503801377,
        7.883906373699221e-5,
        5.105996008520814e-6,
        2.478735980953489e-7,
        9.097841062582697e-9,
        2.4610936450340916e-10,
        3.2591324027648615e-12,
        9.06464459466345e-15,
    ],
    denominator: &[
        1.0,
        0.5593777546296222,
        0.1505825523049926,
        0.025868807617599486,
        0.0031675295412453884,
        0.0002919945042575395,
        2.0819595113627724e-5,
        1.157072176778611e-6,
        4.952362062553574e-8,
        1.5615408751726399e-9,
        3.261230552183419e-11,
        2.21991497471938e-13,
        1.6676282104957422e-16,
    ],
};

/// Two pieces that sum to `ln 2`. The first has 15 or 40 bits, so any exponent times it is exact.
#[inline(always)]
pub fn ln_2(like: impl Real) -> [f64; 2] {
    like.by_width(
        [0.693145751953125, 1.4286068203094173e-6],
        [0.6931471805592082, 7.371002565167799e-13],
    )
}

/// `(e^r - 1) / r`, for `|r| <= ln 2`.
#[inline(always)]
pub fn growth<R: Real>(r: R) -> R {
    r.polynomial(r.by_width(GROWTH_F32, GROWTH_F64))
}

/// The integer `n` nearest to `x / (2 ln 2)`, and `2^n`, so that `e^x = e^r * 2^n * 2^n` with
/// `|r| <= ln 2`. Two factors reach the subnormal numbers and infinity with no special case.
#[inline(always)]
pub fn split_exponential<R: Real>(x: R) -> (R, R) {
    let (count, biased) = x.round_product(LOG2_E / 2.0, x.by_width(127.0, 1023.0));
    (count, biased.low_bits_as_exponent())
}

/// `e^x`, where `x` is not far above the point of overflow.
#[inline(always)]
pub fn exp_of_bounded<R: Real>(x: R) -> R {
    // Here the bits of `2^n` become those of zero, so masked scores meet no slow subnormal number.
    let x = x.at_least(x.by_width(-176.0, -1418.0));
    let (count, root) = split_exponential(x);
    let [high, low] = ln_2(x);
    let r = x.minus_multiple(count, &[2.0 * high, 2.0 * low]);
    growth(r).times_plus(r, x.number(1.0)) * root * root
}

/// `e^x`.
#[inline(always)]
pub fn exp<R: Real>(x: R) -> R {
    exp_of_bounded(x.at_most(x.by_width(89.0, 710.0)))
}

/// `1 / (1 + e^-x)`. It works from `e^-|x|`, which cannot overflow, so tiny results keep their
/// precision.
#[inline(always)]
pub fn sigmoid<R: Real>(x: R) -> R {
    let one = x.number(1.0);
    let decay = exp_of_bounded(x.negative_magnitude());
    x.if_negative(decay, one) / (decay + one)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<R: Real>(x: R) -> R {
    saturating(x, x.by_width(&TANH_F32, &TANH_F64), x.by_width(81.0, 361.0))
}

/// The error function.
#[inline(always)]
pub fn erf<R: Real>(x: R) -> R {
    saturating(x, x.by_width(&ERF_F32, &ERF_F64), x.by_width(15.4, 35.0))
}

/// An odd function that rounds to 1 once `x^2` is past `limit`. From there the ratio stays fixed,
/// so the product grows and the clamp gives exactly 1.
#[inline(always)]
fn saturating<R: Real>(x: R, ratio: &Rational, limit: f64) -> R {
    (ratio.at((x * x).at_most(limit)) * x).at_least(-1.0).at_most(1.0)
}
