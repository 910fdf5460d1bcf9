//! Reading and changing shapes.

use super::prelude::*;
use crate::lowering::reshape_like_numpy;

pub const OPERATORS: &[Operator] = &[
    one("Shape", 1, shape),
    one("Reshape", 1, reshape),
    one("Unsqueeze", 1, unsqueeze),
    one("Transpose", 1, transpose),
    one("Concat", 1, concat),
];

fn shape(b: &mut Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.input(0)?).to_vec();
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (clamp(n.int("start", 0)?), clamp(n.int("end", rank)?));
    b.dims(&shape[start..end.max(start)])
}

fn reshape(b: &mut Builder, n: &Node) -> Result<Value> {
    let target = n.operand(b, "shape", 1)?.ok_or_else(|| n.error("the shape is missing"))?;
    reshape_like_numpy(b, n.input(0)?, target, !n.flag("allowzero", false)?)
}

fn unsqueeze(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes = n.constants(b, "axes", 1)?.ok_or_else(|| n.error("the axes are missing"))?;
    let mut axes = wrap_axes(&axes, b.rank(x) + axes.len())?;
    axes.sort_unstable();
    let mut shape = b.shape(x).to_vec();
    axes.into_iter().for_each(|axis| shape.insert(axis, Dim::ONE));
    b.reshape(x, &shape)
}

fn transpose(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let permutation: Vec<usize> = n.get("perm")?.unwrap_or_else(|| (0..b.rank(x)).rev().collect());
    b.transpose(x, &permutation)
}

fn concat(b: &mut Builder, n: &Node) -> Result<Value> {
    let parts = n.all_inputs()?;
    let axis = if n.opset < 4 { n.int("axis", 1)? } else { n.required("axis")? };
    b.concat(&parts, wrap_axis(axis, b.rank(parts[0]))?)
}
