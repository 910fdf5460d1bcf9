//! Changing the size of images.

use pdc_ir::formula::{Formula, of};
use pdc_ops::tensor::{greatest_size, pick, read_list, require_all, shaped};
use pdc_ops::vision::interpolation::Filter;
use pdc_ops::vision::resize::{self, Mapping, Method, Resampling, Rounding, ratio, scaled_size};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Resize", 10, |b, n| if n.opset == 10 { upsample(b, n) } else { resize(b, n) })
        .ignoring(
            "1 extrapolation_value nearest_mode antialias exclude_outside keep_aspect_ratio_policy",
        )
        .with_note("from opset 19, `align_corners` needs scales that give whole sizes"),
    one("Upsample", 7, upsample),
    one("CenterCropPad", 18, center_crop_pad),
];

/// The axes that the other inputs speak of.
fn listed_axes(b: &Builder, n: &Node) -> Result<Vec<usize>> {
    let rank = b.rank(n.input(0)?);
    n.get::<Vec<i64>>("axes")?.map_or(Ok((0..rank).collect()), |axes| wrap_axes(&axes, rank))
}

/// The `count` elements of a vector, as `f32` scalars. Those of a known part stay known. They are
/// settings, which the specification gives no gradient, so they never train.
fn floats(b: &mut Builder, list: Value, count: usize, role: &str) -> Result<Vec<Value>> {
    let list = shaped(b, list, &[count.into()], role)?;
    let parts = match b.graph().producer(list) {
        Some(node) if matches!(node.op, Op::Concat { .. }) => node.operands.to_vec(),
        _ => vec![list],
    };
    let mut elements = Vec::new();
    for part in parts {
        let part = b.cast(part, DType::F32)?;
        let part = b.stop_gradient(part)?;
        let length =
            b.shape(part)[0].as_size().ok_or_else(|| b.error(format!("{role} vary in number")))?;
        for index in 0..length {
            elements.push(pick(b, part, 0, index)?);
        }
    }
    Ok(elements)
}

/// The size and the scale of each of some axes, from their scales.
fn by_scales(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    scales: Value,
) -> Result<Vec<(Dim, Value)>> {
    let scales = floats(b, scales, axes.len(), "the scales")?;
    let target =
        |(&axis, scale): (&usize, Value)| Ok((scaled_size(b, b.shape(x)[axis], scale)?, scale));
    axes.iter().zip(scales).map(target).collect()
}

fn by_sizes(b: &mut Builder, n: &Node, axes: &[usize], sizes: Value) -> Result<Vec<(Dim, Value)>> {
    let shape = b.shape(n.input(0)?).to_vec();
    let sizes = shaped(b, sizes, &[axes.len().into()], "the sizes")?;
    let mut targets = Vec::new();
    for (&axis, size) in axes.iter().zip(read_list(b, sizes, 0)?) {
        targets.push((size, ratio(b, size, shape[axis])?));
    }
    type Choose = fn(Formula, Formula) -> Formula;
    let policies: [(&str, Option<Choose>); 3] = [
        ("stretch", None),
        ("not_larger", Some(Formula::min)),
        ("not_smaller", Some(Formula::max)),
    ];
    let policy = n.choice("keep_aspect_ratio_policy", &policies)?;
    let common =
        policy.and_then(|choose| targets.iter().map(|&(_, scale)| of(scale)).reduce(choose));
    let Some(scale) = common else { return Ok(targets) };
    let scale = scale.build(b)?;
    axes.iter().map(|&axis| Ok((greatest_size(b, of(scale) * shape[axis] + 0.5)?, scale))).collect()
}

fn upsample(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let scales = n.operand(b, "scales", 1)?.ok_or_else(|| n.error("the scales are missing"))?;
    let linear =
        Method::Filtered { filter: Filter::Linear, antialias: false, exclude_outside: false };
    let nearest = Method::Nearest(Rounding::FloorUnlessShrinking);
    let method =
        n.choice("mode", &[("nearest", nearest), ("linear", linear), ("bilinear", linear)])?;
    let targets = by_scales(b, x, &listed_axes(b, n)?, scales)?;
    let resampling =
        |(axis, (size, scale))| Resampling { axis, size, scale, mapping: Mapping::Asymmetric };
    let axes: Vec<Resampling> = targets.into_iter().enumerate().map(resampling).collect();
    resize::resize(b, x, &axes, method)
}

