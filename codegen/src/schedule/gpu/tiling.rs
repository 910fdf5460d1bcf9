//! Choosing the size of the blocks into which a product's result is cut.
//!
//! A large block reuses more of what it loads, but too few blocks leave most of a GPU idle. The
//! choice is the tiling with the least estimated time:
//!
//! ```text
//! waves = ceil(blocks / multiprocessors)
//! time = waves * elements in a block / efficiency
//! ```

use pdc_ir::{DType, Dim};
use pdc_passes::typical_size;

use super::{COLUMNS, MULTIPROCESSORS, ROWS};

/// One way to cut a product into blocks.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// The rows and columns of a block of the result.
    pub shape: [i64; 2],
    /// How much of the summed axis an operand's tile holds, without tensor cores.
    pub depth: i64,
    /// The number of groups of threads among which a tile's depth is split.
    pub slices: i64,
    /// A guess at its speed, as a percentage of the best tiling's.
    efficiency: i64,
}

/// Largest first. Each fits in the 48 KB of shared memory that a kernel may declare.
const LARGE: [Tiling; 3] = [
    Tiling { shape: [128, 128], depth: 8, slices: 1, efficiency: 100 },
    Tiling { shape: [64, 64], depth: 16, slices: 1, efficiency: 75 },
    Tiling { shape: [128, 32], depth: 16, slices: 1, efficiency: 65 },
];

/// This block has only four sums for each thread. Splitting its depth four ways gives each thread
/// 16 partial sums instead, so that it reuses more of what it loads.
const SMALL: Tiling = Tiling { shape: [32, 32], depth: 32, slices: 4, efficiency: 35 };

/// A product no deeper than this has its tiling chosen at compile time. Its blocks finish quickly,
/// so a wrong guess at the sizes costs too little to be worth a second kernel.
const MAX_SHALLOW_DEPTH: i64 = 128;

/// The tilings to compile for a batch of products, whose `sizes` are its count, rows and columns.
/// Each comes with a flag that is 1 at the sizes where it should run, and 0 elsewhere. Exactly one
/// flag is 1 at any sizes.
pub(super) fn choose(sizes: [Dim; 3], depth: Dim, sum_type: DType) -> Vec<(Tiling, Dim)> {
    let typical_time = |tiling: &Tiling| typical_size(tiling.waves(sizes)) * tiling.wave_time();
    // The largest keeps 64 sums in each thread, which takes too many registers at 64 bits each.
    let fitting = LARGE.into_iter().skip(usize::from(sum_type.size() > 4));
    let large = fitting.min_by_key(typical_time).expect("there are tilings");
    let is_small = if typical_size(depth) <= MAX_SHALLOW_DEPTH {
        i64::from(typical_time(&SMALL) < typical_time(&large)).into()
    } else {
        let time = |tiling: Tiling| tiling.waves(sizes) * tiling.wave_time();
        time(SMALL).less_flag(time(large))
    };
    let both = [(large, Dim::ONE - is_small), (SMALL, is_small)];
    both.into_iter().filter(|&(_, flag)| flag != Dim::ZERO).collect()
}

impl Tiling {
    /// The number of blocks along the batch, the rows and the columns.
    pub fn grid(self, [count, rows, columns]: [Dim; 3]) -> [Dim; 3] {
        [count, rows.ceil_div(self.shape[ROWS]), columns.ceil_div(self.shape[COLUMNS])]
    }

    /// The number of blocks that the busiest multiprocessor runs.
    fn waves(self, sizes: [Dim; 3]) -> Dim {
        self.grid(sizes).iter().product::<Dim>().ceil_div(MULTIPROCESSORS)
    }

    /// The time of one block, in units that serve only to compare tilings.
    fn wave_time(self) -> i64 {
        self.shape[ROWS] * self.shape[COLUMNS] * 100 / self.efficiency
    }
}
