//! Stores all the [outputs](Outputs) of a region, so that a schedule need only think of the first.
//!
//! ```text
//! parallel for task:
//!     for each element that the schedule stores:
//!         store it, and the element at the same position of each output that is in step
//!         partial[total] = op(partial[total], the total's element)
//!     partials[total][task] = partial[total]
//! ```
//!
//! A [last launch](super::cpu) then combines the partial results.

use pdc_ir::{Dim, Value};
use pdc_passes::Outputs;

use super::evaluator::{Evaluator, Resident};
use super::loops::Fold;
use super::views::{ravel, reshape_index};
use super::{Destination, Port};
use crate::kernel::{Buffer, KernelBuilder, Local, Var};

/// A task's running result for one total, in the loops of one vector width.
pub(super) struct Partial {
    /// The position of the total in [`Outputs::totals`].
    total: usize,
    lanes: usize,
    accumulator: Local,
}

impl Evaluator<'_> {
    /// Writes the main output's element at `index`, and all that goes with it.
    pub fn store(&mut self, k: &mut KernelBuilder, index: &[Dim], element: Var) {
        let body = self.body;
        let main = body.outputs()[0];
        let same_position = |k: &KernelBuilder, value: Value| match body.shape(value) {
            shape if shape == body.shape(main) => index.to_vec(),
            shape => reshape_index(k, index, body.shape(main), shape),
        };
        let Outputs { in_step, totals, .. } = &*self.outputs.clone();
        // These come first, since the main output may overwrite an input that they read.
        for &output in in_step {
            let index = same_position(k, output);
            self.compute_and_store(k, output, &index);
        }
        let buffer = self.output(k);
        k.store(buffer, self.output_offset(index), element);

        let before = self.residents.insert(main, Resident::Var(element));
        for (position, total) in totals.iter().enumerate() {
            let index = same_position(k, total.elements);
            self.accumulate(k, position, &index);
        }
        self.residents.remove(&main);
        self.residents.extend(before.map(|resident| (main, resident)));
    }

    /// Where the main output's element at `index` is in its buffer.
    fn output_offset(&self, index: &[Dim]) -> Dim {
        let Some(Destination { corner, shape }) = self.destination else {
            return ravel(index, self.body.shape(self.body.outputs()[0]));
        };
        let mut moved = index.to_vec();
        moved.iter_mut().zip(corner).for_each(|(at, &start)| *at = *at + start);
        ravel(&moved, shape)
    }

    /// The main output as a matrix of so many `columns`: the offset of its first row, and the distance
    /// between its rows, if that is even.
    pub fn output_rows(&self, columns: Dim) -> Option<(Dim, Dim)> {
        let Some(Destination { shape, .. }) = self.destination else {
            return Some((Dim::ZERO, columns));
        };
        let own = self.body.shape(self.body.outputs()[0]);
        let (&stride, outer) = shape.split_last()?;
        let start = self.output_offset(&vec![Dim::ZERO; own.len()]);
        (own.split_last()? == (&columns, outer)).then_some((start, stride))
    }

    /// Computes and stores the output from the element of the anchor's `result` at `index`. Only
    /// reshapes and elementwise ops lie between the two.
    pub fn finish_element(
        &mut self,
        k: &mut KernelBuilder,
        result: Value,
        index: &[Dim],
        element: Var,
    ) {
        let output = self.body.outputs()[0];
        let index = reshape_index(k, index, self.body.shape(result), self.body.shape(output));
        self.residents.insert(result, Resident::Var(element));
        let element = self.at(k, output, &index);
        self.store(k, &index, element);
        self.residents.remove(&result);
    }

    /// Whether the output may take the buffer of an input other than the anchor's operand `x`. Storing
    /// an element twice would then read what the first time wrote.
    pub fn may_overwrite_other_than(&self, x: Value) -> bool {
        let body = self.body;
        let count = body.ty(body.outputs()[0]).count();
        let others = body.inputs().iter().filter(|input| !body.aliases(x).contains(input));
        let is_read_twice = body.use_counts()[x.index()] > 1;
        is_read_twice || others.into_iter().any(|&input| body.ty(input).count() == count)
    }

    /// Writes the element at `index` of any one output.
    pub fn compute_and_store(&mut self, k: &mut KernelBuilder, output: Value, index: &[Dim]) {
        let element = self.at(k, output, index);
        let buffer = self.result(k, output);
        k.store(buffer, ravel(index, self.body.shape(output)), element);
    }

    /// Adds the element at `index` to the task's partial result for a total.
    pub fn accumulate(&mut self, k: &mut KernelBuilder, total: usize, index: &[Dim]) {
        let element = self.at(k, self.outputs.totals[total].elements, index);
        self.accumulate_element(k, total, element);
    }

    /// The same for an element, or the extreme of several, that the schedule has found itself.
    pub fn accumulate_element(&mut self, k: &mut KernelBuilder, total: usize, element: Var) {
        let kind = k.kind(element);
        let known = self.partials.iter().find(|it| (it.total, it.lanes) == (total, kind.lanes));
        let accumulator = known.map(|partial| partial.accumulator).unwrap_or_else(|| {
            let accumulator = k.unset_local(kind);
            self.partials.push(Partial { total, lanes: kind.lanes, accumulator });
            accumulator
        });
        let so_far = k.read(accumulator);
        let combined = k.binary(self.fold_of(total).op.binary(), so_far, element);
        k.assign(accumulator, combined);
    }

    /// Makes each of the kernel's `tasks`, which are all written, store its partial results.
    pub fn store_partials(&mut self, k: &mut KernelBuilder, tasks: Dim) {
        let folds = Vec::from_iter((0..self.outputs.totals.len()).map(|it| self.fold_of(it)));
        if folds.is_empty() {
            return;
        }
        let partials = std::mem::take(&mut self.partials);
        let start = |k: &mut KernelBuilder| {
            for partial in &partials {
                let Fold { op, dtype, .. } = folds[partial.total];
                let identity = k.constant(dtype, op.identity(dtype));
                k.assign(partial.accumulator, identity);
            }
        };
        k.around_tasks(tasks, start, |k, task| {
            for (total, fold) in folds.iter().enumerate() {
                let mut results = Vec::new();
                for partial in partials.iter().filter(|partial| partial.total == total) {
                    let lanes = k.read(partial.accumulator);
                    results.push(k.reduce_lanes(fold.op, lanes));
                }
                let result = fold.of_values(k, results);
                let buffer = self.partials_of(k, total);
                k.store(buffer, task, result);
            }
        });
    }

    /// The buffer that has a partial result of a total for each task.
    pub fn partials_of(&mut self, k: &mut KernelBuilder, total: usize) -> Buffer {
        self.buffer(k, Port::Partials(total), self.outputs.totals[total].result)
    }

    /// How the elements of a total are combined.
    pub fn fold_of(&self, total: usize) -> Fold {
        let total = self.outputs.totals[total];
        Fold { op: total.op, dtype: self.body.ty(total.result).dtype, outer_lanes: 1 }
    }
}
