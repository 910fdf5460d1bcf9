//! Choosing among overlapping boxes.

use pdc_ir::formula::{Formula, of};
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Span, Type, Value};
use pdc_ops::tensor::indexing::take_along;
use pdc_ops::tensor::search::{nonzero_positions, top_k};
use pdc_ops::tensor::{collapse, flatten, greatest_size, parts, pick, positions, shaped, sizes};
use pdc_ops::vision::suppression::{BoxForm, Suppression};

use super::as_matrix;
use super::boxes::{Centred, halves, join};
use super::regions::by_image;
use super::sequence::or_minus_one;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, many, one};

const FIXED_THRESHOLD: &str = "`eta` must be 1.";
/// The score of a box that is out of the running.
const OUT: f64 = f64::NEG_INFINITY;

pub const OPERATORS: &[Operator] = &[
    one("nms", "x|boxes ; threshold|iou_threshold -> keep_boxes_idxs", in_order),
    many(
        "multiclass_nms3 / multiclass_nms3 multiclass_nms2",
        "bboxes scores rois_num ; eta|nms_eta -> out index nms_rois_num",
        |b, n| multiclass(b, n)?.results(b),
    )
    .with_note(FIXED_THRESHOLD),
    items("/ multiclass_nms", "bboxes scores ; eta|nms_eta", |b, n| {
        let found = multiclass(b, n)?.rows;
        Ok(vec![or_minus_one(b, &found)?.into()])
    })
    .with_note(FIXED_THRESHOLD),
    many("matrix_nms", "bboxes scores -> out index rois_num", |b, n| matrix(b, n)?.results(b))
        .ignoring("gaussian_sigma"),
    many(
        "generate_proposals / generate_proposals_v2",
        "scores bbox_deltas im_shape anchors variances -> rpn_rois rpn_roi_probs rpn_rois_num",
        proposals,
    )
    .ignoring("eta post_nms_top_n")
    .with_note(FIXED_THRESHOLD),
];

/// A limit that is negative is none.
fn capped(n: &Node, name: &str, count: Dim) -> Result<Dim> {
    Ok(usize::try_from(n.int(name, -1)?).map_or(count, |limit| count.min(limit)))
}

fn form(n: &Node) -> Result<BoxForm> {
    Ok(if n.flag("normalized", true)? { BoxForm::Ordered } else { BoxForm::Pixels })
}

/// The same `scores[groups, n]` of `boxes[groups, n, 4]`, with those that greedy suppression drops,
/// or that come after `limit` others, put out.
fn suppress(
    b: &mut Builder,
    n: &Node,
    [boxes, scores]: [Value; 2],
    (form, threshold, limit): (BoxForm, f64, Dim),
) -> Result<Value> {
    if n.float("eta", 1.0)? < 1.0 {
        return Err(b.error("a threshold that adapts is not supported"));
    }
    let overlap = b.scalar_like(scores, threshold);
    let out = b.scalar_like(scores, OUT);
    let shape = b.shape(scores).to_vec();
    let classes = b.unsqueeze(scores, 1)?;
    let kept =
        Suppression { form, limit, overlap, least_score: Some(out) }.select(b, boxes, classes)?;
    let places = (of(pick(b, kept, 1, 0)?) * shape[1] + pick(b, kept, 1, 2)?).build(b)?;
    let scores = flatten(b, scores)?;
    let kept = b.gather(scores, 0, places)?;
    let none = b.full(&b.ty(scores).clone(), OUT)?;
    let scores = b.scatter(none, 0, places, kept, None)?;
    b.reshape(scores, &shape)
}

/// The boxes are sorted already.
fn in_order(b: &mut Builder, n: &Node) -> Result<Value> {
    let count = b.size(n.x()?, 0)?;
    let boxes = b.unsqueeze(n.x()?, 0)?;
    let scores = b.full(&Type::new(b.dtype(boxes), [Dim::ONE, count]), 0)?;
    let rule = (BoxForm::Ordered, n.float("threshold", 1.0)?, count);
    let is_kept = of(suppress(b, n, [boxes, scores], rule)?).greater(OUT).build(b)?;
    nonzero_positions(b, is_kept)
}

/// The best boxes of each image and class, best first. A group is one class of one image.
struct Candidates {
    images: Dim,
    classes: Dim,
    /// `[groups, n]`
    scores: Value,
    /// `[groups, n]`: the row of each among all the boxes.
    rows: Value,
    /// `[groups, n, 4]`
    boxes: Value,
    /// Whether each class has boxes of its own.
    are_per_class: bool,
}

