//! The passes over a whole vocabulary. Their sums have one order, so every CPU gives the same bits.

use std::f32::consts::{LN_2, LOG2_E};

/// The tokens that share a maximum or a sum.
pub(super) const BLOCK: usize = 128;
/// The partial results that a pass keeps: enough to hide the latency of an addition.
const LANES: usize = 16;

/// Folds each block, lane by lane, and gives the lanes of each. `start` must be neutral.
#[inline(always)]
fn fold_blocks<T: Copy>(
    values: &[f32],
    start: T,
    step: impl Fn(T, f32) -> T,
) -> impl Iterator<Item = [T; LANES]> {
    values.chunks(BLOCK).map(move |block| {
        let mut lanes = [start; LANES];
        let (rows, rest) = block.as_chunks::<LANES>();
        for row in rows {
            lanes = std::array::from_fn(|lane| step(lanes[lane], row[lane]));
        }
        for (lane, &value) in lanes.iter_mut().zip(rest) {
            *lane = step(*lane, value);
        }
        lanes
    })
}

/// Combines lanes by halves, so that the first steps are whole vectors.
#[inline(always)]
fn across(mut lanes: [f32; LANES], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// Unlike `f32::max`, this is one instruction.
#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Finds the greatest logit of each block, and returns that of all, or NaN if any logit is.
pub(super) fn maxima(logits: &[f32], maxima: &mut Vec<f32>) -> f32 {
    maxima.clear();
    let mut has_nan = false;
    for block in logits.chunks(BLOCK) {
        has_nan |= block.iter().fold(false, |any, logit| any | logit.is_nan());
        maxima.extend(fold_blocks(block, f32::NEG_INFINITY, greater).map(|it| across(it, greater)));
    }
    if has_nan { f32::NAN } else { maxima.iter().copied().fold(f32::NEG_INFINITY, greater) }
}

/// Finds each token's probability, as a multiple of that of the `best`.
pub(super) fn weights(logits: &[f32], best: f32, temperature: f32, weights: &mut Vec<f32>) {
    let scale = (LOG2_E / temperature).min(f32::MAX);
    weights.clear();
    weights.extend(logits.iter().map(|&logit| power_of_two((logit - best) * scale)));
}

/// `2^x` within 3e-6 of itself, for `x <= 0`. It is 1 at 0, and 0 from -127 down.
#[inline(always)]
fn power_of_two(x: f32) -> f32 {
    // Floats near this are one apart, so adding it rounds, and leaves a biased exponent in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // A subnormal result would be slow.
    let x = if x > -125.0 { x } else { -127.0 };
    let rounded = x + ROUNDER;
    let rest = (x - (rounded - ROUNDER)) * LN_2;
    let series = [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let growth = series.iter().fold(1.0 / 120.0, |sum, coefficient| sum * rest + coefficient);
    growth * f32::from_bits(rounded.to_bits() << 23)
}

/// Sums the weights above `floor` in each block, and returns the sum of all.
pub(super) fn sums_above(weights: &[f32], floor: f32, sums: &mut Vec<f32>) -> f64 {
    let add = |sum: f32, weight: f32| sum + if weight > floor { weight } else { 0.0 };
    sums.clear();
    sums.extend(fold_blocks(weights, 0.0, add).map(|lanes| across(lanes, |a, b| a + b)));
    sums.iter().map(|&sum| f64::from(sum)).sum()
}
