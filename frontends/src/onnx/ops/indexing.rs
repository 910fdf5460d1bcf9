//! Picking and placing elements by index.

use super::prelude::*;
use crate::lowering::slice_like_python;

pub const OPERATORS: &[Operator] = &[one("Gather", 1, gather), one("Slice", 1, slice)];

fn gather(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    b.gather(x, n.axis("axis", 0, b.rank(x))?, indices)
}

fn slice(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let starts = n.dims(b, "starts", 1)?.ok_or_else(|| n.error("the starts are missing"))?;
    let ends = n.dims(b, "ends", 2)?.ok_or_else(|| n.error("the ends are missing"))?;
    let axes = n.constants(b, "axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.dims(b, "steps", 4)?.unwrap_or_else(|| vec![Dim::ONE; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] {
        return Err(n.error("the starts, ends, axes and steps differ in length"));
    }
    for (at, axis) in wrap_axes(&axes, b.rank(x))?.into_iter().enumerate() {
        x = slice_like_python(b, x, axis, [starts[at], ends[at], steps[at]])?;
    }
    Ok(x)
}
