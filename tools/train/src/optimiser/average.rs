//! Averaging each parameter over a window of recent steps.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Result, Tensor, Value};

use super::{setting, slot, slot_name};

/// How many steps a short sum takes in before it moves to a long one, so that rounding stays small.
const SHORT_SUM_STEPS: f64 = 16384.0;

/// The sums over the latest steps, over the rest of this window, and over the window before.
const SUMS: [&str; 3] = ["short_sum", "long_sum", "previous_sum"];

/// The states that count the steps in this window and in the one before.
const COUNTS: [&str; 2] = ["average@count", "average@previous_count"];

/// The windows of model averaging. The average spans the current window and the one before.
///
/// It keeps three sums of each parameter, and adds to all their rows in every step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Average {
    /// A window ends once it holds this share of all steps so far, within the limits below.
    pub rate: f64,
    /// The fewest steps in a window.
    pub min_window: u64,
    /// The most steps in a window, unless `min_window` is more.
    pub max_window: u64,
}

impl Default for Average {
    fn default() -> Average {
        Average { rate: 0.15, min_window: 100, max_window: 10_000 }
    }
}

impl Average {
    pub(super) fn check(self) -> Result<()> {
        setting::not_negative("the rate of averaging", self.rate)
    }

    /// Adds the new values of named parameters to their sums. `taken` steps came before, an `f64`.
    pub(super) fn accumulate(
        self,
        b: &mut Builder,
        taken: Value,
        parameters: &[(&str, Value)],
    ) -> Result<()> {
        let zero = Tensor::scalar(DType::I64, 0);
        let (count, previous_count) =
            (b.state(COUNTS[0], zero.clone())?, b.state(COUNTS[1], zero)?);
        let (steps, counted) = (of(taken) + 1.0, b.add_scalar(count, 1)?);
        let window = (steps.clone() * self.rate).min(self.max_window as f64);
        let window = window.max(self.min_window as f64);
        let ends = of(counted).cast(DType::F64).at_least(window).build(b)?;
        let moves = ((steps % SHORT_SUM_STEPS).equal(0.0) | ends).build(b)?;

        let mut updates = vec![
            (previous_count, of(ends).select(counted, previous_count)),
            (count, of(ends).select(0.0, counted)),
        ];
        for &(name, value) in parameters {
            let [short, long, previous] = SUMS.map(|sum| slot(b, name, sum, value));
            let (short, long, previous) = (short?, long?, previous?);
            let latest = || of(short) + value;
            // Each old sum is read before it is replaced, so that all three stay in place.
            updates.extend([
                (previous, of(ends).select(latest() + long, previous)),
                (long, of(ends).select(0.0, of(moves).select(latest() + long, long))),
                (short, of(moves).select(0.0, latest())),
            ]);
        }
        updates.into_iter().try_for_each(|(state, next)| {
            let next = next.build(b)?;
            b.update(state, next)
        })
    }
}

/// The average of a parameter, from the states of a step. Before any step it is the parameter.
pub(crate) fn averaged(name: &str, state: &impl Fn(&str) -> Result<Tensor>) -> Result<Tensor> {
    let count = state(COUNTS[0])?.get(0).to_f64() + state(COUNTS[1])?.get(0).to_f64();
    if count == 0.0 {
        return state(name);
    }
    let sums = SUMS.map(|sum| state(&slot_name(name, sum)));
    let sums = sums.into_iter().collect::<Result<Vec<Tensor>>>()?;
    Ok(Tensor::from_fn(sums[0].dtype(), sums[0].shape(), |at| {
        (sums.iter().map(|sum| sum.get(at).to_f64()).sum::<f64>() / count).into()
    }))
}
