//! The rules of products and convolutions, which are products and convolutions again, and so run
//! on the tile kernels. `g` is the gradient of the result.

use pdc_ir::{Builder, Conv, Dim, Op, ReduceOp, Result, Span, Spread, Value, Window};

/// Exchanges the last two axes.
pub(super) fn transposed(b: &mut Builder, matrices: Value) -> Result<Value> {
    let rank = b.rank(matrices);
    b.move_axis(matrices, rank - 1, rank - 2)
}

pub(super) fn matmul_left(b: &mut Builder, right: Value, g: Value) -> Result<Value> {
    let right = transposed(b, right)?;
    b.apply(Op::MatMul, &[g, right])
}

pub(super) fn matmul_right(
    b: &mut Builder,
    mut left: Value,
    right: Value,
    mut g: Value,
) -> Result<Value> {
    if b.rank(right) == 2 {
        // The sum over the batch is part of the product.
        (left, g) = (as_rows(b, left)?, as_rows(b, g)?);
    }
    let left = transposed(b, left)?;
    b.apply(Op::MatMul, &[left, g])
}

/// Merges all axes but the last.
fn as_rows(b: &mut Builder, x: Value) -> Result<Value> {
    let (rows, columns) = b.shape(x).split_at(b.rank(x) - 1);
    b.reshape(x, &[rows.iter().product(), columns[0]])
}

pub(super) fn conv_input(
    b: &mut Builder,
    conv: &Conv,
    x: Value,
    filter: Value,
    g: Value,
) -> Result<Value> {
    let spread = |(window, &length): (&Window, &Dim)| {
        let Window { stride, dilation, low, .. } = *window;
        Spread { stride, dilation, kept: Span::new(low, length) }
    };
    let axes: Vec<Spread> = conv.windows.iter().zip(&b.shape(x)[1..]).map(spread).collect();
    b.conv_transpose(g, filter, None, &axes, conv.groups)
}

pub(super) fn conv_filter(
    b: &mut Builder,
    conv: &Conv,
    x: Value,
    filter: Value,
    g: Value,
) -> Result<Value> {
    let spatial = conv.windows.len();
    let taps = b.shape(filter)[..spatial].to_vec();
    let channels = b.shape(x)[spatial + 1];
    let outputs = b.shape(g)[spatial + 1];
    if conv.is_depthwise(channels, outputs) {
        return depthwise_filter(b, conv, x, &taps, g);
    }
    let mut amounts = vec![(Dim::ZERO, Dim::ZERO); spatial + 2];
    for (amount, window) in amounts[1..].iter_mut().zip(&conv.windows) {
        *amount = (window.low, window.high);
    }
    let zero = b.scalar_like(x, 0);
    let mut padded = b.pad(x, &amounts, zero)?;

    let is_pointwise = conv.groups == 1 && taps.iter().all(|&taps| taps == Dim::ONE);
    for (axis, window) in (1..).zip(&conv.windows) {
        let count = b.shape(g)[axis];
        let stride = Dim::from(window.stride);
        let read = match is_pointwise {
            true => Span { start: Dim::ZERO, step: stride, size: count },
            false => {
                Span::new(0, (count - 1) * stride + (taps[axis - 1] - 1) * window.dilation + 1)
            }
        };
        padded = b.slice(padded, axis, read)?;
    }
    if is_pointwise || spatial == 0 {
        return pointwise_filter(b, padded, g, conv.groups);
    }
    exchanged_conv(b, conv, padded, taps[spatial - 1], g)
}

fn pointwise_filter(b: &mut Builder, x: Value, g: Value, groups: usize) -> Result<Value> {
    let by_group = |b: &mut Builder, value: Value| {
        let rows = as_rows(b, value)?;
        let count = b.shape(rows)[0];
        let columns = b.shape(rows)[1];
        let split = b.reshape(rows, &[count, groups.into(), columns.floor_div(groups)])?;
        b.move_axis(split, 1, 0)
    };
    let x = by_group(b, x)?;
    let g = by_group(b, g)?;
    let x = transposed(b, x)?;
    let products = b.apply(Op::MatMul, &[x, g])?;
    b.move_axis(products, 0, 1)
}

/// Convolves `x`, which has just the positions that windows read, with `g` as the filter. Batch
/// and channels are exchanged, and so are stride and dilation.
///
/// The tile kernel wants the last spatial axis and the batch as one run in memory. If that axis has
/// a stride, the positions of each of its taps are therefore gathered, as more rows.
fn exchanged_conv(
    b: &mut Builder,
    conv: &Conv,
    x: Value,
    last_taps: Dim,
    g: Value,
) -> Result<Value> {
    let spatial = conv.windows.len();
    let exchange = |window: &Window| Window {
        stride: window.dilation,
        dilation: window.stride,
        ..Window::DENSE
    };
    let mut windows: Vec<Window> = conv.windows.iter().map(exchange).collect();
    let Window { stride, dilation, .. } = conv.windows[spatial - 1];
    let x = if stride == 1 {
        b.unsqueeze(x, spatial + 2)?
    } else {
        windows[spatial - 1] = Window::DENSE;
        b.apply(Op::Unfold { axis: spatial, taps: last_taps, stride, dilation }, &[x])?
    };

    let sizes = b.shape(x).to_vec();
    let batch = sizes[0];
    let positions = &sizes[1..=spatial];
    let copies = sizes[spatial + 2];
    let groups = Dim::from(conv.groups);
    let channels = sizes[spatial + 1].floor_div(conv.groups);
    let split = b.reshape(x, &[&[batch], positions, &[groups, channels, copies]].concat())?;
    let order = [spatial + 3, spatial + 2].into_iter().chain(1..=spatial + 1).chain([0]);
    let moved = b.transpose(split, &Vec::from_iter(order))?;
    let images =
        b.reshape(moved, &[&[copies * channels], positions, &[groups * batch]].concat())?;
    let filter = b.move_axis(g, 0, spatial)?;
    let sums = b.apply(Op::Conv(Conv { windows, groups: conv.groups }), &[images, filter])?;

    // Either the copies or the last spatial axis count that axis's taps, and the other is 1.
    let split = b.reshape(sums, &[&[copies, channels], &b.shape(sums)[1..]].concat())?;
    let order = (2..spatial + 2).chain([0, 1, spatial + 2]);
    b.transpose(split, &Vec::from_iter(order))
}

/// With one column for each group a tile would be nearly empty, so this sums along the channels'
/// vectors instead.
fn depthwise_filter(
    b: &mut Builder,
    conv: &Conv,
    x: Value,
    taps: &[Dim],
    g: Value,
) -> Result<Value> {
    let spatial = taps.len();
    let zero = b.scalar_like(x, 0);
    let windows = b.windows(x, 1, taps, &conv.windows, zero)?;
    let windows = b.move_axis(windows, spatial + 1, 2 * spatial + 1)?;
    let (positions, channels) = b.shape(g).split_at(spatial + 1);
    let g = b.reshape(g, &[positions, &vec![Dim::ONE; spatial], channels].concat())?;
    let products = b.mul(windows, g)?;
    b.reduce(ReduceOp::Sum, products, &Vec::from_iter(0..=spatial))
}
