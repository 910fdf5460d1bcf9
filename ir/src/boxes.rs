//! [`Op::Suppress`](crate::Op::Suppress): its type and its definition.

use crate::error::ensure;
use crate::formula::{Formula, of};
use crate::{Builder, DType, Dim, Error, ErrorKind, ReduceOp, Result, Span, Type, Value};

/// Greedy suppression of overlapping boxes, in each image and class.
///
/// Its operands are `corners[images, n, 4]`, with both lesser coordinates first,
/// `scores[images, classes, n]`, and a scalar. Each round picks the remaining box with the best score,
/// or the first of those, and drops any whose intersection over union with it is above the scalar. A
/// box whose score is NaN is never picked.
///
/// It gives the picks as `i32[images, classes, rounds]`, with `n` for a round that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Suppress {
    /// How many rounds there are.
    pub rounds: Dim,
    /// Whether the corners are the first and the last pixel, so that a side is 1 longer than their
    /// difference.
    pub in_pixels: bool,
}

impl Suppress {
    pub(crate) fn result_type(self, [corners, scores, overlap]: [&Type; 3]) -> Result<Type> {
        let refusal = format!("cannot choose among the boxes {corners} by {scores} and {overlap}");
        let &[images, classes, count] = &scores.shape[..] else {
            return Err(Error::new(ErrorKind::Type, refusal));
        };
        let fits = matches!(corners.dtype, DType::F32 | DType::F64)
            && matches!(scores.dtype, DType::F32 | DType::F64)
            && corners.shape == [images, count, 4.into()]
            && *overlap == Type::scalar(corners.dtype);
        ensure!(fits, Type, "{refusal}");
        Ok(Type::new(DType::I32, [images, classes, self.rounds]))
    }
}

impl Builder {
    /// The intersection over union of boxes that have their corners along the last axis, as for
    /// [`Suppress`]. A box whose corners are out of order has no area.
    pub fn overlap(&mut self, first: Value, second: Value, in_pixels: bool) -> Result<Formula> {
        let mut sides = |corners: Value| -> Result<Vec<Value>> {
            let last = self.rank(corners) - 1;
            let side = |side: i64| {
                let column = self.slice(corners, last, Span::new(side, 1))?;
                self.squeeze(column, &[last])
            };
            (0..4).map(side).collect()
        };
        let p = sides(first)?;
        let q = sides(second)?;
        let length = |difference: Formula| match in_pixels {
            true => difference.clone().less(0.0).select(0.0, difference + 1.0),
            false => difference.max(0.0),
        };
        let area = |it: &[Value]| length(of(it[2]) - it[0]) * length(of(it[3]) - it[1]);
        let shared =
            |axis: usize| length(of(p[axis + 2]).min(q[axis + 2]) - of(p[axis]).max(q[axis]));
        let intersection = (shared(0) * shared(1)).build(self)?;
        Ok(of(intersection) / (area(&p) + area(&q) - intersection))
    }

    /// Each turn of one loop takes a round in every image and class at once.
    pub(crate) fn define_suppress(
        &mut self,
        form: Suppress,
        captured: [Value; 3],
    ) -> Result<Value> {
        let [_, scores, _] = captured;
        let [images, classes, count] = [0, 1, 2].map(|axis| self.shape(scores)[axis]);
        let remaining = of(scores).equal(scores).build(self)?;
        let none = self.dim(DType::I64, count)?;
        let picks = self.broadcast(none, &[images, classes, form.rounds])?;
        let round = self.scalar(DType::I64, 0);
        let proceed = self.has_round(round, form.rounds, remaining)?;
        let carried = [round, remaining, picks];
        let last = self.while_loop(proceed, &carried, &captured, |b, carried, captured| {
            let (&[round, remaining, picks], &[corners, scores, overlap]) = (carried, captured)
            else {
                unreachable!("the loop has these values")
            };
            let (best, remaining) = b.pick_best(form, remaining, [corners, scores, overlap])?;
            let best = b.squeeze(best, &[2])?;
            let picks = b.scatter(picks, 2, round, best, None)?;
            let round = b.add_scalar(round, 1)?;
            let proceed = b.has_round(round, form.rounds, remaining)?;
            Ok::<_, Error>((proceed, vec![round, remaining, picks]))
        })?;
        self.cast(last[2], DType::I32)
    }

    fn has_round(&mut self, round: Value, rounds: Dim, remaining: Value) -> Result<Value> {
        let any_remain = self.reduce(ReduceOp::Max, remaining, &[0, 1, 2])?;
        let any_remain = self.reshape(any_remain, &[])?;
        (of(round).less(rounds) & any_remain).build(self)
    }

    /// The best remaining box of each class, or `n` if it has none, and those that remain after it.
    fn pick_best(
        &mut self,
        form: Suppress,
        remaining: Value,
        [corners, scores, overlap]: [Value; 3],
    ) -> Result<(Value, Value)> {
        let [images, count] = [0, 1].map(|axis| self.shape(corners)[axis]);
        let index = self.iota(&[Dim::ONE, Dim::ONE, count], 2)?;
        let contenders = of(remaining).select(scores, f64::NEG_INFINITY).build(self)?;
        let top_score = self.reduce(ReduceOp::Max, contenders, &[2])?;
        let leads = of(remaining) & of(scores).equal(top_score);
        let leaders = leads.select(index, count).build(self)?;
        let best = self.reduce(ReduceOp::Min, leaders, &[2])?;

        let image = self.iota(&[images, Dim::ONE, Dim::ONE], 0)?;
        let row = (of(image) * count + of(best).min(count - 1)).build(self)?;
        let rows = self.reshape(corners, &[images * count, 4.into()])?;
        let best_corners = self.gather(rows, 0, row)?;
        let all_corners = self.unsqueeze(corners, 1)?;
        let overlaps = self.overlap(best_corners, all_corners, form.in_pixels)?.greater(overlap);
        let remaining = of(remaining) & !overlaps & !of(index).equal(best);
        Ok((best, remaining.build(self)?))
    }
}