fn resize(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes = listed_axes(b, n)?;
    // Opset 11 has no way to leave out the scales but to make them empty.
    let given = |index| Ok(n.optional(index)?.filter(|&list| b.ty(list).count() != Dim::ZERO));
    let scales: Result<_> = given(2);
    let sizes: Result<_> = given(3);
    let (targets, is_scaled) = match (scales?, sizes?) {
        (Some(scales), None) => (by_scales(b, x, &axes, scales)?, true),
        (scales, Some(sizes)) => {
            let scale_count = scales.map_or(Dim::ZERO, |scales| b.ty(scales).count());
            b.require_equal(scale_count, Dim::ZERO, "there are both scales and sizes")?;
            (by_sizes(b, n, &axes, sizes)?, false)
        }
        (None, None) => return Err(n.error("there are neither scales nor sizes")),
    };

    let mut resamplings = Vec::new();
    for ((&axis, (size, scale)), mapping) in
        axes.iter().zip(targets).zip(mappings(b, n, axes.len())?)
    {
        let is_whole = b.known_splat(scale).is_some_and(|scale| scale.to_f64().fract() == 0.0);
        if n.opset >= 19 && is_scaled && !is_whole && matches!(mapping, Mapping::AlignCorners) {
            // The text of this version aligns to the rounded size, and its published tests to the
            // size before rounding. Where the two differ, either answer may be wrong.
            let message = "releases of ONNX disagree on how corners align when a scale gives a \
                           fractional size: give sizes instead, or export with an opset below 19";
            require_all(b, (of(scale) * b.shape(x)[axis]).equal(size), message)?;
        }
        resamplings.push(Resampling { axis, size, scale, mapping });
    }
    resize::resize(b, x, &resamplings, method(n)?)
}

fn mappings(b: &mut Builder, n: &Node, axes: usize) -> Result<Vec<Mapping>> {
    let modes = [
        ("half_pixel", Some(Mapping::HalfPixel)),
        ("half_pixel_symmetric", Some(Mapping::HalfPixelSymmetric)),
        ("pytorch_half_pixel", Some(Mapping::HalfPixelOrFirst)),
        ("tf_half_pixel_for_nn", Some(Mapping::HalfPixelOfResult)),
        ("asymmetric", Some(Mapping::Asymmetric)),
        ("align_corners", Some(Mapping::AlignCorners)),
        ("tf_crop_and_resize", None),
    ];
    if let Some(mapping) = n.choice("coordinate_transformation_mode", &modes)? {
        return Ok(vec![mapping; axes]);
    }
    let ends = floats(b, n.input(1)?, 2 * axes, "the region")?;
    let fill = n.float("extrapolation_value", 0.0)?;
    Ok((0..axes)
        .map(|axis| Mapping::Crop { start: ends[axis], end: ends[axes + axis], fill })
        .collect())
}

fn method(n: &Node) -> Result<Method> {
    let cubic = Filter::Cubic(n.float("cubic_coeff_a", -0.75)?);
    let filters = [("nearest", None), ("linear", Some(Filter::Linear)), ("cubic", Some(cubic))];
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    Ok(match n.choice("mode", &filters)? {
        None => Method::Nearest(n.choice("nearest_mode", &roundings)?),
        Some(filter) => Method::Filtered {
            filter,
            antialias: n.flag("antialias", false)?,
            exclude_outside: n.flag("exclude_outside", false)?,
        },
    })
}

fn center_crop_pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let [mut x, sizes] = n.inputs()?;
    let axes = listed_axes(b, n)?;
    let sizes = shaped(b, sizes, &[axes.len().into()], "the sizes")?;
    for (axis, size) in axes.into_iter().zip(read_list(b, sizes, 0)?) {
        let growth = size - b.shape(x)[axis];
        let low = growth.max(0).floor_div(2) - (-growth).max(0).floor_div(2);
        x = b.pad_axis(x, axis, low, growth - low)?;
    }
    Ok(x)
}
