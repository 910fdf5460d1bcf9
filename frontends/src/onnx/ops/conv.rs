//! Convolutions.

use pdc_ir::{Conv, Window};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("Conv", 1, conv)];

/// How a window moves along each of so many axes.
pub fn windows(n: &Node, axes: usize) -> Result<Vec<Window>> {
    n.choice("auto_pad", &[("NOTSET", ())])?;
    let strides: Vec<usize> = n.get("strides")?.unwrap_or_else(|| vec![1; axes]);
    let dilations: Vec<usize> = n.get("dilations")?.unwrap_or_else(|| vec![1; axes]);
    let pads: Vec<usize> = n.get("pads")?.unwrap_or_else(|| vec![0; 2 * axes]);
    if (strides.len(), dilations.len(), pads.len()) != (axes, axes, 2 * axes) {
        return Err(n.error(format!("the strides, dilations or pads do not fit {axes} axes")));
    }
    let window = |axis: usize| Window {
        stride: strides[axis],
        dilation: dilations[axis],
        low: pads[axis].into(),
        high: pads[axes + axis].into(),
    };
    Ok((0..axes).map(window).collect())
}

fn conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, filter] = n.inputs()?;
    let axes = b.rank(x).saturating_sub(2);
    let conv = Conv { windows: windows(n, axes)?, groups: n.get("group")?.unwrap_or(1) };
    let y = b.conv(x, filter, conv)?;
    let Some(bias) = n.optional(2)? else { return Ok(y) };
    let bias = b.reshape(bias, &[vec![b.shape(y)[1]], vec![Dim::ONE; axes]].concat())?;
    b.add(y, bias)
}
