//! Schedules that compute each element of the output where they store it: elementwise chains,
//! reductions, rows, and the pieces of a pad or a concat.

use std::collections::BTreeSet;

use pdc_ir::{Dim, Graph, Node, OpClass, Value};

use super::Widths;
use super::transposing::Transposing;
use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::{Evaluator, Resident, within_row};
use crate::schedule::nest::Nest;
use crate::schedule::parts::Piece;
use crate::schedule::probe::{Probe, Regularity};
use crate::schedule::segments::rows_per_element;
use crate::schedule::{Cost, FUNCTION_WORK, Scheduled, element_work, launch, work_of};

/// Fewer steps than this leave much of a loop to its scalar tail.
const SHORT_LOOP: i64 = 8;

pub(super) fn piece(body: &Graph, widths: Widths, piece: &Piece) -> Scheduled {
    let probe = piece.probe(body);
    let nest = Nest::over(&probe, 0..piece.shape.len());
    let lanes = lanes_for(body, &probe, &nest, widths.map);
    let scheduled = launch(piece.name, body, |k, evaluator| {
        let work = rows_per_element(body) * element_work(body);
        let tasks = match piece.read(body).and_then(|value| Transposing::of(body, value, &nest)) {
            Some(tiles) => tiles.parallel(k, evaluator, widths.map, work, |k, evaluator, index| {
                piece.fill(k, evaluator, index)
            }),
            None => nest.parallel(k, lanes, work, &mut |k, index| piece.fill(k, evaluator, index)),
        };
        Cost::of_elements(body, tasks, nest.count(), work)
    });
    Scheduled { is_carry_over: piece.is_carry_over, ..scheduled }
}

/// The lanes that suit the innermost loop of a nest.
pub(super) fn lanes_for(body: &Graph, probe: &Probe, nest: &Nest, widest: usize) -> usize {
    let Some((axis, _)) = nest.innermost() else { return 1 };
    let computes_much = element_work(body) > FUNCTION_WORK;
    match probe.regularity(axis) {
        _ if body.ty(body.outputs()[0]).dtype.size() > 4 => 1,
        Regularity::Contiguous => widest,
        Regularity::Strided => 4,
        Regularity::Irregular if computes_much => 4,
        Regularity::Irregular => 1,
    }
}

/// How badly vectors would do along the innermost loop of a nest.
fn awkwardness(probe: &Probe, nest: &Nest) -> (bool, Regularity) {
    match nest.innermost() {
        Some((axis, extent)) => (extent.range().1 < SHORT_LOOP, probe.regularity(axis)),
        None => (true, Regularity::Irregular),
    }
}

/// One reduction and what follows from it. The lanes go across results or along the reduced axes,
/// whichever reads memory better.
pub(super) fn reduction(body: &Graph, widths: Widths, x: Value, axes: &[usize]) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let results = Nest::over(&probe, 0..shape.len());
    let inner_probe = Probe::of(body, &[x], body.shape(x));
    let reduced = Nest::over(&inner_probe, axes.iter().copied());
    let (lanes, reduction_lanes) =
        if awkwardness(&inner_probe, &reduced) < awkwardness(&probe, &results) {
            (1, lanes_for(body, &inner_probe, &reduced, widths.fold))
        } else {
            (lanes_for(body, &probe, &results, widths.fold), 1)
        };
    launch("reduce", body, |k, evaluator| {
        evaluator.reduction_lanes = reduction_lanes;
        let work = element_work(body).into();
        let tasks = results.parallel(k, lanes, reduced.count() * work, &mut |k, index| {
            let element = evaluator.at(k, output, index);
            evaluator.store(k, index, element);
        });
        Cost::of_elements(body, tasks, body.ty(x).count(), work)
    })
}

/// Reductions whose results spread back over their rows, as in softmax and the norms: each row is
/// swept once for each, and once more for the output.
pub(super) fn rows(
    body: &Graph,
    widths: Widths,
    reductions: &[&Node],
    axes: &[usize],
) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let kept = Nest::over(&probe, (0..shape.len()).filter(|axis| !axes.contains(axis)));
    let swept = Nest::over(&probe, axes.iter().copied());
    let across_rows = awkwardness(&probe, &kept) < awkwardness(&probe, &swept);
    let lanes =
        |nest, widest, wanted| if wanted { lanes_for(body, &probe, nest, widest) } else { 1 };

    launch("rows", body, |k, evaluator| {
        evaluator.reduction_lanes = lanes(&swept, widths.fold, !across_rows);
        let work = element_work(body).into();
        let row_lanes = lanes(&kept, widths.map, across_rows);
        let tasks = kept.parallel(k, row_lanes, swept.count() * work, &mut |k, index| {
            evaluator.residents.clear();
            for reduction in reductions {
                let saved =
                    if across_rows { Vec::new() } else { worth_saving(evaluator, reduction) };
                reduce_row(k, evaluator, reduction, index, axes, &saved);
            }
            swept.sweep(k, lanes(&swept, widths.map, !across_rows), index, &mut |k, index| {
                let element = evaluator.at(k, output, index);
                evaluator.store(k, index, element);
            });
        });
        Cost::of_elements(body, tasks, body.ty(output).count(), work)
    })
}

/// Makes a reduction resident, and with it the rows of the `saved` values that it computes.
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

/// The values that a reduction computes, a later sweep needs, and a load would beat computing.
fn worth_saving(evaluator: &Evaluator, reduction: &Node) -> Vec<Value> {
    let body = evaluator.body;
    let computed = elementwise_cone(evaluator, reduction.operands[0]);
    let elsewhere =
        |node: &&Node| node.results != reduction.results && !computed.contains(&node.results[0]);
    let needed: BTreeSet<Value> = body
        .nodes()
        .iter()
        .filter(elsewhere)
        .flat_map(|node| node.operands.iter().copied())
        .collect();
    let work = |value: Value| -> i64 {
        let nodes =
            elementwise_cone(evaluator, value).into_iter().filter_map(|value| body.producer(value));
        nodes.map(|node| work_of(&node.op)).sum()
    };
    computed.intersection(&needed).copied().filter(|&value| work(value) > 1).collect()
}

/// The elementwise values that computing `value` takes, itself included.
fn elementwise_cone(evaluator: &Evaluator, value: Value) -> BTreeSet<Value> {
    let mut cone = BTreeSet::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        if let Some(node) = evaluator.body.producer(value)
            && node.op.class() == OpClass::Elementwise
            && !evaluator.residents.contains_key(&value)
            && cone.insert(value)
        {
            pending.extend(&node.operands);
        }
    }
    cone
}
