//! Averaging each parameter over a window of recent steps.
//!
//! The mean of a parameter over `n` steps is its latest value plus `lag / n`, where `lag` sums what
//! each step subtracted, times the number of steps before that one. A row that rests adds nothing to
//! its lag, so averaging is as lazy as the update. And a lag is small, so it rounds little.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Result, Tensor, Value};

use super::rows::Extent;
use super::{setting, slot, slot_name};
use crate::Parameter;

/// The slots with the lag over the current window, and over that and the one before.
const LAGS: [&str; 2] = ["window_lag", "lag"];

/// The slot of a lazy parameter with the window in which each row was last touched.
const TOUCHED: &str = "touched";

/// The states that count the windows ended, and the steps in this one and in the one before.
const COUNTS: [&str; 3] = ["@windows", "@window_steps", "@previous_window_steps"];

/// The windows of model averaging. The average spans the current window and the one before.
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

/// The [`COUNTS`] as a step finds them.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    average: Average,
    ended: Value,
    steps: Value,
    previous_steps: Value,
}

impl Average {
    pub(super) fn check(self) -> Result<()> {
        setting::not_negative("the rate of averaging", self.rate)
    }

    /// Adds the states that count.
    pub(super) fn windows(self, b: &mut Builder) -> Result<Windows> {
        let [ended, steps, previous] = COUNTS.map(|it| b.state(it, Tensor::scalar(DType::I64, 0)));
        Ok(Windows { average: self, ended: ended?, steps: steps?, previous_steps: previous? })
    }
}

impl Windows {
    /// Adds a parameter's slots, and takes in the `descent` that this step subtracts from it.
    pub fn record(
        self,
        b: &mut Builder,
        (name, state): (&str, Value),
        extent: Extent,
        descent: Value,
    ) -> Result<()> {
        let (ty, age) = (b.ty(state).clone(), self.age(b, (name, state), extent)?);
        let slots = [slot(b, name, LAGS[0], &ty)?, slot(b, name, LAGS[1], &ty)?];
        let (window_lag, lag) = (extent.read(b, slots[0])?, extent.read(b, slots[1])?);
        let is = |windows: f64| of(age).equal(windows);

        let lag = is(0.0).select(lag, is(1.0).select(window_lag, 0.0))
            + (of(self.steps) + self.previous_steps).cast(ty.dtype) * descent;
        let window_lag = is(0.0).select(window_lag, 0.0) + of(self.steps).cast(ty.dtype) * descent;
        // `lag` reads the old `window_lag`, so it must come first for both to stay in place.
        for (slot, next) in [(slots[1], lag), (slots[0], window_lag)] {
            let next = next.build(b)?;
            extent.write(b, slot, next)?;
        }
        Ok(())
    }

    /// How many windows have ended since the lags were last written.
    fn age(self, b: &mut Builder, (name, state): (&str, Value), extent: Extent) -> Result<Value> {
        if extent == Extent::Whole {
            return of(self.steps).equal(0.0).cast(DType::I64).build(b);
        }
        let mut ty = b.ty(state).with_dtype(DType::I64);
        (1..ty.rank()).for_each(|axis| ty = ty.with_dim(axis, Dim::ONE));
        let touched = slot(b, name, TOUCHED, &ty)?;
        let then = extent.read(b, touched)?;
        let age = b.sub(self.ended, then)?;
        let now = b.add(then, age)?;
        extent.write(b, touched, now)?;
        Ok(age)
    }

    /// Counts the step that follows `taken` others, an `f64`.
    pub fn advance(self, b: &mut Builder, taken: Value) -> Result<()> {
        let Windows { average, ended, steps, previous_steps } = self;
        let length = ((of(taken) + 1.0) * average.rate).min(average.max_window as f64);
        let counted = b.add_scalar(steps, 1)?;
        let is_full = of(counted).cast(DType::F64).at_least(length.max(average.min_window as f64));
        let is_full = is_full.build(b)?;
        for (state, next) in [
            (ended, of(ended) + of(is_full).cast(DType::I64)),
            (previous_steps, of(is_full).select(counted, previous_steps)),
            (steps, of(is_full).select(0.0, counted)),
        ] {
            let next = next.build(b)?;
            b.update(state, next)?;
        }
        Ok(())
    }
}

/// The average of a parameter, from the states of a step. Before any step it is the parameter.
pub(crate) fn averaged(
    parameter: &Parameter,
    state: &impl Fn(&str) -> Result<Tensor>,
) -> Result<Tensor> {
    let slot = |slot| state(&slot_name(&parameter.name, slot));
    let [ended, steps, previous] = COUNTS.map(|it| state(it).map(|count| count.get(0).to_f64()));
    let (ended, steps, previous) = (ended?, steps?, previous?);
    let ages = match parameter.is_lazy {
        true => slot(TOUCHED)?.scalars().map(|touched| ended - touched.to_f64()).collect(),
        false => vec![f64::from(steps == 0.0)],
    };
    let (latest, window_lag, lag) = (state(&parameter.name)?, slot(LAGS[0])?, slot(LAGS[1])?);
    Ok(Tensor::from_fn(latest.dtype(), latest.shape(), |at| {
        let lag = match ages[at / (latest.count() / ages.len())] {
            0.0 => lag.get(at).to_f64(),
            1.0 => window_lag.get(at).to_f64(),
            _ => 0.0,
        };
        (latest.get(at).to_f64() + lag / (steps + previous).max(1.0)).into()
    }))
}
