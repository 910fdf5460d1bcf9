//! Functions of single elements.

use pdc_ir::formula::{Formula, of};
use pdc_ops::math::{self, in_floats};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Abs", 1, |b, n| unary(b, n, UnaryOp::Abs)),
    one("Neg", 1, |b, n| unary(b, n, UnaryOp::Neg)),
    one("Not", 1, |b, n| unary(b, n, UnaryOp::Not)),
    one("BitwiseNot", 18, |b, n| unary(b, n, UnaryOp::Not)),
    one("Floor", 1, |b, n| unary(b, n, UnaryOp::Floor)),
    one("Ceil", 1, |b, n| unary(b, n, UnaryOp::Ceil)),
    one("Round", 11, |b, n| unary(b, n, UnaryOp::Round)),
    one("Sqrt", 1, |b, n| unary(b, n, UnaryOp::Sqrt)),
    one("Exp", 1, |b, n| unary(b, n, UnaryOp::Exp)),
    one("Expm1", 29, |b, n| unary(b, n, UnaryOp::Expm1)),
    one("Log", 1, |b, n| unary(b, n, UnaryOp::Log)),
    one("Log1p", 29, |b, n| unary(b, n, UnaryOp::Log1p)),
    one("Sin", 7, |b, n| unary(b, n, UnaryOp::Sin)),
    one("Cos", 7, |b, n| unary(b, n, UnaryOp::Cos)),
    one("Atan", 7, |b, n| unary(b, n, UnaryOp::Atan)),
    one("Erf", 9, |b, n| real(b, n, math::erf)),
    one("Tan", 7, |b, n| real(b, n, math::tan)),
    one("Asin", 7, |b, n| real(b, n, math::asin)),
    one("Acos", 7, |b, n| real(b, n, math::acos)),
    one("Sinh", 9, |b, n| real(b, n, math::sinh)),
    one("Cosh", 9, |b, n| real(b, n, math::cosh)),
    one("Asinh", 9, |b, n| real(b, n, math::asinh)),
    one("Acosh", 9, |b, n| real(b, n, math::acosh)),
    one("Atanh", 9, |b, n| real(b, n, math::atanh)),
    one("Reciprocal", 1, |b, n| (1.0 / of(n.input(0)?)).build(b)),
    one("Sign", 9, |b, n| math::sign(b, n.input(0)?)),
    one("Relu", 1, |b, n| b.relu(n.input(0)?)),
    one("IsNaN", 9, |b, n| math::is_nan(n.input(0)?).build(b)),
    one("IsInf", 10, is_inf),
    one("Add", 1, |b, n| binary(b, n, BinaryOp::Add)),
    one("Sub", 1, |b, n| binary(b, n, BinaryOp::Sub)),
    one("Mul", 1, |b, n| binary(b, n, BinaryOp::Mul)),
    one("Div", 1, |b, n| binary(b, n, BinaryOp::Div)),
    one("And", 1, |b, n| binary(b, n, BinaryOp::And)),
    one("Or", 1, |b, n| binary(b, n, BinaryOp::Or)),
    one("Xor", 1, |b, n| binary(b, n, BinaryOp::Xor)),
    one("BitwiseAnd", 18, |b, n| binary(b, n, BinaryOp::And)),
    one("BitwiseOr", 18, |b, n| binary(b, n, BinaryOp::Or)),
    one("BitwiseXor", 18, |b, n| binary(b, n, BinaryOp::Xor)),
    one("BitShift", 11, bit_shift),
    one("Pow", 1, |b, n| pair(b, n).and_then(|[x, y]| math::power(b, x, y))),
    one("Mod", 10, modulo),
    one("Equal", 1, |b, n| compare(b, n, Formula::equal)),
    one("Less", 1, |b, n| compare(b, n, Formula::less)),
    one("LessOrEqual", 12, |b, n| compare(b, n, Formula::at_most)),
    one("Greater", 1, |b, n| compare(b, n, Formula::greater)),
    one("GreaterOrEqual", 12, |b, n| compare(b, n, Formula::at_least)),
    one("Where", 9, |b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?)),
    one("Min", 1, |b, n| fold(b, &n.all_inputs()?, BinaryOp::Min)),
    one("Max", 1, |b, n| fold(b, &n.all_inputs()?, BinaryOp::Max)),
    one("Sum", 1, |b, n| fold(b, &n.all_inputs()?, BinaryOp::Add)),
    one("Mean", 1, mean),
];

