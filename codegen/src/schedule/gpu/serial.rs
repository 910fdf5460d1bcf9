//! Scans and scatters, which must take the elements of a line in order. A line is the elements
//! along the op's axis, at one index of the other axes.
//!
//! If lines are many or short, one thread loops over each. Otherwise a block takes each line, in
//! chunks of one element for each thread. A scan is then:
//!
//! ```text
//! parallel for line:
//!     for chunk in line:
//!         total = x[chunk, thread]
//!         for distance in 1, 2, 4, ...:
//!             total = combine(total of thread - distance, total)
//!         output[chunk, thread] = combine(running, total)
//!         running = the last thread's output
//! ```
//!
//! A scatter gives each target to one thread, so that it needs no atomics and keeps the order:
//!
//! ```text
//! parallel for line:
//!     for chunk in line:
//!         targets[thread], updates[thread] = this thread's index and update
//!         barrier
//!         if no earlier thread has the same target:
//!             apply all the chunk's updates of that target, in order
//!         barrier
//! ```

use pdc_ir::{CompareOp, DType, Dim, Graph, Node, ReduceOp, UnaryOp, Value};
use pdc_passes::processor::gpu::{MULTIPROCESSORS, WARP};
use pdc_passes::processor::typical;

use super::collapsed::CollapsedLoop;
use super::team::identity;
use super::{THREADS, if_below, if_below_or, launch, thread_per_position};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::{Cost, Scheduled, element_work, lines};

/// With a thread for each, this many lines give every multiprocessor two warps.
const MANY_LINES: i64 = MULTIPROCESSORS * 2 * WARP;

/// The lines of `x` along an axis.
pub(super) struct Lines<'a> {
    body: &'a Graph,
    /// The loops over the other axes. Each of their indices is the start of one line.
    nest: Nest,
    pub length: Dim,
}

