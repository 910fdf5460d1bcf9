//! Kernel variables with operators, so that an expansion reads as the formula that it is.

use std::cell::RefCell;
use std::{mem, ops};

use pdc_ir::{BinaryOp, CompareOp, DType, Scalar, UnaryOp};

use crate::kernel::{KernelBuilder, Var};

#[derive(Clone, Copy)]
pub(super) struct Formula<'k> {
    var: Var,
    builder: &'k RefCell<KernelBuilder>,
}

/// A formula, or a number that takes the type of the formula that it meets.
pub(super) trait Operand<'k> {
    fn like(self, other: Formula<'k>) -> Formula<'k>;
}

impl<'k> Operand<'k> for Formula<'k> {
    fn like(self, _: Formula<'k>) -> Formula<'k> {
        self
    }
}

impl<'k, T: Into<Scalar>> Operand<'k> for T {
    fn like(self, other: Formula<'k>) -> Formula<'k> {
        other.build(|k| k.constant_like(other.var, self))
    }
}

impl KernelBuilder {
    pub(super) fn formula<const N: usize>(
        &mut self,
        operands: [Var; N],
        define: impl for<'k> FnOnce([Formula<'k>; N]) -> Formula<'k>,
    ) -> Var {
        let [result] = self.formulas(operands, |operands| [define(operands)]);
        result
    }

    pub(super) fn formulas<const N: usize, const M: usize>(
        &mut self,
        operands: [Var; N],
        define: impl for<'k> FnOnce([Formula<'k>; N]) -> [Formula<'k>; M],
    ) -> [Var; M] {
        let builder = RefCell::new(mem::replace(self, KernelBuilder::new()));
        let results = define(operands.map(|var| Formula { var, builder: &builder }));
        let results = results.map(|result| result.var);
        *self = builder.into_inner();
        results
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'k, T: Operand<'k>> ops::$trait<T> for Formula<'k> {
            type Output = Formula<'k>;

            fn $method(self, other: T) -> Formula<'k> {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl ops::Neg for Formula<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Formula<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

impl<'k> Formula<'k> {
    fn build(self, build: impl FnOnce(&mut KernelBuilder) -> Var) -> Self {
        Formula { var: build(&mut self.builder.borrow_mut()), ..self }
    }

    fn unary(self, op: UnaryOp) -> Self {
        self.build(|k| k.unary(op, self.var))
    }

    fn binary(self, op: BinaryOp, other: impl Operand<'k>) -> Self {
        let other = other.like(self);
        self.build(|k| k.binary(op, self.var, other.var))
    }

    fn compare(self, op: CompareOp, other: impl Operand<'k>) -> Self {
        let other = other.like(self);
        self.build(|k| k.compare(op, self.var, other.var))
    }

    pub fn dtype(self) -> DType {
        self.builder.borrow().kind(self.var).dtype
    }

    /// `single` if this has 32 bits, and `double` if it has 64.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype().size() == 4 { single } else { double }
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn floor(self) -> Self {
        self.unary(UnaryOp::Floor)
    }

    pub fn round(self) -> Self {
        self.unary(UnaryOp::Round)
    }

    pub fn min(self, other: impl Operand<'k>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl Operand<'k>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    /// Keeps a NaN.
    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.max(low).min(high)
    }

    pub fn mul_add(self, factor: impl Operand<'k>, addend: impl Operand<'k>) -> Self {
        let factor = factor.like(self);
        let addend = addend.like(self);
        self.build(|k| k.mul_add(self.var, factor.var, addend.var))
    }

    pub fn equals(self, other: impl Operand<'k>) -> Self {
        self.compare(CompareOp::Equal, other)
    }

    pub fn below(self, other: impl Operand<'k>) -> Self {
        self.compare(CompareOp::Less, other)
    }

    pub fn above(self, other: impl Operand<'k>) -> Self {
        other.like(self).below(self)
    }

    /// `replacement` where `condition` holds, and this elsewhere.
    pub fn except(self, condition: Self, replacement: impl Operand<'k>) -> Self {
        let replacement = replacement.like(self);
        self.build(|k| k.select(condition.var, replacement.var, self.var))
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.build(|k| k.cast(self.var, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.build(|k| k.bitcast(self.var, dtype))
    }

    /// The bits of an `f32` or `f64`, as a signed integer.
    pub fn bits(self) -> Self {
        self.bitcast(self.by_width(DType::I32, DType::I64))
    }

    /// The float that has these bits.
    pub fn as_float(self) -> Self {
        self.bitcast(self.by_width(DType::F32, DType::F64))
    }

    /// How many bits a float of this width has below its exponent.
    pub fn fraction_bits(self) -> i64 {
        self.by_width(23, 52)
    }

    /// The bit that holds the sign in a number of this width.
    pub fn sign_bit(self) -> i64 {
        self.by_width(i32::MIN.into(), i64::MIN)
    }

    /// This float, negated where the sign bit of `other` is set.
    pub fn times_sign_of(self, other: Self) -> Self {
        (self.bits() ^ (other.bits() & self.sign_bit())).as_float()
    }

    /// The polynomial with these coefficients, lowest power first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, others) = coefficients.split_last().expect("there is a coefficient");
        others.iter().rfold(highest.like(self), |sum, &next| sum.mul_add(self, next))
    }

    /// The integer nearest to `self * factor`, as a float. Also gives an integer whose low bits are
    /// those of that number plus `bias`.
    pub fn round_product(self, factor: f64, bias: f64) -> (Self, Self) {
        // Floats near this are one apart, so adding it rounds.
        let rounder = 1.5 * (1i64 << self.fraction_bits()) as f64 + bias;
        let sum = self.mul_add(factor, rounder);
        (sum - rounder, sum.bits())
    }

    /// Subtracts `count` times the sum of `pieces`. All but the last piece have so few bits that
    /// their multiples are exact, which keeps the low bits of a small difference.
    pub fn minus_multiple(self, count: Self, pieces: &[f64]) -> Self {
        pieces.iter().fold(self, |rest, &piece| count.mul_add(-piece, rest))
    }
}

/// A ratio of polynomials, each with its lowest power first.
pub(super) struct Rational {
    pub numerator: &'static [f64],
    pub denominator: &'static [f64],
}

impl Rational {
    pub fn at<'k>(&self, x: Formula<'k>) -> Formula<'k> {
        x.polynomial(self.numerator) / x.polynomial(self.denominator)
    }
}
