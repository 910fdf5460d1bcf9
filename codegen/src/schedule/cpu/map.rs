//! Schedules for elementwise ops and reductions, which need no tile kernel.
//!
//! [`piece`] computes elementwise ops and views, and each piece of a pad or a concat:
//!
//! ```text
//! parallel for index:
//!     output[corner + index] = value(index)
//! ```
//!
//! [`reduction`] computes one reduction and the ops that use its result:
//!
//! ```text
//! parallel for index of the output:
//!     for position on the reduced axes:
//!         total = op(total, x(index, position))
//!     output[index] = epilogue(total)
//! ```
//!
//! [`rows`] computes softmax, the norms and the like:
//!
//! ```text
//! parallel for row:
//!     for each reduction in turn, unrolled:
//!         for column:  total = op(total, x(row, column)), saving values that are costly to redo
//!     for column:  output[row, column] = value(row, column, the totals)
//! ```
//!
//! The last two vectorise either the parallel loop or the inner one, whichever reads memory better.

use std::collections::BTreeSet;

use pdc_ir::{DType, Dim, Graph, Node, OpClass, Value};

use super::Widths;
use super::split::{Loop, Split};
use super::transposing::Transposing;
use crate::kernel::{KernelBuilder, MAX_LANES};
use crate::schedule::evaluator::{Evaluator, Resident, within_row};
use crate::schedule::nest::Nest;
use crate::schedule::parts::Piece;
use crate::schedule::probe::{Probe, Regularity};
use crate::schedule::segments::rows_per_element;
use crate::schedule::{Cost, FUNCTION_WORK, Scheduled, element_work, launch, work_of};

/// Fewer steps than this leave much of a loop to its scalar tail.
const SHORT_LOOP: i64 = 8;

/// The vector width of a loop whose reads may not be contiguous. It is narrow, because a strided
/// vector is loaded one lane at a time.
const STRIDED_LANES: usize = 4;

/// A loop of so many steps has enough to be [`Split`].
const LONG_LOOP: i64 = 256;

/// The most planes that one loop interleaves.
const MAX_PLANES: usize = 4;

/// Fills one box of the output, through tiles if it reads a transposed operand.
pub(super) fn piece(body: &Graph, widths: Widths, piece: &Piece) -> Scheduled {
    let probe = piece.probe(body);
    let nest = Nest::over(&probe, 0..piece.shape.len());
    let lanes = lanes_for(body, &probe, &nest, widths.map);
    let scheduled = launch(piece.name, body, |k, evaluator| {
        let work = rows_per_element(body) * element_work(body);
        let tiles = piece.read(body).and_then(|value| Transposing::of(body, value, &nest));
        let tasks = if let Some(tiles) = tiles {
            tiles.parallel(k, evaluator, widths.map, work, |k, evaluator, index| {
                piece.fill(k, evaluator, index)
            })
        } else if let Some((axis, planes)) = interleaved_planes(body, piece, &nest) {
            let pixels = Nest::over(&probe, 0..axis);
            let lanes = contiguous_lanes(body, widths.map);
            pixels.parallel(k, lanes, work * planes, &mut |k, index| {
                let mut index = index.to_vec();
                for plane in 0..planes {
                    index[axis] = plane.into();
                    piece.fill(k, evaluator, &index);
                }
            })
        } else {
            nest.parallel(k, lanes, work, &mut |k, index| piece.fill(k, evaluator, index))
        };
        Cost::of_elements(body, tasks, nest.count(), work)
    });
    Scheduled { is_skipped_in_place: piece.is_skipped_in_place, ..scheduled }
}

/// The innermost axis of a piece and its size, if the piece interleaves a few planes along it, as
/// with the colours of an image. Its vectors then run along each plane, and are stored with gaps.
fn interleaved_planes(body: &Graph, piece: &Piece, nest: &Nest) -> Option<(usize, usize)> {
    let (axis, extent) = nest.innermost()?;
    let planes = extent.as_size().filter(|&planes| planes <= MAX_PLANES)?;
    let along_plane = nest.fastest_axis(nest.depth().checked_sub(2)?);
    let reads = Probe::of(body, &[piece.read(body)?], &piece.shape);
    let interleaves = extent == piece.shape[axis]
        && reads.regularity(axis) == Regularity::Strided
        && reads.regularity(along_plane) == Regularity::Contiguous;
    interleaves.then_some((axis, planes))
}

