//! Finds, in a region, the formulas that routines compute. They are the definitions of the
//! composites, as `decompose` writes them.

use std::f64::consts::FRAC_1_SQRT_2;

use pdc_format::abi::Tile;
use pdc_format::routines::GELU_TANH_TERMS;
use pdc_ir::BinaryOp::{self, Add, Div, Mul, Pow, Sub};
use pdc_ir::{DType, Dim, Graph, Op, OpClass, ReduceOp, Span, UnaryOp, Value};

/// A part of a region that a routine can compute.
#[derive(Clone, Copy)]
pub struct Formula {
    pub tile: Tile,
    pub operand: Value,
    pub result: Value,
    pub parameters: Parameters,
}

impl Formula {
    /// Whether its routine can also give the least and the greatest of the results.
    pub fn finds_extremes(&self) -> bool {
        !self.is_conversion() && !matches!(self.tile, Tile::Softmax | Tile::LogSoftmax)
    }

    /// Whether it only changes the type of its elements.
    pub fn is_conversion(&self) -> bool {
        matches!(self.tile, Tile::QuantizeU8 | Tile::WidenF16 | Tile::NarrowF16)
    }
}

#[derive(Clone, Copy)]
pub enum Parameters {
    None,
    /// Both are the same for every element, and the zero point is a `u8` as a float.
    Quantize {
        scale: Scale,
        zero: Option<Value>,
    },
    /// The scale and the shift are inputs with an element for each column.
    Norm {
        scale: Option<Value>,
        shift: Option<Value>,
        epsilon: f32,
    },
}

#[derive(Clone, Copy)]
pub enum Scale {
    Of(Value),
    /// A power of two, by whose reciprocal `simplify` multiplies.
    Exactly(f64),
}

/// Each method takes a value apart, if it has the form that the method names.
#[derive(Clone, Copy)]
pub struct Matcher<'a>(pub &'a Graph);

impl<'a> Matcher<'a> {
    /// An elementwise formula that ends with `result`.
    pub fn elementwise(self, result: Value) -> Option<Formula> {
        let function = self.activation(result).or_else(|| self.halves(result));
        let function = function.map(|(tile, operand)| Formula {
            tile,
            operand,
            result,
            parameters: Parameters::None,
        });
        let formula = function.or_else(|| self.quantize(result))?;
        let taken = if formula.tile == Tile::WidenF16 { DType::F16 } else { DType::F32 };
        (self.0.ty(formula.operand).dtype == taken).then_some(formula)
    }

    fn halves(self, result: Value) -> Option<(Tile, Value)> {
        let casts = [(Tile::WidenF16, DType::F32), (Tile::NarrowF16, DType::F16)];
        casts
            .into_iter()
            .find_map(|(tile, to)| Some((tile, self.operands(result, &Op::Cast(to))?[0])))
    }

    fn activation(self, result: Value) -> Option<(Tile, Value)> {
        let gated = |[x, gate]: [Value; 2]| Some((self.gate(gate, x)?, x));
        let functions = [
            (Tile::Sigmoid, UnaryOp::Sigmoid),
            (Tile::Tanh, UnaryOp::Tanh),
            (Tile::Exp, UnaryOp::Exp),
            (Tile::Erf, UnaryOp::Erf),
        ];
        let plain = |(tile, op)| Some((tile, self.unary(result, op)?));
        self.either_way(result, Mul)
            .find_map(gated)
            .or_else(|| functions.into_iter().find_map(plain))
    }

    /// The activation that `x * gate` is.
    fn gate(self, gate: Value, x: Value) -> Option<Tile> {
        if self.unary(gate, UnaryOp::Sigmoid) == Some(x) {
            return Some(Tile::Silu);
        }
        let odd_part = self.with_number(self.with_number(gate, Add, 0.5)?, Mul, 0.5)?;
        if let Some(scaled) = self.unary(odd_part, UnaryOp::Erf) {
            return (self.with_number(scaled, Mul, FRAC_1_SQRT_2)? == x).then_some(Tile::Gelu);
        }
        let [linear, cubic] = GELU_TANH_TERMS;
        let argument = self.unary(odd_part, UnaryOp::Tanh)?;
        let [_, slope] = self.either_way(argument, Mul).find(|&[factor, _]| factor == x)?;
        let square = self.with_number(self.with_number(slope, Add, linear)?, Mul, cubic)?;
        (self.binary(square, Mul)? == [x, x]).then_some(Tile::GeluTanh)
    }

