//! Schedules for a CPU. A launch is cut into tasks, and each task is a loop nest over short vectors.
//! Tasks that share no operand are simply small. The others are [`patches`], cut for the run's threads.
//!
//! | Module | Schedules |
//! |---|---|
//! | [`map`], [`transposing`], [`transpose`] | elementwise ops, reductions, softmax and the norms |
//! | [`columns`], [`pool`] | reductions along outer axes, and over windows |
//! | [`split`] | long reductions with few results, in two steps |
//! | [`contraction`], [`windows`] | matrix products and direct convolutions |
//! | [`chain`] | a 1 by 1 convolution and a depthwise one together |
//! | [`planar`] | convolutions with their channels first |
//! | [`placed`] | convolutions and pools that write into a concat or a pad |
//! | [`unpacked`] | products whose right operand is new in each run |
//! | [`operands`] | the blocks of their operands that products stage |
//! | [`blocks`], [`rounding`] | products by weights in blocks, and their 8-bit activations |
//! | [`bytes`] | products and convolutions of 8-bit models |
//! | [`winograd`] | convolutions with fewer multiplications |
//! | [`attention`] | attention, for prompts and for steps |
//! | [`routines`] | activations, norms and quantising, where the runtime has wider vectors |
//! | [`serial`] | scans and scatters |
//! | [`selection`], [`suppression`], [`ranking`] | sorts, top k and the choice among boxes |
//! | [`forest`] | decision trees |
//! | [`totals`] | the least and greatest elements of whole tensors |

mod attention;
mod blocks;
mod bytes;
mod calls;
mod chain;
mod columns;
mod contraction;
mod forest;
mod map;
mod operands;
mod patches;
mod placed;
mod planar;
mod pool;
mod ranking;
mod rounding;
mod routines;
mod selection;
mod serial;
mod split;
mod suppression;
mod totals;
mod transpose;
mod transposing;
mod unpacked;
mod windows;
mod winograd;

use pdc_ir::{Dim, Graph, Op};
use pdc_passes::processor::CpuTarget;
use pdc_passes::{Chain, Outputs, Processor};

use super::parts::parts;
use super::{Destination, Part, Scheduled};
use crate::kernel::{KernelBuilder, MAX_LANES};

/// The vector width of each kind of loop, in lanes. The wider two are capped at [`MAX_LANES`].
#[derive(Clone, Copy)]
struct Widths {
    /// One register of `f32`, for loops that hold many values at once.
    register: usize,
    /// Two registers, for elementwise loops. That hides latency without spilling.
    map: usize,
    /// Four registers, for reductions. Each step of an accumulator waits for the one before, so
    /// several must run side by side.
    fold: usize,
    /// Whether costly functions go to the runtime's [`routines`], whose vectors are wider.
    has_routines: bool,
}

impl Widths {
    fn of(target: CpuTarget) -> Widths {
        let register = target.register_bytes / size_of::<f32>();
        Widths {
            register,
            map: MAX_LANES.min(2 * register),
            fold: MAX_LANES.min(4 * register),
            has_routines: target.has_wider_runtime,
        }
    }
}

/// The launches of a region.
pub(super) fn schedule(body: &Graph, target: CpuTarget) -> Vec<Scheduled> {
    let widths = Widths::of(target);
    if let Some(transpose) = transpose::Transpose::of(body) {
        return vec![transpose.schedule(body)];
    }
    if let Some(mut launches) = placed::schedule(body, widths) {
        patches::tell_apart(&mut launches);
        return launches;
    }
    let outputs = Outputs::of(body);
    let mut launches = Vec::new();
    if outputs.main.is_some() {
        let parts = parts(body, Processor::Cpu(target)).into_iter();
        launches.extend(parts.flat_map(|part| schedule_part(body, widths, part, None)));
        patches::tell_apart(&mut launches);
    } else {
        launches.push(totals::sweep(body, widths));
    }
    if !outputs.totals.is_empty() {
        // If there are two launches so far, then only one of them has tasks in any run.
        let tasks = launches.iter().map(|launch| launch.cost.tasks).sum();
        launches.push(totals::finish(body, widths, tasks));
    }
    launches
}

