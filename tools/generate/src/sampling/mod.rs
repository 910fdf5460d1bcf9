//! Choosing a token by its logit.
//!
//! A vocabulary has up to a quarter of a million tokens, so nothing here sorts it. Each pass goes
//! over blocks, in loops that the compiler turns into vectors.

mod blocks;
#[cfg(test)]
mod tests;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};
use blocks::BLOCK;

/// How a token is drawn. The fields apply in their order. The default takes the likeliest token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logit of each token that the sequence has already, or multiplies a negative one.
    pub repetition_penalty: f32,
    /// Divides every logit. At 0 the likeliest token is taken, and the fields below do not matter.
    pub temperature: f32,
    /// Keeps only so many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps each of those for which the likelier ones have less than this share of their
    /// probability. 1 keeps all.
    pub top_p: f32,
    /// Keeps each of those that is at least this many times as likely as the likeliest. 0 keeps all.
    pub min_p: f32,
}

impl Default for Sampling {
    fn default() -> Sampling {
        Sampling { repetition_penalty: 1.0, temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0 }
    }
}

impl Sampling {
    pub(crate) fn validate(&self) -> Result<()> {
        let complaint = match *self {
            Sampling { repetition_penalty: it, .. } if !(it.is_finite() && it > 0.0) => {
                format!("the repetition penalty must be above 0, and is {it}")
            }
            Sampling { temperature: it, .. } if !(it.is_finite() && it >= 0.0) => {
                format!("the temperature must be 0 or more, and is {it}")
            }
            Sampling { top_p: it, .. } if !(0.0..=1.0).contains(&it) => {
                format!("top-p must be from 0 to 1, and is {it}")
            }
            Sampling { min_p: it, .. } if !(0.0..=1.0).contains(&it) => {
                format!("min-p must be from 0 to 1, and is {it}")
            }
            _ => return Ok(()),
        };
        Err(Error::Option(complaint))
    }
}

/// The draws of one sequence, and their working memory.
pub(crate) struct Sampler {
    sampling: Sampling,
    random: Rng,
    adjusted: Vec<f32>,
    /// The greatest logit of each block.
    maxima: Vec<f32>,
    weights: Vec<f32>,
    /// The weight of each block's tokens that may still be drawn.
    sums: Vec<f32>,
}

impl Sampler {
    pub fn new(sampling: Sampling, seed: u64) -> Sampler {
        let [adjusted, maxima, weights, sums] = Default::default();
        Sampler { sampling, random: Rng::with_seed(seed), adjusted, maxima, weights, sums }
    }

    /// Chooses the token that follows `history`, but none of the `suppressed`.
    pub fn choose(&mut self, logits: &[f32], history: &[u32], suppressed: &[u32]) -> Result<u32> {
        let penalty = self.sampling.repetition_penalty;
        let penalised = if penalty == 1.0 { &[] } else { history };
        if penalised.is_empty() && suppressed.is_empty() {
            return self.choose_by(logits);
        }
        let mut adjusted = std::mem::take(&mut self.adjusted);
        logits.clone_into(&mut adjusted);
        for &token in penalised {
            // It starts from the model's logit, so a token that repeats is penalised once.
            let logit = logits[token as usize];
            let lowered = if logit < 0.0 { logit * penalty } else { logit / penalty };
            adjusted[token as usize] = lowered.clamp(logit.min(f32::MIN), logit.max(f32::MAX));
        }
        for &token in suppressed {
            if let Some(logit) = adjusted.get_mut(token as usize) {
                *logit = f32::NEG_INFINITY;
            }
        }
        let token = self.choose_by(&adjusted);
        self.adjusted = adjusted;
        token
    }

    fn choose_by(&mut self, logits: &[f32]) -> Result<u32> {
        let best = blocks::maxima(logits, &mut self.maxima);
        if !best.is_finite() {
            return Err(Error::Logits);
        }
        let Sampling { temperature, top_k, .. } = self.sampling;
        if temperature == 0.0 {
            let (token, _) = self.at_least(logits, best).next().expect("a token has that logit");
            return Ok(token);
        }
        if top_k == 0 || top_k >= logits.len() {
            return Ok(self.draw(logits, best) as u32);
        }
        let (tokens, logits): (Vec<_>, Vec<_>) = self.likeliest(logits, top_k).into_iter().unzip();
        Ok(tokens[self.draw(&logits, best)])
    }

    /// Each token whose logit reaches `floor`, with that logit, in order.
    fn at_least(&self, logits: &[f32], floor: f32) -> impl Iterator<Item = (u32, f32)> {
        let blocks = (0..).step_by(BLOCK).zip(logits.chunks(BLOCK)).zip(&self.maxima);
        blocks
            .filter(move |&(_, &maximum)| maximum >= floor)
            .flat_map(|((first, block), _)| (first..).zip(block.iter().copied()))
            .filter(move |&(_, logit)| logit >= floor)
    }

    /// The `count` likeliest tokens, in order of their ids. Of equal ones, the first are kept.
    fn likeliest(&self, logits: &[f32], count: usize) -> Vec<(u32, f32)> {
        // So many blocks have a token at or above this floor, and few other tokens reach it.
        let floor = match count <= self.maxima.len() {
            true => *self.maxima.clone().select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a)).1,
            false => f32::NEG_INFINITY,
        };
        let mut tokens = Vec::from_iter(self.at_least(logits, floor));
        tokens.select_nth_unstable_by(count - 1, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        tokens.truncate(count);
        tokens.sort_unstable_by_key(|&(token, _)| token);
        tokens
    }

    /// Draws a position among `logits`, the greatest of which is `best`.
    ///
    /// Top-p is met by rejection. If the tokens above the one drawn have too much probability, it
    /// and all below it are out, and the next draw is among the rest. Each draw halves what is left,
    /// on average, and is accepted with a chance of at least `top_p`.
    fn draw(&mut self, logits: &[f32], best: f32) -> usize {
        let Sampling { temperature, top_p, min_p, .. } = self.sampling;
        blocks::weights(logits, best, temperature, &mut self.weights);
        let total = blocks::sums_above(&self.weights, 0.0, &mut self.sums);
        let mut floor = 0.0;
        let mut mass = total;
        if min_p > 0.0 {
            floor = min_p.next_down();
            mass = blocks::sums_above(&self.weights, floor, &mut self.sums);
        }
        loop {
            let mut point = self.random.f64() * mass;
            let block = locate(&self.sums, 0.0, &mut point);
            let weights = self.weights.chunks(BLOCK).nth(block).expect("each block has a sum");
            let drawn = block * BLOCK + locate(weights, floor, &mut point);
            if top_p == 1.0 {
                return drawn;
            }
            floor = self.weights[drawn];
            mass = blocks::sums_above(&self.weights, floor, &mut self.sums);
            if mass == 0.0 || mass < f64::from(top_p) * total {
                return drawn;
            }
        }
    }
}

/// Lays the `lengths` that are above `floor` end to end, finds the one that holds `point`, and
/// measures the point from its start. One that rounding has put past the end is in the last.
fn locate(lengths: &[f32], floor: f32, point: &mut f64) -> usize {
    let mut last = 0;
    for (position, &length) in lengths.iter().enumerate().filter(|&(_, &length)| length > floor) {
        last = position;
        if *point < f64::from(length) {
            break;
        }
        *point -= f64::from(length);
    }
    last
}
