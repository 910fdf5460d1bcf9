//! Scans, scatters and sorts, which must walk one axis in order. A *line* is the elements whose
//! indices differ only along that axis, and different lines are independent.
//!
//! ```text
//! parallel for line:
//!     scan, scatter:  for position in line:  one step, as in `lines`
//!     sort:           copy the line's keys to scratch memory;  order = 0, 1, 2, ...
//!                     for run length in 1, 2, 4, ...:
//!                         merge each pair of runs of order, comparing their keys
//!                     store order
//! ```

use pdc_ir::{DType, Dim, Graph, Node, ReduceOp, UnaryOp, Value};

use super::Widths;
use super::map::lanes_for;
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::{Cost, Scheduled, element_work, launch, lines};

/// The cost model's work for each element of a sort: some ten rounds of merging, in scalar code.
const SORT_WORK: i64 = 400;

/// The lines of `x` along an axis.
struct Lines<'a> {
    body: &'a Graph,
    x: Value,
    axis: usize,
    /// Whether a vector may hold several lines, one in each lane.
    vectorised: bool,
    /// The work for each element.
    work: i64,
    widths: Widths,
}

impl<'a> Lines<'a> {
    fn new(body: &'a Graph, widths: Widths, x: Value, axis: usize) -> Lines<'a> {
        Lines { body, x, axis, vectorised: true, work: element_work(body), widths }
    }

    /// Makes a launch that runs `line` with the index at which each line starts. Lines share a
    /// vector only if the innermost parallel axis comes after theirs, so that the lanes are close
    /// in memory.
    fn launch(
        self,
        name: &'static str,
        mut line: impl FnMut(&mut KernelBuilder, &mut Evaluator, Vec<Dim>),
    ) -> Scheduled {
        let Lines { body, x, axis, .. } = self;
        let shape = body.shape(x);
        let probe = Probe::of(body, &[x], shape).with_array(body.shape(body.outputs()[0]));
        let nest = Nest::over(&probe, (0..shape.len()).filter(|&other| other != axis));
        let lines_are_adjacent = nest.innermost().is_some_and(|(inner, _)| inner > axis);
        let lanes = if self.vectorised && lines_are_adjacent {
            lanes_for(body, &probe, &nest, self.widths.map)
        } else {
            1
        };
        launch(name, body, |k, evaluator| {
            let tasks = nest.parallel(k, lanes, shape[axis] * self.work, &mut |k, index| {
                line(k, evaluator, index.to_vec());
            });
            Cost::of_elements(body, tasks, body.ty(x).count(), self.work.into())
        })
    }
}

pub(super) fn scan(
    body: &Graph,
    widths: Widths,
    root: &Node,
    op: ReduceOp,
    axis: usize,
) -> Scheduled {
    Lines::new(body, widths, root.operands[0], axis)
        .launch("scan", |k, evaluator, index| lines::scan(k, evaluator, root, op, axis, index))
}

pub(super) fn scatter(
    body: &Graph,
    widths: Widths,
    root: &Node,
    axis: usize,
    combine: Option<ReduceOp>,
) -> Scheduled {
    Lines::new(body, widths, root.operands[2], axis).launch("scatter", |k, evaluator, index| {
        lines::scatter(k, evaluator, root, axis, combine, index)
    })
}

pub(super) fn arg_sort(
    body: &Graph,
    widths: Widths,
    root: &Node,
    axis: usize,
    descending: bool,
) -> Scheduled {
    let x = root.operands[0];
    let length = body.shape(x)[axis];
    let lines = Lines { vectorised: false, work: SORT_WORK, ..Lines::new(body, widths, x, axis) };
    lines.launch("sort", |k, evaluator, mut index| {
        let keys = k.scratch(body.ty(x).dtype, length);
        let sorter =
            MergeSort { keys, order: k.scratch(DType::I64, length * 2), length, descending };
        k.for_each(length, |k, position| {
            index[axis] = position;
            let key = evaluator.at(k, x, &index);
            let original_position = k.index(position);
            k.store(keys, position, key);
            k.store(sorter.order, position, original_position);
        });
        let sorted = sorter.run(k);
        k.for_each(length, |k, position| {
            index[axis] = position;
            let source = k.load(sorter.order, sorted + position);
            evaluator.store(k, &index, source);
        });
    })
}

/// A bottom-up merge sort of positions by their keys. It is stable.
struct MergeSort {
    keys: Buffer,
    /// Two arrays of `length` positions. Each round reads one and writes the other, so if one
    /// starts at `from`, the other starts at `length - from`.
    order: Buffer,
    length: Dim,
    descending: bool,
}

impl MergeSort {
    /// Sorts the first array, and returns where in `order` the result starts.
    fn run(&self, k: &mut KernelBuilder) -> Dim {
        let length = self.length;
        let [zero, one, end] = [Dim::ZERO, Dim::ONE, length].map(|dim| k.index(dim));
        let unsorted = k.less(one, end);
        let [source, run_length, proceed] = [zero, one, unsorted].map(|initial| k.local(initial));
        k.repeat_while(proceed, |k| {
            let [from, run] = [source, run_length].map(|local| {
                let value = k.read(local);
                k.position(value, length + 1)
            });
            k.for_range(Dim::ZERO, length.ceil_div(run * 2), length, |k, pair| {
                let bounds = [0, 1, 2].map(|runs| ((pair * 2 + runs) * run).min(length));
                self.merge(k, from, length - from, bounds);
            });
            let other = k.index(length - from);
            let doubled = k.index(run * 2);
            let unsorted = k.less(doubled, end);
            for (local, value) in [(source, other), (run_length, doubled), (proceed, unsorted)] {
                k.assign(local, value);
            }
        });
        let sorted = k.read(source);
        k.position(sorted, length + 1)
    }