/// The vector width of a loop with contiguous reads, given that one over `f32` takes `widest`.
fn contiguous_lanes(body: &Graph, widest: usize) -> usize {
    match body.ty(body.outputs()[0]).dtype {
        // It takes the longest vector to fill a register with bytes, or two with halves.
        DType::U8 | DType::I8 | DType::Bool | DType::U16 | DType::I16 => MAX_LANES,
        // Widths are counted in `f32` lanes.
        dtype if dtype.size() > size_of::<f32>() => (widest / 2).max(STRIDED_LANES),
        _ => widest,
    }
}

/// The vector width for the innermost loop of a nest, given that contiguous reads take `widest`.
pub(super) fn lanes_for(body: &Graph, probe: &Probe, nest: &Nest, widest: usize) -> usize {
    let Some((axis, _)) = nest.innermost() else { return 1 };
    let is_compute_heavy = element_work(body) > FUNCTION_WORK;
    match probe.regularity(axis) {
        Regularity::Contiguous => contiguous_lanes(body, widest),
        Regularity::Strided => contiguous_lanes(body, STRIDED_LANES),
        Regularity::Irregular => {
            let in_runs = [contiguous_lanes(body, widest), widest, STRIDED_LANES]
                .into_iter()
                .find(|&it| probe.has_runs_of(axis, it));
            // Otherwise each lane needs its own index arithmetic, which only a costly body repays.
            in_runs.unwrap_or(if is_compute_heavy { STRIDED_LANES } else { 1 })
        }
    }
}

/// How badly vectors suit the innermost loop of a nest; less is better. The pair compares first by
/// whether the loop is short, and then by its reads.
fn vector_penalty(probe: &Probe, nest: &Nest) -> (bool, Regularity) {
    match nest.innermost() {
        Some((axis, extent)) => (extent.range().1 < SHORT_LOOP, probe.regularity(axis)),
        None => (true, Regularity::Irregular),
    }
}

/// One reduction over `axes`, and the ops that use its result.
pub(super) fn reduction(
    body: &Graph,
    widths: Widths,
    node: &Node,
    axes: &[usize],
) -> Vec<Scheduled> {
    let x = node.operands[0];
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let results = Nest::over(&probe, 0..shape.len());
    let inner_probe = Probe::of(body, &[x], body.shape(x));
    let reduced = Nest::over(&inner_probe, axes.iter().copied());
    let along_reduced = vector_penalty(&inner_probe, &reduced) < vector_penalty(&probe, &results);
    let lanes = if along_reduced { 1 } else { lanes_for(body, &probe, &results, widths.fold) };
    let reduction_lanes =
        if along_reduced { lanes_for(body, &inner_probe, &reduced, widths.fold) } else { 1 };
    let work = element_work(body).into();

    // An inner loop is split only if those around it are short.
    let extents = reduced.extents();
    let level = (0..extents.len()).rev().max_by_key(|&at| extents[at].range().1.min(LONG_LOOP));
    let task_results = results.count().clamp(1, lanes);
    let along = level.map(|level| Loop {
        extent: extents[level],
        multiple: if level + 1 == extents.len() { MAX_LANES } else { 1 },
        step_elements: [&extents[..level], &extents[level + 1..]].concat().iter().product(),
        task_results,
        tasks: results.count().ceil_div(task_results),
    });
    let split = along.and_then(|along| Split::of(body, node, along));

    let whole = |k: &mut KernelBuilder, evaluator: &mut Evaluator| {
        results.parallel(k, lanes, reduced.count() * work, &mut |k, index| {
            let element = evaluator.at(k, output, index);
            evaluator.store(k, index, element);
        })
    };
    let in_parts = |k: &mut KernelBuilder,
                    evaluator: &mut Evaluator,
                    split: Split,
                    level: usize| {
        let probe = Probe::of(body, &[x], body.shape(x)).with_array(body.shape(node.results[0]));
        let kept = Nest::over(&probe, (0..body.ty(x).rank()).filter(|it| !axes.contains(it)));
        // Either way, consecutive tasks read neighbouring memory.
        let (nest, lanes) = match along_reduced {
            true => (kept.with_loop(kept.depth(), split.parts), 1),
            false => (kept.with_loop(0, split.parts), lanes_for(body, &probe, &kept, widths.fold)),
        };
        nest.parallel(k, lanes, reduced.count().ceil_div(split.parts) * work, &mut |k, index| {
            let (&part, index) = index.split_last().expect("the last axis is the parts");
            let own = reduced.narrowed(level, split.steps(part));
            let total = evaluator.reduce_over(k, node, &own, index, |_, _, _| {});
            split.store(k, evaluator, part, index, total);
        })
    };
    Split::launches(split, body, widths, |split| {
        launch("reduce", body, |k, evaluator| {
            evaluator.reduction_lanes = reduction_lanes;
            let tasks = match split.zip(level) {
                Some((split, level)) => in_parts(k, evaluator, split, level),
                None => whole(k, evaluator),
            };
            Cost::of_elements(body, tasks, body.ty(x).count(), work)
        })
    })
}

