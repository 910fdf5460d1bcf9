//! Operators that slide a window.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Result, Value};
use pdc_ops::spatial::adaptive;
use pdc_ops::spatial::conv::{Spreading, conv, conv_transpose, fold_columns};
use pdc_ops::spatial::pool::{Pool, unpool};
use pdc_ops::spatial::sliding::{Padding, Sliding, windows_over};
use pdc_ops::tensor::indexing::wrapped;
use pdc_ops::tensor::{image_sizes, serial_numbers, sizes};
use pdc_ops::vision::warp::{Deformation, deform_conv};

use super::quantized::layer_weights;
use super::{on_images, to_dims};
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, many, one};

/// The attributes that only some kinds of pool need.
const BY_KIND_OF_POOL: &str =
    "adaptive strides paddings padding_algorithm dilations ceil_mode exclusive norm_type";

pub const OPERATORS: &[Operator] = &[
    one(
        "conv2d depthwise_conv2d conv3d depthwise_conv2d_bias depthwise_conv3d_bias",
        "x|input filter bias -> output",
        |b, n| {
            on_images(b, n, |b, x| {
                let sliding = sliding(b, n, x)?;
                let filter = layer_weights(b, n, "filter")?;
                conv(b, x, filter, n.optional("bias")?, &sliding, n.count("groups")?)
            })
        },
    ),
    one(
        "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose",
        "x|input filter output_size ; bias -> output",
        |b, n| on_images(b, n, |b, x| transposed(b, n, x)),
    ),
    one(
        "deformable_conv / deformable_conv deformable_conv_v1",
        "x|input offset filter mask -> output",
        |b, n| {
            let offsets = n.tensor("offset")?;
            let groups = n.count("deformable_groups")?;
            let deformation = Deformation { offsets, mask: n.optional("mask")?, groups };
            let sliding = sliding(b, n, n.x()?)?;
            deform_conv(
                b,
                [n.x()?, n.tensor("filter")?],
                None,
                &sliding,
                n.count("groups")?,
                deformation,
            )
        },
    )
    .ignoring("im2col_step"),
    one("pool2d pool3d lp_pool2d", "x kernel_size|ksize", |b, n| {
        on_images(b, n, |b, x| pool(b, n, x))
    })
    .ignoring(BY_KIND_OF_POOL),
    many(
        "max_pool2d_with_index max_pool3d_with_index",
        "x ; kernel_size|ksize -> out mask",
        pool_with_index,
    )
    .ignoring(BY_KIND_OF_POOL),
    one("unpool unpool3d", "x indices output_size", scatter_maxima)
        .ignoring("ksize strides padding paddings data_format unpooling_type=max"),
    one("unfold", "x -> y", |b, n| {
        let patches = patches(b, n, "kernel_sizes")?;
        let [batch, channels, rows, columns, height, width] = sizes(b, patches, "the patches")?;
        let patches = b.transpose(patches, &[0, 1, 4, 5, 2, 3])?;
        b.reshape(patches, &[batch, channels * height * width, rows * columns])
    }),
    one("fold", "x -> y", |b, n| {
        let image = n.counts("output_sizes", 2)?;
        let taps = n.counts("kernel_sizes", 2)?;
        fold_columns(b, n.x()?, &to_dims(image), &to_dims(taps), &sliding_by_sides(n)?)
    }),
];

/// `paddings` has one number for each axis, or one for each end of each.
fn sliding(b: &Builder, n: &Node, x: Value) -> Result<Vec<Sliding>> {
    let axes = image_sizes(b, x)?.2.len();
    let amounts = to_dims(n.ints("paddings")?);
    let strides = n.counts("strides", axes)?;
    let dilations = n.counts("dilations", axes)?;
    let along = |axis: usize| {
        let stride = strides[axis];
        let dilation = dilations[axis];
        let (low, high) = match (n.text("padding_algorithm", "EXPLICIT"), amounts.len()) {
            ("SAME", _) => return Ok(Sliding { stride, dilation: 1, padding: Padding::SameUpper }),
            ("VALID", _) | (_, 0) => (Dim::ZERO, Dim::ZERO),
            (_, count) if count == axes => (amounts[axis], amounts[axis]),
            (_, count) if count == 2 * axes => (amounts[2 * axis], amounts[2 * axis + 1]),
            _ => return Err(b.error(format!("the paddings {amounts:?} do not fit {}", b.ty(x)))),
        };
        Ok(Sliding { stride, dilation, padding: Padding::Explicit(low, high) })
    };
    (0..axes).map(along).collect()
}

