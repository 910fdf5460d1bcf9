//! Kernel variables with operators, so that an expansion reads as the formula that it is.

use std::cell::RefCell;
use std::{mem, ops};

use pdc_format::functions::Real;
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

    /// The bit that holds the sign in a number of this width.
    pub fn sign_bit(self) -> i64 {
        self.by_width(i32::MIN.into(), i64::MIN)
    }

    /// This float, negated where the sign bit of `other` is set.
    pub fn times_sign_of(self, other: Self) -> Self {
        (self.bits() ^ (other.bits() & self.sign_bit())).as_float()
    }
}

impl Real for Formula<'_> {
    fn by_width<T: Copy>(self, single: T, double: T) -> T {
        if self.dtype().size() == 4 { single } else { double }
    }

    fn number(self, value: f64) -> Self {
        value.like(self)
    }

    fn times_plus(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }

    fn at_least(self, bound: f64) -> Self {
        self.max(bound)
    }

    fn at_most(self, bound: f64) -> Self {
        self.min(bound)
    }

    fn negative_magnitude(self) -> Self {
        (self.bits() | self.sign_bit()).as_float()
    }

    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        otherwise.except(self.below(0.0), then)
    }

    fn low_bits_as_exponent(self) -> Self {
        (self.bits() << self.fraction_bits()).as_float()
    }
}
