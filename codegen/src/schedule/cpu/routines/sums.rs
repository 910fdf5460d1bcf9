//! Leaves the commonest epilogue to one routine: a bias, a residual and a clamp, or some of those.

use pdc_format::abi::Tile;
use pdc_ir::{BinaryOp, DType, Dim, Value};

use super::call::{Call, Rows};
use super::formulas::Matcher;
use super::stages::{Area, Goal};
use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::Evaluator;

/// The most terms that the routine adds.
const MAX_TERMS: usize = 3;

/// Computes and stores the goal for an area, if it is a clamped sum of blocks that are in memory.
pub(super) fn write(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    area: &Area,
    goal: Goal,
) -> Option<()> {
    let body = evaluator.body;
    let matcher = Matcher(body);
    let mut value = match (goal, body.outputs()) {
        (Goal::Scratch(value, _), _) | (Goal::Outputs, &[value]) => value,
        _ => return None,
    };
    if body.ty(value).dtype != DType::F32 || !evaluator.outputs.totals.is_empty() {
        return None;
    }
    // The upper bound comes last, and so is met first.
    let [high, low] = [(BinaryOp::Min, 1.0), (BinaryOp::Max, -1.0)].map(|(op, sign)| {
        let bounded = |[x, bound]: [Value; 2]| Some((x, matcher.number(bound)?));
        let found = matcher.either_way(matcher.unshaped(value), op).find_map(bounded);
        let (x, bound) = found.filter(|it| !it.1.is_nan()).unwrap_or((value, sign * f64::INFINITY));
        value = x;
        bound
    });
    let terms = terms(k, evaluator, area, value, MAX_TERMS)?;

    let bounds = k.scratch(DType::F32, 2.into());
    for (place, bound) in [(Dim::ZERO, low), (Dim::ONE, high)] {
        let bound = k.constant(DType::F32, bound);
        k.store(bounds, place, bound);
    }
    let target = match goal {
        Goal::Outputs => area.within(evaluator.output(k)),
        Goal::Scratch(_, rows) => rows,
    };
    let call = Call {
        addend: terms.get(1).copied(),
        shift: terms.get(2).copied(),
        scale: Some((bounds, Dim::ZERO)),
        ..Call::new(Tile::Clamp, terms[0], target, [area.rows.len(), area.columns.len()])
    };
    call.write(k);
    Some(())
}

/// The blocks that `value` is the sum of, from first to last, if there are at most so many.
fn terms(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    area: &Area,
    value: Value,
    most: usize,
) -> Option<Vec<Rows>> {
    if let Some(block) = area.locate(k, evaluator, value) {
        return Some(vec![block]);
    }
    let matcher = Matcher(evaluator.body);
    let mut orders =
        matcher.either_way(matcher.unshaped(value), BinaryOp::Add).filter(|_| most > 1);
    orders.find_map(|[earlier, last]| {
        let last = area.locate(k, evaluator, last)?;
        Some([terms(k, evaluator, area, earlier, most - 1)?, vec![last]].concat())
    })
}