/// For two axes whose `paddings` are top, left, bottom and right.
fn sliding_by_sides(n: &Node) -> Result<Vec<Sliding>> {
    let strides = n.counts("strides", 2)?;
    let dilations = n.counts("dilations", 2)?;
    let amounts = to_dims(n.ints("paddings")?);
    let side = |at: usize| amounts.iter().cycle().nth(at).copied().unwrap_or(Dim::ZERO);
    let along = |axis: usize| {
        let padding = Padding::Explicit(side(axis), side(axis + 2));
        Sliding { stride: strides[axis], dilation: dilations[axis], padding }
    };
    Ok(vec![along(0), along(1)])
}

/// The windows of `x`, as `[n, channels, rows, columns, height, width]`.
pub fn patches(b: &mut Builder, n: &Node, kernel: &str) -> Result<Value> {
    let x = n.x()?;
    let taps = to_dims(n.counts(kernel, 2)?);
    let windows = windows_over(b, x, &taps, &sliding_by_sides(n)?)?;
    let zero = b.scalar_like(x, 0);
    b.windows(x, 2, &taps, &windows, zero)
}

fn transposed(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let filter = n.tensor("filter")?;
    let sliding = sliding(b, n, x)?;
    let lengths = image_sizes(b, x)?.2;
    let taps = image_sizes(b, filter)?.2;
    let stated = n.sizes(b, "output_size")?;
    let extras = to_dims(n.ints("output_padding")?);
    let mut axes = Vec::new();
    // `SAME` pads as a plain convolution of the same input would.
    for (axis, window) in windows_over(b, x, &taps, &sliding)?.into_iter().enumerate() {
        let sliding =
            Sliding { padding: Padding::Explicit(window.low, window.high), ..sliding[axis] };
        let whole = (lengths[axis] - 1) * window.stride + sliding.reach(taps[axis]);
        let extra = stated.get(axis).map(|&size| size - (whole - window.low - window.high));
        let extra = extra.or(extras.get(axis).copied()).unwrap_or(Dim::ZERO);
        axes.push(Spreading { sliding, extra, size: None });
    }
    conv_transpose(b, x, filter, n.optional("bias")?, &axes, n.count("groups")?)
}

enum Windows {
    /// So many along each axis.
    Adaptive(Vec<Dim>),
    Sliding(Pool),
}

fn windows(b: &mut Builder, n: &Node, x: Value) -> Result<Windows> {
    if n.flag("global_pooling", false)? {
        return Ok(Windows::Adaptive(vec![Dim::ONE; image_sizes(b, x)?.2.len()]));
    }
    let taps = n.sizes(b, "kernel_size")?;
    if n.flag("adaptive", false)? {
        return Ok(Windows::Adaptive(taps));
    }
    let round_up = n.flag("ceil_mode", false)?;
    Pool::overhanging(b, x, &taps, &sliding(b, n, x)?, round_up).map(Windows::Sliding)
}

fn pool(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    match (n.text("pooling_type", ""), windows(b, n, x)?) {
        ("max", Windows::Adaptive(sizes)) => adaptive::max(b, x, &sizes),
        ("avg", Windows::Adaptive(sizes)) => adaptive::mean(b, x, &sizes),
        // A last window may lie wholly in the padding.
        ("max", Windows::Sliding(pool)) if n.flag("ceil_mode", false)? => {
            let lowest = if b.dtype(x) == DType::F32 { f32::MIN.into() } else { f64::MIN };
            of(pool.max(b)?).max(lowest).build(b)
        }
        ("max", Windows::Sliding(pool)) => pool.max(b),
        ("avg", Windows::Sliding(pool)) => pool.mean(b, !n.flag("exclusive", true)?),
        ("lp", Windows::Sliding(pool)) => pool.norm(b, n.float("norm_type", 2.0)?),
        _ => Err(n.unknown("pooling_type")),
    }
}

/// Positions count within one channel of one image.
fn pool_with_index(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.x()?;
    let (greatest, places) = match windows(b, n, x)? {
        Windows::Adaptive(sizes) => (adaptive::max(b, x, &sizes)?, adaptive::argmax(b, x, &sizes)?),
        Windows::Sliding(pool) => (pool.max(b)?, pool.argmax(b, false)?),
    };
    let plane: Dim = image_sizes(b, x)?.2.iter().product();
    Ok(vec![greatest, (of(places) % plane.max(1)).cast(DType::I32).build(b)?])
}

fn scatter_maxima(b: &mut Builder, n: &Node) -> Result<Value> {
    let (batch, channels, pooled) = image_sizes(b, n.x()?)?;
    let stated = n.sizes(b, "output_size")?;
    let plane = &stated[stated.len().saturating_sub(pooled.len())..];
    let places = wrapped(b, n.tensor("indices")?, plane.iter().product())?;
    let planes =
        serial_numbers(b, &[&[batch, channels], &vec![Dim::ONE; pooled.len()][..]].concat())?;
    let places = (of(planes) * plane.iter().product::<Dim>() + places).build(b)?;
    unpool(b, n.x()?, places, &[&[batch, channels], plane].concat())
}
