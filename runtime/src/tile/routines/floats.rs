//! Floats in several registers, with operators.
//!
//! Each step of a polynomial waits for the one before. A CPU looks too few instructions ahead to
//! overlap whole polynomials by itself, so the registers take each step in turn.

use std::ops::{Add, Div, Mul, Sub};

use pdc_format::functions::Real;

use crate::tile::simd::Simd;

/// How many lanes there are, on every instruction set.
pub(in crate::tile) const WIDTH: usize = 32;

/// The registers that they take in NEON.
const MAX_REGISTERS: usize = 8;

/// The position of each lane.
static POSITIONS: [f32; WIDTH] = {
    let mut positions = [0.0; WIDTH];
    let mut lane = 0;
    while lane < WIDTH {
        positions[lane] = lane as f32;
        lane += 1;
    }
    positions
};

/// Making one is unsafe, and needs a CPU that has `S`. So computing with one is safe.
pub(in crate::tile) struct Floats<S: Simd>([S::Vector; MAX_REGISTERS]);

impl<S: Simd> Clone for Floats<S> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Simd> Copy for Floats<S> {}

/// Gives each register of `$floats` a new value. A closure would be compiled without the
/// instruction set.
macro_rules! each_register {
    ($floats:expr, |$register:ident| $value:expr) => {{
        let mut registers = $floats.0;
        for $register in 0..Self::REGISTERS {
            // SAFETY: the CPU has `S`, since there are `Floats`, and any address is the caller's.
            registers[$register] = unsafe { $value };
        }
        Floats(registers)
    }};
}

macro_rules! operators {
    ($($trait:ident $method:ident $primitive:ident,)*) => {$(
        impl<S: Simd> $trait for Floats<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                each_register!(self, |at| S::$primitive(self.0[at], other.0[at]))
            }
        }
    )*};
}

operators! {
    Add add sum_f32,
    Sub sub difference_f32,
    Mul mul mul_f32,
    Div div div_f32,
}

impl<S: Simd> Floats<S> {
    /// How many of the registers are used.
    const REGISTERS: usize = WIDTH / S::LANES;

    /// # Safety
    ///
    /// The CPU must have `S`.
    #[inline(always)]
    pub unsafe fn splat(value: f32) -> Self {
        // SAFETY: passed on from the caller.
        Floats([unsafe { S::constant(value.to_bits()) }; MAX_REGISTERS])
    }

    /// Loads the first `count` lanes, and zeroes the rest.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, and so many floats must be readable.
    #[inline(always)]
    pub unsafe fn load(from: *const f32, count: usize) -> Self {
        // SAFETY: passed on from the caller.
        let zeros = unsafe { Self::splat(0.0) };
        if count >= WIDTH {
            return each_register!(zeros, |at| S::load(from.add(at * S::LANES).cast()));
        }
        each_register!(zeros, |at| {
            let first = at * S::LANES;
            S::load_first(from.wrapping_add(first).cast(), count.saturating_sub(first))
        })
    }

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    ///
    /// So many floats must be writable.
    #[inline(always)]
    pub unsafe fn store(self, to: *mut f32, count: usize) {
        for at in 0..Self::REGISTERS {
            let first = at * S::LANES;
            let to = to.wrapping_add(first).cast();
            // SAFETY: passed on from the caller.
            unsafe {
                if count >= first + S::LANES {
                    S::store(to, self.0[at]);
                } else if count > first {
                    S::store_first(to, self.0[at], count - first);
                }
            }
        }
    }

    /// The first `count` lanes, and then `fill`.
    #[inline(always)]
    pub fn padded(self, count: usize, fill: f32) -> Self {
        self.spliced(count, self.number(fill.into()))
    }

    /// The first `count` lanes, and then the other lanes of `rest`.
    #[inline(always)]
    pub fn spliced(self, count: usize, rest: Self) -> Self {
        if count >= WIDTH {
            return self;
        }
        // SAFETY: the CPU has `S`, and there is a position for each lane.
        let positions = unsafe { Self::load(POSITIONS.as_ptr(), WIDTH) };
        let beyond = positions - self.number(count as i32 as f64);
        beyond.if_negative(self, rest)
    }

    /// The greater of each two lanes, which is that of `other` if either is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        each_register!(self, |at| S::max_f32(self.0[at], other.0[at]))
    }

    /// The lesser, likewise.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        each_register!(self, |at| S::min_f32(self.0[at], other.0[at]))
    }

    /// The greater of this and the magnitude of `other`, in the order of their bits, in which NaN is
    /// greatest.
    #[inline(always)]
    pub fn max_magnitude(self, other: Self) -> Self {
        each_register!(self, |at| {
            S::max_i32(self.0[at], S::and(other.0[at], S::constant(i32::MAX as u32)))
        })
    }

    /// Each lane changes places with the one that is `distance` away, a power of two.
    #[inline(always)]
    fn swapped(self, distance: usize) -> Self {
        if distance >= S::LANES {
            let mut registers = self.0;
            for (at, register) in registers.iter_mut().enumerate().take(Self::REGISTERS) {
                *register = self.0[at ^ (distance / S::LANES)];
            }
            return Floats(registers);
        }
        each_register!(self, |at| S::swap_lanes(self.0[at], distance))
    }

    #[inline(always)]
    fn first(self) -> f32 {
        let mut lanes = [0.0; WIDTH];
        // SAFETY: there is room for every lane.
        unsafe { self.store(lanes.as_mut_ptr(), WIDTH) };
        lanes[0]
    }
}

macro_rules! across_lanes {
    ($($name:ident $combine:ident,)*) => {
        impl<S: Simd> Floats<S> {$(
            /// Combines the lower half of the lanes with the upper half until one is left.
            #[inline(always)]
            pub fn $name(self) -> f32 {
                let mut combined = self;
                for level in (0..WIDTH.ilog2()).rev() {
                    combined = combined.$combine(combined.swapped(1 << level));
                }
                combined.first()
            }
        )*}
    };
}

across_lanes! {
    total add,
    least min,
    greatest max,
    greatest_magnitude max_magnitude,
}

impl<S: Simd> Real for Floats<S> {
    #[inline(always)]
    fn by_width<T: Copy>(self, single: T, _: T) -> T {
        single
    }

    #[inline(always)]
    fn number(self, value: f64) -> Self {
        // SAFETY: the CPU has `S`.
        unsafe { Self::splat(value as f32) }
    }

    #[inline(always)]
    fn times_plus(self, factor: Self, addend: Self) -> Self {
        // Pins keep their order, where the compiler would finish one register before the next.
        each_register!(self, |at| S::pin(S::add_f32(addend.0[at], self.0[at], factor.0[at])))
    }

    #[inline(always)]
    fn at_least(self, bound: f64) -> Self {
        self.number(bound).max(self)
    }

    #[inline(always)]
    fn at_most(self, bound: f64) -> Self {
        self.number(bound).min(self)
    }

    #[inline(always)]
    fn negative_magnitude(self) -> Self {
        each_register!(self, |at| S::or(self.0[at], S::constant(1 << 31)))
    }

    #[inline(always)]
    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        each_register!(self, |at| S::if_negative(self.0[at], then.0[at], otherwise.0[at]))
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        each_register!(self, |at| S::shift_left(self.0[at], f32::MANTISSA_DIGITS - 1))
    }
}
