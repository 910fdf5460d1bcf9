//! Regions of interest, as two-stage detectors route and pool them.

use pdc_ir::formula::of;
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Value};
use pdc_ops::math::log;
use pdc_ops::tensor::{parts, shaped};
use pdc_ops::vision::regions::{Alignment, Regions};

use super::boxes::halves;
use crate::items::Item;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, item_lists, one};

const MAX_LEVELS: i64 = 64;

pub const OPERATORS: &[Operator] = &[
    one("roi_align", "x rois rois_num", |b, n| {
        let samples = usize::try_from(n.int("sampling_ratio", -1)?).ok().filter(|&it| it > 0);
        let alignment =
            Alignment { half_pixel: n.flag("aligned", false)?, samples, greatest: false };
        regions(b, n)?.align(b, n.x()?, alignment)
    }),
    one("roi_pool", "x rois rois_num", |b, n| regions(b, n)?.max_pool(b, n.x()?)),
    one("psroi_pool", "x rois rois_num", |b, n| regions(b, n)?.mean_by_position(b, n.x()?))
        .ignoring("output_channels"),
    one("box_clip", "x|input im_info -> output", clip),
    item_lists(
        "distribute_fpn_proposals",
        "rois|fpn_rois rois_num -> multi_fpn_rois multi_level_rois_num restore_index",
        distribute,
    ),
];

/// The rows of an argument with a sequence for each image: by their counts, by their offsets, or
/// else all in one image.
pub fn by_image(b: &mut Builder, n: &Node, name: &str) -> Result<Ragged> {
    let Ragged { rows, offsets } = n.ragged(name)?;
    match (n.optional("rois_num")?, offsets.last()) {
        (Some(counts), _) => Ragged::from_lengths(b, rows, counts),
        (None, Some(&offsets)) => Ok(Ragged::new(rows, [offsets])),
        (None, None) => Ok(Ragged::new(rows, [b.dims(&[0.into(), b.size(rows, 0)?])?])),
    }
}

fn regions(b: &mut Builder, n: &Node) -> Result<Regions> {
    let boxes = by_image(b, n, "rois")?;
    let message = "the regions are not counted for each image";
    b.require_equal(boxes.count(b)?, b.size(n.x()?, 0)?, message)?;
    let bins = [n.count("pooled_height")?.into(), n.count("pooled_width")?.into()];
    let scale = n.float("spatial_scale", 1.0)?;
    Ok(Regions { boxes: boxes.rows, images: boxes.owners(b)?, scale, bins })
}

/// A row of `im_info` is a height, a width, and the scale by which the image was resized to them.
fn clip(b: &mut Builder, n: &Node) -> Result<Value> {
    let boxes = by_image(b, n, "x")?;
    let info = shaped(b, n.tensor("im_info")?, &[boxes.count(b)?, 3.into()], "the images' sizes")?;
    let [height, width, scale] = parts(b, info, 1, [Dim::ONE; 3])?;
    let last = ((of(b.concat(&[width, height], 1)?) / scale + 0.5).floor() - 1.0).build(b)?;
    let owners = boxes.owners(b)?;
    let shape = b.shape(boxes.rows).to_vec();
    let last = b.gather(last, 0, owners).and_then(|last| b.unsqueeze(last, 1))?;
    let per_row = shape[1..].iter().product::<Dim>().floor_div(2);
    let corners = b.reshape(boxes.rows, &[shape[0], per_row, 2.into()])?;
    let clipped = of(corners).min(last).max(0.0).build(b)?;
    b.reshape(clipped, &shape)
}

/// Sends each region to the level of a feature pyramid that suits its size. Regions that came
/// with offsets, and not with counts, keep them.
fn distribute(b: &mut Builder, n: &Node) -> Result<Vec<Vec<Item>>> {
    let regions = by_image(b, n, "rois")?;
    let least = n.int("min_level", 2)?;
    let greatest = n.int("max_level", 5)?;
    if !(0..=greatest).contains(&least) || greatest > MAX_LEVELS {
        return Err(b.error(format!("there are no levels from {least} to {greatest}")));
    }
    let count = b.shape(regions.rows)[0];
    let boxes = shaped(b, regions.rows, &[count, 4.into()], "the regions")?;
    let [low, high] = halves(b, boxes)?;
    let extra = f64::from(n.flag("pixel_offset", true)?);
    let sides = of(high).less(low).select(0.0, of(high) - low + extra).build(b)?;
    let size = of(b.reduce(ReduceOp::Product, sides, &[1])?).sqrt();
    let octave = log(size / n.float("refer_scale", 224.0)? + 1e-6) / std::f64::consts::LN_2;
    let levels =
        (octave + n.float("refer_level", 4.0)?).floor().clamp(least as f64, greatest as f64);
    let levels = levels.build(b).and_then(|column| b.squeeze(column, &[1]))?;

    let has_offsets = n.items("rois_num").is_empty() && !n.ragged("rois")?.offsets.is_empty();
    let mut parts = Vec::new();
    let mut counts = Vec::new();
    for level in least..=greatest {
        let part = regions.filter(b, of(levels).equal(level as f64))?;
        counts.push(of(part.lengths(b)?).cast(DType::I32).build(b)?.into());
        parts.push(if has_offsets { part.into() } else { part.rows.into() });
    }
    let order = b.apply(Op::ArgSort { axis: 0, descending: false }, &[levels])?;
    let places = b.apply(Op::ArgSort { axis: 0, descending: false }, &[order])?;
    let places = of(b.unsqueeze(places, 1)?).cast(DType::I32).build(b)?;
    Ok(vec![parts, counts, vec![places.into()]])
}
