//! Softmax and the norms over rows of a known length, which a [team](super::team) reads once and
//! holds in its registers. The loops over a thread's share are written out, so each pass finds
//! what the one before computed.
//!
//! ```text
//! parallel for group of rows, one row to a team:
//!     read this thread's share of the weights, such as scales and shifts
//!     wait for the launch before
//!     read its share of all else that the row needs
//!     for reduction in the region:
//!         total = reduce the share, then reduce over the team
//!     output[share] = the fused region, given the totals
//! ```

use std::collections::BTreeSet;

use pdc_ir::{BinaryOp, Dim, Graph, Node, Op, OpClass, UnaryOp, Value};
use pdc_passes::processor::gpu::WARP;

use super::collapsed::{CollapsedLoop, merge_indices};
use super::team::{Teams, identity_beyond};
use super::{if_below, launch, power_of_two};
use crate::kernel::{KernelBuilder, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::Fold;
use crate::schedule::{Cost, Scheduled, element_work};

/// The most elements of a row in one thread, unless the team is as large as it can be. With a scale
/// and a shift for each, they take 72 registers.
const SHARE: usize = 24;

/// The most vectors in one thread, which bounds the size of the code.
const MAX_ROUNDS: usize = 8;

/// The largest team, and the longest row. In a larger block, threads would have fewer registers.
const MAX_TEAM: i64 = 256;
const MAX_LENGTH: usize = 32 * MAX_TEAM as usize;

/// The fewest threads in a block. Small blocks spread a few rows over many multiprocessors.
const MIN_THREADS: i64 = 2 * WARP;

/// The launch, unless the rows are too long or of unknown length. `weights` are the region's inputs
/// that no kernel writes.
pub(super) fn schedule(
    body: &Graph,
    weights: &[Value],
    reductions: &[&Node],
    rows: CollapsedLoop,
    along_row: CollapsedLoop,
) -> Option<Scheduled> {
    let length = along_row.nest.count().as_size().filter(|&length| length <= MAX_LENGTH)?;
    let vectors = length / along_row.lanes;
    let wanted = length.div_ceil(SHARE).max(vectors.div_ceil(MAX_ROUNDS));
    let size = power_of_two(wanted as i64, 1, MAX_TEAM);
    let teams = Teams { count: (MIN_THREADS / size).max(1), size, interleaved: false };
    let rounds = Some(vectors.div_ceil(size as usize)).filter(|&rounds| rounds <= MAX_ROUNDS)?;
    let vectors = Dim::from(vectors);
    let stages = stages(body, weights, reductions);
    let in_step = stages.iter().filter_map(|&(value, _)| body.producer(value));
    let quotients = Vec::from_iter(in_step.filter(|node| divides_by_root(body, node)));

    Some(launch("rows", body, teams.threads(), |k, evaluator| {
        let member = teams.join(k);
        let positions = Vec::from_iter((0..rounds).map(|round| member.rank + size * round as i64));
        let tasks = rows.len().ceil_div(teams.count);
        k.tasks(tasks, |k, task| {
            let row = k.named_position("row", task * teams.count + member.team);
            let held_row = k.clamped(row, rows.len());
            let start = rows.index(k, held_row);
            let share = Vec::from_iter(positions.iter().map(|&position| {
                let position = k.clamped(position, vectors);
                merge_indices(&start, &along_row.index(k, position))
            }));
            let read = |k: &mut KernelBuilder, evaluator: &mut Evaluator, stage: Stage| {
                for &(value, _) in stages.iter().filter(|(_, its)| *its == stage) {
                    share.iter().for_each(|index| _ = evaluator.at(k, value, index));
                }
            };
            read(k, evaluator, Stage::Weights);
            k.await_previous();

            // A whole warp must reach each shuffle. So a team past the last row repeats that row if
            // it is in the same warp, which has then read it before any of it is overwritten. A
            // team of one has no shuffle to wait at, so it must not.
            let teams_in_step = if size == 1 { 1 } else { (WARP / size).max(1) };
            let first_in_step = row - member.team.modulo(teams_in_step);
            if_below(k, first_in_step, rows.len(), |k, _| {
                read(k, evaluator, Stage::Operands);
                for reduction in reductions {
                    let Op::Reduce { op, .. } = reduction.op else {
                        unreachable!("it is a reduction")
                    };
                    let x = reduction.operands[0];
                    let fold = Fold { op, dtype: body.ty(x).dtype, outer_lanes: along_row.lanes };
                    let elements = share.iter().zip(&positions).map(|(index, &position)| {
                        let element = evaluator.at(k, x, index);
                        identity_beyond(k, fold, position, vectors, element)
                    });
                    let elements = elements.collect();
                    let vector = fold.of_values(k, elements);
                    let partial = k.reduce_lanes(op, vector);
                    let total = member.all_reduce(k, Fold { outer_lanes: 1, ..fold }, partial);
                    evaluator.residents.insert(reduction.results[0], Resident::Var(total));
                }

                for (index, &position) in share.iter().zip(&positions) {
                    for quotient in &quotients {
                        let [x, root] =
                            [0, 1].map(|at| evaluator.at(k, quotient.operands[at], index));
                        evaluator.provide(quotient.results[0], index, divide_by_root(k, x, root));
                    }
                    let element = evaluator.at(k, body.outputs()[0], index);
                    k.within(&[(row, rows.len()), (position, vectors)], |k, _| {
                        evaluator.store(k, index, element);
                    });
                }
            });
        });
        Cost::of_elements(body, tasks, rows.len() * length, element_work(body).into())
    }))
}

/// What a value has to wait for, earliest first. Reading each as soon as it can be read leaves one
/// wait for memory, rather than one for each pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Weights,
    Operands,
    Totals,
}

