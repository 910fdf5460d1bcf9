//! Making boxes, and coding them against others. A box is left, top, right and bottom.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Dim, Result, Tensor, Value};
use pdc_ops::math::log;
use pdc_ops::tensor::{parts, shaped, sizes, stack};

use crate::paddle::node::Node;
use crate::paddle::table::{Operator, many, one};

const MAX_PRIORS: usize = 1 << 12;

pub const OPERATORS: &[Operator] = &[
    many("yolo_box", "x img_size -> boxes scores", yolo).ignoring("iou_aware_factor"),
    many("prior_box", "x|input image -> boxes variances", priors)
        .ignoring("flip min_max_aspect_ratios_order"),
    many("anchor_generator", "x|input -> anchors variances", anchors),
    one("box_coder", "prior_box prior_box_var target_box -> output_box", code).ignoring("axis"),
];

/// Boxes as their centres and sides, each with a last axis of x and y.
pub struct Centred {
    pub centre: Value,
    pub sides: Value,
}

impl Centred {
    /// A side is `extra` longer than the difference of its corners.
    pub fn of(b: &mut Builder, boxes: Value, extra: f64) -> Result<Centred> {
        let [low, high] = halves(b, boxes)?;
        let sides = (of(high) - low + extra).build(b)?;
        Ok(Centred { centre: (of(sides) * 0.5 + low).build(b)?, sides })
    }

    pub fn corners(&self, b: &mut Builder, extra: f64) -> Result<Value> {
        let half = || of(self.sides) * 0.5;
        join(b, of(self.centre) - half(), of(self.centre) + half() - extra)
    }

    /// These boxes moved and stretched by `deltas`, whose exponents are at most `cap`.
    pub fn moved(&self, b: &mut Builder, deltas: Value, cap: f64) -> Result<Centred> {
        let [shift, growth] = halves(b, deltas)?;
        let centre = (of(shift) * self.sides + self.centre).build(b)?;
        Ok(Centred { centre, sides: (of(growth).min(cap).exp() * self.sides).build(b)? })
    }
}

pub fn halves(b: &mut Builder, boxes: Value) -> Result<[Value; 2]> {
    parts(b, boxes, b.rank(boxes).saturating_sub(1), [2.into(); 2])
}

pub fn join(b: &mut Builder, first: Formula, second: Formula) -> Result<Value> {
    let pair = [first.build(b)?, second.build(b)?];
    let pair = b.broadcast_together(&pair)?;
    b.concat(&pair, b.rank(pair[0]) - 1)
}

/// A vector of numbers, with the element type of `like`.
fn vector(b: &mut Builder, numbers: &[f64], like: Value) -> Value {
    b.constant(Tensor::vector(numbers).cast(b.dtype(like)))
}

/// The column and row of each cell of an image, as `[height, width, 2]`.
fn cells(b: &mut Builder, image: Value) -> Result<Value> {
    let [_, _, height, width] = sizes(b, image, "the input")?;
    let coordinates = [b.iota(&[height, width], 1)?, b.iota(&[height, width], 0)?];
    of(stack(b, &coordinates, 2)?).cast(b.dtype(image)).build(b)
}

/// The width and height of an image.
fn extent(b: &mut Builder, image: Value, like: Value) -> Result<Formula> {
    let [_, _, height, width] = sizes(b, image, "an image")?;
    Ok(of(b.dims(&[width, height])?).cast(b.dtype(like)))
}

/// For each anchor, the channels are a box, a confidence and the classes. If it is aware of overlap,
/// a channel of that for each anchor comes before them all.
fn yolo(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.x()?;
    let anchors = n.floats("anchors")?;
    let [batch, _, height, width] = sizes(b, x, "the input")?;
    let count = Dim::from(anchors.len() / 2);
    let classes = Dim::from(n.count("class_num")?);
    let is_aware = n.flag("iou_aware", false)?;
    let lengths = [if is_aware { count } else { Dim::ZERO }, count * (classes + 5)];
    let [overlap, fields] = parts(b, x, 1, lengths)?;
    let fields = b.reshape(fields, &[batch, count, classes + 5, height, width])?;
    let fields = b.move_axis(fields, 2, 4)?;
    let [place, growth, confidence, odds] =
        parts(b, fields, 4, [2.into(), 2.into(), Dim::ONE, classes])?;

    let mut confidence = of(confidence).sigmoid();
    if is_aware {
        let share = n.float("iou_aware_factor", 0.5)?;
        let overlap = b.unsqueeze(overlap, 4)?;
        confidence = confidence.pow(1.0 - share) * of(overlap).sigmoid().pow(share);
    }
    let confidence = confidence.build(b)?;
    let is_faint = of(confidence).less(n.float("conf_thresh", 0.01)?).build(b)?;

    let image = shaped(b, n.tensor("img_size")?, &[batch, 2.into()], "the sizes of the images")?;
    let image = b.reverse(image, 1)?;
    let image = b.reshape(image, &[batch, Dim::ONE, Dim::ONE, Dim::ONE, 2.into()])?;
    let image = b.cast(image, b.dtype(x))?;
    let anchors = vector(b, &anchors, x);
    let anchors = b.reshape(anchors, &[count, Dim::ONE, Dim::ONE, 2.into()])?;
    let stretch = n.float("scale_x_y", 1.0)?;
    let pixels = of(image) / extent(b, x, x)?;
    let place = of(place).sigmoid() * stretch + cells(b, x)? - (stretch - 1.0) / 2.0;
    let centre = (place * pixels.clone()).build(b)?;
    let half = (of(growth).exp() * anchors * pixels / (2.0 * n.float("downsample_ratio", 32.0)?))
        .build(b)?;
    let mut low = of(centre) - half;
    let mut high = of(centre) + half;
    if n.flag("clip_bbox", true)? {
        (low, high) = (low.max(0.0), high.min(of(image) - 1.0));
    }
    let results = [(of(join(b, low, high)?), 4.into()), (of(odds).sigmoid() * confidence, classes)];
    let listed = results.map(|(all, columns)| {
        let kept = of(is_faint).select(0.0, all).build(b)?;
        b.reshape(kept, &[batch, count * height * width, columns])
    });
    listed.into_iter().collect()
}

