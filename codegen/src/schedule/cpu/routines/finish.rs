//! Leaves the commonest epilogue to the product's own tile kernel: a bias, a residual and a clamp, or
//! some of those, or nothing at all. It then writes its results where they belong.

use std::mem::offset_of;

use pdc_format::abi::{Addend, FinishedCall, Tile};
use pdc_ir::{BinaryOp, DType, Value};

use super::call::Rows;
use super::formulas::Matcher;
use super::stages::{Area, Goal};
use crate::kernel::{KernelBuilder, TileField, TileProduct, Word};
use crate::schedule::evaluator::Evaluator;

/// The names of each addend's fields.
const ADDENDS: [[&str; 2]; 2] = [["first", "first_stride"], ["second", "second_stride"]];

/// Changes the call that sums an area into one that also stores the goal, if there is one.
pub fn extend(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    call: &mut TileProduct,
    area: &Area,
    goal: Goal,
) -> Option<()> {
    let tile = match call.tile {
        Tile::ProductF32 => Tile::FinishedProductF32,
        Tile::DepthwiseF32 => Tile::FinishedDepthwiseF32,
        _ => return None,
    };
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
        k.constant(DType::I64, i64::from((bound as f32).to_bits()))
    });
    let addends = addends(k, evaluator, area, value, ADDENDS.len())?;

    let target = match goal {
        Goal::Outputs => area.in_output(k, evaluator)?,
        Goal::Scratch(_, rows) => rows,
    };
    call.tile = tile;
    call.c = (target.buffer, k.index(target.start));
    call.c_stride = k.index(target.stride);
    let mut set = |name, offset, word| call.more.push(TileField { name, offset, word });
    for (position, (rows, [name, stride_name])) in addends.iter().zip(ADDENDS).enumerate() {
        let offset = offset_of!(FinishedCall, addends) + position * size_of::<Addend>();
        let start = Word::Element(rows.buffer, k.index(rows.start));
        set(name, offset + offset_of!(Addend, start), start);
        set(stride_name, offset + offset_of!(Addend, stride), Word::Number(k.index(rows.stride)));
    }
    set("low", offset_of!(FinishedCall, low), Word::Number(low));
    set("high", offset_of!(FinishedCall, high), Word::Number(high));
    Some(())
}

/// The blocks in memory that are added in turn to the area's sums to give `value`, if there are at most
/// so many.
fn addends(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    area: &Area,
    value: Value,
    most: usize,
) -> Option<Vec<Rows>> {
    let matcher = Matcher(evaluator.body);
    let is_held = |value| area.held.is_some_and(|(held, _)| held == matcher.unshaped(value));
    if is_held(value) {
        return Some(Vec::new());
    }
    let mut orders =
        matcher.either_way(matcher.unshaped(value), BinaryOp::Add).filter(|_| most > 0);
    orders.find_map(|[earlier, last]| {
        let last = area.locate(k, evaluator, Some(last).filter(|&last| !is_held(last))?)?;
        Some([addends(k, evaluator, area, earlier, most - 1)?, vec![last]].concat())
    })
}
