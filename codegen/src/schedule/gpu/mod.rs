//! Schedules for a GPU.
//!
//! A block of threads runs each task. Neighbouring threads take neighbouring elements where they
//! can, so that their accesses to global memory coalesce. Every kernel has this outer loop, which
//! the loop nests in this folder write as `parallel for`:
//!
//! ```text
//! for task in block's number, block's number + blocks in the launch, ...:
//!     every thread of the block runs the body
//! ```
//!
//! Only a kernel with scratch memory may have fewer blocks than tasks, and it must end each use of
//! shared memory with a barrier. No result depends on the order in which blocks or warps run: there
//! are no atomic sums.
//!
//! The schedules are [`map`], [`reduction`], [`product`], [`attention`], [`serial`] and [`sort`].
//! The other files hold what they are built from.

mod accumulator;
mod attention;
mod collapsed;
mod columns;
mod held_rows;
mod map;
mod operand;
mod product;
mod reduction;
mod serial;
mod sort;
mod split;
mod staging;
mod team;
mod tile;
mod tiling;
pub(super) mod transfer;

use pdc_ir::{Dim, Graph, Value};
use pdc_passes::processor::GpuTarget;

use super::evaluator::Evaluator;
use super::{Cost, Part, Scheduled, launch_from};
use crate::kernel::{KernelBuilder, Var};
use team::Teams;

/// The number of threads in a block, unless a schedule chooses its own.
const THREADS: i64 = 256;

/// The axes of a matrix, as indices into a pair of sizes or coordinates.
const ROWS: usize = 0;
const COLUMNS: usize = 1;

pub(super) fn schedule(
    body: &Graph,
    weights: &[Value],
    part: Part,
    target: GpuTarget,
) -> Vec<Scheduled> {
    vec![match part {
        Part::Piece(piece) => map::piece(body, &piece),
        Part::Reduction { node, axes } => reduction::reduction(body, node, axes),
        Part::Rows { reductions, axes } => reduction::rows(body, weights, &reductions, axes),
        Part::Product(node) => return product::schedule(body, weights, node, target),
        Part::Attention(root) => return attention::schedule(body, root, target),
        Part::Scatter { root, axis, combine } => serial::scatter(body, root, axis, combine),
        Part::ForCpu(node) => unreachable!("only a CPU has a schedule for {}", node.op.name()),
        Part::Scan { root, op, axis } => serial::scan(body, root, op, axis),
        Part::Sort { root, axis, descending } => sort::arg_sort(body, root, axis, descending),
    }]
}

/// Makes one launch of the kernel that `build` writes, with `threads` threads in each block.
fn launch<'a>(
    name: &str,
    body: &'a Graph,
    threads: i64,
    build: impl FnOnce(&mut KernelBuilder, &mut Evaluator<'a>) -> Cost,
) -> Scheduled {
    launch_from(KernelBuilder::for_gpu(threads), name, body, build)
}

/// Rounds `count` up to a power of two, and clamps that to `min..=max`.
fn power_of_two(count: i64, min: i64, max: i64) -> i64 {
    ((count as u64).next_power_of_two() as i64).clamp(min, max)
}

/// How much of an axis of length `extent` lies in the tile with this `number`, if each tile has
/// this `size`. Testing a position in the tile against it takes 32 bits, however long the axis is.
fn extent_in_tile(extent: Dim, number: Dim, size: i64) -> Dim {
    if extent.modulo(size) == Dim::ZERO {
        return size.into();
    }
    (extent - number * size).clamp(0, size)
}

/// Runs `body` at each position below `count`, each in its own thread. Returns the number of tasks.
fn thread_per_position(
    k: &mut KernelBuilder,
    count: Dim,
    body: impl FnOnce(&mut KernelBuilder, Dim),
) -> Dim {
    let thread = k.thread();
    let threads = k.threads();
    let tasks = count.ceil_div(threads);
    k.tasks(tasks, |k, task| {
        let position = k.named_position("at", task * threads + thread);
        if_below(k, position, count, body);
    });
    tasks
}

/// Runs `body` at each position below `count`, within one block. Thread `t` takes the positions
/// `t`, `t + threads` and so on.
fn block_stride_loop(
    k: &mut KernelBuilder,
    count: Dim,
    body: impl FnOnce(&mut KernelBuilder, Dim),
) {
    Teams { count: 1, size: k.threads(), interleaved: false }.join(k).stride_loop(k, count, body);
}

/// [`KernelBuilder::within`] for one position: runs `body` if it lies in `0..extent`.
fn if_below(
    k: &mut KernelBuilder,
    position: Dim,
    extent: Dim,
    body: impl FnOnce(&mut KernelBuilder, Dim),
) {
    k.within(&[(position, extent)], |k, checked| body(k, checked[0]));
}

/// [`KernelBuilder::within_or`] for one position: `value` if it lies in `0..extent`, else
/// `outside`.
fn if_below_or(
    k: &mut KernelBuilder,
    position: Dim,
    extent: Dim,
    outside: Var,
    value: impl FnOnce(&mut KernelBuilder, Dim) -> Var,
) -> Var {
    k.within_or(&[(position, extent)], outside, |k, checked| value(k, checked[0]))
}

/// [`KernelBuilder::coordinates`] as an array, so that the caller can name each of them.
fn coordinates<const N: usize>(
    k: &mut KernelBuilder,
    position: Dim,
    axes: [(&'static str, Dim); N],
) -> [Dim; N] {
    let index = k.coordinates(position, &axes);
    std::array::from_fn(|axis| index[axis])
}
