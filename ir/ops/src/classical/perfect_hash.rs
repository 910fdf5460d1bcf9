//! A hash function under which known keys do not collide.
//!
//! ```text
//! bucket = top bits of (key * multiplier)
//! slot   = top bits of (key * multipliers[bucket])
//! ```
//!
//! A bucket has few keys, so trying multipliers soon finds one that sends them all to free slots.

use std::cmp::Reverse;

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Result, Scalar, Tensor, Value};

/// How many multipliers are tried for the buckets, and then for the slots of each bucket.
const MAX_TRIES: usize = 256;

pub(super) struct PerfectHash {
    /// There are `2^bits` buckets, and as many slots.
    bits: u32,
    multiplier: u64,
    multipliers: Vec<u64>,
    /// The position of the key that each slot has.
    pub slots: Vec<Option<usize>>,
}

impl PerfectHash {
    /// For distinct keys, if the search succeeds.
    pub fn of(keys: &[u64]) -> Option<PerfectHash> {
        let bits = (2 * keys.len().max(1)).next_power_of_two().ilog2();
        let mut state = 0;
        (0..MAX_TRIES).find_map(|_| PerfectHash::attempt(keys, bits, &mut state))
    }

    fn attempt(keys: &[u64], bits: u32, state: &mut u64) -> Option<PerfectHash> {
        let hash =
            |key: u64, multiplier: u64| (key.wrapping_mul(multiplier) >> (64 - bits)) as usize;
        let multiplier = random_odd(state);
        let mut buckets = vec![Vec::new(); 1 << bits];
        for (position, &key) in keys.iter().enumerate() {
            buckets[hash(key, multiplier)].push(position);
        }
        // Large buckets choose while most slots are free. Before them goes that of the key 0,
        // which no multiplier moves.
        let mut order = Vec::from_iter(0..buckets.len());
        order[1..].sort_by_key(|&bucket| Reverse(buckets[bucket].len()));

        let mut multipliers = vec![0; buckets.len()];
        let mut slots = vec![None; buckets.len()];
        for bucket in order {
            let members = &buckets[bucket];
            let fits = |&multiplier: &u64| {
                let mut wanted =
                    Vec::from_iter(members.iter().map(|&at| hash(keys[at], multiplier)));
                wanted.sort_unstable();
                wanted.dedup();
                wanted.len() == members.len() && wanted.iter().all(|&slot| slots[slot].is_none())
            };
            multipliers[bucket] = (0..MAX_TRIES).map(|_| random_odd(state)).find(fits)?;
            for &position in members {
                slots[hash(keys[position], multipliers[bucket])] = Some(position);
            }
        }
        Some(PerfectHash { bits, multiplier, multipliers, slots })
    }

    /// The `i64` slot of each element of the `u64` tensor `x`. One that is no key gets any slot.
    pub fn slot(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let shift = f64::from(64 - self.bits);
        let hash = |multiplier: Value| (of(x) * multiplier).shift_right(shift).cast(DType::I64);
        let multiplier = b.scalar(DType::U64, Scalar::Int(self.multiplier.into()));
        let bucket = hash(multiplier).build(b)?;
        let multipliers = b.constant(Tensor::vector(&self.multipliers));
        hash(b.gather(multipliers, 0, bucket)?).build(b)
    }
}

/// From Knuth's linear congruential generator, whose high bits are folded into its weak low ones.
fn random_odd(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*state ^ (*state >> 32)) | 1
}
