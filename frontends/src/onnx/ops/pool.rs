//! Pooling.

use super::conv::windows;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("MaxPool", 1, max_pool)];

fn max_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    if n.flag("ceil_mode", false)? {
        return Err(n.error("ceil_mode is not supported"));
    }
    let taps: Vec<usize> = n.required("kernel_shape")?;
    let taps: Vec<Dim> = taps.into_iter().map(Dim::from).collect();
    let fill = b.scalar_like(x, ReduceOp::Max.identity(b.dtype(x)));
    let patches = b.windows(x, 2, &taps, &windows(n, taps.len())?, fill)?;
    let tap_axes: Vec<usize> = (b.rank(x)..b.rank(patches)).collect();
    let greatest = b.reduce(ReduceOp::Max, patches, &tap_axes)?;
    b.squeeze(greatest, &tap_axes)
}
