//! Leaves a region's costly functions to the [routines](pdc_format::routines) of the runtime, whose
//! vectors are wider than those of generated code.
//!
//! | Module | Job |
//! |---|---|
//! | [`formulas`] | finds what a routine can compute |
//! | [`stages`] | computes a block of the output around them |
//! | [`finish`] | leaves a bias, a residual and a clamp to a product's own tile kernel |
//! | [`call`] | writes the call |
//!
//! A product's [`epilogue`] takes each block in strips. A [`map`] and a [`norm`] make a task of
//! each block, and [`fill_row`] serves schedules that stage an operand.

mod call;
mod finish;
mod formulas;
mod stages;

use std::collections::HashSet;

use pdc_format::abi::{PANEL, Tile};
use pdc_ir::{Dim, Graph, Node, Op, OpClass, ReduceOp, Value};
use pdc_passes::Outputs;

use super::{Widths, parallel_for};
use crate::kernel::{Buffer, KernelBuilder, Statement, TileProduct};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::{LoopRange, SUM_BLOCK};
use crate::schedule::nest::Nest;
use crate::schedule::parts::Piece;
use crate::schedule::probe::{Probe, Regularity};
use crate::schedule::{Cost, Scheduled, element_work, launch};
pub(super) use call::{Call, Rows};
pub(super) use formulas::Matcher;
use formulas::{Formula, Parameters};
pub(super) use stages::{Area, Goal};

/// The rows of a product's block that go through the stages together. They take 4 KiB, which leaves
/// most of the first-level cache to the block.
const STRIP_ROWS: i64 = 16;

/// The elements in a task of a map or a norm. Two stages of them fit in the first-level cache.
const TASK_ELEMENTS: i64 = 3 << 10;

/// The most routines for one block, each of which has a stage in the cache.
const MAX_FORMULAS: usize = 5;

/// About how many times quicker a routine is than generated code.
const SPEED_UP: i64 = 2;

/// Makes the call that sums an area, and computes and stores the goal from those sums.
pub(super) fn multiply(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    mut call: TileProduct,
    area: Area,
    goal: Goal,
    widths: Widths,
) {
    let is_finished = finish::extend(k, evaluator, &mut call, &area, goal).is_some();
    k.push(Statement::Tile(call.into()));
    if let Some((_, sums)) = area.held.filter(|_| !is_finished) {
        epilogue(k, evaluator, area, goal, sums.stride, widths);
    }
}

/// Computes and stores the goal for an area of at most `most_columns`, in which the schedule
/// holds a value. Only reshapes and elementwise ops follow that.
pub(super) fn epilogue(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    area: Area,
    goal: Goal,
    most_columns: Dim,
    widths: Widths,
) {
    let goals = match goal {
        Goal::Outputs => stored(evaluator.body),
        Goal::Scratch(value, _) => vec![value],
    };
    let formulas = activations(evaluator.body, goals, &area, widths);
    let Some((value, held)) = area.held.filter(|_| !formulas.is_empty()) else {
        return area.compute(k, evaluator, goal, widths.map, &[]);
    };
    let LoopRange { start, end, extent } = area.rows;
    let capacity = most_columns * area.rows.len().range().1.clamp(1, STRIP_ROWS);
    let strips = area.rows.len().ceil_div(STRIP_ROWS);
    k.for_range(Dim::ZERO, strips, extent.ceil_div(STRIP_ROWS), |k, strip| {
        let first = start + strip * STRIP_ROWS;
        let rows = LoopRange { start: first, end: (first + STRIP_ROWS).min(end), extent };
        let in_strip = |all: Rows| Rows { start: all.offset(strip * STRIP_ROWS, Dim::ZERO), ..all };
        let goal = match goal {
            Goal::Outputs => goal,
            Goal::Scratch(value, target) => Goal::Scratch(value, in_strip(target)),
        };
        let strip = Area { rows, held: Some((value, in_strip(held))), ..area };
        stages::write(k, evaluator, &formulas, &strip, goal, capacity, widths.map);
    });
}