impl<'a> Lines<'a> {
    pub fn new(body: &'a Graph, x: Value, axis: usize) -> Lines<'a> {
        let shape = body.shape(x);
        let probe = Probe::of(body, &[x], shape).with_array(body.shape(body.outputs()[0]));
        let nest = Nest::over(&probe, (0..shape.len()).filter(|&other| other != axis));
        Lines { body, nest, length: shape[axis] }
    }

    /// Whether the lines are too short to fill a block, or so many that a thread each is enough.
    fn prefer_thread_per_line(&self) -> bool {
        self.length.range().1 <= WARP || typical::size(self.nest.count()) >= MANY_LINES
    }

    fn cost(&self, tasks: Dim) -> Cost {
        let elements = self.nest.count() * self.length;
        Cost::of_elements(self.body, tasks, elements, element_work(self.body).into())
    }

    /// Makes a launch with a thread for each line, which runs `line` with the line's first index.
    fn thread_per_line(
        &self,
        name: &'static str,
        line: impl FnOnce(&mut KernelBuilder, &mut Evaluator, Vec<Dim>),
    ) -> Scheduled {
        let starts = CollapsedLoop::scalar(&self.nest);
        launch(name, self.body, THREADS, |k, evaluator| {
            self.cost(thread_per_position(k, starts.len(), |k, step| {
                let index = starts.index(k, step);
                line(k, evaluator, index);
            }))
        })
    }

    /// Makes a launch with a block for each line. All its threads run `line` with the first index.
    pub fn block_per_line(
        &self,
        name: &'static str,
        threads: i64,
        line: impl FnOnce(&mut KernelBuilder, &mut Evaluator, Vec<Dim>),
    ) -> Scheduled {
        let starts = CollapsedLoop::scalar(&self.nest);
        launch(name, self.body, threads, |k, evaluator| {
            k.tasks(starts.len(), |k, task| {
                let index = starts.index(k, task);
                line(k, evaluator, index);
            });
            self.cost(starts.len())
        })
    }
}

/// Returns `index` with its position along one axis replaced.
pub(super) fn with_position(index: &[Dim], axis: usize, position: Dim) -> Vec<Dim> {
    [&index[..axis], &[position], &index[axis + 1..]].concat()
}

pub(super) fn scan(body: &Graph, root: &Node, op: ReduceOp, axis: usize) -> Scheduled {
    let x = root.operands[0];
    let dtype = body.ty(x).dtype;
    let all_lines = Lines::new(body, x, axis);
    if all_lines.prefer_thread_per_line() {
        return all_lines.thread_per_line("scan", |k, evaluator, start| {
            lines::scan(k, evaluator, root, op, axis, start)
        });
    }
    all_lines.block_per_line("scan", THREADS, |k, evaluator, start| {
        let thread = k.thread();
        let neutral = identity(k, op, dtype);
        let totals = k.board(dtype);
        let running = k.named_local("running", neutral);
        k.for_each(all_lines.length.ceil_div(THREADS), |k, chunk| {
            let position = k.named_position("at", chunk * THREADS + thread);
            let mut total = if_below_or(k, position, all_lines.length, neutral, |k, position| {
                evaluator.at(k, x, &with_position(&start, axis, position))
            });
            // Each round doubles the number of elements that a thread's total covers.
            for round in 0..THREADS.ilog2() {
                let earlier = block_shuffle(k, totals, total, thread - (1 << round), neutral);
                total = k.binary(op.binary(), earlier, total);
            }
            let before = k.read(running);
            let total = k.binary(op.binary(), before, total);
            if_below(k, position, all_lines.length, |k, position| {
                evaluator.store(k, &with_position(&start, axis, position), total)
            });
            let last = block_shuffle(k, totals, total, (THREADS - 1).into(), neutral);
            k.assign(running, last);
        });
    })
}

/// A shuffle across the whole block, through the `shared` buffer. Returns the `value` of the thread
/// `from`, or `otherwise` if there is no such thread.
fn block_shuffle(
    k: &mut KernelBuilder,
    shared: Buffer,
    value: Var,
    from: Dim,
    otherwise: Var,
) -> Var {
    let thread = k.thread();
    k.store(shared, thread, value);
    k.barrier();
    let received = if_below_or(k, from, THREADS.into(), otherwise, |k, from| k.load(shared, from));
    // No thread may write its next value until all have read this one.
    k.barrier();
    received
}

pub(super) fn scatter(
    body: &Graph,
    root: &Node,
    axis: usize,
    combine: Option<ReduceOp>,
) -> Scheduled {
    let indices = root.operands[1];
    let updates = root.operands[2];
    let output = root.results[0];
    let all_lines = Lines::new(body, updates, axis);
    let size = body.shape(output)[axis];
    if all_lines.prefer_thread_per_line() {
        return all_lines.thread_per_line("scatter", |k, evaluator, start| {
            lines::scatter(k, evaluator, root, axis, combine, start)
        });
    }
    all_lines.block_per_line("scatter", THREADS, |k, evaluator, start| {
        let thread = k.thread();
        let targets = k.shared("targets", DType::I64, THREADS);
        let values = k.shared("updates", body.ty(updates).dtype, THREADS);
        k.for_each(all_lines.length.ceil_div(THREADS), |k, chunk| {
            let chunk_length = (all_lines.length - chunk * THREADS).min(THREADS);
            let position = k.named_position("at", chunk * THREADS + thread);
            if_below(k, position, all_lines.length, |k, position| {
                let value = evaluator.at(k, updates, &with_position(&start, axis, position));
                let target = evaluator.position(k, indices, position, size, output);
                let target = k.index(target);
                k.store(values, thread, value);
                k.store(targets, thread, target);
            });
            k.barrier();
            // A kernel goes on after a failed index check, so it must not write to an empty axis.
            k.within(&[(position, all_lines.length), (Dim::ZERO, size)], |k, _| {
                let own_target = k.load(targets, thread);
                let has_same_target = |k: &mut KernelBuilder, other: Dim| {
                    let other_target = k.load(targets, other);
                    k.compare(CompareOp::Equal, other_target, own_target)
                };
                let no = k.constant(DType::Bool, false);
                let is_taken = k.named_local("is_taken", no);
                k.for_range(Dim::ZERO, thread, THREADS.into(), |k, other| {
                    let same = has_same_target(k, other);
                    let so_far = k.read(is_taken);
                    let taken = k.or(so_far, same);
                    k.assign(is_taken, taken);
                });
                let taken = k.read(is_taken);
                let is_first = k.unary(UnaryOp::Not, taken);
                let index = with_position(&start, axis, k.position(own_target, size));
                let apply = |k: &mut KernelBuilder| {
                    k.for_range(thread, chunk_length, THREADS.into(), |k, other| {
                        let same = has_same_target(k, other);
                        let update = |k: &mut KernelBuilder| {
                            let value = k.load(values, other);
                            lines::update(k, evaluator, combine, &index, value);
                        };
                        k.if_else(same, update, |_| {});
                    });
                };
                k.if_else(is_first, apply, |_| {});
            });
            // The next chunk reuses the shared memory, and may update the same targets.
            k.barrier();
        });
    })
}
