//! Tensors that are made from attributes and sizes.

use pdc_ir::formula::of;
use pdc_ops::tensor::{
    columns_and_diagonal, positions, range, read_list, read_size, sizes, to_scalar,
};

use super::prelude::*;
use crate::items::Item;
use crate::onnx::attribute::Sparse;
use crate::onnx::table::items;
use crate::onnx::tensor::Stored;

pub const OPERATORS: &[Operator] = &[
    items("Constant", 1, |b, n| Ok(vec![constant(b, n)?])).with_note("no strings"),
    one("ConstantOfShape", 9, constant_of_shape),
    one("Range", 11, arithmetic_range).ignoring("stash_type"),
    one("EyeLike", 9, eye_like),
    one("OneHot", 9, one_hot),
];

fn constant(b: &mut Builder, n: &Node) -> Result<Item> {
    if let Some(Sparse(tensor)) = n.get("sparse_value")? {
        return Ok(b.constant(tensor).into());
    }
    if let Some(stored) = n.get::<Stored>("value")? {
        return stored.build(b);
    }
    let forms = ["value_float", "value_floats", "value_int", "value_ints"];
    let form = forms.into_iter().find(|form| n.has(form)).unwrap_or("value");
    let missing = || n.error("the constant has no value that is a number");
    n.operand(b, form, 0)?.map(Item::from).ok_or_else(missing)
}

fn constant_of_shape(b: &mut Builder, n: &Node) -> Result<Value> {
    let shape = read_list(b, n.input(0)?, 0)?;
    let value: Tensor = n.get("value")?.unwrap_or_else(|| Tensor::scalar(DType::F32, 0));
    let value =
        b.constant(value.reshape(&[]).map_err(|_| n.error("the value is not one element"))?);
    b.broadcast(value, &shape)
}

fn arithmetic_range(b: &mut Builder, n: &Node) -> Result<Value> {
    let [start, limit, step] = n.inputs()?.map(|input| to_scalar(b, input));
    range(b, [start?, limit?, step?])
}

fn eye_like(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = sizes(b, x, "the input")?;
    let offset = b.scalar(DType::I64, n.int("k", 0)?);
    let [column, diagonal] = columns_and_diagonal(b, shape, of(offset))?;
    of(column).equal(diagonal).cast(n.get("dtype")?.unwrap_or(b.dtype(x))).build(b)
}

fn one_hot(b: &mut Builder, n: &Node) -> Result<Value> {
    let [indices, depth, values] = n.inputs()?;
    let rank = b.rank(indices) + 1;
    let axis = n.axis("axis", -1, rank)?;
    let depth = b.cast(depth, DType::I64)?;
    let depth = read_size(b, depth)?;
    let values = b.conform(values, &[2.into()], "the values must be a pair")?;
    let [off, on] = [0, 1].map(|at| b.slice(values, 0, Span::new(at, 1)));

    let indices = b.cast(indices, DType::I64)?;
    let indices = b.unsqueeze(indices, axis)?;
    let class = positions(b, rank, axis, depth)?;
    let mut is_hot = of(indices).equal(class);
    if n.opset >= 11 {
        is_hot = is_hot | of(indices).equal(of(class) - depth);
    }
    is_hot.select(on?, off?).build(b)
}