/// Reductions over `axes` whose results are broadcast back over their rows. Each row is read once
/// for each reduction, and once more for the output.
pub(super) fn rows(
    body: &Graph,
    widths: Widths,
    reductions: &[&Node],
    axes: &[usize],
) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let rows = Nest::over(&probe, (0..shape.len()).filter(|axis| !axes.contains(axis)));
    let columns = Nest::over(&probe, axes.iter().copied());
    let across_rows = vector_penalty(&probe, &rows) < vector_penalty(&probe, &columns);
    let lanes =
        |nest, widest, wanted| if wanted { lanes_for(body, &probe, nest, widest) } else { 1 };

    launch("rows", body, |k, evaluator| {
        evaluator.reduction_lanes = lanes(&columns, widths.fold, !across_rows);
        let work = element_work(body).into();
        let row_lanes = lanes(&rows, widths.map, across_rows);
        let tasks = rows.parallel(k, row_lanes, columns.count() * work, &mut |k, index| {
            // This body is written once for each vector width, and must not use the variables of an
            // earlier copy.
            evaluator.residents.clear();
            for reduction in reductions {
                // Scratch memory holds one row, so nothing is saved if each lane has a row of its
                // own.
                let saved =
                    if across_rows { Vec::new() } else { worth_saving(evaluator, reduction) };
                reduce_row(k, evaluator, reduction, index, axes, &saved);
            }
            for &output in &evaluator.outputs.clone().per_row {
                evaluator.compute_and_store(k, output, index);
            }
            columns.sweep(k, lanes(&columns, widths.map, !across_rows), index, &mut |k, index| {
                let element = evaluator.at(k, output, index);
                evaluator.store(k, index, element);
            });
        });
        Cost::of_elements(body, tasks, body.ty(output).count(), work)
    })
}

/// Reduces one row, and stores the `saved` values in scratch memory on the way. The evaluator then
/// reads the result and those values instead of computing them again.
fn reduce_row(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    reduction: &Node,
    index: &[Dim],
    axes: &[usize],
    saved: &[Value],
) {
    let body = evaluator.body;
    let shape = body.shape(reduction.operands[0]);
    let length = axes.iter().map(|&axis| shape[axis]).product();
    let buffers: Vec<_> =
        saved.iter().map(|&value| k.scratch(body.ty(value).dtype, length)).collect();
    let total = evaluator.reduce(k, reduction, index, |k, evaluator, index| {
        for (&value, &buffer) in saved.iter().zip(&buffers) {
            let element = evaluator.at(k, value, index);
            k.store(buffer, within_row(index, shape, axes), element);
        }
    });
    evaluator.residents.insert(reduction.results[0], Resident::Var(total));
    for (&value, buffer) in saved.iter().zip(buffers) {
        evaluator.residents.insert(value, Resident::Row(buffer, axes.to_vec()));
    }
}

/// The values that a reduction computes, that a later pass over the row needs, and that cost more
/// than one operation to compute again. Softmax's exponentials are an example.
fn worth_saving(evaluator: &Evaluator, reduction: &Node) -> Vec<Value> {
    let body = evaluator.body;
    let computed = elementwise_ancestors(evaluator, reduction.operands[0]);
    let is_elsewhere =
        |node: &&Node| node.results != reduction.results && !computed.contains(&node.results[0]);
    let needed: BTreeSet<Value> = body
        .nodes()
        .iter()
        .filter(is_elsewhere)
        .flat_map(|node| node.operands.iter().copied())
        .collect();
    let work = |value: Value| -> i64 {
        let nodes = elementwise_ancestors(evaluator, value)
            .into_iter()
            .filter_map(|value| body.producer(value));
        nodes.map(|node| work_of(&node.op)).sum()
    };
    computed.intersection(&needed).copied().filter(|&value| work(value) > 1).collect()
}

/// `value` and what it is computed from, as far back as the ops are elementwise and their results
/// are not resident.
fn elementwise_ancestors(evaluator: &Evaluator, value: Value) -> BTreeSet<Value> {
    let mut ancestors = BTreeSet::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        if let Some(node) = evaluator.body.producer(value)
            && node.op.class() == OpClass::Elementwise
            && !evaluator.residents.contains_key(&value)
            && ancestors.insert(value)
        {
            pending.extend(&node.operands);
        }
    }
    ancestors
}