    /// Merges the runs `start..middle` and `middle..end` of the array at `from` into that at `to`.
    fn merge(&self, k: &mut KernelBuilder, from: Dim, to: Dim, [start, middle, end]: [Dim; 3]) {
        let [first, boundary, limit, last] = [start, middle, end, end - 1].map(|dim| k.index(dim));
        let cursors = [k.local(first), k.local(boundary)];
        k.for_range(start, end, self.length, |k, position| {
            let [left, right] = cursors.map(|cursor| k.read(cursor));
            // The loop has no branches, so it loads the head of an exhausted run too, and ignores
            // it. The cursor is clamped to keep that load in bounds.
            let [left_head, right_head] = [left, right].map(|cursor| {
                let inside = k.min(cursor, last);
                let inside = k.position(inside, self.length);
                k.load(self.order, from + inside)
            });
            // On a tie the left run goes first, which makes the sort stable.
            let right_precedes = self.precedes(k, right_head, left_head);
            let has_left = k.less(left, boundary);
            let has_right = k.less(right, limit);
            let left_is_empty = k.unary(UnaryOp::Not, has_left);
            let right_wins = k.and(has_right, right_precedes);
            let takes_right = k.or(left_is_empty, right_wins);

            let head = k.select(takes_right, right_head, left_head);
            k.store(self.order, to + position, head);
            let takes_left = k.unary(UnaryOp::Not, takes_right);
            for (cursor, (at, taken)) in
                cursors.into_iter().zip([(left, takes_left), (right, takes_right)])
            {
                let step = k.cast(taken, DType::I64);
                let next = k.add(at, step);
                k.assign(cursor, next);
            }
        });
    }

    /// Whether the key at `first` sorts strictly before that at `second`.
    fn precedes(&self, k: &mut KernelBuilder, first: Var, second: Var) -> Var {
        let positions = if self.descending { [second, first] } else { [first, second] };
        let [lesser, greater] = positions.map(|position| {
            let position = k.position(position, self.length);
            k.load(self.keys, position)
        });
        lines::is_less(k, lesser, greater)
    }
}
