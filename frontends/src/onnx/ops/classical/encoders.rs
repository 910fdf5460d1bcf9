//! The operators that look numbers up.

use pdc_ir::Scalar;
use pdc_ops::classical::{look_up, preprocessing};

use super::attributes::refuse_strings;
use crate::onnx::ops::prelude::*;

pub fn label(b: &mut Builder, n: &Node) -> Result<Value> {
    refuse_strings(n, "classes_strings")?;
    let keys = list(n, "keys")?;
    let values = list(n, "values")?;
    let default: Scalar = match n.get::<Tensor>("default_tensor")? {
        Some(default) if default.count() == 1 => default.get(0),
        Some(_) => return Err(n.error("attribute \"default_tensor\" must have one element")),
        None if values.dtype().is_float() => n.float("default_float", -0.0)?.into(),
        None => n.int("default_int64", -1)?.into(),
    };
    look_up(b, n.input(0)?, &keys, &values, default)
}

/// The keys or the values, from whichever of their attributes is there.
fn list(n: &Node, side: &str) -> Result<Tensor> {
    refuse_strings(n, &format!("{side}_strings"))?;
    if let Some(integers) = n.get::<Vec<i64>>(&format!("{side}_int64s"))? {
        return Ok(Tensor::vector(&integers));
    }
    if let Some(floats) = n.get::<Vec<f64>>(&format!("{side}_floats"))? {
        return Ok(Tensor::vector(&floats).cast(DType::F32));
    }
    n.required(&format!("{side}_tensor"))
}

pub fn one_hot(b: &mut Builder, n: &Node) -> Result<Value> {
    refuse_strings(n, "cats_strings")?;
    let categories: Vec<i64> = n.required("cats_int64s")?;
    preprocessing::one_hot(b, n.input(0)?, &categories, n.flag("zeros", true)?)
}
