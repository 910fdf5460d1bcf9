//! Looking elements up in a table of keys and values.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Result, Scalar, Tensor, Value};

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
        [] => b.full(&b.ty(x).with_dtype(table.dtype), default)?,
        [(Scalar::Int(least), _), .., (Scalar::Int(greatest), _)]
            if greatest - least < MAX_SLOTS_PER_KEY * keys.count() as i128 =>
        {
            table.index(b, x, least, greatest)?
        }
        _ => table.search(b, x)?,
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

    /// A binary search for the last key that is not above each element.
    fn search(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let count = self.entries.len();
        let keys = b.constant(Tensor::from_fn(b.dtype(x), &[count], |at| self.entries[at].0));
        let values = b.constant(Tensor::from_fn(self.dtype, &[count], |at| self.entries[at].1));
        let mut position = b.scalar(DType::I64, 0);
        let mut candidates = count;
        while candidates > 1 {
            let half = candidates / 2;
            let middle = b.add_scalar(position, half as i64)?;
            let key = b.gather(keys, 0, middle)?;
            position = of(key).at_most(x).select(middle, position).build(b)?;
            candidates -= half;
        }
        let key = b.gather(keys, 0, position)?;
        let value = b.gather(values, 0, position)?;
        let default = b.scalar(self.dtype, self.default);
        of(key).equal(x).select(value, default).build(b)
    }
}
