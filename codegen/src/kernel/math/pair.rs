//! Arithmetic with twice the precision of `f64`.

use std::ops::{Add, Mul};

use super::formula::{Formula, Operand};

/// The unrounded sum of an `f64` and a much smaller one.
#[derive(Clone, Copy)]
pub(super) struct Pair<'k> {
    pub high: Formula<'k>,
    pub low: Formula<'k>,
}

impl<'k> Pair<'k> {
    pub fn constant([high, low]: [f64; 2], like: Formula<'k>) -> Self {
        Pair { high: high.like(like), low: low.like(like) }
    }

    /// The rounded sum, and its error.
    pub fn sum(a: Formula<'k>, b: Formula<'k>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Pair { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// The rounded product, and its error. Halves of the factors multiply exactly, so this needs no
    /// fused multiply-add.
    fn product(a: Formula<'k>, b: Formula<'k>) -> Self {
        let [a_high, b_high] = [a, b].map(|factor| (factor.bits() & (-1i64 << 27)).as_float());
        let a_low = a - a_high;
        let b_low = b - b_high;
        let high = a * b;
        let low = a_high * b_high - high + a_high * b_low + a_low * b_high + a_low * b_low;
        Pair { high, low }
    }
}

impl<'k> From<Formula<'k>> for Pair<'k> {
    fn from(high: Formula<'k>) -> Self {
        Pair { high, low: 0.0.like(high) }
    }
}

impl Add for Pair<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let Pair { high, low } = Pair::sum(self.high, other.high);
        Pair::sum(high, low + self.low + other.low)
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let Pair { high, low } = Pair::product(self.high, other.high);
        let low = self.high.mul_add(other.low, low);
        Pair { high, low: self.low.mul_add(other.high, low) }
    }
}
