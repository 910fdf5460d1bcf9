//! Convolutions of `x[n, channels, spatial...]`: plain, transposed, and their relatives.

use pdc_ir::{Builder, Conv, DType, Dim, Op, ReduceOp, Result, Span, Type, Value, Window};

use super::layer::{add_bias, collapse, image_sizes, serial_numbers, shaped};
use super::sliding::{Padding, Sliding, windows_over};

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
///
/// Position `q * stride + phase` of the result meets only every `stride`th tap, from `phase` on.
/// So each phase is a short ordinary convolution. All run as one, with the phases as more output
/// channels, which then interleave in space.
pub fn conv_transpose(
    b: &mut Builder,
    x: Value,
    filter: Value,
    bias: Option<Value>,
    axes: &[Spreading],
    groups: usize,
) -> Result<Value> {
    let (batch, _, lengths) = image_sizes(b, x)?;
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
    let filter = phase_filter(b, filter, axes, groups)?;

    let (mut windows, mut crops) = (Vec::new(), Vec::new());
    for (axis, spreading) in axes.iter().enumerate() {
        let kept = spreading.kept(lengths[axis], taps[axis]);
        let (window, crop) =
            phase_window(spreading.sliding, lengths[axis], b.shape(filter)[axis], kept);
        windows.push(window);
        crops.push(crop);
    }
    let x = b.move_axis(x, 1, spatial + 1)?;
    let mut phases = b.apply(Op::Conv(Conv { windows, groups }), &[x, filter])?;

    let strides: Vec<Dim> = axes.iter().map(|axis| axis.sliding.stride.into()).collect();
    let (groups, outputs) = (Dim::from(groups), group_outputs * groups);
    if let Some(bias) = bias {
        let bias = shaped(b, bias, &[outputs], "the bias")?;
        let bias = b.reshape(bias, &[groups, Dim::ONE, group_outputs])?;
        let bias = b.broadcast(bias, &[groups, strides.iter().product(), group_outputs])?;
        let bias = b.reshape(bias, &[b.ty(bias).count()])?;
        phases = b.add(phases, bias)?;
    }

    let steps = b.shape(phases)[1..=spatial].to_vec();
    let split =
        b.reshape(phases, &[&[batch], &steps[..], &[groups], &strides, &[group_outputs]].concat())?;
    let pairs = (1..=spatial).flat_map(|axis| [axis, axis + spatial + 1]);
    let order: Vec<usize> =
        [0].into_iter().chain(pairs).chain([spatial + 1, 2 * spatial + 2]).collect();
    let interleaved = b.transpose(split, &order)?;
    let spread: Vec<Dim> =
        steps.iter().zip(strides).map(|(&steps, stride)| steps * stride).collect();
    let mut y = b.reshape(interleaved, &[&[batch], &spread[..], &[outputs]].concat())?;
    for (axis, crop) in crops.into_iter().enumerate() {
        y = b.slice(y, axis + 1, crop)?;
    }
    b.move_axis(y, spatial + 1, 1)
}

/// Rearranges a transposed convolution's filter as
/// `[taps of a phase..., channels / groups, groups * phases * outputs / groups]`.
fn phase_filter(
    b: &mut Builder,
    mut filter: Value,
    axes: &[Spreading],
    groups: usize,
) -> Result<Value> {
    let (channels, group_outputs, _) = image_sizes(b, filter)?;
    let group_channels = channels.floor_div(groups);
    let mut split = vec![groups.into(), group_channels, group_outputs];
    for (axis, spreading) in (2..).zip(axes) {
        let Sliding { stride, dilation, .. } = spreading.sliding;
        if stride > 1 && dilation > 1 {
            filter = dilate(b, filter, axis, spreading.sliding)?;
        }
        let taps = b.shape(filter)[axis];
        let phase_taps = taps.ceil_div(stride);
        filter = b.pad_axis(filter, axis, Dim::ZERO, phase_taps * stride - taps)?;
        split.extend([phase_taps, stride.into()]);
    }
    filter = b.reshape(filter, &split)?;

    let tap_axes = (3..split.len()).step_by(2);
    let phase_axes = (4..split.len()).step_by(2);
    for axis in tap_axes.clone() {
        filter = b.reverse(filter, axis)?;
    }
    let order: Vec<usize> = tap_axes.chain([1, 0]).chain(phase_axes).chain([2]).collect();
    filter = b.transpose(filter, &order)?;
    let (rows, outputs) = b.shape(filter).split_at(axes.len() + 1);
    let shape = [rows, &[outputs.iter().product()]].concat();
    b.reshape(filter, &shape)
}

/// Writes out the zeros between the taps on one axis of a filter.
fn dilate(b: &mut Builder, filter: Value, axis: usize, sliding: Sliding) -> Result<Value> {
    let taps = b.shape(filter)[axis];
    let shape = b.ty(filter).with_dim(axis, taps * sliding.dilation).shape;
    let columns = b.unsqueeze(filter, axis + 1)?;
    let spaced = b.pad_axis(columns, axis + 1, Dim::ZERO, Dim::from(sliding.dilation) - 1)?;
    let spaced = b.reshape(spaced, &shape)?;
    b.slice(spaced, axis, Span::new(0, sliding.reach(taps)))
}

/// The window that computes just the strides which `kept` touches, and where `kept` is in those.
fn phase_window(sliding: Sliding, length: Dim, phase_taps: Dim, kept: Span) -> (Window, Span) {
    let dilation = if sliding.stride == 1 { sliding.dilation } else { 1 };
    let overlap = (phase_taps - 1) * dilation;
    let skipped = kept.start.floor_div(sliding.stride).min(overlap);
    let start = kept.start - skipped * sliding.stride;
    let steps = (start + kept.size).ceil_div(sliding.stride);
    let (low, high) = (overlap - skipped, (steps + skipped - length).max(0));
    (Window { stride: 1, dilation, low, high }, Span::new(start, kept.size))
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
    let (pixels, tap_count) = (image.iter().product::<Dim>(), taps.iter().product::<Dim>());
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
