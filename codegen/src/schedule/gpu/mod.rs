//! Schedules for a GPU: a task for each block of threads, with neighbouring threads at neighbouring
//! elements.
//!
//! No result depends on the order in which blocks or warps run, so there are no atomic sums. A
//! schedule ends each use of shared memory with a barrier, since its block may have a next task.

mod accumulator;
mod attention;
mod map;
mod operand;
mod product;
mod reduction;
mod serial;
mod sort;
mod staging;
mod team;
mod tiling;
mod walk;

use pdc_ir::{Dim, Graph};

use super::evaluator::Evaluator;
use super::{Cost, Part, Scheduled, launch_from};
use crate::kernel::KernelBuilder;
use team::Teams;

/// The threads in a block, unless a schedule has reason for others.
const THREADS: i64 = 256;

/// About how many multiprocessors a GPU has.
const PROCESSORS: i64 = 128;

pub(super) fn schedule(body: &Graph, part: Part, tf32: bool) -> Vec<Scheduled> {
    vec![match part {
        Part::Piece(piece) => map::piece(body, &piece),
        Part::Reduction { node, axes } => reduction::reduction(body, node, axes),
        Part::Rows { reductions, axes } => reduction::rows(body, &reductions, axes),
        Part::Product(node) => return product::schedule(body, node, tf32),
        Part::Attention { root, scale } => attention::schedule(body, root, scale, tf32),
        Part::Scatter { root, axis, combine } => serial::scatter(body, root, axis, combine),
        Part::Scan { root, op, axis } => serial::scan(body, root, op, axis),
        Part::Sort { root, axis, descending } => sort::arg_sort(body, root, axis, descending),
    }]
}

/// Makes one launch of what `build` writes for blocks of so many threads.
fn launch<'a>(
    name: &'static str,
    body: &'a Graph,
    threads: i64,
    build: impl FnOnce(&mut KernelBuilder, &mut Evaluator<'a>) -> Cost,
) -> Scheduled {
    launch_from(KernelBuilder::for_gpu(threads), name, body, build)
}

/// The least power of two that is at least `count`, within some bounds.
fn power_of_two(count: i64, least: i64, most: i64) -> i64 {
    ((count as u64).next_power_of_two() as i64).clamp(least, most)
}

/// Runs `body` at each position below `count`, in a thread of its own. Gives the number of tasks.
fn spread(k: &mut KernelBuilder, count: Dim, body: impl FnOnce(&mut KernelBuilder, Dim)) -> Dim {
    let thread = k.thread();
    let threads = k.threads();
    let tasks = count.ceil_div(threads);
    k.tasks(tasks, |k, task| {
        let position = k.called("at", task * threads + thread);
        k.within(&[(position, count)], |k, at| body(k, at[0]));
    });
    tasks
}

/// Runs `body` at each position below `count`, with the threads of the block taking turns.
fn share_out(k: &mut KernelBuilder, count: Dim, body: impl FnOnce(&mut KernelBuilder, Dim)) {
    Teams { count: 1, size: k.threads(), interleaved: false }.join(k).share_out(k, count, body);
}
