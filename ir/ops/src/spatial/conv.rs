//! Convolutions of `x[n, channels, spatial...]`: plain, transposed, and their relatives.

use pdc_ir::{Builder, Conv, DType, Dim, Op, ReduceOp, Result, Span, Spread, Type, Value};

use super::sliding::{Padding, Sliding, windows_over};
use crate::tensor::{add_bias, collapse, image_sizes, serial_numbers, shaped};

/// Convolves with `filter[outputs, channels / groups, taps...]`.
pub fn conv(
    b: &mut Builder,
    x: Value,
    filter: Value,
    bias: Option<Value>,
    sliding: &[Sliding],
    groups: usize,
) -> Result<Value> {
    let (_, _, taps) = image_sizes(b, filter)?;
    let windows = windows_over(b, x, &taps, sliding)?;
    let y = b.conv(x, filter, Conv { windows, groups })?;
    add_bias(b, y, bias, 1)
}

/// Convolves each channel of `x[n, channels, length]` with its own `filter[channels, 1, taps]`,
/// with no padding. Unlike the groups of [`conv`], the channels need not be constant.
pub fn depthwise_1d(
    b: &mut Builder,
    x: Value,
    filter: Value,
    bias: Option<Value>,
    dilation: usize,
) -> Result<Value> {
    let taps = b.size(filter, 2)?;
    let windows = b.apply(Op::Unfold { axis: 2, taps, stride: 1, dilation }, &[x])?;
    let products = b.mul(windows, filter)?;
    let y = collapse(b, ReduceOp::Sum, products, &[3])?;
    add_bias(b, y, bias, 1)
}

/// One spatial axis of a transposed convolution.
#[derive(Clone, Copy)]
pub struct Spreading {
    /// That of the convolution which is transposed, so its padding is cut from the result.
    pub sliding: Sliding,
    /// Positions added after the last that a tap reaches.
    pub extra: Dim,
    /// The size of the result, which overrides explicit padding.
    pub size: Option<Dim>,
}

impl Spreading {
    /// The part of the uncut result that is kept. It may reach past either end.
    fn kept(self, length: Dim, taps: Dim) -> Span {
        let sliding = self.sliding;
        let whole = (length - 1) * sliding.stride + sliding.reach(taps) + self.extra;
        let size = match (self.size, sliding.padding) {
            (Some(size), _) => size,
            (None, Padding::Explicit(low, high)) => return Span::new(low, whole - low - high),
            (None, _) => length * sliding.stride,
        };
        Span::new(sliding.share_before((whole - size).max(0)), size)
    }
}

/// The transpose of a convolution, with `filter[channels, outputs / groups, taps...]`.
pub fn conv_transpose(
    b: &mut Builder,
    x: Value,
    filter: Value,
    bias: Option<Value>,
    axes: &[Spreading],
    groups: usize,
) -> Result<Value> {
    let (_, _, lengths) = image_sizes(b, x)?;
    let (channels, group_outputs, taps) = image_sizes(b, filter)?;
    let spatial = axes.len();
    let operands = format!("cannot spread {} with {} in {groups} groups", b.ty(x), b.ty(filter));
    if lengths.len() != spatial || taps.len() != spatial {
        return Err(b.error(format!("{operands} over {spatial} axes")));
    }
    let message = format!("{operands}: the channels differ");
    let grouped = channels.floor_div(groups) * groups;
    b.require_equal(channels, grouped, &message)?;
    let x = b.conform(x, &b.ty(x).with_dim(1, grouped).shape, &message)?;
    let bias =
        bias.map(|bias| shaped(b, bias, &[group_outputs * groups], "the bias")).transpose()?;

    let spread = |(axis, spreading): (usize, &Spreading)| {
        let Sliding { stride, dilation, .. } = spreading.sliding;
        Spread { stride, dilation, kept: spreading.kept(lengths[axis], taps[axis]) }
    };
    let axes: Vec<Spread> = axes.iter().enumerate().map(spread).collect();
    let x = b.move_axis(x, 1, spatial + 1)?;
    let filter = b.transpose(filter, &Vec::from_iter((2..spatial + 2).chain([1, 0])))?;
    let y = b.conv_transpose(x, filter, bias, &axes, groups)?;
    b.move_axis(y, spatial + 1, 1)
}

/// Adds the blocks in `columns[n, channels * taps, windows]` into their places in an image.
pub fn fold_columns(
    b: &mut Builder,
    columns: Value,
    image: &[Dim],
    taps: &[Dim],
    sliding: &[Sliding],
) -> Result<Value> {
    let (batch, rows, _) = image_sizes(b, columns)?;
    let pixels = image.iter().product::<Dim>();
    let tap_count = taps.iter().product::<Dim>();
    let channels = rows.floor_div(tap_count);

    // Taps that fall in the padding go to one spare pixel.
    let places = serial_numbers(b, &[&[Dim::ONE; 2], image].concat())?;
    let spare = b.dim(DType::I64, pixels)?;
    let windows = windows_over(b, places, taps, sliding)?;
    let places = b.windows(places, 2, taps, &windows, spare)?;
    let window_count: Dim = b.shape(places)[..image.len() + 2].iter().product();
    let places = b.reshape(places, &[window_count, tap_count])?;
    let places = b.transpose(places, &[1, 0])?;

    let columns = shaped(b, columns, &[batch, channels * tap_count, window_count], "the input")?;
    let blocks = b.reshape(columns, &[batch, channels, tap_count, window_count])?;
    let zeros = b.full(&Type::new(b.dtype(columns), [batch, channels, pixels + 1]), 0)?;
    let sums = b.scatter(zeros, 2, places, blocks, Some(ReduceOp::Sum))?;
    let sums = b.slice(sums, 2, Span::new(0, pixels))?;
    b.reshape(sums, &[&[batch, channels], image].concat())
}