/// The launches for one part of a region. Only a [`placed`] one has a destination.
fn schedule_part(
    body: &Graph,
    widths: Widths,
    part: Part,
    destination: Option<Destination>,
) -> Vec<Scheduled> {
    vec![match part {
        Part::Piece(piece) => {
            routines::map(body, widths, &piece).unwrap_or_else(|| map::piece(body, widths, &piece))
        }
        Part::Reduction { node, axes } => {
            return columns::schedule(body, widths, node)
                .unwrap_or_else(|| map::reduction(body, widths, node, axes));
        }
        Part::Rows { reductions, axes } => routines::norm(body, widths, reductions.len())
            .unwrap_or_else(|| map::rows(body, widths, &reductions, axes)),
        Part::Product(node) => match &node.op {
            _ if let Some(chain) = Chain::of(body) => {
                chain::schedule(body, widths, chain, destination)
            }
            Op::PlanarConv(conv) => planar::schedule(body, widths, node, conv, destination),
            Op::WinogradConv { conv, axes, .. } => {
                winograd::schedule(body, widths, node, &conv.windows, axes, destination)
            }
            Op::MatMul => return unpacked::schedule(body, widths, node),
            &Op::BlockMatMul(weights) => blocks::schedule(body, widths, node, weights),
            Op::ByteProduct(op) => bytes::schedule(body, widths, node, op),
            _ => contraction::schedule(body, widths, node, destination),
        },
        Part::Attention(root) => return attention::schedule(body, widths, root),
        Part::Scatter { root, axis, combine } => serial::scatter(body, widths, root, axis, combine),
        Part::ForCpu(node) => match node.op {
            Op::RoundGroups { group } => rounding::schedule(body, widths, node, group),
            Op::Pool(pool) => pool::schedule(body, widths, node, pool, destination),
            Op::Suppress(form) => suppression::schedule(body, widths, node, form),
            Op::Forest(op) => return forest::schedule(body, widths, node, op),
            _ => unreachable!("{} has no schedule of its own", node.op.name()),
        },
        Part::Scan { root, op, axis } => serial::scan(body, widths, root, op, axis),
        Part::Sort { root, axis, descending } => {
            return selection::schedule(body, widths, root, axis, descending);
        }
    }]
}

/// The launch `then` if a flag is 1, and `otherwise` if it is 0. If only the run can tell, both are
/// compiled, and the one that does not apply gets no tasks.
fn either(
    flag: Dim,
    then: impl FnOnce() -> Scheduled,
    otherwise: impl FnOnce() -> Scheduled,
) -> Vec<Scheduled> {
    let then = (flag != Dim::ZERO).then(|| only_if(flag, then()));
    let otherwise = (flag != Dim::ONE).then(|| only_if(Dim::ONE - flag, otherwise()));
    then.into_iter().chain(otherwise).collect()
}

/// The same launch, but with no tasks and no memory if a flag is 0.
fn only_if(flag: Dim, mut launch: Scheduled) -> Scheduled {
    launch.cost.tasks = launch.cost.tasks * flag;
    launch.built.cutting.iter_mut().for_each(|it| it.grid.items = it.grid.items * flag);
    launch.partial_bytes.iter_mut().for_each(|bytes| *bytes = *bytes * flag);
    launch
}

/// The length that cuts `size` into as few pieces as one of `most` would, but into nearly equal ones.
fn even_pieces(size: Dim, most: Dim) -> Dim {
    size.ceil_div(size.ceil_div(most).max(1)).max(1)
}

/// Runs `body` as one task for each index of `grid`, and returns the number of tasks.
fn parallel_for<const RANK: usize>(
    k: &mut KernelBuilder,
    grid: [Dim; RANK],
    body: impl FnOnce(&mut KernelBuilder, [Dim; RANK]),
) -> Dim {
    let tasks = grid.iter().product();
    k.tasks(tasks, |k, task| {
        let index = k.unravel(task, &grid);
        body(k, std::array::from_fn(|axis| index[axis]));
    });
    tasks
}
