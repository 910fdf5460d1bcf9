//! Takes a long reduction with few results in two launches, so that every thread has a part of it.
//!
//! ```text
//! parallel for part, index of the result:
//!     partials[part, index] = the reduction of that part
//! parallel for index of the output:
//!     output[index] = epilogue(the reduction of partials[:, index])
//! ```
//!
//! The parts follow from the sizes alone, since they decide the order of a sum.

use pdc_ir::{Dim, Graph, Node, Symbol, Value};
use pdc_passes::Outputs;

use super::map::lanes_for;
use super::{Widths, either, only_if};
use crate::kernel::{KernelBuilder, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::LoopRange;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::views::ravel;
use crate::schedule::{Cost, Port, Scheduled, WORK_PER_CYCLE, element_work, launch};

/// A reduction is split only as far as it takes to have so many tasks: six for each of 16 threads.
const ENOUGH_TASKS: i64 = 96;

/// Fewer parts than this would not repay the second launch.
const MIN_PARTS: i64 = 4;

/// The fewest cycles of a part.
const MIN_PART_CYCLES: i64 = 1 << 13;

/// The fewest elements that go into a partial result, so that storing and joining those costs little.
const MIN_PART_ELEMENTS: i64 = 256;

/// The parts of a reduction along one of its loops.
#[derive(Clone, Copy)]
pub(super) struct Split {
    /// The reduction's result.
    result: Value,
    /// 1 in the runs that have enough parts, and otherwise 0.
    is_used: Dim,
    pub parts: Dim,
    /// The steps of the loop, and those of each part but the last.
    extent: Dim,
    length: Dim,
    /// Each symbol in those, with the formula that it stands for.
    definitions: [(Dim, Dim); 3],
}

/// The loop to split, and what surrounds it.
pub(super) struct Loop {
    pub extent: Dim,
    /// Each part has a multiple of so many steps.
    pub multiple: usize,
    /// The elements that a step adds to each result.
    pub step_elements: Dim,
    /// The results that a task finds together, and the tasks that there are without parts.
    pub task_results: Dim,
    pub tasks: Dim,
}

impl Split {
    /// `None` if there could never be enough parts.
    pub fn of(body: &Graph, reduction: &Node, along: Loop) -> Option<Split> {
        let Loop { extent, multiple, step_elements, task_results, tasks } = along;
        let work = (task_results * element_work(body)).max(1);
        let fewest =
            Dim::from(MIN_PART_CYCLES * WORK_PER_CYCLE).ceil_div(work).max(MIN_PART_ELEMENTS);
        let possible = (extent * step_elements).floor_div(fewest).min(extent);
        let wanted = Dim::from(ENOUGH_TASKS).floor_div(tasks.max(1)).min(possible).max(1);
        let is_used = Dim::from(MIN_PARTS - 1).less_flag(wanted);
        // A region's totals need the buffer that the partial results would take.
        if is_used == Dim::ZERO || !Outputs::of(body).totals.is_empty() {
            return None;
        }
        let steps = extent.ceil_div(wanted * multiple).max(1);
        let parts = extent.ceil_div(steps * multiple).max(1).min(ENOUGH_TASKS);
        // These formulas are long, and many others are built on them.
        let definitions =
            [("split.is_used", is_used), ("split.parts", parts), ("split.steps", steps)]
                .map(|(name, formula)| (stand_in(name, formula), formula));
        let [is_used, parts, steps] = definitions.map(|(symbol, _)| symbol);
        let length = steps * multiple;
        Some(Split { result: reduction.results[0], is_used, parts, extent, length, definitions })
    }

    /// The steps of one part.
    pub fn steps(self, part: Dim) -> LoopRange {
        let start = part * self.length;
        LoopRange { start, end: (start + self.length).min(self.extent), extent: self.extent }
    }

    /// Stores one part's `total` for an index of the result.
    pub fn store(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        part: Dim,
        index: &[Dim],
        total: Var,
    ) {
        let ty = evaluator.body.ty(self.result);
        let partials = evaluator.buffer(k, Port::Partials(0), self.result);
        k.store(partials, part * ty.count() + ravel(index, &ty.shape), total);
    }

    /// The launches of a reduction. `reduce` makes the first launch of a split, or the only one.
    pub fn launches(
        split: Option<Split>,
        body: &Graph,
        widths: Widths,
        reduce: impl Fn(Option<Split>) -> Scheduled,
    ) -> Vec<Scheduled> {
        let Some(split) = split else { return vec![reduce(None)] };
        let mut launches = either(split.is_used, || reduce(Some(split)), || reduce(None));
        let definitions = split.definitions.into_iter();
        let named = definitions.filter_map(|(dim, formula)| Some((dim.as_symbol()?, formula)));
        launches[0].definitions.extend(named);
        launches.push(only_if(split.is_used, split.join(body, widths)));
        launches
    }

    /// The second launch.
    fn join(self, body: &Graph, widths: Widths) -> Scheduled {
        let output = body.outputs()[0];
        let shape = body.shape(output);
        let probe = Probe::of(body, &[output], shape).with_array(shape);
        let results = Nest::over(&probe, 0..shape.len());
        let lanes = lanes_for(body, &probe, &results, widths.fold);
        let scheduled = launch("join", body, |k, evaluator| {
            let partials = evaluator.buffer(k, Port::Partials(0), self.result);
            evaluator.residents.insert(self.result, Resident::Parts(partials, self.parts));
            let work = self.parts + element_work(body);
            let tasks = results.parallel(k, lanes, work, &mut |k, index| {
                let element = evaluator.at(k, output, index);
                evaluator.store(k, index, element);
            });
            let elements = body.ty(output).count();
            let cycles = (elements * work).floor_div(WORK_PER_CYCLE);
            Cost { tasks, cycles, flops: elements * self.parts }
        });
        Scheduled { partial_bytes: vec![body.ty(self.result).bytes() * self.parts], ..scheduled }
    }
}

/// A symbol with the range of a formula, or the number that it is.
fn stand_in(name: &str, formula: Dim) -> Dim {
    let (least, most) = formula.range();
    if formula.as_constant().is_some() { formula } else { Symbol::ranged(name, least, most).into() }
}
