//! Warping images, and the operators of object detectors.

use pdc_ops::tensor::{parts, read_list, sizes, to_scalar};
use pdc_ops::vision::interpolation::Filter;
use pdc_ops::vision::regions::{Alignment, Regions};
use pdc_ops::vision::suppression::{BoxForm, Suppression};
use pdc_ops::vision::warp::{self, GridSampling, Surround};

use super::conv::positive;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("GridSample", 16, grid_sample),
    one("AffineGrid", 20, affine_grid),
    one("RoiAlign", 10, roi_align),
    one("MaxRoiPool", 1, max_roi_pool),
    one("NonMaxSuppression", 10, non_max_suppression),
];

fn grid_sample(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, grid] = n.inputs()?;
    let linear = Some(Filter::Linear);
    let cubic = Some(Filter::Cubic(-0.75));
    let filters = [
        ("linear", linear),
        ("bilinear", linear),
        ("nearest", None),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let surrounds = [
        ("zeros", Surround::Zeros),
        ("border", Surround::Border),
        ("reflection", Surround::Reflection),
    ];
    let sampling = GridSampling {
        filter: n.choice("mode", &filters)?,
        surround: n.choice("padding_mode", &surrounds)?,
        align_corners: n.flag("align_corners", false)?,
    };
    sampling.sample(b, x, grid)
}

fn affine_grid(b: &mut Builder, n: &Node) -> Result<Value> {
    let [theta, shape] = n.inputs()?;
    match read_list(b, shape, 0)?[..] {
        [batch, _, ref lengths @ ..] if !lengths.is_empty() => {
            warp::affine_grid(b, theta, batch, lengths, n.flag("align_corners", false)?)
        }
        _ => Err(n.error("the size has no spatial axes")),
    }
}

fn roi_align(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, boxes, images] = n.inputs()?;
    let bins = [positive(n, "output_height", Some(1))?, positive(n, "output_width", Some(1))?];
    let regions =
        Regions { boxes, images, scale: n.float("spatial_scale", 1.0)?, bins: bins.map(Dim::from) };
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let alignment = Alignment {
        half_pixel: n.opset >= 16 && n.choice("coordinate_transformation_mode", &modes)?,
        samples: n.get("sampling_ratio")?.filter(|&samples| samples > 0),
        greatest: n.choice("mode", &[("avg", false), ("max", true)])?,
    };
    regions.align(b, x, alignment)
}

fn max_roi_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, regions] = n.inputs()?;
    let [rows @ (1..), columns @ (1..)] = n.required::<Vec<usize>>("pooled_shape")?[..] else {
        return Err(n.error("attribute \"pooled_shape\" must be two positive integers"));
    };
    sizes::<2>(b, regions, "the regions")?;
    let [images, boxes] = parts(b, regions, 1, [Dim::ONE, 4.into()])?;
    let images = b.squeeze(images, &[1])?;
    let scale = n.float("spatial_scale", 1.0)?;
    Regions { boxes, images, scale, bins: [rows.into(), columns.into()] }.max_pool(b, x)
}

fn non_max_suppression(b: &mut Builder, n: &Node) -> Result<Value> {
    let [boxes, scores] = n.inputs()?;
    let mut scalar = |index: usize| match n.optional(index)? {
        Some(value) if b.ty(value).count() != Dim::ZERO => to_scalar(b, value).map(Some),
        _ => Ok(None),
    };
    let limit = scalar(2)?;
    let overlap = scalar(3)?;
    let least_score = scalar(4)?;
    let suppression = Suppression {
        form: if n.flag("center_point_box", false)? { BoxForm::Centred } else { BoxForm::Corners },
        limit: limit.map_or(Ok(Dim::ZERO), |limit| b.read_dims(limit).map(|dims| dims[0]))?,
        overlap: overlap.unwrap_or_else(|| b.scalar_like(scores, 0)),
        least_score,
    };
    suppression.select(b, boxes, scores)
}