impl Candidates {
    fn new(b: &mut Builder, n: &Node) -> Result<Candidates> {
        let boxes = n.tensor("bboxes")?;
        let mut scores = n.tensor("scores")?;
        let are_per_class = b.rank(scores) == 2;
        let rows = if are_per_class {
            let regions = by_image(b, n, "bboxes")?;
            let classes = b.shape(scores)[1];
            let count = b.shape(regions.rows)[0];
            shaped(b, boxes, &[count, classes, 4.into()], "the boxes")?;
            scores = shaped(b, scores, &[count, classes], "the scores")?;
            let out = b.scalar_like(scores, OUT);
            scores = regions.with_rows(scores).pad(b, None, out)?;
            scores = b.transpose(scores, &[0, 2, 1])?;
            let shape = b.shape(scores).to_vec();
            let starts = b.slice(regions.offsets[0], 0, Span::new(0, shape[0]))?;
            let starts = b.reshape(starts, &[shape[0], Dim::ONE, Dim::ONE])?;
            (of(starts) + b.iota(&shape, 2)?).min(count - 1) * classes + b.iota(&shape, 1)?
        } else {
            let shape @ [images, _, count] = sizes(b, scores, "the scores")?;
            shaped(b, boxes, &[images, count, 4.into()], "the boxes")?;
            of(b.iota(&shape, 0)?) * count + b.iota(&shape, 2)?
        };
        let rows = rows.build(b)?;
        let [images, classes, count] = sizes(b, scores, "the scores")?;
        let is_background =
            of(positions(b, 3, 1, classes)?).equal(Dim::from(n.int("background_label", 0)?));
        let is_in =
            (of(scores).greater(n.float("score_threshold", 0.0)?) & !is_background).build(b)?;
        let scores = of(is_in).select(scores, OUT).build(b)?;

        let ones = b.cast(is_in, DType::I64)?;
        let most = of(b.reduce(ReduceOp::Sum, ones, &[2])?);
        let most = greatest_size(b, most)?.min(capped(n, "nms_top_k", count)?);
        let [scores, rows] = [scores, rows].map(|all| b.reshape(all, &[images * classes, count]));
        let [scores, order] = top_k(b, scores?, 1, most, true)?;
        let rows = take_along(b, rows?, 1, order)?;
        let boxes = as_matrix(b, boxes, 2)?;
        Ok(Candidates {
            images,
            classes,
            scores,
            rows,
            boxes: b.gather(boxes, 0, rows)?,
            are_per_class,
        })
    }

    /// The best of each image by new `scores`, and each one's position among all candidates.
    fn best(&self, b: &mut Builder, n: &Node, scores: Value) -> Result<Ragged> {
        let count = self.classes * b.shape(scores)[1];
        let scores = b.reshape(scores, &[self.images, count])?;
        let [best, order] = top_k(b, scores, 1, capped(n, "keep_top_k", count)?, true)?;
        let places = (of(positions(b, 2, 0, self.images)?) * count + order).build(b)?;
        let lengths = count_in(b, best)?;
        Ragged::unpad(b, places, lengths)
    }

    fn detections(&self, b: &mut Builder, places: Ragged, scores: Value) -> Result<Detections> {
        let classes = of(places.rows) / b.shape(scores)[1].max(1) % self.classes.max(1);
        let classes = classes.cast(b.dtype(scores)).build(b)?;
        let [scores, boxes, rows] = [scores, self.boxes, self.rows].map(|all| {
            let all = as_matrix(b, all, 2)?;
            b.gather(all, 0, places.rows)
        });
        let columns = [b.unsqueeze(classes, 1)?, scores?, boxes?];
        Ok(Detections { rows: places.with_rows(b.concat(&columns, 1)?), sources: rows? })
    }
}

/// How many of each row's scores are in the running.
fn count_in(b: &mut Builder, scores: Value) -> Result<Value> {
    let ones = of(scores).greater(OUT).cast(DType::I64).build(b)?;
    collapse(b, ReduceOp::Sum, ones, &[1])
}

struct Detections {
    /// For each image, rows of a class, a score and a box.
    rows: Ragged,
    /// A column with the row of each among all the boxes.
    sources: Value,
}

impl Detections {
    fn results(self, b: &mut Builder) -> Result<Vec<Value>> {
        let counts = self.rows.lengths(b)?;
        Ok(vec![self.rows.rows, b.cast(self.sources, DType::I32)?, b.cast(counts, DType::I32)?])
    }
}

/// An image's detections are listed by class, and then by score or, with boxes for each class, by row.
fn multiclass(b: &mut Builder, n: &Node) -> Result<Detections> {
    let all = Candidates::new(b, n)?;
    let count = b.shape(all.scores)[1];
    let rule = (form(n)?, n.float("nms_threshold", 0.3)?, capped(n, "keep_top_k", count)?);
    let scores = suppress(b, n, [all.boxes, all.scores], rule)?;
    let best = all.best(b, n, scores)?;
    let mut keys = best.rows;
    if all.are_per_class {
        let rows = flatten(b, all.rows)?;
        let limit = b.ty(n.tensor("scores")?).count();
        keys = (of(keys) / count.max(1) * limit + b.gather(rows, 0, keys)?).build(b)?;
    }
    let order = b.apply(Op::ArgSort { axis: 0, descending: false }, &[keys])?;
    let places = best.with_rows(b.gather(best.rows, 0, order)?);
    all.detections(b, places, scores)
}