/// The values that are read at the output's own index, each with its stage.
fn stages(body: &Graph, weights: &[Value], reductions: &[&Node]) -> Vec<(Value, Stage)> {
    let mut stages = vec![Stage::Operands; body.value_count()];
    weights.iter().for_each(|weight| stages[weight.index()] = Stage::Weights);
    for node in body.nodes() {
        let own = match (&node.op, node.op.class()) {
            (Op::Reduce { .. }, _) => Stage::Totals,
            (Op::Cast(_), _) | (_, OpClass::Source | OpClass::View) => Stage::Weights,
            // It might report a fault, which is a write.
            _ => Stage::Operands,
        };
        let stage = node.operands.iter().map(|x| stages[x.index()]).fold(own, Stage::max);
        stages[node.results[0].index()] = stage;
    }
    let mut in_step = BTreeSet::from_iter(reductions.iter().map(|node| node.operands[0]));
    in_step.extend(body.outputs());
    for node in body.nodes().iter().rev().filter(|node| node.op.class() == OpClass::Elementwise) {
        if in_step.contains(&node.results[0]) {
            in_step.extend(&node.operands);
        }
    }
    in_step.into_iter().map(|value| (value, stages[value.index()])).collect()
}

/// Whether a node divides many elements by one square root, as a layer norm does.
fn divides_by_root(body: &Graph, node: &Node) -> bool {
    let is_spread_root = |divisor: Value| {
        let spread = body.producer(divisor).filter(|it| matches!(it.op, Op::Broadcast(_)));
        let root = spread.and_then(|spread| body.producer(spread.operands[0]));
        root.is_some_and(|root| root.op == Op::Unary(UnaryOp::Sqrt))
    };
    node.op == Op::Binary(BinaryOp::Div) && is_spread_root(node.operands[1])
}

/// `x / root`, by one reciprocal for the whole row: that of a square root neither overflows nor
/// underflows. A true division has a branch for each element, so a thread could not overlap them.
/// Correcting by the remainder keeps an exact quotient, such as 41 / 41, exact.
fn divide_by_root(k: &mut KernelBuilder, x: Var, root: Var) -> Var {
    let one = k.constant_like(root, 1);
    let reciprocal = k.div(one, root);
    let estimate = k.mul(x, reciprocal);
    let negated = k.unary(UnaryOp::Neg, root);
    let remainder = k.mul_add(estimate, negated, x);
    let corrected = k.mul_add(remainder, reciprocal, estimate);
    // A zero or an infinity is right already, and correcting it would lose its sign or give NaN.
    let zero = k.constant_like(root, 0);
    let magnitude = k.unary(UnaryOp::Abs, corrected);
    let is_ordinary = k.less(zero, magnitude);
    k.select(is_ordinary, corrected, estimate)
}
