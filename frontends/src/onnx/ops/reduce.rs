//! Reductions.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("ReduceMean", 1, mean)];

fn mean(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = wrap_axes(&n.constants(b, "axes", 1)?.unwrap_or_default(), b.rank(x))?;
    if axes.is_empty() && !n.flag("noop_with_empty_axes", false)? {
        axes.extend(0..b.rank(x));
    }
    let mean = b.mean(x, &axes)?;
    if n.flag("keepdims", true)? { Ok(mean) } else { b.squeeze(mean, &axes) }
}
