//! Choosing the blocks into which a product is cut.
//!
//! A large block reuses more of what it loads, but too few blocks leave most of a GPU idle. So a
//! product with symbolic sizes has a few kernels, and each run takes the one that suits it:
//!
//! ```text
//! when compiling:
//!     estimate the time of each tiling and split, at each of some plausible sizes
//!     keep the few tilings that together lose least to the best of all
//!     cut the sizes into ranges, each with its best kept tiling and split
//! in a run:
//!     launch the kernel of the range that the sizes lie in
//! ```
//!
//! [`table`] has the tilings, [`cost`] estimates their times, and [`samples`] has the sizes. A run
//! only compares one number with the ends of the ranges.

mod cost;
mod samples;
mod table;
#[cfg(test)]
mod tests;

use pdc_format::COOPERATING_BLOCKS;
use pdc_ir::Dim;
use pdc_passes::processor::GpuTarget;
use pdc_passes::processor::gpu::WARP;

use super::accumulator::{Engine, MathMode};
use super::tile::LINE_BYTES;
use super::{COLUMNS, ROWS};
use samples::Sample;
pub(super) use samples::least_size;

/// The most tilings that one product is compiled with.
const MAX_KERNELS: u32 = 4;

/// A further kernel takes time to compile, so it must save this share of the time of a typical run.
const KERNEL_PRICE: f64 = 0.01;

/// A further range takes time in every run, so it must save this share at its sizes.
const RANGE_PRICE: f64 = 0.02;