/// Drops no box outright. Each score decays by the box's overlap with better ones, the less the more
/// those are overlapped themselves.
fn matrix(b: &mut Builder, n: &Node) -> Result<Detections> {
    let all = Candidates::new(b, n)?;
    let count = b.shape(all.scores)[1];
    let own = b.unsqueeze(all.boxes, 2)?;
    let other = b.unsqueeze(all.boxes, 1)?;
    let is_better = of(positions(b, 3, 2, count)?).less(positions(b, 3, 1, count)?).build(b)?;
    let overlaps = b.overlap(own, other, form(n)? == BoxForm::Pixels)?;
    let overlaps =
        (of(is_better) & overlaps.clone().greater(0.0)).select(overlaps, 0.0).build(b)?;
    let suffered = collapse(b, ReduceOp::Max, overlaps, &[2])?;
    let suffered = b.unsqueeze(suffered, 1)?;
    let decay: Formula = match n.flag("use_gaussian", false)? {
        true => ((of(suffered) * suffered - of(overlaps) * overlaps)
            * n.float("gaussian_sigma", 2.0)?)
        .exp(),
        false => (1.0 - of(overlaps)) / (1.0 - of(suffered)),
    };
    let decay = (of(is_better) & decay.clone().less(1.0)).select(decay, 1.0).build(b)?;
    let scores = (of(collapse(b, ReduceOp::Min, decay, &[2])?) * all.scores).build(b)?;
    let scores =
        of(scores).greater(n.float("post_threshold", 0.0)?).select(scores, OUT).build(b)?;
    let best = all.best(b, n, scores)?;
    all.detections(b, best, scores)
}

/// The region proposal network of Faster R-CNN. An image with no proposal gets one of zeros.
fn proposals(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let [images, anchors, height, width] = sizes(b, n.tensor("scores")?, "the scores")?;
    let count = height * width * anchors;
    let four = Dim::from(4);
    let mut by_anchor = |name: &str, shape: &[Dim]| {
        let last = b.transpose(n.tensor(name)?, &[0, 2, 3, 1])?;
        b.reshape(last, shape)
    };
    let scores = by_anchor("scores", &[images, count])?;
    let deltas = by_anchor("bbox_deltas", &[images * count, four])?;
    let most =
        if n.int("pre_nms_top_n", -1)? > 0 { capped(n, "pre_nms_top_n", count)? } else { count };
    let [scores, order] = top_k(b, scores, 1, most, true)?;
    let [anchors, variances] = ["anchors", "variances"].map(|name| {
        let rows = b.reshape(n.tensor(name)?, &[count, four])?;
        b.gather(rows, 0, order)
    });
    let rows = (of(positions(b, 2, 0, images)?) * count + order).build(b)?;
    let deltas = (of(b.gather(deltas, 0, rows)?) * variances?).build(b)?;

    let extra = f64::from(n.flag("pixel_offset", true)?);
    let moved = Centred::of(b, anchors?, extra)?.moved(b, deltas, (1000.0f64 / 16.0).ln())?;
    let image = shaped(b, n.tensor("im_shape")?, &[images, 2.into()], "the shapes of the images")?;
    let image = b.reverse(image, 1).and_then(|image| b.unsqueeze(image, 1))?;
    let bounds = join(b, of(image) - extra, of(image) - extra)?;
    let boxes = of(moved.corners(b, extra)?).min(bounds).max(0.0).build(b)?;
    let [low, high] = halves(b, boxes)?;
    let is_large =
        (of(high) - low + extra).at_least(n.float("min_size", 0.1)?.max(1.0)).build(b)?;
    let mut scores =
        of(collapse(b, ReduceOp::Min, is_large, &[2])?).select(scores, OUT).build(b)?;

    let threshold = n.float("nms_thresh", 0.5)?;
    let mut limit = most;
    if threshold > 0.0 {
        limit = if n.int("post_nms_top_n", -1)? > 0 {
            capped(n, "post_nms_top_n", most)?
        } else {
            most
        };
        let form = if extra > 0.0 { BoxForm::Pixels } else { BoxForm::Ordered };
        scores = suppress(b, n, [boxes, scores], (form, threshold, limit))?;
    }
    let [scores, order] = top_k(b, scores, 1, limit, true)?;
    let rows = (of(positions(b, 2, 0, images)?) * most + order).build(b)?;
    let boxes = as_matrix(b, boxes, 2).and_then(|all| b.gather(all, 0, rows))?;
    let counts = of(count_in(b, scores)?).max(1.0).build(b)?;
    let scores = b.unsqueeze(scores, 2)?;
    let table = of(scores).greater(OUT).select(b.concat(&[boxes, scores], 2)?, 0.0).build(b)?;
    let table = Ragged::unpad(b, table, counts)?.rows;
    let [boxes, scores] = parts(b, table, 1, [four, Dim::ONE])?;
    Ok(vec![boxes, scores, b.cast(counts, DType::I32)?])
}
