//! The probabilities of classes, from those within each pair of them.
//!
//! This is the second method of Wu, Lin and Weng (2004), which minimises `p Q p` by coordinate
//! descent. LIBSVM stops while the third digit still moves, so a model's probabilities are
//! reproduced only by the same steps and the same test.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Error, ReduceOp, Result, Tensor, Type, Value};

use crate::loops::repeat;
use crate::tensor::{collapse, collapse_all, positions};

/// No class is ruled out, so that the diagonal of `Q` is positive.
const LEAST_PROBABILITY: f64 = 1e-7;

/// A row is done when no [`excess`] is as large as this, divided by the number of classes.
const TOLERANCE: f64 = 0.005;

const MAX_SWEEPS: f64 = 100.0;

/// `[rows, classes]`, from the probability of the first class of each pair, as `[rows, pairs]`.
pub(super) fn couple(
    b: &mut Builder,
    pairwise: Value,
    pairs: &[[usize; 2]],
    classes: usize,
) -> Result<Value> {
    let rows = b.shape(pairwise)[0];
    // Rows are last from here on, so that vectors run along them.
    let pairwise = b.transpose(pairwise, &[1, 0])?;
    let form = quadratic_form(b, pairwise, pairs, classes)?;
    let uniform = b.full(&Type::new(DType::F32, [classes.into(), rows]), 1.0 / classes as f64)?;
    let no_sweeps = b.scalar(DType::I64, 0);
    let starts = b.scalar(DType::Bool, true);
    let last = b.while_loop(starts, &[uniform, no_sweeps], &[form], |b, carried, captured| {
        let estimate = carried[0];
        let form = captured[0];
        let terms = b.mul(form, estimate)?;
        let gradient = collapse(b, ReduceOp::Sum, terms, &[1])?;
        let errors = excess(b, estimate, gradient)?.abs().build(b)?;
        let worst = collapse(b, ReduceOp::Max, errors, &[0])?;
        let is_moving = of(worst).at_least(TOLERANCE / classes as f64).build(b)?;

        let estimate = sweep(b, form, estimate, gradient, is_moving)?;
        let sweeps = b.add_scalar(carried[1], 1)?;
        let any_moves = collapse_all(b, ReduceOp::Max, is_moving)?;
        let proceeds = (of(any_moves) & of(sweeps).less(MAX_SWEEPS)).build(b)?;
        Ok::<_, Error>((proceeds, vec![estimate, sweeps]))
    })?;
    b.transpose(last[0], &[1, 0])
}

/// `Q[classes, classes, rows]`. With `r[i, j]` as the probability of `i` against `j`, it has
/// `-r[i, j] r[j, i]` off its diagonal, and the sum of `r[j, i]^2` on it.
fn quadratic_form(
    b: &mut Builder,
    pairwise: Value,
    pairs: &[[usize; 2]],
    classes: usize,
) -> Result<Value> {
    let mut pair_numbers = vec![0; classes * classes];
    for (number, &[first, second]) in (0_i64..).zip(pairs) {
        pair_numbers[first * classes + second] = number;
        pair_numbers[second * classes + first] = number;
    }
    let pair_numbers = b.constant(Tensor::new(&[classes, classes], &pair_numbers)?);
    let pairwise = of(pairwise).clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY).build(b)?;
    let first_wins = b.gather(pairwise, 0, pair_numbers)?;
    let second_wins = (1.0 - of(first_wins)).build(b)?;

    let class = positions(b, 3, 0, classes.into())?;
    let rival = positions(b, 3, 1, classes.into())?;
    let is_own = of(class).equal(rival).build(b)?;
    let loses = of(class).less(rival).select(second_wins, first_wins).build(b)?;
    let squares = of(is_own).select(0.0, of(loses) * loses).build(b)?;
    let diagonal = b.reduce(ReduceOp::Sum, squares, &[1])?;
    of(is_own).select(diagonal, -(of(first_wins) * second_wins)).build(b)
}

/// How far each element of `gradient`, which is `Q p`, lies above `p Q p`.
fn excess(b: &mut Builder, estimate: Value, gradient: Value) -> Result<Formula> {
    let terms = b.mul(estimate, gradient)?;
    Ok(of(gradient) - b.reduce(ReduceOp::Sum, terms, &[0])?)
}

/// Improves each class's probability in turn, in the rows that are still moving.
fn sweep(
    b: &mut Builder,
    form: Value,
    estimate: Value,
    gradient: Value,
    is_moving: Value,
) -> Result<Value> {
    let classes = b.shape(form)[0];
    let [estimate, _] = repeat(
        b,
        classes,
        [estimate, gradient],
        [form, is_moving],
        |b, class, [estimate, gradient], [form, is_moving]| {
            let couplings = b.gather(form, 0, class)?;
            let curvature = b.gather(couplings, 0, class)?;
            let excesses = excess(b, estimate, gradient)?.build(b)?;
            let slope = b.gather(excesses, 0, class)?;
            let change = of(is_moving).select(-of(slope) / curvature, 0.0).build(b)?;
            let total = b.add_scalar(change, 1)?;
            let is_class = of(positions(b, 2, 0, classes)?).equal(class);
            let estimate = (of(estimate) + is_class.select(change, 0.0)) / total;
            let gradient = (of(gradient) + of(couplings) * change) / total;
            Ok([estimate.build(b)?, gradient.build(b)?])
        },
    )?;
    Ok(estimate)
}
