//! Non-maximum suppression of overlapping boxes.

use pdc_ir::formula::of;
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Suppress, Value};

use crate::math::widen;
use crate::tensor::{collapse, parts, shaped, sizes, stack};

/// What the four numbers of a box are.
#[derive(Clone, Copy, PartialEq)]
pub enum BoxForm {
    /// Any two opposite corners.
    Corners,
    /// Its centre and its sides.
    Centred,
    /// The lesser corner and the greater, or else the box has no area.
    Ordered,
    /// The same for its first and its last pixel, so that a side is 1 longer than their difference.
    Pixels,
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
        let mut scores = widen(b, scores)?;
        if let Some(least) = self.least_score {
            let least = b.cast(least, b.dtype(scores))?;
            scores = of(scores).greater(least).select(scores, f64::NAN).build(b)?;
        }
        let rounds = self.limit.clamp(0, count);
        let form = Suppress { rounds, in_pixels: self.form == BoxForm::Pixels };
        let picks = b.apply(Op::Suppress(form), &[corners, scores, overlap])?;

        let picks = b.reshape(picks, &[images * classes, rounds])?;
        let is_used = of(picks).less(count).cast(DType::I32).build(b)?;
        let used = collapse(b, ReduceOp::Sum, is_used, &[1])?;
        let used = b.cast(used, DType::I64)?;
        let kept = Ragged::unpad(b, picks, used)?;
        let group = kept.owners(b)?;
        let image = (of(group) / classes.max(1)).build(b)?;
        let class = (of(group) % classes.max(1)).build(b)?;
        let index = b.cast(kept.rows, DType::I64)?;
        stack(b, &[image, class, index], 1)
    }

    /// The boxes as `[images, n, 4]`, with both lesser coordinates before both greater.
    fn corners(self, b: &mut Builder, boxes: Value) -> Result<Value> {
        let boxes = widen(b, boxes)?;
        let [first, second] = parts(b, boxes, 2, [2.into(); 2])?;
        let (low, high) = match self.form {
            BoxForm::Ordered | BoxForm::Pixels => return Ok(boxes),
            BoxForm::Centred => (of(first) - of(second) / 2.0, of(first) + of(second) / 2.0),
            BoxForm::Corners => (of(first).min(second), of(first).max(second)),
        };
        let corners = [low.build(b)?, high.build(b)?];
        b.concat(&corners, 2)
    }
}