    /// `u8(round(x / scale) + zero)`
    fn quantize(self, result: Value) -> Option<Formula> {
        let &[shifted] = self.operands(result, &Op::Cast(DType::U8))? else { return None };
        let (rounded, zero) = match self.either_way(shifted, Add).find(|&[_, z]| self.is_byte(z)) {
            Some([rounded, zero]) => (rounded, Some(zero)),
            None => (shifted, None),
        };
        let quotient = self.unary(rounded, UnaryOp::Round)?;
        let by_reciprocal = |[operand, factor]: [Value; 2]| {
            let factor = self.number(factor)? as f32;
            let is_exact = factor.to_bits().trailing_zeros() >= f32::MANTISSA_DIGITS - 1
                && factor.recip().is_normal();
            is_exact.then(|| (operand, Scale::Exactly(factor.recip().into())))
        };
        let (operand, scale) = match self.binary(quotient, Div) {
            Some([operand, scale]) => (operand, self.scalar(scale).map(|_| Scale::Of(scale))?),
            None => self.either_way(quotient, Mul).find_map(by_reciprocal)?,
        };
        let parameters = Parameters::Quantize { scale, zero };
        Some(Formula { tile: Tile::QuantizeU8, operand, result, parameters })
    }

    /// Whether every element of a float value is the same `u8`.
    fn is_byte(self, value: Value) -> bool {
        if let Some(number) = self.number(value) {
            return number == f64::from(number as u8);
        }
        let cast = |value| self.operands(value, &Op::Cast(DType::F32)).map(|operands| operands[0]);
        let source = cast(self.viewed(value)).filter(|&source| self.scalar(source).is_some());
        source.is_some_and(|source| self.0.ty(source).dtype == DType::U8)
    }

    /// A layer norm or an RMS norm along the last axis that ends with `result`, with any scale and
    /// shift.
    pub fn norm(self, result: Value) -> Option<Formula> {
        let peel = |value: Value, op: BinaryOp| {
            let split = |[rest, term]: [Value; 2]| Some((rest, Some(self.per_column(term)?)));
            self.either_way(value, op).find_map(split).unwrap_or((value, None))
        };
        let (scaled, shift) = peel(result, Add);
        let (normalised, scale) = peel(scaled, Mul);
        let [centred, padded] = self.over_root(normalised)?;
        let with_epsilon =
            |[variance, epsilon]: [Value; 2]| Some((variance, self.number(epsilon)?));
        let (variance, epsilon) = self.either_way(padded, Add).find_map(with_epsilon)?;
        let is_centring =
            |&[x, mean]: &[Value; 2]| self.broadcast(mean).and_then(|it| self.mean(it)) == Some(x);
        let (tile, operand) = match self.binary(centred, Sub).filter(is_centring) {
            Some([x, _]) => (Tile::LayerNorm, x),
            None => (Tile::RmsNorm, centred),
        };
        let is_norm = self.0.ty(operand).dtype == DType::F32
            && self.binary(self.mean(variance)?, Mul)? == [centred, centred];
        let parameters = Parameters::Norm { scale, shift, epsilon: epsilon as f32 };
        is_norm.then_some(Formula { tile, operand, result, parameters })
    }

    /// A softmax along the last axis, or its logarithm, that ends with `result`.
    pub fn softmax(self, result: Value) -> Option<Formula> {
        let plain = |[exponentials, factor]: [Value; 2]| {
            let [one, total] = self.binary(self.broadcast(factor)?, Div)?;
            let is_total = self.along_rows(total, ReduceOp::Sum)? == exponentials;
            let shifted = self.unary(exponentials, UnaryOp::Exp)?;
            (is_total && self.number(one)? == 1.0).then_some((Tile::Softmax, shifted))
        };
        let logarithm = |[shifted, term]: [Value; 2]| {
            let total = self.unary(self.broadcast(term)?, UnaryOp::Log)?;
            let exponentials = self.along_rows(total, ReduceOp::Sum)?;
            (self.unary(exponentials, UnaryOp::Exp)? == shifted)
                .then_some((Tile::LogSoftmax, shifted))
        };
        let found = self.either_way(result, Mul).find_map(plain);
        let (tile, shifted) = found.or_else(|| logarithm(self.binary(result, Sub)?))?;
        let [operand, greatest] = self.binary(shifted, Sub)?;
        let is_softmax = self.along_rows(self.broadcast(greatest)?, ReduceOp::Max)? == operand
            && self.0.ty(operand).dtype == DType::F32;
        is_softmax.then_some(Formula { tile, operand, result, parameters: Parameters::None })
    }

    /// What `value` is a reduction of, along the last axis.
    fn along_rows(self, value: Value, op: ReduceOp) -> Option<Value> {
        let last = self.0.ty(value).rank().checked_sub(1)?;
        Some(self.operands(value, &Op::Reduce { op, axes: vec![last] })?[0])
    }