/// Computes one row of a value into scratch memory. The value is seen as a matrix of these `sizes`,
/// and may depend on sums along its rows.
pub(super) fn fill_row(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    (value, buffer): (Value, Buffer),
    sizes @ [rows, columns]: [Dim; 2],
    row: Dim,
    widths: Widths,
) {
    let area = Area {
        sizes,
        origin: [Dim::ZERO; 2],
        rows: LoopRange::piece(rows, Dim::ONE, row),
        columns: LoopRange::whole(columns),
        held: None,
    };
    let goal = Goal::Scratch(value, Rows { buffer, start: Dim::ZERO, stride: columns });
    let body = evaluator.body;
    let is_sum = |node: &&Node| matches!(node.op, Op::Reduce { op: ReduceOp::Sum, .. });
    let sums = Vec::from_iter(body.nodes().iter().filter(is_sum));
    if let Some(norm) = only_norm(body, vec![value], widths, sums.len()) {
        return stages::write(k, evaluator, &[norm], &area, goal, columns, widths.map);
    }

    evaluator.reduction_lanes = widths.fold;
    for sum in &sums {
        let index = k.unravel(row, body.shape(sum.results[0]));
        let total = evaluator.reduce(k, sum, &index, |_, _, _| {});
        evaluator.residents.insert(sum.results[0], Resident::Var(total));
    }
    let formulas = activations(body, vec![value], &area, widths);
    stages::write(k, evaluator, &formulas, &area, goal, columns, widths.map);
    sums.iter().for_each(|sum| _ = evaluator.residents.remove(&sum.results[0]));
}

/// The activations to leave to routines, on the way to the `goals`.
fn activations(body: &Graph, goals: Vec<Value>, area: &Area, widths: Widths) -> Vec<Formula> {
    if !widths.has_routines || area.columns.extent.range().1 < PANEL as i64 {
        return Vec::new();
    }
    formulas(body, goals, |formula| !formula.is_conversion())
}

/// The last few elementwise formulas that the `goals` need and that `suit`, earliest first.
fn formulas(body: &Graph, goals: Vec<Value>, suit: impl Fn(&Formula) -> bool) -> Vec<Formula> {
    let in_order = HashSet::<Value>::from_iter(in_order(body, goals.clone()));
    let mut needed = HashSet::<Value>::from_iter(goals);
    let mut found = Vec::new();
    for node in body.nodes().iter().rev() {
        let result = node.results[0];
        if !needed.contains(&result) || found.len() == MAX_FORMULAS {
            continue;
        }
        let formula = Matcher(body).elementwise(result);
        match formula.filter(|formula| in_order.contains(&result) && suit(formula)) {
            Some(formula) => {
                needed.insert(formula.operand);
                found.insert(0, formula);
            }
            None => needed.extend(&node.operands),
        }
    }
    found
}

/// The launch of a region of elementwise ops, if a routine makes it quicker.
pub(super) fn map(body: &Graph, widths: Widths, piece: &Piece) -> Option<Scheduled> {
    let output = Some(body.outputs()[0]).filter(|&output| output == piece.value)?;
    let shape = body.shape(output);
    // A conversion gains too little to repay a stage in generated code.
    let is_alone = |formula: &Formula| {
        Matcher(body).input(formula.operand).is_some()
            && body.aliases(output).contains(&formula.result)
    };
    let formulas = formulas(body, stored(body), |it| !it.is_conversion() || is_alone(it));
    if formulas.is_empty() {
        return None;
    }
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let nest = Nest::over(&probe, 0..shape.len());
    let (axis, columns) = nest.innermost()?;
    let suits = nest.depth() <= 2
        && probe.regularity(axis) == Regularity::Contiguous
        && columns.range().1 >= PANEL as i64;
    let rows = nest.extents()[..nest.depth() - 1].iter().product();
    let columns_per_task = columns.min(TASK_ELEMENTS).max(1);
    (widths.has_routines && suits)
        .then(|| in_blocks("map", body, widths, &formulas, [rows, columns], columns_per_task))
}

/// The launch of a region whose only reductions are those of a norm or a softmax.
pub(super) fn norm(body: &Graph, widths: Widths, reductions: usize) -> Option<Scheduled> {
    let formula = only_norm(body, stored(body), widths, reductions)?;
    let (&columns, outer) = body.shape(formula.result).split_last()?;
    let sizes = [outer.iter().product(), columns];
    let stores_sums = !Outputs::of(body).per_row.is_empty();
    (!stores_sums).then(|| in_blocks("rows", body, widths, &[formula], sizes, columns))
}

