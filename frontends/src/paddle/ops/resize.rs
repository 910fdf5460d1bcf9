//! Reading images between their pixels.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Result, Value};
use pdc_ops::tensor::{flatten, image_sizes, pick};
use pdc_ops::vision::interpolation::Filter;
use pdc_ops::vision::resize::{Mapping, Method, Resampling, Rounding, ratio, resize, scaled_size};
use pdc_ops::vision::warp::{GridSampling, Surround, affine_grid};

use super::on_images;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, one};

/// The sizes, which other arguments override, and what only linear interpolation needs.
const BY_KIND_OF_RESIZE: &str = "out_d out_h out_w align_mode";

pub const OPERATORS: &[Operator] = &[
    one(
        "nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp \
         legacy_nearest_interp legacy_bilinear_interp / \
         nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp \
         nearest_interp_v2 linear_interp_v2 bilinear_interp_v2 trilinear_interp_v2 \
         bicubic_interp_v2",
        "x out_size size scale",
        |b, n| on_images(b, n, |b, x| interpolate(b, n, x, false)),
    )
    .ignoring(BY_KIND_OF_RESIZE),
    one("interp_antialias", "x out_size size scale", |b, n| {
        on_images(b, n, |b, x| interpolate(b, n, x, true))
    })
    .ignoring(BY_KIND_OF_RESIZE)
    .with_note("Not with aligned corners."),
    one("grid_sample / grid_sampler", "x grid -> output", grid_sample),
    one("affine_grid", "theta output_shape -> output", |b, n| {
        let &[batch, _, ref lengths @ ..] = &n.sizes(b, "output_shape")?[..] else {
            return Err(b.error("the shape of the image is missing"));
        };
        affine_grid(b, n.tensor("theta")?, batch, lengths, n.flag("align_corners", true)?)
    }),
];

/// The `f32` factor of each spatial axis, if factors are stated. One may stand for all.
fn factors(b: &mut Builder, n: &Node, axes: usize) -> Result<Option<Vec<Value>>> {
    let stated = match (n.optional("scale")?, n.floats("scale")) {
        (Some(tensor), _) => flatten(b, tensor)?,
        (None, Ok(numbers)) if numbers.first().is_some_and(|&first| first > 0.0) => {
            b.constant(pdc_ir::Tensor::vector(&numbers))
        }
        _ => return Ok(None),
    };
    let is_shared = b.shape(stated) == [Dim::ONE];
    let stated = b.cast(stated, DType::F32)?;
    (0..axes)
        .map(|axis| pick(b, stated, 0, if is_shared { 0 } else { axis }))
        .collect::<Result<_>>()
        .map(Some)
}

/// Positions follow from a stated factor, and not from the size rounded from it.
fn interpolate(b: &mut Builder, n: &Node, x: Value, antialias: bool) -> Result<Value> {
    let lengths = image_sizes(b, x)?.2;
    let mut sizes = n.sizes(b, "size")?;
    let factors = if sizes.is_empty() { factors(b, n, lengths.len())? } else { None };
    if sizes.is_empty() {
        sizes = n.sizes(b, "out_size")?;
    }
    if let (true, Some(factors)) = (sizes.is_empty(), &factors) {
        let scaled = lengths.iter().zip(factors).map(|(&length, &by)| scaled_size(b, length, by));
        sizes = scaled.collect::<Result<_>>()?;
    } else if sizes.is_empty() {
        let names =
            ["out_d", "out_h", "out_w"].into_iter().skip(3usize.saturating_sub(lengths.len()));
        sizes = names.map(|name| Ok(n.count(name)?.into())).collect::<Result<_>>()?;
    }
    if sizes.len() != lengths.len() {
        return Err(b.error(format!("cannot resize {} to {sizes:?}", b.ty(x))));
    }

    let kind = n.text("interp_method", "bilinear");
    let corners = n.flag("align_corners", true)?;
    let filtered = |filter| Method::Filtered { filter, antialias, exclude_outside: antialias };
    let (method, is_centred) = match kind {
        _ if antialias && corners => return Err(b.error("aligned corners are not supported")),
        "bilinear" if antialias => (filtered(Filter::Linear), true),
        "bicubic" if antialias => (filtered(Filter::Cubic(-0.5)), true),
        "nearest" if corners => (Method::Nearest(Rounding::HalfUp), false),
        "nearest" => (Method::Nearest(Rounding::Floor), false),
        "linear" | "bilinear" | "trilinear" => {
            (filtered(Filter::Linear), n.int("align_mode", 1)? == 0)
        }
        "bicubic" => (filtered(Filter::Cubic(-0.75)), true),
        _ => return Err(n.unknown("interp_method")),
    };
    let mut axes = Vec::new();
    for (at, (&length, &size)) in lengths.iter().zip(&sizes).enumerate() {
        let factor = factors.as_ref().map(|factors| factors[at]);
        let mut scale = factor.map_or_else(|| ratio(b, size, length), Ok)?;
        if is_centred && !antialias && size.equals(1) != Some(false) {
            // Paddle takes steps of 0 through a result of size 1.
            scale = of(size).greater(1.0).select(scale, f64::INFINITY).build(b)?;
        }
        let mapping = match factor {
            _ if corners => Mapping::AlignCorners,
            _ if is_centred => Mapping::HalfPixel,
            Some(factor) => Mapping::Steps((1.0 / of(factor)).build(b)?),
            None => Mapping::Steps(ratio(b, length, size)?),
        };
        axes.push(Resampling { axis: at + 2, size, scale, mapping });
    }
    resize(b, x, &axes, method)
}

fn grid_sample(b: &mut Builder, n: &Node) -> Result<Value> {
    let filter = match n.text("mode", "bilinear") {
        "bilinear" => Some(Filter::Linear),
        "nearest" => None,
        _ => return Err(n.unknown("mode")),
    };
    let surround = match n.text("padding_mode", "zeros") {
        "zeros" => Surround::Zeros,
        "border" => Surround::Border,
        "reflection" => Surround::Reflection,
        _ => return Err(n.unknown("padding_mode")),
    };
    let align_corners = n.flag("align_corners", true)?;
    GridSampling { filter, surround, align_corners }.sample(b, n.x()?, n.tensor("grid")?)
}
