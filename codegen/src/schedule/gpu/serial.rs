//! Scans and scatters. Where lines are many or short, a thread walks each. Otherwise a block does,
//! in chunks of one element for each thread.

use pdc_ir::{CompareOp, DType, Dim, Graph, Node, ReduceOp, UnaryOp, Value};
use pdc_passes::typical_size;

use super::team::identity;
use super::walk::Walk;
use super::{PROCESSORS, THREADS, launch, spread};
use crate::kernel::{Buffer, KernelBuilder, Var, WARP};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::{Cost, Scheduled, element_work, lines};

/// As many lines as give each multiprocessor a few warps.
const MANY_LINES: i64 = PROCESSORS * 2 * WARP;

/// The lines of `x` along an axis.
pub(super) struct Lines<'a> {
    body: &'a Graph,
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

    fn suit_threads(&self) -> bool {
        self.length.range().1 <= WARP || typical_size(self.nest.count()) >= MANY_LINES
    }

    fn cost(&self, tasks: Dim) -> Cost {
        let elements = self.nest.count() * self.length;
        Cost::of_elements(self.body, tasks, elements, element_work(self.body).into())
    }

    /// Runs `line` in one thread at the start of each line.
    fn in_threads(
        &self,
        name: &'static str,
        line: impl FnOnce(&mut KernelBuilder, &mut Evaluator, Vec<Dim>),
    ) -> Scheduled {
        let walk = Walk::scalar(&self.nest);
        launch(name, self.body, THREADS, |k, evaluator| {
            self.cost(spread(k, walk.len(), |k, step| {
                let index = walk.index(k, step);
                line(k, evaluator, index);
            }))
        })
    }

    /// Runs `line` in a block of so many threads at the start of each line.
    pub fn in_blocks(
        &self,
        name: &'static str,
        threads: i64,
        line: impl FnOnce(&mut KernelBuilder, &mut Evaluator, Vec<Dim>),
    ) -> Scheduled {
        let walk = Walk::scalar(&self.nest);
        launch(name, self.body, threads, |k, evaluator| {
            k.tasks(walk.len(), |k, task| {
                let index = walk.index(k, task);
                line(k, evaluator, index);
            });
            self.cost(walk.len())
        })
    }
}

/// `index`, moved to a position along one axis.
pub(super) fn along(index: &[Dim], axis: usize, position: Dim) -> Vec<Dim> {
    [&index[..axis], &[position], &index[axis + 1..]].concat()
}

pub(super) fn scan(body: &Graph, root: &Node, op: ReduceOp, axis: usize) -> Scheduled {
    let x = root.operands[0];
    let dtype = body.ty(root.operands[0]).dtype;
    let all = Lines::new(body, x, axis);
    if all.suit_threads() {
        return all.in_threads("scan", |k, evaluator, start| {
            lines::scan(k, evaluator, root, op, axis, start)
        });
    }
    all.in_blocks("scan", THREADS, |k, evaluator, start| {
        let thread = k.thread();
        let nothing = identity(k, op, dtype);
        let totals = k.board(dtype);
        let running = k.named_local("running", nothing);
        k.for_each(all.length.ceil_div(THREADS), |k, chunk| {
            let bounds = [(k.called("at", chunk * THREADS + thread), all.length)];
            let mut total = k.within_or(&bounds, nothing, |k, at| {
                evaluator.at(k, x, &along(&start, axis, at[0]))
            });
            // Each round doubles the number of elements that a thread's total stands for.
            for round in 0..THREADS.ilog2() {
                let earlier = exchange(k, totals, total, thread - (1 << round), nothing);
                total = k.binary(op.binary(), earlier, total);
            }
            let before = k.read(running);
            let total = k.binary(op.binary(), before, total);
            k.within(&bounds, |k, at| evaluator.store(k, &along(&start, axis, at[0]), total));
            let last = exchange(k, totals, total, (THREADS - 1).into(), nothing);
            k.assign(running, last);
        });
    })
}

/// Offers a value to the block, and takes that of the thread `from` if there is one.
fn exchange(k: &mut KernelBuilder, board: Buffer, offer: Var, from: Dim, otherwise: Var) -> Var {
    let thread = k.thread();
    k.store(board, thread, offer);
    k.barrier();
    let taken = k.within_or(&[(from, THREADS.into())], otherwise, |k, at| k.load(board, at[0]));
    k.barrier();
    taken
}

/// In a block, the first thread that has a target applies all the chunk's updates of it, in order.
pub(super) fn scatter(
    body: &Graph,
    root: &Node,
    axis: usize,
    combine: Option<ReduceOp>,
) -> Scheduled {
    let indices = root.operands[1];
    let updates = root.operands[2];
    let output = root.results[0];
    let all = Lines::new(body, updates, axis);
    let size = body.shape(output)[axis];
    if all.suit_threads() {
        return all.in_threads("scatter", |k, evaluator, start| {
            lines::scatter(k, evaluator, root, axis, combine, start)
        });
    }
    all.in_blocks("scatter", THREADS, |k, evaluator, start| {
        let thread = k.thread();
        let targets = k.shared("targets", DType::I64, THREADS);
        let values = k.shared("updates", body.ty(updates).dtype, THREADS);
        k.for_each(all.length.ceil_div(THREADS), |k, chunk| {
            let count = (all.length - chunk * THREADS).min(THREADS);
            let bounds = [(k.called("at", chunk * THREADS + thread), all.length)];
            k.within(&bounds, |k, at| {
                let value = evaluator.at(k, updates, &along(&start, axis, at[0]));
                let target = evaluator.position(k, indices, at[0], size, output);
                let target = k.index(target);
                k.store(values, thread, value);
                k.store(targets, thread, target);
            });
            k.barrier();
            k.within(&[bounds[0], (Dim::ZERO, size)], |k, _| {
                let mine = k.load(targets, thread);
                let is_mine = |k: &mut KernelBuilder, other: Dim| {
                    let theirs = k.load(targets, other);
                    k.compare(CompareOp::Equal, theirs, mine)
                };
                let no = k.constant(DType::Bool, false);
                let is_taken = k.named_local("is_taken", no);
                k.for_range(Dim::ZERO, thread, THREADS.into(), |k, other| {
                    let same = is_mine(k, other);
                    let so_far = k.read(is_taken);
                    let taken = k.or(so_far, same);
                    k.assign(is_taken, taken);
                });
                let taken = k.read(is_taken);
                let is_first = k.unary(UnaryOp::Not, taken);
                let index = along(&start, axis, k.position(mine, size));
                let apply = |k: &mut KernelBuilder| {
                    k.for_range(thread, count, THREADS.into(), |k, other| {
                        let same = is_mine(k, other);
                        let update = |k: &mut KernelBuilder| {
                            let value = k.load(values, other);
                            lines::update(k, evaluator, combine, &index, value);
                        };
                        k.if_else(same, update, |_| {});
                    });
                };
                k.if_else(is_first, apply, |_| {});
            });
            k.barrier();
        });
    })
}
