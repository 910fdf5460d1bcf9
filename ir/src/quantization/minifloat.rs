//! Floats of 8 and 4 bits: a sign, an exponent and a mantissa, with subnormal numbers.

use crate::formula::of;
use crate::{Builder, DType, Op, Result, Value};

const F32_MANTISSA_BITS: i32 = 23;
const F32_BIAS: i32 = 127;

/// Which patterns are no finite numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Specials {
    None,
    /// The greatest magnitude of either sign.
    TopIsNan,
    NegativeZeroIsNan,
    /// The greatest exponent holds the infinities and NaNs.
    Ieee,
}

#[derive(Clone, Copy)]
pub(super) struct Minifloat {
    pub bits: i32,
    pub mantissa_bits: i32,
    /// What the exponent's field is above the exponent.
    pub bias: i32,
    pub specials: Specials,
}

impl Minifloat {
    fn sign_bit(self) -> i32 {
        1 << (self.bits - 1)
    }

    /// The pattern of the greatest finite number.
    fn greatest(self) -> i32 {
        let reserved = match self.specials {
            Specials::None | Specials::NegativeZeroIsNan => 0,
            Specials::TopIsNan => 1,
            Specials::Ieee => 1 << self.mantissa_bits,
        };
        self.sign_bit() - 1 - reserved
    }

    /// The value of a pattern without its sign bit.
    fn magnitude(self, pattern: i32) -> f64 {
        match pattern - self.greatest() {
            1 if self.specials == Specials::Ieee => return f64::INFINITY,
            1.. => return f64::NAN,
            _ => {}
        }
        // Subnormal numbers have the least exponent of the normal ones, and no leading 1.
        let field = (pattern >> self.mantissa_bits).max(1);
        let steps = pattern - ((field - 1) << self.mantissa_bits);
        f64::from(steps) * 2_f64.powi(field - self.bias - self.mantissa_bits)
    }

    /// The value of each pattern.
    pub fn values(self) -> Vec<f32> {
        let positive = (0..self.sign_bit()).map(|pattern| self.magnitude(pattern) as f32);
        let mut values = Vec::from_iter(positive.clone().chain(positive.map(|value| -value)));
        if self.specials == Specials::NegativeZeroIsNan {
            values[self.sign_bit() as usize] = f32::NAN;
        }
        values
    }

    /// The patterns nearest to `x`, with ties to even, as `u8`. What is too large saturates.
    pub fn round(self, b: &mut Builder, x: Value) -> Result<Value> {
        let x = b.cast(x, DType::F32)?;
        let is_number = of(x).equal(x).build(b)?;
        let limit = self.magnitude(self.greatest());
        let magnitude = of(is_number).select(of(x).abs().min(limit), limit).build(b)?;

        // As in `magnitude`, the number is so many steps, whose size follows from its exponent.
        let single = b.apply(Op::Bitcast(DType::I32), &[magnitude])?;
        let exponent = of(single).shift_right(f64::from(F32_MANTISSA_BITS)) - f64::from(F32_BIAS);
        let exponent = exponent.max(f64::from(1 - self.bias)).build(b)?;
        let per_step = f64::from(F32_BIAS + self.mantissa_bits) - of(exponent);
        let per_step = (per_step * f64::from(1 << F32_MANTISSA_BITS)).build(b)?;
        let per_step = b.apply(Op::Bitcast(DType::F32), &[per_step])?;
        let steps = (of(magnitude) * per_step).round().cast(DType::I32);
        let below = (of(exponent) + f64::from(self.bias - 1)) * f64::from(1 << self.mantissa_bits);
        let unsigned = (below + steps).build(b)?;

        let sign_bit = f64::from(self.sign_bit());
        let mut is_negative = of(b.apply(Op::Bitcast(DType::I32), &[x])?).less(0.0);
        if self.specials == Specials::NegativeZeroIsNan {
            is_negative = is_negative & of(unsigned).greater(0.0);
        }
        let not_a_number = match self.specials {
            Specials::TopIsNan => sign_bit - 1.0,
            Specials::Ieee => sign_bit - 2.0,
            // With no NaN to give, ONNX's tests expect negative zero.
            Specials::NegativeZeroIsNan | Specials::None => sign_bit,
        };
        let signed = is_negative.select(of(unsigned) + sign_bit, unsigned);
        of(is_number).select(signed, not_a_number).cast(DType::U8).build(b)
    }
}