fn unary(b: &mut Builder, n: &Node, op: UnaryOp) -> Result<Value> {
    b.unary(op, n.input(0)?)
}

fn real(b: &mut Builder, n: &Node, function: fn(Value) -> Formula) -> Result<Value> {
    in_floats(b, n.input(0)?, |b, x| function(x).build(b))
}

/// The two inputs. Before opset 7, `axis` says where the second's axes start among the first's.
fn pair(b: &mut Builder, n: &Node) -> Result<[Value; 2]> {
    let [x, y] = n.inputs()?;
    if n.opset >= 7 {
        return Ok([x, y]);
    }
    let (true, Some(axis)) = (n.flag("broadcast", false)?, n.get("axis")?) else {
        return Ok([x, y]);
    };
    let mut shape = b.shape(y).to_vec();
    let axes_left = b.rank(x) - wrap_axis(axis, b.rank(x))?;
    shape.resize(shape.len().max(axes_left), Dim::ONE);
    Ok([x, b.reshape(y, &shape)?])
}

fn binary(b: &mut Builder, n: &Node, op: BinaryOp) -> Result<Value> {
    let [x, mut y] = pair(b, n)?;
    if op == BinaryOp::Div {
        y = divisor(b, y)?;
    }
    b.binary(op, x, y)
}

/// A divisor that is made of sizes is checked here, so that the quotient can stay a formula.
fn divisor(b: &mut Builder, y: Value) -> Result<Value> {
    let are_sizes = |dims: &Vec<Dim>| dims.iter().all(|dim| dim.range().0 >= 0);
    let sizes = b.known_dims(y).filter(are_sizes).filter(|_| b.known_tensor(y).is_none());
    let Some(sizes) = sizes else { return Ok(y) };
    for size in sizes {
        b.require(Condition::at_most(1, size), "an integer is divided by zero")?;
    }
    of(y).max(1.0).build(b)
}

fn compare(b: &mut Builder, n: &Node, test: fn(Formula, Value) -> Formula) -> Result<Value> {
    let [x, y] = pair(b, n)?;
    test(of(x), y).build(b)
}

fn bit_shift(b: &mut Builder, n: &Node) -> Result<Value> {
    n.required::<&str>("direction")?;
    let directions = [("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)];
    binary(b, n, n.choice("direction", &directions)?)
}

fn modulo(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let y = divisor(b, n.input(1)?)?;
    if n.flag("fmod", false)? { b.binary(BinaryOp::Rem, x, y) } else { math::floor_mod(b, x, y) }
}

fn fold(b: &mut Builder, values: &[Value], op: BinaryOp) -> Result<Value> {
    values[1..].iter().try_fold(values[0], |all, &next| b.binary(op, all, next))
}

fn mean(b: &mut Builder, n: &Node) -> Result<Value> {
    let values = n.all_inputs()?;
    in_floats(b, values[0], |b, first| {
        let others = values[1..].iter().map(|&value| b.cast(value, b.dtype(first)));
        let wide: Vec<Value> = [Ok(first)].into_iter().chain(others).collect::<Result<_>>()?;
        (of(fold(b, &wide, BinaryOp::Add)?) / values.len() as f64).build(b)
    })
}

fn is_inf(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let found = match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => of(x).abs().equal(f64::INFINITY),
        (true, false) => of(x).equal(f64::NEG_INFINITY),
        (false, true) => of(x).equal(f64::INFINITY),
        (false, false) => return b.full(&b.ty(x).with_dtype(DType::Bool), false),
    };
    found.build(b)
}
