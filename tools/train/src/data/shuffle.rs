//! A seeded permutation that needs no table, so that neither memory nor the time to resume in the
//! middle of an epoch grows with the data.

use pdc_format::random_key;

/// Four rounds suffice in theory, but leave a visible bias when the halves have only a few bits.
const ROUNDS: u64 = 12;

/// A permutation of `0..len`: a Feistel network over the next power of four.
pub(super) struct Shuffle {
    len: u64,
    half_bits: u32,
    key: u64,
}

impl Shuffle {
    pub fn new(len: usize, key: u64) -> Shuffle {
        let bits = usize::BITS - len.leading_zeros();
        Shuffle { len: len as u64, half_bits: bits.div_ceil(2).max(2), key }
    }

    /// The number at `position`, which must be below the length.
    pub fn get(&self, position: usize) -> usize {
        // The cycle through `position` comes back to it, so it has a member in range.
        let mut number = self.scramble(position as u64);
        while number >= self.len {
            number = self.scramble(number);
        }
        number as usize
    }

    fn scramble(&self, number: u64) -> u64 {
        let mask = (1 << self.half_bits) - 1;
        let mut left = number >> self.half_bits;
        let mut right = number & mask;
        for round in 0..ROUNDS {
            let noise = random_key(self.key, right * ROUNDS + round) as u64;
            (left, right) = (right, left ^ (noise & mask));
        }
        left << self.half_bits | right
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(len: usize, key: u64) -> Vec<usize> {
        let shuffle = Shuffle::new(len, random_key(key, 0) as u64);
        (0..len).map(|position| shuffle.get(position)).collect()
    }

    #[test]
    fn every_number_comes_once() {
        for len in (0..70).chain([255, 256, 257, 4000]) {
            let mut numbers = order(len, len as u64);
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..len));
        }
    }

    #[test]
    fn any_number_is_as_likely_at_any_position() {
        const EXPECTED: usize = 400;
        for len in [2, 3, 10, 17] {
            let mut counts = vec![0_usize; len * len];
            for key in 0..len * EXPECTED {
                for (position, number) in order(len, key as u64).into_iter().enumerate() {
                    counts[position * len + number] += 1;
                }
            }
            // Five standard deviations.
            assert!(counts.iter().all(|count| count.abs_diff(EXPECTED) < 100), "{counts:?}");
        }
    }
}
