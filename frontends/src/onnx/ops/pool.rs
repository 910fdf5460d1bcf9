//! Pooling.

use pdc_ops::spatial::pool::{Pool, lp_norm, spatial_axes, unpool};
use pdc_ops::spatial::sliding::Padding;
use pdc_ops::tensor::{image_sizes, shaped};

use super::conv::sliding;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    many("MaxPool", 1, max_pool).ignoring("storage_order"),
    one("AveragePool", 1, |b, n| pool(b, n)?.mean(b, n.flag("count_include_pad", false)?)),
    one("LpPool", 1, |b, n| pool(b, n)?.norm(b, order(n)?)),
    one("GlobalMaxPool", 1, |b, n| global(b, n, |b, x, axes| b.reduce(ReduceOp::Max, x, axes))),
    one("GlobalAveragePool", 1, |b, n| global(b, n, Builder::mean)),
    one("GlobalLpPool", 1, global_lp_pool),
    one("MaxUnpool", 9, max_unpool)
        .with_note("from opset 22, `output_shape` must be the shape that the attributes imply"),
];

fn taps(n: &Node) -> Result<Vec<Dim>> {
    let taps: Vec<usize> = n.required("kernel_shape")?;
    if taps.is_empty() {
        return Err(n.error("attribute \"kernel_shape\" is empty"));
    }
    Ok(taps.into_iter().map(Dim::from).collect())
}

fn pool(b: &Builder, n: &Node) -> Result<Pool> {
    pool_of(b, n, n.input(0)?)
}

/// The windows of `x` that the node's attributes describe.
pub fn pool_of(b: &Builder, n: &Node, x: Value) -> Result<Pool> {
    let taps = taps(n)?;
    Pool::new(b, x, &taps, &sliding(n, taps.len())?, n.flag("ceil_mode", false)?)
}

/// The order of a norm, which only the first opset gives as a float.
fn order(n: &Node) -> Result<f64> {
    if n.opset == 1 { n.float("p", 2.0) } else { Ok(n.int("p", 2)? as f64) }
}

fn max_pool(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let pool = pool(b, n)?;
    let mut outputs = vec![pool.max(b)?];
    if n.wants(1) {
        outputs.push(pool.argmax(b, n.flag("storage_order", false)?)?);
    }
    Ok(outputs)
}

fn global(
    b: &mut Builder,
    n: &Node,
    combine: impl FnOnce(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    combine(b, x, &spatial_axes(b, x)?)
}

fn global_lp_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    global(b, n, |b, x, axes| {
        lp_norm(b, x, order(n)?, |b, powers| b.reduce(ReduceOp::Sum, powers, axes))
    })
}

fn max_unpool(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    let (batch, channels, lengths) = image_sizes(b, x)?;
    let taps = taps(n)?;
    if taps.len() != lengths.len() {
        return Err(n.error(format!("a window of {taps:?} does not fit {}", b.ty(x))));
    }
    let mut implied = vec![batch, channels];
    for ((sliding, taps), length) in sliding(n, taps.len())?.into_iter().zip(taps).zip(lengths) {
        let Padding::Explicit(low, high) = sliding.padding else {
            return Err(n.error("the padding must be explicit"));
        };
        implied.push((length - 1) * sliding.stride + taps - low - high);
    }
    let Some(shape) = n.optional(2)? else { return unpool(b, x, indices, &implied) };
    let shape = shaped(b, shape, &[implied.len().into()], "the output shape")?;
    let shape = b.read_sizes(shape)?;
    if n.opset >= 22 {
        // The text of this version has indices count in `output_shape`, and its published test
        // has them count in the implied shape. Where the two differ, either answer may be wrong.
        let message = "releases of ONNX disagree on what the indices mean when the output shape \
                       is not the one that the attributes imply: export with an opset below 22";
        for (&size, implied) in shape.iter().zip(implied) {
            b.require_equal(size, implied, message)?;
        }
    }
    unpool(b, x, indices, &shape)
}
