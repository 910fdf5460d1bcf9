//! Tensors that are made from attributes and sizes.

use super::prelude::*;
use crate::onnx::attribute::Sparse;

pub const OPERATORS: &[Operator] = &[one("Constant", 1, constant)];

fn constant(b: &mut Builder, n: &Node) -> Result<Value> {
    if let Some(Sparse(tensor)) = n.get("sparse_value")? {
        return Ok(b.constant(tensor));
    }
    let forms = ["value", "value_float", "value_floats", "value_int", "value_ints"];
    let form = forms.into_iter().find(|form| n.has(form)).unwrap_or("value");
    n.operand(b, form, 0)?.ok_or_else(|| n.error("the constant has no value that is a number"))
}
