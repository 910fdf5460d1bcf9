//! An estimate of a tiled product's time on an H100, in microseconds.
//!
//! ```text
//! waves = the blocks of the busiest multiprocessor / the blocks that it holds together
//! step  = the slowest of: the latency of a copy / the steps that copies are ahead
//!                         the instructions that one block runs in turn
//!                         the products and copies of the blocks that are there together
//! busy  = waves * (prologue + steps * step) + the blocks' epilogues
//! time  = the slower of busy and the traffic of memory, + joining the parts of a split
//! ```
//!
//! Limits that are nearly equal hinder each other, so "the slowest" is a norm, not a maximum.
//! `tests/cuda/references/fit_tilings.py` has the same model, and fits the constants to the times
//! of reference kernels. Those have no epilogue and all use tensor cores, so `OPERATION` and the
//! `FMA_` constants come from instruction rates instead. Other GPUs take the same estimates, which
//! serve only to compare tilings.

use pdc_passes::processor::gpu::{MULTIPROCESSORS, REGISTERS};

use super::samples::Sample;
use super::{Problem, Tiling};
use crate::schedule::gpu::accumulator::Engine;

/// About how many registers a thread needs besides its sums.
const OTHER_REGISTERS: i64 = 56;

/// The shared memory that the driver takes for each block.
const RESERVED_BYTES: i64 = 1024;

/// The sums of a block of 128 by 128, in which the constants count a block's area.
const AREA: f64 = 128.0 * 128.0;

/// From the start of a copy until it can be used.
const LATENCY: f64 = 0.691;
/// The barrier and the waits of one step, for each engine.
const WGMMA_STEP: f64 = 0.104;
const MMA_STEP: f64 = 0.2;
const FMA_STEP: f64 = 0.2;
/// Multiplying one step of one area, for each engine.
const WGMMA_AREA: f64 = 0.169;
const MMA_AREA: f64 = 0.46;
const FMA_AREA: f64 = 2.6;
/// A warp's loads of one line of a tile, without tensor cores.
const FMA_LINE: f64 = 0.0008;
/// What a convolution's step adds, to find its windows.
const WINDOWS: f64 = 0.128;
/// A thread's instructions for one copy.
const COPY: f64 = 0.00074;
/// Bringing one line of a tile to a multiprocessor.
const LINE: f64 = 0.000832;
/// Starting a block, and filling its stages.
const PROLOGUE: f64 = 1.02;
/// Storing one byte of each result in an area, and one simple operation on each.
const STORE: f64 = 0.416;
const OPERATION: f64 = 0.04;
/// The fences and the counter of a split, and moving one area of its parts.
const JOIN: f64 = 2.2;
const PART: f64 = 0.778;
/// Moving a megabyte from or to memory.
const MEGABYTE: f64 = 0.392;

pub(super) fn time(problem: &Problem, sample: &Sample, tiling: Tiling, split: i64) -> f64 {
    let [count, rows, columns] = sample.sizes.map(|size| size as f64);
    let [height, width] = tiling.shape.map(|size| size as f64);
    let [down, across] = tiling.warps.map(|warps| warps as f64);
    let depth = sample.depth as f64;
    let parts = split as f64;
    let area = height * width / AREA;
    let lines = height + width;

    let blocks = count * (rows / height).ceil() * (columns / width).ceil() * parts;
    let own_blocks = (blocks / MULTIPROCESSORS as f64).ceil();
    let waves = (own_blocks / resident(problem, tiling)).ceil();
    let together = own_blocks / waves;
    let steps = (depth / problem.mode.line_length() as f64 / parts).ceil();

    let (waits, products) = match tiling.engine {
        Engine::Wgmma => (WGMMA_STEP, WGMMA_AREA * area),
        Engine::Mma => (MMA_STEP, MMA_AREA * area),
        Engine::Fma => (FMA_STEP, FMA_AREA * area + FMA_LINE * (height * across + width * down)),
    };
    let lead = if problem.is_lean { tiling.lead() as f64 } else { 1.0 };
    let windows = if problem.taps > 1 { WINDOWS } else { 0.0 };
    // A warp copies four lines at a time.
    let copies = lines / (4.0 * down * across);
    let instructions = waits + windows + COPY * copies;
    let step = norm([LATENCY / lead, instructions, together * (products + LINE * lines)]);
    let output_bytes = problem.output_bytes as f64;
    let epilogue = area * (STORE * output_bytes + OPERATION * problem.epilogue_work as f64);
    let busy = waves * (PROLOGUE + steps * step) + own_blocks * epilogue;

    let line_bytes = depth * problem.mode.operand_type.size() as f64;
    let operand_bytes = (rows / problem.taps as f64 + columns) * line_bytes;
    let memory = MEGABYTE * count * (operand_bytes + rows * columns * output_bytes) / 1e6;
    let join = if split > 1 { JOIN + PART * area * (parts + own_blocks) } else { 0.0 };
    norm([busy * busy, memory * memory]).sqrt() + join
}

/// How many blocks a multiprocessor holds together.
fn resident(problem: &Problem, tiling: Tiling) -> f64 {
    let registers = tiling.threads() * (tiling.sums_per_thread() + OTHER_REGISTERS);
    let by_registers = (REGISTERS / registers).max(tiling.resident);
    let shared_bytes = problem.target.shared_bytes + RESERVED_BYTES;
    by_registers.min(shared_bytes / (tiling.shared_bytes() + RESERVED_BYTES)) as f64
}

fn norm<const N: usize>(limits: [f64; N]) -> f64 {
    limits.iter().map(|limit| limit * limit).sum::<f64>().sqrt()
}
