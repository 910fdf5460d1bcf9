//! Looking elements up in a table of keys and values.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Op, Result, Scalar, Tensor, Value};

use super::perfect_hash::PerfectHash;
use crate::math::is_nan;

/// Integer keys index a table directly if it has at most so many slots for each of them.
const MAX_SLOTS_PER_KEY: i128 = 16;

/// The value of each element's key, or `default` if it has none. A key that is NaN matches any NaN,
/// and of equal keys the last counts.
pub fn look_up(
    b: &mut Builder,
    x: Value,
    keys: &Tensor,
    values: &Tensor,
    default: Scalar,
) -> Result<Value> {
    if keys.dtype() != b.dtype(x) {
        return Err(b.error(format!(
            "the keys are {}, but the input is {}",
            keys.dtype(),
            b.ty(x)
        )));
    }
    if keys.count() != values.count() {
        return Err(b.error(format!("{} keys have {} values", keys.count(), values.count())));
    }
    let last_first = (0..keys.count()).rev().map(|at| (keys.get(at), values.get(at)));
    let (nans, mut entries): (Vec<_>, Vec<_>) =
        last_first.partition(|(key, _)| key.to_f64().is_nan());
    entries.sort_by(|(a, _), (b, _)| a.partial_cmp(b).expect("no key is NaN"));
    entries.dedup_by_key(|(key, _)| *key);

    let table = Table { entries, dtype: values.dtype(), default };
    let found = match table.entries[..] {
        [(Scalar::Int(least), _), .., (Scalar::Int(greatest), _)]
            if greatest - least < MAX_SLOTS_PER_KEY * keys.count() as i128 =>
        {
            table.index(b, x, least, greatest)?
        }
        _ => table.hash(b, x)?,
    };
    let Some(&(_, of_nan)) = nans.first() else { return Ok(found) };
    let of_nan = b.scalar(table.dtype, of_nan);
    is_nan(x).select(of_nan, found).build(b)
}

struct Table {
    /// Keys, which ascend, with their values.
    entries: Vec<(Scalar, Scalar)>,
    /// The type of the values.
    dtype: DType,
    default: Scalar,
}

impl Table {
    /// Reads from a slot for each integer in `least..=greatest`.
    fn index(&self, b: &mut Builder, x: Value, least: i128, greatest: i128) -> Result<Value> {
        let outside = (greatest - least + 1) as usize;
        let mut slots = vec![self.default; outside + 1];
        for &(key, value) in &self.entries {
            slots[(key.to_i128() - least) as usize] = value;
        }
        let slots = b.constant(Tensor::from_fn(self.dtype, &[slots.len()], |at| slots[at]));
        let least = b.scalar_like(x, Scalar::Int(least));
        let greatest = b.scalar_like(x, Scalar::Int(greatest));
        let is_inside = of(x).at_least(least) & of(x).at_most(greatest);
        let distance = of(x).cast(DType::I64) - of(least).cast(DType::I64);
        let slot = is_inside.select(distance, outside as f64).build(b)?;
        b.gather(slots, 0, slot)
    }

    /// Reads from the one slot in which each element could be.
    fn hash(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let key_bits = Vec::from_iter(self.entries.iter().map(|&(key, _)| bits_of_key(key)));
        let hash =
            PerfectHash::of(&key_bits).ok_or_else(|| b.error("the keys cannot be hashed"))?;
        let entry =
            |slot: usize| hash.slots[slot].map_or((0.into(), self.default), |at| self.entries[at]);
        let shape = [hash.slots.len()];
        let keys = b.constant(Tensor::from_fn(b.dtype(x), &shape, |slot| entry(slot).0));
        let values = b.constant(Tensor::from_fn(self.dtype, &shape, |slot| entry(slot).1));

        let bits = bits_of_elements(b, x)?;
        let slot = hash.slot(b, bits)?;
        let key = b.gather(keys, 0, slot)?;
        let value = b.gather(values, 0, slot)?;
        let default = b.scalar(self.dtype, self.default);
        of(key).equal(x).select(value, default).build(b)
    }
}

/// Equal keys have equal bits, so both zeros have those of 0.
fn bits_of_key(key: Scalar) -> u64 {
    match key {
        Scalar::Int(key) => key as u64,
        Scalar::Float(0.0) => 0,
        Scalar::Float(key) => key.to_bits(),
    }
}

/// [`bits_of_key`] for each element.
fn bits_of_elements(b: &mut Builder, x: Value) -> Result<Value> {
    if !b.dtype(x).is_float() {
        return b.cast(x, DType::U64);
    }
    let wide = b.cast(x, DType::F64)?;
    let bits = b.apply(Op::Bitcast(DType::U64), &[wide])?;
    of(wide).equal(0.0).select(0.0, bits).build(b)
}