/// The numbers of parts that a depth may be split into.
const SPLITS: [i64; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

/// The fewest steps along the depth that a part is worth.
const MIN_STEPS_IN_PART: i64 = 3;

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
    /// Another schedule takes the runs with at most this many rows.
    pub untiled_rows: i64,
    /// How many rows read each element of the left operand: the taps of a convolution, or 1.
    pub taps: i64,
    pub mode: MathMode,
    pub target: GpuTarget,
    /// What a block's rows and columns must be multiples of, for its tiles to be filled quickly.
    pub multiples: [i64; 2],
    /// Whether both operands are copied 16 bytes at a time. Other ways take many more registers.
    pub is_lean: bool,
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

/// The best split of one tiling at one sample.
#[derive(Clone, Copy)]
struct Estimate {
    split: i64,
    time: f64,
}

/// What runs from the end of the range before, up to and including the measure `last`.
struct MeasureRange {
    last: i64,
    tiling: usize,
    split: i64,
}

/// The kernels to compile for a problem. Exactly one flag is 1 at any sizes.
pub(super) fn choose(problem: &Problem) -> Vec<Choice> {
    let tilings = table::candidates(problem);
    let (measure, samples) = samples::of(problem);
    let at_sample =
        |sample| Vec::from_iter(tilings.iter().map(|&it| estimate(problem, sample, it)));
    let estimates = Vec::from_iter(samples.iter().map(at_sample));
    let kept = worth_compiling(&samples, &estimates);
    let ranges = ranges(problem, &samples, &tilings, &estimates, &kept);

    let choice = |&number: &usize| {
        let tiling = tilings[number];
        let is_own = |range: &MeasureRange| range.tiling == number;
        let flag = by_range(measure, &ranges, |range| Some(is_own(range).into()));
        let split = by_range(measure, &ranges, |range| is_own(range).then_some(range.split));
        // A run's sizes may be unlike those of any sample.
        let split = split.min(problem.max_parts(tiling)).max(1);
        Choice { tiling, split, flag }
    };
    kept.iter().map(choice).filter(|choice| choice.flag != Dim::ZERO).collect()
}

fn estimate(problem: &Problem, sample: &Sample, tiling: Tiling) -> Estimate {
    let sizes = sample.sizes.map(Dim::from);
    let most = Problem { sizes, depth: sample.depth.into(), ..*problem }.max_parts(tiling);
    let most = most.as_constant().unwrap_or(1).max(1);
    let splits = SPLITS.into_iter().take_while(|&split| split <= most);
    let estimates =
        splits.map(|split| Estimate { split, time: cost::time(problem, sample, tiling, split) });
    estimates.min_by(|a, b| a.time.total_cmp(&b.time)).expect("a depth can stay whole")
}

/// The set of tilings whose best is nearest to the best of all, on average over the samples.
fn worth_compiling(samples: &[Sample], estimates: &[Vec<Estimate>]) -> Vec<usize> {
    let all = Vec::from_iter(0..estimates[0].len());
    let members = |set: u32| Vec::from_iter(all.iter().copied().filter(|it| set >> it & 1 == 1));
    let least = |times: &[Estimate], among: &[usize]| times[fastest(times, among)].time;
    let ideals = Vec::from_iter(estimates.iter().map(|times| least(times, &all)));
    let total_weight: f64 = samples.iter().map(|sample| sample.weight).sum();
    let loss = |kept: &[usize]| {
        let each = samples.iter().zip(estimates).zip(&ideals);
        let losses =
            each.map(|((sample, times), ideal)| sample.weight * least(times, kept) / ideal);
        losses.sum::<f64>() / total_weight + KERNEL_PRICE * kept.len() as f64
    };
    let sets = (1..1u32 << all.len()).filter(|set| set.count_ones() <= MAX_KERNELS).map(members);
    let rated = sets.map(|kept| (loss(&kept), kept));
    rated.min_by(|a, b| a.0.total_cmp(&b.0)).expect("some tiling suits any problem").1
}

fn fastest(estimates: &[Estimate], among: &[usize]) -> usize {
    let best = among.iter().min_by(|&&a, &&b| estimates[a].time.total_cmp(&estimates[b].time));
    *best.expect("there is a tiling")
}

/// The ranges in rising order. Each reaches down from its last sample for as long as its tiling and
/// split are nearly the best.
fn ranges(
    problem: &Problem,
    samples: &[Sample],
    tilings: &[Tiling],
    estimates: &[Vec<Estimate>],
    kept: &[usize],
) -> Vec<MeasureRange> {
    let mut ranges: Vec<MeasureRange> = Vec::new();
    for (sample, estimates) in samples.iter().zip(estimates).rev() {
        let tiling = fastest(estimates, kept);
        let Estimate { split, time } = estimates[tiling];
        let serves = |range: &MeasureRange| {
            cost::time(problem, sample, tilings[range.tiling], range.split)
                <= time * (1.0 + RANGE_PRICE)
        };
        if !ranges.last().is_some_and(serves) {
            ranges.push(MeasureRange { last: sample.measure, tiling, split });
        }
    }
    ranges.reverse();
    ranges
}

/// The `value` of the range that `measure` lies in. The last range has no end, and a range with no
/// value may give any.
fn by_range(
    measure: Dim,
    ranges: &[MeasureRange],
    value: impl Fn(&MeasureRange) -> Option<i64>,
) -> Dim {
    let steps = Vec::from_iter(ranges.iter().filter_map(|it| Some((it.last, value(it)?))));
    let values = || steps.iter().map(|&(_, value)| value);
    let Some(first) = values().next() else { return Dim::ZERO };
    let change = |pair: &[(i64, i64)]| {
        let (last, before) = pair[0];
        let is_beyond = measure.floor_div(last.saturating_add(1)).min(1);
        is_beyond * (pair[1].1 - before)
    };
    let total = steps.windows(2).map(change).sum::<Dim>() + first;
    // This changes no value, but tells the kernel the bounds.
    total.clamp(values().fold(first, i64::min), values().fold(first, i64::max))
}

impl Problem {
    /// The most parts that the depth may be split into. Below 2, it stays whole.
    fn max_parts(&self, tiling: Tiling) -> Dim {
        let blocks: Dim = tiling.grid(self.sizes).iter().product();
        let by_blocks = Dim::from(COOPERATING_BLOCKS).floor_div(blocks);
        by_blocks.min(self.depth.floor_div(self.mode.line_length() * MIN_STEPS_IN_PART))
    }
}

impl Tiling {
    pub fn threads(self) -> i64 {
        self.warps[ROWS] * self.warps[COLUMNS] * WARP
    }

    /// The number of blocks along the batch, the rows and the columns.
    pub fn grid(self, [count, rows, columns]: [Dim; 3]) -> [Dim; 3] {
        [count, rows.ceil_div(self.shape[ROWS]), columns.ceil_div(self.shape[COLUMNS])]
    }

    /// How many steps a fetch is ahead of the multiplication. A `wgmma` is still reading its stage
    /// during the next step, so it has one stage fewer in flight.
    pub fn lead(self) -> i64 {
        self.stages - 1 - i64::from(self.engine == Engine::Wgmma)
    }

    fn sums_per_thread(self) -> i64 {
        self.shape[ROWS] * self.shape[COLUMNS] / self.threads()
    }

    fn shared_bytes(self) -> i64 {
        self.stages * (self.shape[ROWS] + self.shape[COLUMNS]) * LINE_BYTES
    }
}

impl std::fmt::Display for Tiling {
    /// As it stands in a kernel's name, such as `wgmma_128x64`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let engine = format!("{:?}", self.engine).to_lowercase();
        write!(f, "{engine}_{}x{}", self.shape[ROWS], self.shape[COLUMNS])
    }
}
