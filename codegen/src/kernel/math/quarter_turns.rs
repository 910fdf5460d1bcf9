//! Splits an angle of any size into whole quarter turns and a small rest.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use pdc_format::functions::Real;
use pdc_ir::{CompareOp, DType, Dim, ReduceOp};

use super::formula::Formula;
use super::pair::Pair;
use crate::kernel::{KernelBuilder, Var};

/// Pieces that sum to `pi / 2`. All but the last have 20 bits: multiples up to 2^33 are exact.
const QUARTER_TURN: &[f64] =
    &[1.5707950592041016, 1.2675900507019833e-6, 7.443542310303641e-13, 5.170182981794105e-19];

/// The greatest angle that those pieces serve.
const MAX_PLAIN_ANGLE: f64 = 1e10;

/// The digits of `2 / pi` in base 2^24. They reach 128 bits beyond the exponent of any `f64`.
const DIGITS: [u32; 48] = [
    0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041, 0xfe5163,
    0xabdebb, 0xc561b7, 0x246e3a, 0x424dd2, 0xe00649, 0x2eea09, 0xd1921c, 0xfe1deb, 0x1cb129,
    0xa73ee8, 0x8235f5, 0x2ebb44, 0x84e99c, 0x7026b4, 0x5f7e41, 0x3991d6, 0x398353, 0x39f49c,
    0x845f8b, 0xbdf928, 0x3b1ff8, 0x97ffde, 0x05980f, 0xef2f11, 0x8b5a0a, 0x6d1f6d, 0x367ecf,
    0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d, 0x7527ba, 0xc7ebe5, 0xf17b3d, 0x0739f7, 0x8a5292,
    0xea6bfb, 0x5fb11f, 0x8d5d08,
];
const BASE: f64 = (1 << 24) as f64;

/// So many digits do the same for an `f32`.
const DIGITS_FOR_F32: usize = 10;

impl KernelBuilder {
    /// An `i32` whose last two bits count the quarter turns nearest to `x`, and the angle that is
    /// left, in the type of `x`.
    pub(super) fn quarter_turns(&mut self, x: Var) -> [Var; 2] {
        let [quadrant, rest, is_huge] = self.formulas([x], |[x]| {
            let wide = x.cast(DType::F64);
            let (count, biased) = wide.round_product(FRAC_2_PI, 0.0);
            let bits = biased.bits();
            let rest = wide.minus_multiple(count, QUARTER_TURN);
            [bits.cast(DType::I32), rest.cast(x.dtype()), x.abs().above(MAX_PLAIN_ANGLE)]
        });
        let results = [quadrant, rest].map(|plain| self.local(plain));
        let is_any_huge = self.reduce_lanes(ReduceOp::Max, is_huge);
        let mend = |k: &mut Self| {
            let precise = k.quarter_turns_of_huge(x);
            for ((result, precise), plain) in results.into_iter().zip(precise).zip([quadrant, rest])
            {
                let chosen = k.select(is_huge, precise, plain);
                k.assign(result, chosen);
            }
        };
        self.if_else(is_any_huge, mend, |_| {});
        results.map(|result| self.read(result))
    }

    /// Multiplies by `2 / pi` a digit at a time. Each product is exact, and so is dropping its
    /// whole turns, which leaves room for the bits that matter.
    fn quarter_turns_of_huge(&mut self, x: Var) -> [Var; 2] {
        let dtype = self.kind(x).dtype;
        let digits = if dtype == DType::F32 { &DIGITS[..DIGITS_FOR_F32] } else { &DIGITS };
        let wide = self.cast(x, DType::F64);
        let zero = self.constant(DType::F64, 0.0);
        let zeros = self.splat(zero, self.kind(x).lanes);
        let state = [wide, zeros, zeros, zeros].map(|initial| self.local(initial));
        self.for_each(digits.len().into(), |k, position| {
            let digit = k.pick(digits, position);
            let [scaled, count, high, low] = state.map(|local| k.read(local));
            let next = k.formulas([scaled, count, high, low, digit], add_digit);
            state.into_iter().zip(next).for_each(|(local, value)| k.assign(local, value));
        });
        let [_, count, high, low] = state.map(|local| self.read(local));
        self.formulas([count, high, low], |[count, high, low]| {
            /// What the `f64` nearest to `pi / 2` falls short by.
            const QUARTER_TURN_LOW: f64 = 6.123233995736766e-17;
            let rest = Pair { high, low } * Pair::constant([FRAC_PI_2, QUARTER_TURN_LOW], high);
            [count.cast(DType::I32), (rest.high + rest.low).cast(dtype)]
        })
    }

    /// One of some numbers, as an `f64`. Kernels have no tables.
    fn pick(&mut self, numbers: &[u32], position: Dim) -> Var {
        let position = self.index(position);
        let mut picked = self.index(Dim::ZERO);
        for (at, &number) in numbers.iter().enumerate() {
            let at = self.index(at.into());
            let number = self.index(i64::from(number).into());
            let is_here = self.compare(CompareOp::Equal, position, at);
            picked = self.select(is_here, number, picked);
        }
        self.cast(picked, DType::F64)
    }
}

/// Takes the angle over the digit's place, the whole quarter turns so far, and their fraction as a
/// pair. Gives the same once the next digit is counted.
fn add_digit([scaled, mut count, high, low, digit]: [Formula; 5]) -> [Formula; 4] {
    let scaled = scaled * BASE.recip();
    // Each half has at most 27 bits, so its product with a digit is exact.
    let upper = (scaled.bits() & (-1_i64 << 27)).as_float();
    let mut fraction = Pair { high, low };
    for half in [upper, scaled - upper] {
        let quarters = half * digit;
        let within_turn = (quarters * 0.25).round().mul_add(-4.0, quarters);
        fraction = fraction + Pair::from(within_turn);
        let whole = fraction.high.round();
        fraction = Pair::sum(fraction.high - whole, fraction.low);
        count = count + whole;
    }
    [scaled, count, fraction.high, fraction.low]
}
