//! The functions of floats that both generated code and the runtime's [routines](crate::routines)
//! compute. Each is written once, over [`Real`], so the two give the same bits.
//!
//! Each approximation was fitted in 70-digit arithmetic: it interpolates its function at zero and
//! at further nodes, which were moved until the peaks of relative error between them were level.
//! The errors noted with the coefficients are the fit's, before any rounding.
//!
//! Everything here is always inlined, and has no closure, so that it is compiled for the
//! instruction set of its caller.

mod exponential;

use std::ops::{Add, Div, Mul, Sub};

pub use exponential::{erf, exp, exp_of_bounded, growth, ln_2, sigmoid, split_exponential, tanh};

/// Lanes of `f32` or of `f64`: a variable of a kernel that is being written, or some registers.
pub trait Real:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// `single` if the lanes have 32 bits, and `double` if they have 64.
    fn by_width<T: Copy>(self, single: T, double: T) -> T;

    /// A constant of the same type.
    fn number(self, value: f64) -> Self;

    /// `self * factor + addend`, rounded once if the CPU can.
    fn times_plus(self, factor: Self, addend: Self) -> Self;

    /// The greater of this and `bound`. It keeps a NaN.
    fn at_least(self, bound: f64) -> Self;

    /// The lesser of this and `bound`. It keeps a NaN.
    fn at_most(self, bound: f64) -> Self;

    /// `-|self|`.
    fn negative_magnitude(self) -> Self;

    /// `then` where this is below zero, and `otherwise` elsewhere.
    fn if_negative(self, then: Self, otherwise: Self) -> Self;

    /// The float whose bits are these, shifted left by the width of the fraction.
    fn low_bits_as_exponent(self) -> Self;

    /// How many bits a float of this width has below its exponent.
    #[inline(always)]
    fn fraction_bits(self) -> i64 {
        self.by_width(23, 52)
    }

    /// The polynomial with these coefficients, lowest power first.
    #[inline(always)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        let highest = coefficients.len() - 1;
        let mut sum = self.number(coefficients[highest]);
        for power in (0..highest).rev() {
            sum = sum.times_plus(self, self.number(coefficients[power]));
        }
        sum
    }

    /// The integer nearest to `self * factor`. Also gives a float whose low bits are those of that
    /// integer plus `bias`.
    #[inline(always)]
    fn round_product(self, factor: f64, bias: f64) -> (Self, Self) {
        // Floats near this are one apart, so adding it rounds.
        let rounder = self.number(1.5 * (1_i64 << self.fraction_bits()) as f64 + bias);
        let sum = self.times_plus(self.number(factor), rounder);
        (sum - rounder, sum)
    }

    /// Subtracts `count` times the sum of `pieces`. All but the last piece have so few bits that
    /// their multiples are exact, which keeps the low bits of a small difference.
    #[inline(always)]
    fn minus_multiple(mut self, count: Self, pieces: &[f64]) -> Self {
        for piece in pieces {
            self = count.times_plus(self.number(-piece), self);
        }
        self
    }
}

/// A ratio of polynomials.
pub struct Rational {
    /// The coefficients above the line, lowest power first.
    pub numerator: &'static [f64],
    /// Those below it.
    pub denominator: &'static [f64],
}

impl Rational {
    /// Its value at `x`.
    #[inline(always)]
    pub fn at<R: Real>(&self, x: R) -> R {
        x.polynomial(self.numerator) / x.polynomial(self.denominator)
    }
}