    /// `x` and `y` of `x / sqrt(y)`, which may be written as a product. `y` is broadcast.
    fn over_root(self, value: Value) -> Option<[Value; 2]> {
        if let Some([x, root]) = self.binary(value, Div) {
            return Some([x, self.unary(self.broadcast(root)?, UnaryOp::Sqrt)?]);
        }
        self.either_way(value, Mul).find_map(|[x, factor]| {
            let factor = self.broadcast(factor)?;
            if let Some([y, exponent]) = self.binary(factor, Pow) {
                return (self.number(exponent)? == -0.5).then_some([x, y]);
            }
            let [one, root] = self.binary(factor, Div)?;
            (self.number(one)? == 1.0).then_some([x, self.unary(root, UnaryOp::Sqrt)?])
        })
    }

    /// What `value` is the mean of, along the last axis.
    fn mean(self, value: Value) -> Option<Value> {
        // `simplify` may have made a multiplication of the division.
        let ([sum, count], is_divided) = match self.binary(value, Div) {
            Some(operands) => (operands, true),
            None => (self.binary(value, Mul)?, false),
        };
        let x = self.along_rows(sum, ReduceOp::Sum)?;
        let length = self.0.shape(x).last()?.as_size()? as f64;
        (self.number(count)? == if is_divided { length } else { f64::from(length.recip() as f32) })
            .then_some(x)
    }

    /// The input of which `value` has a copy in each row.
    pub fn per_column(self, value: Value) -> Option<Value> {
        let row = self.broadcast(value).unwrap_or(value);
        let length = *self.0.shape(value).last()?;
        let is_row = self.0.shape(row).last() == Some(&length) && self.0.ty(row).count() == length;
        self.input(row).filter(|_| is_row)
    }

    /// The input of which `value` has some adjacent columns, the first of those, and how many columns
    /// the input has. One of several merged products is such a value.
    pub fn some_columns(self, value: Value) -> Option<(Value, Dim, Dim)> {
        let slice = self.0.producer(value)?;
        let Op::Slice(spans) = &slice.op else { return None };
        let (columns, outer) = spans.split_last()?;
        let shape = self.0.shape(slice.operands[0]);
        let has_all_rows = outer.iter().zip(shape).all(|(&span, &size)| span == Span::new(0, size));
        let input =
            self.input(slice.operands[0]).filter(|_| has_all_rows && columns.step == Dim::ONE)?;
        Some((input, columns.start, shape[outer.len()]))
    }

    /// The input that `value` is, or is a reshape of.
    pub fn input(self, value: Value) -> Option<Value> {
        self.0.aliases(value).pop().filter(|&source| self.0.producer(source).is_none())
    }

    /// What `value` is a reshape of, or itself.
    pub fn unshaped(self, value: Value) -> Value {
        self.0.aliases(value).pop().unwrap_or(value)
    }

    /// The operands of a commutative op, in both orders.
    pub fn either_way(self, value: Value, op: BinaryOp) -> impl Iterator<Item = [Value; 2]> {
        self.binary(value, op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The other operand of a commutative op, one of whose operands is this `f32`.
    fn with_number(self, value: Value, op: BinaryOp, number: f64) -> Option<Value> {
        let number = Some(f64::from(number as f32));
        self.either_way(value, op).find(|&[_, other]| self.number(other) == number).map(|[x, _]| x)
    }

    pub fn number(self, value: Value) -> Option<f64> {
        Some(self.0.constant(self.scalar(value)?)?.get(0).to_f64())
    }

    /// The value with one element that `value` repeats.
    pub fn scalar(self, value: Value) -> Option<Value> {
        Some(self.viewed(value)).filter(|&source| self.0.ty(source).count().as_size() == Some(1))
    }

    /// What `value` is a view of, through any number of them.
    fn viewed(self, mut value: Value) -> Value {
        while let Some(node) = self.0.producer(value).filter(|it| it.op.class() == OpClass::View) {
            value = node.operands[0];
        }
        value
    }

    pub fn broadcast(self, value: Value) -> Option<Value> {
        let node = self.0.producer(value)?;
        matches!(node.op, Op::Broadcast(_)).then(|| node.operands[0])
    }

    fn unary(self, value: Value, op: UnaryOp) -> Option<Value> {
        Some(self.operands(value, &Op::Unary(op))?[0])
    }

    fn binary(self, value: Value, op: BinaryOp) -> Option<[Value; 2]> {
        self.operands(value, &Op::Binary(op))?.try_into().ok()
    }

    fn operands(self, value: Value, op: &Op) -> Option<&'a [Value]> {
        self.0.producer(value).filter(|node| node.op == *op).map(|node| &node.operands[..])
    }
}
