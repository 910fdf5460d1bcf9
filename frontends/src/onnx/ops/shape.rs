//! Reading and changing shapes.

use pdc_ops::tensor::axes::{self, Axes};
use pdc_ops::tensor::{
    self, BlockOrder, depth_to_space, read_list, reshape_like_numpy, space_to_depth, to_list,
    to_matrix,
};

use super::prelude::*;
use crate::items::{Item, squeeze_ones};
use crate::onnx::table::items;

pub const OPERATORS: &[Operator] = &[
    items("Identity", 1, |_, n| Ok(vec![n.item(0)?.clone()])),
    one("Shape", 1, shape),
    one("Size", 1, |b, n| b.dim(DType::I64, b.ty(n.input(0)?).count())),
    one("Reshape", 1, reshape),
    one("Flatten", 1, flatten),
    items("Squeeze", 1, |b, n| Ok(vec![squeeze(b, n)?])),
    one("Unsqueeze", 1, unsqueeze),
    one("Transpose", 1, transpose),
    one("Expand", 8, expand),
    one("Tile", 6, tile),
    one("DepthToSpace", 1, |b, n| move_blocks(b, n, depth_to_space)),
    one("SpaceToDepth", 1, |b, n| move_blocks(b, n, space_to_depth)),
];

fn shape(b: &mut Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.input(0)?).to_vec();
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let start = clamp(n.int("start", 0)?);
    let end = clamp(n.int("end", rank)?);
    b.dims(&shape[start..end.max(start)])
}

fn reshape(b: &mut Builder, n: &Node) -> Result<Value> {
    let target = n.needed(b, "shape", 1)?;
    reshape_like_numpy(b, n.input(0)?, target, !n.flag("allowzero", false)?)
}

fn flatten(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.int("axis", 1)?;
    let rank = b.rank(x);
    let axis = if axis == rank as i64 { rank } else { wrap_axis(axis, rank)? };
    to_matrix(b, x, axis)
}

fn squeeze(b: &mut Builder, n: &Node) -> Result<Item> {
    let x = n.input(0)?;
    // An empty attribute counts as none, as it does in the runtimes that exporters test with.
    let listed = n.operand(b, "axes", 1)?;
    if let Some(list) = listed.filter(|&list| !n.has("axes") || b.ty(list).count() != Dim::ZERO) {
        let axes = Axes::listed(b, list, b.rank(x))?;
        return axes::squeeze(b, x, &axes).map(Item::from);
    }
    squeeze_ones(b, x)
}

fn unsqueeze(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let list = n.needed(b, "axes", 1)?;
    let (list, count) = to_list(b, list)?;
    let axes = Axes::listed(b, list, b.rank(x) + count)?;
    axes::unsqueeze(b, x, &axes)
}

fn transpose(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let permutation: Vec<usize> = n.get("perm")?.unwrap_or_else(|| (0..b.rank(x)).rev().collect());
    b.transpose(x, &permutation)
}

fn expand(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, target] = n.inputs()?;
    let target = read_list(b, target, 0)?;
    let own = b.shape(x).to_vec();
    let shape = b.joint_shape(&own, &target)?;
    // Broadcasting `x` checks its side alone.
    for (&asked, &size) in target.iter().rev().zip(shape.iter().rev()) {
        if asked != size && asked != Dim::ONE {
            let message = format!("cannot expand {} by {target:?}", b.ty(x));
            b.require(Condition::equal((asked - 1) * (asked - size), 0), message)?;
        }
    }
    b.broadcast(x, &shape)
}

fn tile(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, repeats] = n.inputs()?;
    let repeats = read_list(b, repeats, 0)?;
    if repeats.len() != b.rank(x) {
        return Err(n.error(format!("{} repeats do not fit {}", repeats.len(), b.ty(x))));
    }
    tensor::tile(b, x, &repeats)
}

fn move_blocks(
    b: &mut Builder,
    n: &Node,
    apply: fn(&mut Builder, Value, Dim, BlockOrder) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    let side: usize = n.required("blocksize")?;
    if side == 0 {
        return Err(n.error("the block size is 0"));
    }
    let orders = [("DCR", BlockOrder::PixelMajor), ("CRD", BlockOrder::ChannelMajor)];
    apply(b, x, side.into(), n.choice("mode", &orders)?)
}
