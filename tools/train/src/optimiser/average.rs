//! Averaging each parameter over a window of recent steps.
//!
//! The mean of a parameter over `n` steps is its latest value plus `lag / n`, where `lag` sums what
//! each step subtracted, times the number of steps before that one. A row that rests adds nothing to
//! its lag, so averaging is as lazy as the update. And a lag is small, so it rounds little.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, Result, Tensor, Type, Value};

use super::rows::Extent;
use super::{Trained, setting, slot, slot_name};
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

/// Where a step stands among the windows.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    average: Average,
    /// The states named in [`COUNTS`].
    counts: [Value; 3],
    /// For each of the [`LAGS`], the steps before this one that it spans, as an `f32`.
    spans: [Value; 2],
    /// The age of lags that every step writes.
    dense: Age,
}

/// In which window lags were last written. If in neither of these, they have lapsed.
#[derive(Clone, Copy)]
struct Age {
    is_current: Value,
    is_previous: Value,
}

impl Age {
    fn new(b: &mut Builder, windows_ended_since: Formula) -> Result<Age> {
        let age = windows_ended_since.build(b)?;
        let [is_current, is_previous] = [0.0, 1.0].map(|windows| of(age).equal(windows).build(b));
        Ok(Age { is_current: is_current?, is_previous: is_previous? })
    }
}

impl Average {
    pub(super) fn check(self) -> Result<()> {
        setting::not_negative("the rate of averaging", self.rate)
    }

    /// Adds the states that count.
    pub(super) fn windows(self, b: &mut Builder) -> Result<Windows> {
        let [ended, steps, previous] = COUNTS.map(|it| b.state(it, Tensor::scalar(DType::I64, 0)));
        let ended = ended?;
        let steps = steps?;
        let previous = previous?;
        let [short, long] =
            [of(steps), of(steps) + previous].map(|it| it.cast(DType::F32).build(b));
        let dense = Age::new(b, of(steps).equal(0.0).cast(DType::I64))?;
        Ok(Windows {
            average: self,
            counts: [ended, steps, previous],
            spans: [short?, long?],
            dense,
        })
    }
}

impl Windows {
    /// Adds a parameter's slots, and takes in the `descent` that this step subtracts from it.
    pub fn record(
        self,
        b: &mut Builder,
        parameter @ &Trained { name, state, .. }: &Trained,
        extent: Extent,
        descent: Value,
    ) -> Result<()> {
        let ty = b.ty(state).clone();
        let age = self.age(b, parameter, extent)?;
        let slots = [slot(b, name, LAGS[0], &ty)?, slot(b, name, LAGS[1], &ty)?];
        let window_lag = extent.read(b, slots[0])?;
        let lag = extent.read(b, slots[1])?;
        let added = |span: Value| of(span).cast(ty.dtype) * descent;

        let inherited = of(age.is_previous).select(window_lag, 0.0);
        let lag = of(age.is_current).select(lag, inherited) + added(self.spans[1]);
        let window_lag = of(age.is_current).select(window_lag, 0.0) + added(self.spans[0]);
        // `lag` reads the old `window_lag`, so it must come first for both to stay in place.
        for (slot, next) in [(slots[1], lag), (slots[0], window_lag)] {
            let next = next.build(b)?;
            extent.write(b, slot, next)?;
        }
        Ok(())
    }

    /// The age of a parameter's lags. Each row of a lazy one has its own, and is marked as touched.
    fn age(self, b: &mut Builder, parameter: &Trained, extent: Extent) -> Result<Age> {
        let &Trained { name, state, has_ages, .. } = parameter;
        if !has_ages {
            return Ok(self.dense);
        }
        let mut shape = b.shape(state).to_vec();
        shape[1..].fill(Dim::ONE);
        let touched = slot(b, name, TOUCHED, &Type::new(DType::I64, shape))?;
        let ended = self.counts[0];
        let then = extent.read(b, touched)?;
        let age = Age::new(b, of(ended) - then)?;
        let now = b.broadcast(ended, &b.ty(then).clone().shape)?;
        extent.write(b, touched, now)?;
        Ok(age)
    }

    /// Counts the step that follows `taken` others, an `f64`.
    pub fn advance(self, b: &mut Builder, taken: Value) -> Result<()> {
        let Windows { average, counts: [ended, steps, previous_steps], .. } = self;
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
    let ended = ended?;
    let steps = steps?;
    let previous = previous?;
    let ages = match parameter.has_ages {
        true => slot(TOUCHED)?.scalars().map(|touched| ended - touched.to_f64()).collect(),
        false => vec![f64::from(steps == 0.0)],
    };
    let latest = state(&parameter.name)?;
    let window_lag = slot(LAGS[0])?;
    let lag = slot(LAGS[1])?;
    Ok(Tensor::from_fn(latest.dtype(), latest.shape(), |at| {
        let lag = match ages[at / (latest.count() / ages.len())] {
            0.0 => lag.get(at).to_f64(),
            1.0 => window_lag.get(at).to_f64(),
            _ => 0.0,
        };
        (latest.get(at).to_f64() + lag / (steps + previous).max(1.0)).into()
    }))
}
