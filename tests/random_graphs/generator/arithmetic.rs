//! Elementwise recipes. An op that jumps gets only exact operands.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use pdc_compiler::ir::{BinaryOp, Class, CompareOp, DType, Op, ReduceOp, Type, UnaryOp, Value};

use super::{Bound, Item, Made, Scope, suits};

pub(super) fn unary(s: &mut Scope) -> Made {
    use UnaryOp::*;
    let mut x = s.pick()?;
    let dtype = s.dtype(x);
    let op = match dtype.class() {
        Class::Bool => Not,
        Class::Float => s.one_of(UnaryOp::ALL),
        _ => s.one_of(&[Neg, Abs, Not]),
    };
    let bound = match op {
        Neg | Abs => x.bound,
        Not => suits(!dtype.is_float()).map(|()| x.bound)?,
        Floor | Ceil | Round => {
            suits(x.bound.is_exact())?;
            Bound::exact(x.bound.magnitude.ceil(), 0)
        }
        Sqrt | Log | Log1p => {
            x = s.at_least_one(x)?;
            x.bound.mapped(x.bound.magnitude.sqrt(), 1.0, dtype)
        }
        Exp | Expm1 => {
            x = s.clamped(x, 3.0)?;
            let greatest = (x.bound.magnitude + x.bound.error).exp();
            x.bound.mapped(greatest, greatest, dtype)
        }
        _ => x.bound.mapped(2.0, 1.2, dtype),
    };
    let value = s.b.unary(op, x.value)?;
    s.item(value, bound)
}

pub(super) fn binary(s: &mut Scope) -> Made {
    let x = s.pick()?;
    let y = s.partner(&s.ty(x))?;
    let (x, y) = if s.one_in(3) { (y, x) } else { (x, y) };
    if s.one_in(2) {
        return s.blend(x, y);
    }
    match s.dtype(x).class() {
        Class::Float => float_binary(s, x, y),
        Class::Bool => s.blend(x, y),
        _ => integer_binary(s, x, y),
    }
}

fn integer_binary(s: &mut Scope, x: Item, y: Item) -> Made {
    let op = s.one_of(BinaryOp::ALL);
    let mut right = y.value;
    let divides = matches!(op, BinaryOp::Div | BinaryOp::Rem);
    if divides && s.dtype(x).size() >= 4 && s.b.rank(x.value) > 0 && s.one_in(2) {
        // A size is zero only when there is nothing to divide.
        let size = s.one_of(&s.shape(x));
        right = s.b.dim(s.dtype(x), size)?;
    } else if divides {
        let one = s.b.scalar_like(right, 1);
        right = s.b.or(right, one)?;
    }
    let value = s.b.binary(op, x.value, right)?;
    s.item(value, Bound::UNIT)
}

fn float_binary(s: &mut Scope, mut x: Item, mut y: Item) -> Made {
    let dtype = s.dtype(x);
    let op = s.one_of(&[BinaryOp::Div, BinaryOp::Div, BinaryOp::Rem, BinaryOp::Pow]);
    if s.one_in(3) {
        y = s.number(dtype, &[1.0, 2.0, 3.0, 0.5, -1.0])?;
    } else if op != BinaryOp::Pow {
        y = s.at_least_one(y)?;
    }
    let bound = match op {
        BinaryOp::Div => {
            let reciprocal = y.bound.mapped(2.0, 1.0, dtype);
            x.bound.times(reciprocal).inexact(1.0, dtype)
        }
        BinaryOp::Rem => {
            suits(x.bound.is_exact() && y.bound.is_exact())?;
            x.bound.join(y.bound)
        }
        _ => {
            let base = s.clamped(x, 2.0)?;
            (x, y) = (s.at_least_one(base)?, s.clamped(y, 3.0)?);
            x.bound.plus(y.bound).mapped(27.0, 30.0, dtype)
        }
    };
    let value = s.b.binary(op, x.value, y.value)?;
    s.item(value, bound)
}

pub(super) fn select(s: &mut Scope) -> Made {
    let x = s.pick()?;
    let ty = s.ty(x);
    let other = s.partner(&ty)?;
    let condition = if x.bound.is_exact() && other.bound.is_exact() {
        let op = s.one_of(CompareOp::ALL);
        s.b.compare(op, x.value, other.value)?
    } else {
        s.partner(&ty.with_dtype(DType::Bool))?.value
    };
    if s.one_in(4) {
        return s.item(condition, Bound::UNIT);
    }
    let y = s.partner(&ty)?;
    let value = s.b.select(condition, x.value, y.value)?;
    s.item(value, x.bound.join(y.bound))
}

pub(super) fn cast(s: &mut Scope) -> Made {
    let x = s.pick()?;
    let dtype = s.any_dtype();
    s.converted(x, dtype)
}

pub(super) fn identity(s: &mut Scope) -> Made {
    let x = s.pick()?;
    let op = if s.dtype(x).is_float() && s.one_in(2) { Op::StopGradient } else { Op::Barrier };
    Ok(Item { value: s.b.apply(op, &[x.value])?, ..x })
}