/// The norm or softmax to leave to a routine, if the `goals` need so many `reductions`, and all are its own.
fn only_norm(
    body: &Graph,
    goals: Vec<Value>,
    widths: Widths,
    reductions: usize,
) -> Option<Formula> {
    let of_rows = |value| Matcher(body).norm(value).or_else(|| Matcher(body).softmax(value));
    let formula = in_order(body, goals.clone()).into_iter().find_map(of_rows)?;
    // A norm's routine does not cut a long sum into blocks.
    let is_norm = matches!(formula.parameters, Parameters::Norm { .. });
    let longest = if is_norm { SUM_BLOCK } else { i64::MAX };
    let (_, columns) = body.shape(formula.result).last()?.range();
    let suits = (PANEL as i64..=longest).contains(&columns)
        && reductions == if formula.tile == Tile::RmsNorm { 1 } else { 2 }
        && !reduces_apart_from(body, goals, formula.result);
    (widths.has_routines && suits).then_some(formula)
}

/// A launch with a task for each block of the output, which is seen as a matrix of these `sizes`.
fn in_blocks(
    name: &str,
    body: &Graph,
    widths: Widths,
    formulas: &[Formula],
    sizes @ [rows, columns]: [Dim; 2],
    columns_per_task: Dim,
) -> Scheduled {
    let rows_per_task = Dim::from(TASK_ELEMENTS).floor_div(columns_per_task.max(1)).max(1);
    let is_cut = columns_per_task != columns;
    let column_blocks = if is_cut { columns.ceil_div(columns_per_task) } else { Dim::ONE };
    let grid = [rows.ceil_div(rows_per_task), column_blocks];
    launch(name, body, |k, evaluator| {
        let tasks = parallel_for(k, grid, |k, [row_block, column_block]| {
            let area = Area {
                sizes,
                origin: [Dim::ZERO; 2],
                rows: LoopRange::piece(rows, rows_per_task, row_block),
                columns: match grid[1] {
                    Dim::ONE => LoopRange::whole(columns),
                    _ => LoopRange::piece(columns, TASK_ELEMENTS.into(), column_block),
                },
                held: None,
            };
            let capacity = rows_per_task * columns_per_task;
            stages::write(k, evaluator, formulas, &area, Goal::Outputs, capacity, widths.map);
        });
        Cost::of_elements(body, tasks, rows * columns, (element_work(body) / SPEED_UP).into())
    })
}

/// The values that the `goals` read only at their own position in row-major order, latest first.
/// A schedule can supply such a value's element with no regard to its index.
fn in_order(body: &Graph, goals: Vec<Value>) -> Vec<Value> {
    let mut aligned = HashSet::<Value>::from_iter(goals);
    let mut moved = HashSet::new();
    let mut values = Vec::new();
    for node in body.nodes().iter().rev() {
        let result = node.results[0];
        let keeps_order =
            node.op.class() == OpClass::Elementwise || matches!(node.op, Op::Reshape(_));
        let is_aligned = aligned.contains(&result);
        if is_aligned && keeps_order {
            aligned.extend(&node.operands);
        }
        if moved.contains(&result) || (is_aligned && !keeps_order) {
            moved.extend(node.operands.iter().copied());
        } else if is_aligned {
            values.push(result);
        }
    }
    values
}

/// What a schedule computes at each position of the output.
fn stored(body: &Graph) -> Vec<Value> {
    let Outputs { main, in_step, totals, .. } = Outputs::of(body);
    main.into_iter().chain(in_step).chain(totals.iter().map(|total| total.elements)).collect()
}

/// Whether any of the `goals` needs a reduction, other than by way of `result`.
fn reduces_apart_from(body: &Graph, goals: Vec<Value>, result: Value) -> bool {
    let mut needed = HashSet::<Value>::from_iter(goals);
    body.nodes().iter().rev().any(|node| {
        let is_needed = node.results[0] != result && needed.contains(&node.results[0]);
        needed.extend(node.operands.iter().filter(|_| is_needed));
        is_needed && matches!(node.op, Op::Reduce { .. })
    })
}
