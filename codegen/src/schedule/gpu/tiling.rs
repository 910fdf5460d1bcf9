//! How a product is cut into blocks. Large ones reuse more of what they load, but too few of them
//! leave most of a GPU idle.

use pdc_ir::{DType, Dim};
use pdc_passes::typical_size;

use super::PROCESSORS;

/// One way to cut a product up.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub shape: [i64; 2],
    /// The depth of a tile on plain cores. Tensor cores take twice the bytes of that in `f32`.
    pub depth: i64,
    pub slices: i64,
    /// A guess at its share of the best speed, in percent.
    efficiency: i64,
}

/// Largest first. Each fits the 48 KB of shared memory that a kernel may declare.
const LARGE: [Tiling; 3] = [
    Tiling { shape: [128, 128], depth: 8, slices: 1, efficiency: 100 },
    Tiling { shape: [64, 64], depth: 16, slices: 1, efficiency: 75 },
    Tiling { shape: [128, 32], depth: 16, slices: 1, efficiency: 65 },
];
const SMALL: Tiling = Tiling { shape: [32, 32], depth: 32, slices: 4, efficiency: 35 };

/// Up to this depth a block is soon done, so a wrong guess at the sizes is not worth a second kernel.
const SHALLOW: i64 = 128;

/// The tilings for so many products of so many rows and columns, each with a flag that is 1 at the
/// sizes that it suits. Exactly one flag is, at any sizes.
pub(super) fn choose(sizes: [Dim; 3], depth: Dim, sums: DType) -> Vec<(Tiling, Dim)> {
    let typical_time = |tiling: &Tiling| typical_size(tiling.waves(sizes)) * tiling.wave_time();
    // The largest has no room for sums of 64 bits.
    let fitting = LARGE.into_iter().skip(usize::from(sums.size() > 4));
    let large = fitting.min_by_key(typical_time).expect("there are tilings");
    let is_small = if typical_size(depth) <= SHALLOW {
        i64::from(typical_time(&SMALL) < typical_time(&large)).into()
    } else {
        let time = |tiling: Tiling| tiling.waves(sizes) * tiling.wave_time();
        time(SMALL).less_flag(time(large))
    };
    let both = [(large, Dim::ONE - is_small), (SMALL, is_small)];
    both.into_iter().filter(|&(_, flag)| flag != Dim::ZERO).collect()
}

impl Tiling {
    /// How many blocks lie along the batch, the rows and the columns.
    pub fn grid(self, [count, rows, columns]: [Dim; 3]) -> [Dim; 3] {
        [count, rows.ceil_div(self.shape[0]), columns.ceil_div(self.shape[1])]
    }

    /// How many blocks the busiest multiprocessor takes.
    fn waves(self, sizes: [Dim; 3]) -> Dim {
        self.grid(sizes).iter().product::<Dim>().ceil_div(PROCESSORS)
    }

    fn wave_time(self) -> i64 {
        self.shape[0] * self.shape[1] * 100 / self.efficiency
    }
}