/// The width and height of each prior of a cell.
fn prior_sides(b: &Builder, n: &Node) -> Result<Vec<f64>> {
    let least = n.floats("min_sizes")?;
    let greatest = n.floats("max_sizes")?;
    let listed = n.floats("aspect_ratios")?;
    if least.len().max(1) * listed.len() > MAX_PRIORS {
        return Err(b.error(format!("a cell has more than {MAX_PRIORS} priors")));
    }
    let mut ratios = vec![1.0];
    for ratio in listed {
        if ratios.iter().all(|known| (ratio - known).abs() >= 1e-6) {
            ratios.push(ratio);
            ratios.extend(n.flag("flip", true)?.then_some(1.0 / ratio));
        }
    }
    let mut sides = Vec::new();
    for (at, &size) in least.iter().enumerate() {
        let mut own: Vec<_> =
            ratios.iter().map(|it| [size * it.sqrt(), size / it.sqrt()]).collect();
        let place = if n.flag("min_max_aspect_ratios_order", false)? { 1 } else { own.len() };
        own.splice(place..place, greatest.get(at).map(|large| [(size * large).sqrt(); 2]));
        sides.extend(own.concat());
    }
    Ok(sides)
}

/// Boxes of these sides around the centre of each cell, as `[height, width, boxes, 4]`.
fn around(b: &mut Builder, centres: Formula, sides: &[f64]) -> Result<Value> {
    let centres = centres.build(b)?;
    let centre = b.unsqueeze(centres, 2)?;
    let flat = vector(b, sides, centres);
    let sides = b.reshape(flat, &[(sides.len() / 2).into(), 2.into()])?;
    Centred { centre, sides }.corners(b, 0.0)
}

fn with_variances(b: &mut Builder, n: &Node, boxes: Value) -> Result<Vec<Value>> {
    let variances = vector(b, &n.floats("variances")?, boxes);
    Ok(vec![boxes, b.broadcast(variances, &b.ty(boxes).shape.clone())?])
}

fn priors(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.x()?;
    let stated = [n.float("step_w", 0.0)?, n.float("step_h", 0.0)?];
    let image = extent(b, n.tensor("image")?, x)?;
    let steps = if stated.contains(&0.0) {
        image.clone() / extent(b, x, x)?
    } else {
        of(vector(b, &stated, x))
    };
    let centres = (of(cells(b, x)?) + n.float("offset", 0.5)?) * steps;
    let pixels = around(b, centres, &prior_sides(b, n)?)?;
    let boxes = of(pixels) / join(b, image.clone(), image)?;
    let boxes = if n.flag("clip", true)? { boxes.clamp(0.0, 1.0) } else { boxes }.build(b)?;
    with_variances(b, n, boxes)
}

fn anchors(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.x()?;
    let ratios = n.floats("aspect_ratios")?;
    let scales = n.floats("anchor_sizes")?;
    let (&[across, down], ..=MAX_PRIORS) = (&n.floats("stride")?[..], ratios.len() * scales.len())
    else {
        return Err(b.error(format!("two strides and at most {MAX_PRIORS} anchors are needed")));
    };
    let mut sides = Vec::new();
    for ratio in ratios {
        let width = (across * down / ratio).sqrt().round();
        let height = (width * ratio).round();
        sides.extend(
            scales.iter().flat_map(|it| [it / across * width - 1.0, it / down * height - 1.0]),
        );
    }
    let strides = vector(b, &[across, down], x);
    let centres = of(cells(b, x)?) * strides + (of(strides) - 1.0) * n.float("offset", 0.5)?;
    let boxes = around(b, centres, &sides)?;
    with_variances(b, n, boxes)
}

fn code(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut priors = n.tensor("prior_box")?;
    let targets = n.tensor("target_box")?;
    let extra = if n.flag("box_normalized", true)? { 0.0 } else { 1.0 };
    let mut variances = match (n.optional("prior_box_var")?, n.floats("variance")?) {
        (Some(each), _) => each,
        (None, shared) if shared.is_empty() => b.scalar_like(priors, 1),
        (None, shared) => vector(b, &shared, priors),
    };
    match n.text("code_type", "encode_center_size") {
        "encode_center_size" => {
            let priors = Centred::of(b, priors, extra)?;
            let targets = b.unsqueeze(targets, 1)?;
            let Centred { centre, sides } = Centred::of(b, targets, extra)?;
            // A target's centre is that of its corners, with no extra.
            let shift = (of(centre) - extra / 2.0 - priors.centre) / priors.sides;
            (of(join(b, shift, log((of(sides) / priors.sides).abs()))?) / variances).build(b)
        }
        "decode_center_size" => {
            if n.int("axis", 0)? == 1 {
                priors = b.unsqueeze(priors, 1)?;
                variances =
                    if b.rank(variances) == 2 { b.unsqueeze(variances, 1)? } else { variances };
            }
            let deltas = b.mul(targets, variances)?;
            Centred::of(b, priors, extra)?.moved(b, deltas, f64::INFINITY)?.corners(b, extra)
        }
        _ => Err(n.unknown("code_type")),
    }
}
