//! The sizes at which tilings are compared.
//!
//! Known sizes give one sample. Symbolic ones grow together, each as a multiple of its least
//! value, and each doubling is taken to be as likely as any other.

use std::iter::successors;

use pdc_ir::Dim;
use pdc_passes::processor::typical;

use super::Problem;

/// The sizes of a problem, as indices into an array of all four.
const COUNT: usize = 0;
const ROWS: usize = 1;
const COLUMNS: usize = 2;
const DEPTH: usize = 3;

/// How many samples a doubling has. The best tiling changes whenever one of them needs another wave
/// of blocks, which happens several times in a doubling.
const SAMPLES_IN_DOUBLING: i64 = 8;

/// People choose powers of two about as often as all other sizes together. Those of a doubling have
/// a weight of about `ln 2`.
const ROUND_WEIGHT: f64 = 0.7;

/// The samples reach both this size, and this multiple of the least one.
const LARGE_SIZE: i64 = 1 << 15;
const LARGE_MULTIPLE: i64 = 128;

pub(super) struct Sample {
    /// How many products there are, and the rows and columns of each.
    pub sizes: [i64; 3],
    pub depth: i64,
    /// The value of the formula that [`of`] returns.
    pub measure: i64,
    /// How likely the sizes are that lie between this sample and the one before.
    pub weight: f64,
}

/// A formula that measures a problem by one number, and samples in which that number rises.
pub(super) fn of(problem: &Problem) -> (Dim, Vec<Sample>) {
    let [count, rows, columns] = problem.sizes;
    let dims = [count, rows, columns, problem.depth];
    let is_symbolic = dims.map(|dim| dim.as_constant().is_none());
    // The sides of the result matter most, and then the count.
    let groups: [&[usize]; 3] = [&[ROWS, COLUMNS], &[COUNT], &[DEPTH]];
    let group = groups.into_iter().find(|group| group.iter().any(|&axis| is_symbolic[axis]));
    let growing = Vec::from_iter(group.unwrap_or(&[]).iter().filter(|&&axis| is_symbolic[axis]));
    let measured = if growing == [&DEPTH] { DEPTH..dims.len() } else { COUNT..DEPTH };
    let measured = Vec::from_iter(measured.filter(|&axis| is_symbolic[axis]));

    let mut least = dims.map(least_size);
    if is_symbolic[DEPTH] && growing != [&DEPTH] {
        least[DEPTH] = typical::PRODUCT_DEPTH.min(problem.depth.range().1).max(least[DEPTH]);
    }
    let sample = |multiple: i64| {
        let mut sizes = least;
        for &&axis in &growing {
            sizes[axis] = least[axis].saturating_mul(multiple).min(dims[axis].range().1).max(1);
        }
        let measure = measured.iter().map(|&axis| sizes[axis]).fold(1, i64::saturating_mul);
        let is_round = multiple.count_ones() == 1;
        let share = spacing(multiple - 1) as f64 / multiple as f64;
        let weight = if is_round { share + ROUND_WEIGHT } else { share };
        Sample {
            sizes: [sizes[COUNT], sizes[ROWS], sizes[COLUMNS]],
            depth: sizes[DEPTH],
            measure,
            weight,
        }
    };
    let last_multiple = |&&axis: &&usize| (LARGE_SIZE / least[axis]).max(LARGE_MULTIPLE);
    let last = growing.iter().map(last_multiple).min().unwrap_or(1);
    let multiples = successors(Some(1), |&multiple| Some(multiple + spacing(multiple)));
    let mut samples = Vec::from_iter(multiples.take_while(|&it| it <= last).map(sample));
    samples.dedup_by_key(|sample| sample.measure);
    let first_tiled = samples.iter().position(|sample| sample.sizes[ROWS] > problem.untiled_rows);
    samples.drain(..first_tiled.unwrap_or(0));
    (measured.iter().map(|&axis| dims[axis]).product(), samples)
}

/// The distance from one multiple to the next. It is a power of two, so that the samples include
/// round sizes, which are common and which fill their blocks.
fn spacing(multiple: i64) -> i64 {
    1 << (multiple / SAMPLES_IN_DOUBLING).max(1).ilog2()
}

/// The least value that a size is likely to have, other than 0.
pub(in crate::schedule::gpu) fn least_size(size: Dim) -> i64 {
    let least = size.evaluate(&|symbol| Some(symbol.range().0.max(1)));
    least.unwrap_or_else(|| typical::size(size)).max(1)
}
