//! Schedules that compute each element of the output where they store it: elementwise chains,
//! reductions, rows, and the pieces of a pad or a concat.

use std::collections::BTreeSet;

use pdc_ir::{Dim, Graph, Node, Op, OpClass, Value};

use super::evaluator::{Evaluator, Resident, within_row};
use super::loops::{FOLD_LANES, MAP_LANES};
use super::nest::Nest;
use super::probe::{Probe, Regularity};
use super::transposing::Transposing;
use super::{Cost, FUNCTION_WORK, Scheduled, element_work, launch, work_of};
use crate::kernel::KernelBuilder;

pub(super) fn schedule(body: &Graph) -> Scheduled {
    let output = body.outputs()[0];
    let reductions: Vec<&Node> =
        body.nodes().iter().filter(|node| matches!(node.op, Op::Reduce { .. })).collect();
    match reductions.first().map(|first| (&first.op, first.operands[0])) {
        Some((Op::Reduce { axes, .. }, x)) if body.shape(x) == body.shape(output) => {
            rows(body, &reductions, axes)
        }
        Some((Op::Reduce { axes, .. }, x)) => reduction(body, x, axes),
        _ => piece("map", body, output, body.shape(output), &[]),
    }
}

/// Copies a value to the start of the output.
pub(super) fn copy(body: &Graph, value: Value) -> Scheduled {
    Scheduled { is_carry_over: true, ..piece("copy", body, value, body.shape(value), &[]) }
}

pub(super) fn concat(body: &Graph, root: &Node, axis: usize) -> Vec<Scheduled> {
    let mut corner = vec![Dim::ZERO; axis + 1];
    let mut launches = Vec::new();
    for (position, &part) in root.operands.iter().enumerate() {
        let launch = piece("concat", body, part, body.shape(part), &corner);
        launches.push(Scheduled { is_carry_over: position == 0, ..launch });
        corner[axis] = corner[axis] + body.shape(part)[axis];
    }
    launches
}

/// The interior, then a slab of fill on each side of each axis.
pub(super) fn pad(body: &Graph, root: &Node, amounts: &[(Dim, Dim)]) -> Vec<Scheduled> {
    let (x, fill) = (root.operands[0], root.operands[1]);
    let (inner, outer) = (body.shape(x), body.shape(root.results[0]));
    let corner: Vec<Dim> = amounts.iter().map(|&(low, _)| low).collect();
    let mut launches = vec![piece("pad", body, x, inner, &corner)];
    for (axis, &(low, high)) in amounts.iter().enumerate() {
        for (start, thickness) in [(Dim::ZERO, low), (low + inner[axis], high)] {
            if thickness != Dim::ZERO {
                let shape = [&inner[..axis], &[thickness], &outer[axis + 1..]].concat();
                launches.push(piece(
                    "fill",
                    body,
                    fill,
                    &shape,
                    &[&corner[..axis], &[start]].concat(),
                ));
            }
        }
    }
    launches
}

/// Fills a box of the output with `value`, which has the box's shape or is a scalar. Axes that
/// `corner` leaves out start at 0.
fn piece(
    name: &'static str,
    body: &Graph,
    value: Value,
    shape: &[Dim],
    corner: &[Dim],
) -> Scheduled {
    let rank = body.ty(value).rank();
    let read = if rank == shape.len() { &[value][..] } else { &[] };
    let probe = Probe::of(body, read, shape).with_array(body.shape(body.outputs()[0]));
    let nest = Nest::over(&probe, 0..shape.len());
    let lanes = lanes_for(body, &probe, &nest, MAP_LANES);
    launch(name, body, |k, evaluator| {
        let work = element_work(body).into();
        let write = |k: &mut KernelBuilder, evaluator: &mut Evaluator, index: &[Dim]| {
            let element = evaluator.at(k, value, &index[..rank]);
            let mut target = index.to_vec();
            target
                .iter_mut()
                .zip(corner)
                .for_each(|(position, &start)| *position = *position + start);
            evaluator.store(k, &target, element);
        };
        let tasks = match read.first().and_then(|&value| Transposing::of(body, value, &nest)) {
            Some(tiles) => tiles.parallel(k, evaluator, work, write),
            None => nest.parallel(k, lanes, work, &mut |k, index| write(k, evaluator, index)),
        };
        Cost::of_elements(body, tasks, nest.count(), work)
    })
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
        Some((axis, extent)) => (extent.range().1 < MAP_LANES as i64, probe.regularity(axis)),
        None => (true, Regularity::Irregular),
    }
}

/// One reduction and what follows from it. The lanes go across results or along the reduced axes,
/// whichever reads memory better.
fn reduction(body: &Graph, x: Value, axes: &[usize]) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let results = Nest::over(&probe, 0..shape.len());
    let inner_probe = Probe::of(body, &[x], body.shape(x));
    let reduced = Nest::over(&inner_probe, axes.iter().copied());
    let (lanes, reduction_lanes) =
        if awkwardness(&inner_probe, &reduced) < awkwardness(&probe, &results) {
            (1, lanes_for(body, &inner_probe, &reduced, FOLD_LANES))
        } else {
            (lanes_for(body, &probe, &results, FOLD_LANES), 1)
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
fn rows(body: &Graph, reductions: &[&Node], axes: &[usize]) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let kept = Nest::over(&probe, (0..shape.len()).filter(|axis| !axes.contains(axis)));
    let swept = Nest::over(&probe, axes.iter().copied());
    let across_rows = awkwardness(&probe, &kept) < awkwardness(&probe, &swept);
    let lanes =
        |nest, widest, wanted| if wanted { lanes_for(body, &probe, nest, widest) } else { 1 };

    launch("rows", body, |k, evaluator| {
        evaluator.reduction_lanes = lanes(&swept, FOLD_LANES, !across_rows);
        let work = element_work(body).into();
        let row_lanes = lanes(&kept, MAP_LANES, across_rows);
        let tasks = kept.parallel(k, row_lanes, swept.count() * work, &mut |k, index| {
            evaluator.residents.clear();
            for reduction in reductions {
                let saved =
                    if across_rows { Vec::new() } else { worth_saving(evaluator, reduction) };
                reduce_row(k, evaluator, reduction, index, axes, &saved);
            }
            swept.sweep(k, lanes(&swept, MAP_LANES, !across_rows), index, &mut |k, index| {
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
