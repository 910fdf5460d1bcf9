//! Functions of single elements.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Add", 1, |b, n| binary(b, n, BinaryOp::Add)),
    one("Sub", 1, |b, n| binary(b, n, BinaryOp::Sub)),
    one("Mul", 1, |b, n| binary(b, n, BinaryOp::Mul)),
    one("Div", 1, |b, n| binary(b, n, BinaryOp::Div)),
    one("Pow", 1, |b, n| binary(b, n, BinaryOp::Pow)),
    one("Sqrt", 1, |b, n| b.unary(UnaryOp::Sqrt, n.input(0)?)),
    one("Erf", 9, |b, n| b.unary(UnaryOp::Erf, n.input(0)?)),
    one("Relu", 1, |b, n| b.relu(n.input(0)?)),
    one("Cast", 6, |b, n| b.cast(n.input(0)?, n.required("to")?)),
];

fn binary(b: &mut Builder, n: &Node, op: BinaryOp) -> Result<Value> {
    let [x, y] = n.inputs()?;
    b.binary(op, x, y)
}
