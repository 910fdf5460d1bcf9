//! Convolutions.

use pdc_ops::math::widen;
use pdc_ops::nn::activation::Activation;
use pdc_ops::spatial::conv::{self, Spreading};
use pdc_ops::spatial::sliding::{Padding, Sliding};
use pdc_ops::tensor::{image_sizes, shaped, sizes};
use pdc_ops::vision::warp::{self, Deformation};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Conv", 1, |b, n| convolve(b, n, n.inputs()?, n.optional(2)?)),
    one("ConvTranspose", 1, conv_transpose),
    one("DeformConv", 19, deform_conv),
    one("Col2Im", 18, col2im),
    many("CausalConvWithState", 27, causal_conv),
];

/// An integer attribute that must be at least 1.
pub fn positive(n: &Node, name: &str, default: Option<usize>) -> Result<usize> {
    let value = match default {
        Some(default) => n.get(name)?.unwrap_or(default),
        None => n.required(name)?,
    };
    if value == 0 {
        Err(n.error(format!("attribute {name:?} must be positive")))
    } else {
        Ok(value)
    }
}

/// An attribute with `count` integers, each of which is by default `least`.
fn per_axis(n: &Node, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    let given = n.get::<Vec<usize>>(name)?.filter(|values| !values.is_empty());
    let values = given.unwrap_or_else(|| vec![least; count]);
    if values.len() != count || values.iter().any(|&value| value < least) {
        let needed = format!("{count} integers of at least {least}");
        return Err(n.error(format!("attribute {name:?} is {values:?}, not {needed}")));
    }
    Ok(values)
}

/// How a window moves along each of so many axes.
pub fn sliding(n: &Node, axes: usize) -> Result<Vec<Sliding>> {
    let modes = [
        ("NOTSET", None),
        ("", None),
        ("VALID", Some(Padding::Explicit(Dim::ZERO, Dim::ZERO))),
        ("SAME_UPPER", Some(Padding::SameUpper)),
        ("SAME_LOWER", Some(Padding::SameLower)),
    ];
    let automatic = n.choice("auto_pad", &modes)?;
    let strides = per_axis(n, "strides", axes, 1)?;
    let dilations = per_axis(n, "dilations", axes, 1)?;
    let pads = per_axis(n, "pads", 2 * axes, 0)?;
    let sliding = |axis: usize| Sliding {
        stride: strides[axis],
        dilation: dilations[axis],
        padding: automatic
            .unwrap_or(Padding::Explicit(pads[axis].into(), pads[axes + axis].into())),
    };
    Ok((0..axes).map(sliding).collect())
}

/// The filter, whose taps must be those of `kernel_shape`, with its movement and its groups.
fn geometry(b: &mut Builder, n: &Node, filter: Value) -> Result<(Value, Vec<Sliding>, usize)> {
    let (first, second, mut taps) = image_sizes(b, filter)?;
    if let Some(stated) = n.get::<Vec<usize>>("kernel_shape")?.filter(|taps| !taps.is_empty()) {
        taps = stated.into_iter().map(Dim::from).collect();
    }
    let filter = shaped(b, filter, &[&[first, second], &taps[..]].concat(), "the filter")?;
    Ok((filter, sliding(n, taps.len())?, positive(n, "group", Some(1))?))
}

/// The convolution that the node's attributes describe.
pub fn convolve(
    b: &mut Builder,
    n: &Node,
    [x, filter]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let (filter, sliding, groups) = geometry(b, n, filter)?;
    conv::conv(b, x, filter, bias, &sliding, groups)
}

fn conv_transpose(b: &mut Builder, n: &Node) -> Result<Value> {
    let (filter, sliding, groups) = geometry(b, n, n.input(1)?)?;
    let extra = per_axis(n, "output_padding", sliding.len(), 0)?;
    // Some exporters put the batch and the channels before the spatial sizes.
    let shape: Vec<usize> = n.get("output_shape")?.unwrap_or_default();
    let sizes = match shape.len().checked_sub(sliding.len()) {
        Some(leading @ (0 | 2)) => &shape[leading..],
        _ if shape.is_empty() => &[],
        _ => return Err(n.error(format!("the output shape {shape:?} does not fit the filter"))),
    };
    let spreading = |axis: usize| Spreading {
        sliding: sliding[axis],
        extra: extra[axis].into(),
        size: sizes.get(axis).map(|&size| size.into()),
    };
    let axes: Vec<Spreading> = (0..sliding.len()).map(spreading).collect();
    conv::conv_transpose(b, n.input(0)?, filter, n.optional(2)?, &axes, groups)
}

fn deform_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, filter, offsets] = n.inputs()?;
    let (filter, sliding, groups) = geometry(b, n, filter)?;
    let deformation = Deformation {
        offsets,
        mask: n.optional(4)?,
        groups: positive(n, "offset_group", Some(1))?,
    };
    warp::deform_conv(b, [x, filter], n.optional(3)?, &sliding, groups, deformation)
}

fn col2im(b: &mut Builder, n: &Node) -> Result<Value> {
    let [columns, image, block] = n.inputs()?;
    let image = b.read_sizes(image)?;
    let taps = b.read_sizes(block)?;
    conv::fold_columns(b, columns, &image, &taps, &sliding(n, taps.len())?)
}

fn causal_conv(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let [x, filter] = n.inputs()?;
    let [batch, channels, length] = sizes(b, x, "the input")?;
    let [_, _, taps] = sizes(b, filter, "the filter")?;
    let filter = shaped(b, filter, &[channels, Dim::ONE, taps], "the filter")?;
    let dilation = positive(n, "dilation", Some(1))?;
    let history = (taps - 1) * dilation;
    let extended = match n.optional(3)? {
        Some(past) => {
            let past = shaped(b, past, &[batch, channels, history], "the past state")?;
            b.concat(&[past, x], 2)?
        }
        None => b.pad_axis(x, 2, history, Dim::ZERO)?,
    };
    let state = b.slice(extended, 2, Span::new(length, history))?;

    let extended = widen(b, extended)?;
    let filter = widen(b, filter)?;
    let bias = n.optional(2)?.map(|bias| widen(b, bias)).transpose()?;
    let mut y = conv::depthwise_1d(b, extended, filter, bias, dilation)?;
    if n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = Activation::Swish { alpha: 1.0 }.apply(b, y)?;
    }
    Ok(vec![b.cast(y, b.dtype(x))?, state])
}