pub(super) fn bitcast(s: &mut Scope) -> Made {
    let x = s.pick_where(|ty| ty.dtype != DType::Bool)?;
    let from = s.dtype(x);
    let fits = |to: &DType| to.is_integer() && to.size() == from.size();
    let integers: Vec<DType> = DType::ALL.iter().copied().filter(fits).collect();
    let to = s.one_of(&integers);
    suits(x.bound.is_exact())?;
    // The sign of a zero is not defined.
    let source = if from.is_float() { s.b.unary(UnaryOp::Abs, x.value)? } else { x.value };
    let mut value = s.b.apply(Op::Bitcast(to), &[source])?;
    if s.one_in(3) {
        value = s.b.apply(Op::Bitcast(from), &[value])?;
    }
    s.item(value, x.bound)
}

/// As one op, or as exporters write it.
pub(super) fn gelu(s: &mut Scope) -> Made {
    let x = s.pick_where(|ty| ty.dtype.is_float())?;
    let x = s.clamped(x, 8.0)?;
    let tanh = s.one_in(2);
    let dtype = s.dtype(x);
    let value = if dtype.is_half() || s.one_in(2) {
        s.b.apply(Op::Gelu { tanh }, &[x.value])?
    } else {
        gelu_formula(s, x.value, tanh)?
    };
    s.item(value, x.bound.mapped(x.bound.magnitude, 1.2, dtype))
}

fn gelu_formula(s: &mut Scope, x: Value, tanh: bool) -> Made<Value> {
    let odd = if tanh {
        let three = s.b.scalar_like(x, 3.0);
        let cube = s.b.binary(BinaryOp::Pow, x, three)?;
        let term = s.b.mul_scalar(cube, 0.044715)?;
        let sum = s.b.add(x, term)?;
        let argument = s.b.mul_scalar(sum, FRAC_2_PI.sqrt())?;
        s.b.unary(UnaryOp::Tanh, argument)?
    } else {
        let root = s.b.scalar_like(x, SQRT_2);
        let argument = s.b.div(x, root)?;
        s.b.unary(UnaryOp::Erf, argument)?
    };
    let doubled = s.b.add_scalar(odd, 1.0)?;
    let product = s.b.mul(x, doubled)?;
    Ok(s.b.mul_scalar(product, 0.5)?)
}

/// Makes NaNs and infinities, and takes them through an op that is exact on them.
pub(super) fn non_finite(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    suits(s.dtype(x).is_float() && x.bound.is_exact() && s.depth == 0)?;
    let mut value = x.value;
    for special in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let place = s.number(s.dtype(x), &[-2.0, -0.5, 0.5, 1.0, 7.0])?;
        let is_there = s.b.compare(CompareOp::Equal, x.value, place.value)?;
        let special = s.b.scalar_like(value, special);
        value = s.b.select(is_there, special, value)?;
    }
    let op = s.one_of(&[ReduceOp::Min, ReduceOp::Max]);
    let choices = [
        Op::Reduce { op, axes: vec![axis] },
        Op::Scan { op, axis },
        Op::ArgSort { axis, descending: op == ReduceOp::Max },
        Op::Cast(s.one_of(&[DType::Bool, DType::I8, DType::U16, DType::I32, DType::I64])),
    ];
    let value = s.b.apply(choices[s.random.usize(..choices.len())].clone(), &[value])?;
    s.world.outputs.push(Item { value, bound: Bound::UNIT });
    Ok(x)
}

impl Scope<'_> {
    /// One of some halves and small whole numbers, as a scalar.
    pub(super) fn number(&mut self, dtype: DType, choices: &[f64]) -> Made {
        let number = self.one_of(choices);
        let value = self.b.scalar(dtype, number);
        self.item(value, Bound::exact(number.abs(), 1))
    }

    /// `|x| + 1`
    fn at_least_one(&mut self, x: Item) -> Made {
        let absolute = self.b.unary(UnaryOp::Abs, x.value)?;
        let value = self.b.add_scalar(absolute, 1.0)?;
        self.item(value, x.bound.plus(Bound::UNIT))
    }

    /// Combines two values of any one element type by an op that keeps exact values exact.
    pub(super) fn blend(&mut self, x: Item, y: Item) -> Made {
        use BinaryOp::*;
        let op = match self.dtype(x) {
            DType::Bool => self.one_of(&[And, Or, Xor, Xor, Min, Max]),
            _ => self.one_of(&[Add, Add, Sub, Sub, Mul, Mul, Min, Max]),
        };
        let bound = match op {
            Add | Sub => x.bound.plus(y.bound),
            Mul => x.bound.times(y.bound),
            _ => x.bound.join(y.bound),
        };
        let value = self.b.binary(op, x.value, y.value)?;
        self.item(value, bound)
    }

    /// The next value of something that is carried, within [`Bound::DATA`].
    pub(super) fn successor(&mut self, current: Value, ty: &Type) -> Made<Value> {
        let mut next = self.operand(ty)?;
        if !self.one_in(3) {
            let current = self.item(current, Bound::DATA)?;
            next = self.blend(current, next)?;
        }
        Ok(self.settled(next)?.value)
    }
}
