//! Choosing the size of the blocks into which a product's result is cut.

use pdc_ir::Dim;

use super::accumulator::{Engine, MathMode};
use super::{COLUMNS, MULTIPROCESSORS, ROWS, Target};

/// One way to cut a product into blocks.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub engine: Engine,
    /// The rows and columns of a block of the result.
    pub shape: [i64; 2],
    /// How many warps lie down and across a block. Each has a multiple of 16 rows, and exactly 16
    /// with `wgmma`. It has a multiple of 16 columns with `mma`, and of 8 otherwise.
    pub warps: [i64; 2],
    /// How many tiles of each operand shared memory holds: at least 2, or 3 with `wgmma`.
    pub stages: i64,
    /// How many blocks must fit in a multiprocessor's registers.
    pub resident: i64,
}

/// A batch of products, as far as the choice of its tilings goes.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    /// How many products there are, and the rows and columns of each.
    pub sizes: [Dim; 3],
    pub depth: Dim,
    pub mode: MathMode,
    pub target: Target,
    /// What a block's rows and columns must be multiples of, for its tiles to be filled quickly.
    pub multiples: [i64; 2],
    /// Whether both operands are copied 16 bytes at a time. Other ways take many more registers.
    pub is_lean: bool,
    pub is_conv: bool,
    /// The simple operations that the region does for each sum.
    pub epilogue_work: i64,
    /// The size of an element of the output.
    pub output_bytes: i64,
}

/// One kernel of a product.
pub(super) struct Choice {
    pub tiling: Tiling,
    /// Among how many blocks the depth is split. If that is not 1, the launch must have at most
    /// `COOPERATING_BLOCKS` blocks in all.
    pub split: Dim,
    /// 1 at the sizes where this kernel should run, and 0 elsewhere.
    pub flag: Dim,
}

/// The kernels to compile for a problem. Exactly one flag is 1 at any sizes.
pub(super) fn choose(problem: &Problem) -> Vec<Choice> {
    let Problem { sizes, depth, mode, target, is_lean, .. } = *problem;
    let tiling =
        |engine, shape, warps, stages| Tiling { engine, shape, warps, stages, resident: 1 };
    let [small, large] = match (mode.has_tensor_cores, target.has_wgmma) {
        (true, true) if is_lean => [
            tiling(Engine::Wgmma, [64, 32], [4, 1], 8),
            tiling(Engine::Wgmma, [256, 128], [16, 1], 4),
        ],
        (true, true) => [
            tiling(Engine::Wgmma, [64, 64], [4, 1], 4),
            tiling(Engine::Wgmma, [128, 64], [8, 1], 4),
        ],
        (true, false) => {
            [tiling(Engine::Mma, [64, 64], [2, 2], 4), tiling(Engine::Mma, [128, 128], [2, 4], 3)]
        }
        (false, _) => {
            [tiling(Engine::Fma, [32, 32], [2, 2], 6), tiling(Engine::Fma, [128, 64], [4, 2], 3)]
        }
    };
    let blocks = |tiling: Tiling| tiling.grid(sizes).iter().product::<Dim>();
    let is_small = blocks(large).less_flag(MULTIPROCESSORS / 2);
    let steps = depth.floor_div(512).max(1);
    let split =
        Dim::from(2 * MULTIPROCESSORS).floor_div(blocks(small).max(1)).min(steps).clamp(1, 8);
    let both = [
        Choice { tiling: large, split: Dim::ONE, flag: Dim::ONE - is_small },
        Choice { tiling: small, split, flag: is_small },
    ];
    both.into_iter().filter(|choice| choice.flag != Dim::ZERO).collect()
}

impl Tiling {
    pub fn threads(self) -> i64 {
        self.warps[ROWS] * self.warps[COLUMNS] * crate::kernel::WARP
    }

    /// The number of blocks along the batch, the rows and the columns.
    pub fn grid(self, [count, rows, columns]: [Dim; 3]) -> [Dim; 3] {
        [count, rows.ceil_div(self.shape[ROWS]), columns.ceil_div(self.shape[COLUMNS])]
    }
}

impl std::fmt::Display for Tiling {
    /// As it stands in a kernel's name, such as `wgmma_128x64`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let engine = format!("{:?}", self.engine).to_lowercase();
        write!(f, "{engine}_{}x{}", self.shape[ROWS], self.shape[COLUMNS])
    }
}
