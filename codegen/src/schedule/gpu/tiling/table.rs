//! The tilings that there are, and which of them suit a problem.

use super::{Problem, Tiling};
use crate::schedule::gpu::accumulator::Engine::{self, Fma, Mma, Wgmma};
use crate::schedule::gpu::{COLUMNS, ROWS};

const TILINGS: &[Tiling] = &[
    tiling(Wgmma, [64, 32], [4, 1], 8, 1),
    tiling(Wgmma, [64, 64], [4, 1], 6, 1),
    tiling(Wgmma, [64, 128], [4, 1], 4, 2),
    tiling(Wgmma, [128, 64], [8, 1], 4, 2),
    tiling(Wgmma, [128, 128], [8, 1], 3, 2),
    tiling(Wgmma, [128, 128], [8, 1], 5, 1),
    tiling(Wgmma, [128, 192], [8, 1], 5, 1),
    tiling(Wgmma, [256, 128], [16, 1], 4, 1),
    tiling(Mma, [16, 32], [1, 2], 8, 1),
    tiling(Mma, [16, 64], [1, 4], 8, 1),
    tiling(Mma, [32, 32], [2, 2], 8, 1),
    tiling(Mma, [64, 64], [2, 2], 4, 1),
    tiling(Mma, [128, 64], [4, 2], 3, 1),
    tiling(Mma, [128, 128], [2, 4], 3, 1),
    tiling(Fma, [16, 32], [1, 4], 6, 1),
    tiling(Fma, [32, 32], [2, 2], 6, 1),
    tiling(Fma, [64, 32], [2, 2], 4, 1),
    tiling(Fma, [64, 64], [2, 2], 3, 1),
    tiling(Fma, [128, 64], [4, 2], 3, 1),
    tiling(Fma, [128, 128], [2, 4], 3, 1),
];

/// The most sums in a thread that needs many registers besides: for 64-bit sums, or for operands
/// that are not copied in whole chunks.
const MAX_CROWDED_SUMS: i64 = 32;

/// An operand that passes through registers is only one step ahead, so more stages would only keep
/// other blocks out.
const MAX_CROWDED_STAGES: i64 = 4;

const fn tiling(
    engine: Engine,
    shape: [i64; 2],
    warps: [i64; 2],
    stages: i64,
    resident: i64,
) -> Tiling {
    Tiling { engine, shape, warps, stages, resident }
}

/// The tilings that may be compiled for a problem. There is always one.
pub(super) fn candidates(problem: &Problem) -> Vec<Tiling> {
    let Problem { mode, target, multiples, is_lean, .. } = *problem;
    let has_engine = |tiling: &Tiling| match tiling.engine {
        Wgmma => mode.has_tensor_cores && target.has_wgmma,
        // A `wgmma` has 64 rows, so blocks with fewer still need `mma`.
        Mma => mode.has_tensor_cores && (!target.has_wgmma || tiling.shape[ROWS] < 64),
        Fma => !mode.has_tensor_cores,
    };
    let is_crowded = !is_lean || mode.sum_type.size() > 4;
    let fits = |tiling: &Tiling| {
        tiling.shared_bytes() <= target.shared_bytes
            && (!is_crowded || tiling.sums_per_thread() <= MAX_CROWDED_SUMS)
            && [ROWS, COLUMNS].iter().all(|&axis| tiling.shape[axis] % multiples[axis] == 0)
    };
    let adapted = |tiling: Tiling| match is_lean {
        true => tiling,
        false => Tiling { stages: tiling.stages.min(MAX_CROWDED_STAGES), resident: 1, ..tiling },
    };
    TILINGS.iter().copied().filter(has_engine).map(adapted).filter(fits).collect()
}
