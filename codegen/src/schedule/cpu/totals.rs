//! The least and the greatest elements of whole tensors, and the outputs that follow from them.
//!
//! The tasks of a first launch each leave a [partial result](crate::schedule::outputs). That launch
//! is the one that writes the tensor, or else a [`sweep`]. Then [`finish`] runs, as one task:
//!
//! ```text
//! for each total:  combine the partial results
//! for each late output:
//!     for index:  output[index] = value(index, the totals)
//! ```

use pdc_ir::{Dim, Graph, Value};
use pdc_passes::Outputs;

use super::Widths;
use super::map::lanes_for;
use crate::schedule::evaluator::Resident;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::{Cost, Scheduled, element_work, launch};

/// Takes all the totals in one pass over their elements, which have one shape.
pub(super) fn sweep(body: &Graph, widths: Widths) -> Scheduled {
    let elements = Vec::from_iter(Outputs::of(body).totals.iter().map(|total| total.elements));
    let (nest, lanes) = loops_over(body, &elements, widths.fold);
    launch("totals", body, |k, evaluator| {
        let work = element_work(body).into();
        let tasks = nest.parallel(k, lanes, work, &mut |k, index| {
            (0..elements.len()).for_each(|total| evaluator.accumulate(k, total, index));
        });
        Cost::of_elements(body, tasks, nest.count(), work)
    })
}

/// Combines the partial results of so many tasks, and computes the late outputs.
pub(super) fn finish(body: &Graph, widths: Widths, tasks: Dim) -> Scheduled {
    let Outputs { totals, late, .. } = Outputs::of(body);
    let scheduled = launch("finish", body, |k, evaluator| {
        for &stored in body.outputs().iter().filter(|output| !late.contains(output)) {
            let all_axes = (0..body.ty(stored).rank()).collect();
            let resident = Resident::Row(evaluator.result(k, stored), all_axes);
            evaluator.residents.insert(stored, resident);
        }
        k.tasks(Dim::ONE, |k, _| {
            for (position, total) in totals.iter().enumerate() {
                let partials = evaluator.partials_of(k, position);
                let fold = evaluator.fold_of(position);
                let result =
                    fold.reduce_axis(k, tasks, widths.register, &mut |k, at| k.load(partials, at));
                evaluator.residents.insert(total.result, Resident::Var(result));
            }
            for &output in &late {
                let (nest, lanes) = loops_over(body, &[output], widths.map);
                nest.sweep(k, lanes, &nest.index_at(k, &[]), &mut |k, index| {
                    evaluator.compute_and_store(k, output, index);
                });
            }
        });
        // This launch leaves no partial results of its own.
        evaluator.outputs = Default::default();
        let elements: Dim = late.iter().map(|&output| body.ty(output).count()).sum();
        Cost { tasks: Dim::ONE, cycles: tasks + elements, flops: tasks * totals.len() + elements }
    });
    let bytes = totals.iter().map(|total| tasks * body.ty(total.result).dtype.size());
    Scheduled { partial_bytes: bytes.collect(), ..scheduled }
}

/// The loops over some values of one shape, and the lanes of the innermost.
fn loops_over(body: &Graph, values: &[Value], widest: usize) -> (Nest, usize) {
    let shape = body.shape(values[0]);
    let probe = Probe::of(body, values, shape).with_array(shape);
    let nest = Nest::over(&probe, 0..shape.len());
    let lanes = lanes_for(body, &probe, &nest, widest);
    (nest, lanes)
}
