//! How large a float value can be, and how far rounding can take it from the true result.
//!
//! The bounds hold for any order of summation and any mix of precisions. Most values are small
//! multiples of a power of two, on which sums and products are exact and so compare equal.

use pdc_compiler::ir::DType;

#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// The greatest absolute value.
    pub magnitude: f64,
    /// The greatest absolute error.
    pub error: f64,
    /// The binary digits after the point, if there is no error.
    pub fraction_bits: i32,
}

/// More would reach the subnormal numbers of `f16`.
const MAX_FRACTION_BITS: i32 = 14;

/// The distance from 1 to the next float.
fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 0.5_f64.powi(7),
        DType::F16 => 0.5_f64.powi(10),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// The type in which an op on these elements computes.
fn working(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

impl Bound {
    /// That of new data, and of all that is carried from one iteration or run to the next.
    pub const DATA: Bound = Bound::exact(2.0, 1);
    /// That of -1, 0 and 1. Integers, which are always exact, have it too.
    pub const UNIT: Bound = Bound::exact(1.0, 0);

    pub const fn exact(magnitude: f64, fraction_bits: i32) -> Bound {
        Bound { magnitude, error: 0.0, fraction_bits }
    }

    pub fn is_exact(self) -> bool {
        self.error == 0.0
    }

    /// That of a value that may be either.
    pub fn join(self, other: Bound) -> Bound {
        Bound {
            magnitude: self.magnitude.max(other.magnitude),
            error: self.error.max(other.error),
            fraction_bits: self.fraction_bits.max(other.fraction_bits),
        }
    }

    pub fn plus(self, other: Bound) -> Bound {
        Bound {
            magnitude: self.magnitude + other.magnitude,
            error: self.error + other.error,
            ..self.join(other)
        }
    }

    pub fn times(self, other: Bound) -> Bound {
        Bound {
            magnitude: self.magnitude * other.magnitude,
            error: self.error * (other.magnitude + other.error) + other.error * self.magnitude,
            fraction_bits: self.fraction_bits + other.fraction_bits,
        }
    }

    /// That of a sum of `count` such values.
    pub fn summed(self, count: usize, dtype: DType) -> Bound {
        let count = count.max(1) as f64;
        let total = Bound { magnitude: self.magnitude * count, error: self.error * count, ..self };
        if total.fits(working(dtype)) { total } else { total.inexact(count + 1.0, dtype) }
    }

    /// That of a function whose values are at most `magnitude`, and whose slope at most `slope`.
    pub fn mapped(self, magnitude: f64, slope: f64, dtype: DType) -> Bound {
        Bound { magnitude, error: self.error * slope, fraction_bits: 0 }.inexact(32.0, dtype)
    }

    /// That of a softmax over `count` such values.
    pub fn softmax(self, count: usize, dtype: DType) -> Bound {
        let shifted = self.plus(self).inexact(1.0, dtype);
        Bound { error: shifted.error.exp_m1(), ..Bound::UNIT }.inexact(count as f64 + 32.0, dtype)
    }

    /// That of a layer norm over `count` such values, with an epsilon of 1.
    pub fn standardised(self, count: usize, dtype: DType) -> Bound {
        let magnitude = (2.0 * self.magnitude).min((count as f64).sqrt());
        let roundings = count as f64 + 4.0;
        let centred = self.inexact(roundings, dtype);
        centred.mapped(magnitude, 2.0 + magnitude, dtype).inexact(roundings, dtype)
    }

    /// After so many roundings while an op on `dtype` computes.
    pub fn inexact(self, roundings: f64, dtype: DType) -> Bound {
        self.widened(roundings * epsilon(working(dtype)))
    }

    /// Once it is held in `dtype`.
    pub fn stored(self, dtype: DType) -> Bound {
        match dtype.is_float() {
            false => Bound::UNIT,
            true if self.fits(dtype) => self,
            true if dtype == DType::F16 && self.magnitude > 3e4 => self.widened(f64::INFINITY),
            true => self.widened(epsilon(dtype)),
        }
    }

    fn widened(self, relative: f64) -> Bound {
        Bound { error: self.error + relative * (self.magnitude + self.error).max(1.0), ..self }
    }

    fn fits(self, dtype: DType) -> bool {
        self.is_exact()
            && self.fraction_bits <= MAX_FRACTION_BITS
            && self.magnitude * 2_f64.powi(self.fraction_bits) <= 2.0 / epsilon(dtype)
    }
}
