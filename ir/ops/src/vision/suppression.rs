//! Non-maximum suppression of overlapping boxes.
//!
//! Each round of one loop picks the best remaining box of every image and class at once, and drops
//! those that overlap it. The work is the boxes times the picks, not the boxes squared.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, Error, Op, ReduceOp, Result, Span, Value};

use crate::math::widen;
use crate::tensor::{collapse_all, greatest_size, parts, pick, positions, shaped, sizes, stack};

/// What the four numbers of a box are.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum BoxForm {
    /// Any two opposite corners.
    Corners,
    /// Its centre and its sides.
    Centred,
    /// The lesser corner and the greater, or else the box has no area. A side is `extra` longer
    /// than their difference: 1 if they are the first and the last pixel.
    Ordered { extra: f64 },
}

impl BoxForm {
    /// The intersection over union of boxes that have their corners in order along the last axis.
    pub fn overlap(self, b: &mut Builder, first: Value, second: Value) -> Result<Formula> {
        let mut sides = |corners: Value| -> Result<Vec<Value>> {
            (0..4).map(|side| pick(b, corners, b.rank(corners) - 1, side)).collect()
        };
        let p = sides(first)?;
        let q = sides(second)?;
        let length = |difference: Formula| match self {
            BoxForm::Ordered { extra: extra @ 1.0.. } => {
                difference.clone().less(0.0).select(0.0, difference + extra)
            }
            _ => difference.max(0.0),
        };
        let area = |it: &[Value]| length(of(it[2]) - it[0]) * length(of(it[3]) - it[1]);
        let shared =
            |axis: usize| length(of(p[axis + 2]).min(q[axis + 2]) - of(p[axis]).max(q[axis]));
        let intersection = (shared(0) * shared(1)).build(b)?;
        Ok(of(intersection) / (area(&p) + area(&q) - intersection))
    }
}

/// Which boxes are kept.
#[derive(Clone, Copy)]
pub struct Suppression {
    /// How the boxes are given.
    pub form: BoxForm,
    /// The most that are kept for one image and class.
    pub limit: Dim,
    /// A scalar: a box goes if its intersection over union with a better one is above this.
    pub overlap: Value,
    /// A scalar that a kept box's score is above.
    pub least_score: Option<Value>,
}

impl Suppression {
    /// The image, class and index of each box that is kept, as `[kept, 3]`, best first within a
    /// class. It takes `boxes[images, n, 4]` and `scores[images, classes, n]`.
    pub fn select(self, b: &mut Builder, boxes: Value, scores: Value) -> Result<Value> {
        let [images, classes, count] = sizes(b, scores, "the scores")?;
        let boxes = shaped(b, boxes, &[images, count, 4.into()], "the boxes")?;
        let corners = self.corners(b, boxes)?;
        let overlap = b.cast(self.overlap, b.dtype(corners))?;
        let remaining = match self.least_score {
            Some(least) => of(scores).greater(least),
            None => of(scores).equal(scores),
        };
        let remaining = remaining.build(b)?;

        let rounds = self.limit.clamp(0, count);
        let none = b.dim(DType::I64, count)?;
        let picks = b.broadcast(none, &[images, classes, rounds])?;
        let round = b.scalar(DType::I64, 0);
        let proceed = goes_on(b, round, rounds, remaining)?;
        let captured = [scores, corners, overlap];
        let results = b.while_loop(
            proceed,
            &[round, remaining, picks],
            &captured,
            |b, carried, captured| {
                let round = carried[0];
                let remaining = carried[1];
                let picks = carried[2];
                let (best, remaining) =
                    pick_best(b, self.form, remaining, [captured[0], captured[1], captured[2]])?;
                let best = b.squeeze(best, &[2])?;
                let picks = b.scatter(picks, 2, round, best, None)?;
                let round = b.add_scalar(round, 1)?;
                Ok::<_, Error>((
                    goes_on(b, round, rounds, remaining)?,
                    vec![round, remaining, picks],
                ))
            },
        )?;
        list_picks(b, results[2], count)
    }

    /// The boxes as `[images, n, 4]`, with both lesser coordinates before both greater.
    fn corners(self, b: &mut Builder, boxes: Value) -> Result<Value> {
        let boxes = widen(b, boxes)?;
        let [first, second] = parts(b, boxes, 2, [2.into(); 2])?;
        let (low, high) = match self.form {
            BoxForm::Ordered { .. } => return Ok(boxes),
            BoxForm::Centred => (of(first) - of(second) / 2.0, of(first) + of(second) / 2.0),
            BoxForm::Corners => (of(first).min(second), of(first).max(second)),
        };
        let corners = [low.build(b)?, high.build(b)?];
        b.concat(&corners, 2)
    }
}

fn goes_on(b: &mut Builder, round: Value, rounds: Dim, remaining: Value) -> Result<Value> {
    let any_remain = collapse_all(b, ReduceOp::Max, remaining)?;
    (of(round).less(rounds) & any_remain).build(b)
}

/// The best remaining box of each class, or `n` if it has none, and those that remain after it.
fn pick_best(
    b: &mut Builder,
    form: BoxForm,
    remaining: Value,
    [scores, corners, overlap]: [Value; 3],
) -> Result<(Value, Value)> {
    let [images, _, count] = sizes(b, scores, "the scores")?;
    let index = positions(b, 3, 2, count)?;
    let contenders = of(remaining).select(scores, f64::NEG_INFINITY).build(b)?;
    let top_score = b.reduce(ReduceOp::Max, contenders, &[2])?;
    let leaders = (of(remaining) & of(scores).equal(top_score)).select(index, count).build(b)?;
    let best = b.reduce(ReduceOp::Min, leaders, &[2])?;

    let image = positions(b, 3, 0, images)?;
    let row = (of(image) * count + of(best).min(count - 1)).build(b)?;
    let rows = b.reshape(corners, &[images * count, 4.into()])?;
    let best_corners = b.gather(rows, 0, row)?;
    let all_corners = b.unsqueeze(corners, 1)?;
    let overlaps = form.overlap(b, best_corners, all_corners)?.greater(overlap);
    let remaining = of(remaining) & !overlaps & !of(index).equal(best);
    Ok((best, remaining.build(b)?))
}

/// The coordinates and values of those `picks[images, classes, rounds]` that are below `count`.
fn list_picks(b: &mut Builder, picks: Value, count: Dim) -> Result<Value> {
    let shape = b.shape(picks).to_vec();
    let slots: Dim = shape.iter().product();
    let columns = [b.iota(&shape, 0)?, b.iota(&shape, 1)?, picks];
    let table = stack(b, &columns, 3)?;
    let table = b.reshape(table, &[slots, 3.into()])?;

    let picks = b.reshape(picks, &[slots])?;
    let is_used = of(picks).less(count).cast(DType::I64).build(b)?;
    let used = collapse_all(b, ReduceOp::Sum, is_used)?;
    let used = greatest_size(b, of(used))?;
    let order = b.apply(Op::ArgSort { axis: 0, descending: true }, &[is_used])?;
    let order = b.slice(order, 0, Span::new(0, used))?;
    b.gather(table, 0, order)
}
