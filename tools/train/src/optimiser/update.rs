//! The graph code that takes gradients to the next values of states.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Origin, Result, Value};
use pdc_passes::autodiff::Gradient;

use super::average::Windows;
use super::rows::Extent;
use super::rule::Rates;
use super::{Optimiser, slot};

/// A state to train, with its gradient.
pub(crate) struct Trained<'a> {
    pub name: &'a str,
    pub state: Value,
    pub gradient: Gradient,
    /// Whether other workers have the rest of it.
    pub is_sharded: bool,
    /// Whether only the rows in its gradient are updated.
    pub is_lazy: bool,
    /// Whether averaging keeps the age of each row, as it must if any step of the run is lazy.
    pub has_ages: bool,
}

/// An optimiser with the scalars of one step. They come before the backward pass, so that no update
/// waits for them.
pub(crate) struct Update {
    optimiser: Optimiser,
    /// The steps taken before this one, as an `f64`.
    taken: Value,
    wide: Rates,
    single: Rates,
    windows: Option<Windows>,
}

impl Update {
    /// The update of the step that follows `taken` others.
    pub fn new(b: &mut Builder, optimiser: Optimiser, taken: Value) -> Result<Update> {
        let taken = b.cast(taken, DType::F64)?;
        let factor = optimiser.schedule.factor(taken, optimiser.warm_up);
        let learning = (factor * optimiser.rate).build(b)?;
        let wide = optimiser.rule.rates(b, learning, taken)?;
        let windows = optimiser.average.map(|average| average.windows(b)).transpose()?;
        Ok(Update { optimiser, taken, wide, single: wide.cast(b, DType::F32)?, windows })
    }

    /// Adds the slots of each parameter as states, and updates them and it.
    pub fn apply(&self, b: &mut Builder, trained: &[Trained]) -> Result<()> {
        let merged = trained.iter().map(|parameter| self.merge(b, parameter));
        let (extents, mut gradients): (Vec<Extent>, Vec<Value>) = merged.collect::<Result<_>>()?;
        if let Some(clip) = self.optimiser.clip {
            b.set_origin(Origin::new("update", "clip"));
            gradients = clip.apply(b, &gradients, |position| trained[position].is_sharded)?;
        }
        for ((parameter, extent), gradient) in trained.iter().zip(extents).zip(gradients) {
            b.set_origin(Origin::new("update", parameter.name));
            let gradient = extent.spread(b, gradient)?;
            self.descend(b, parameter, extent, gradient)?;
        }
        b.set_origin(Origin::new("update", "average"));
        self.windows.map_or(Ok(()), |windows| windows.advance(b, self.taken))
    }

    /// What to update of a parameter, and a gradient in which no element counts twice.
    fn merge(&self, b: &mut Builder, parameter: &Trained) -> Result<(Extent, Value)> {
        b.set_origin(Origin::new("update", parameter.name));
        match parameter.gradient {
            Gradient::Rows { indices, rows } if parameter.is_lazy => {
                Extent::of_rows(b, indices, rows)
            }
            gradient => Ok((Extent::Whole, gradient.dense(b, parameter.state)?)),
        }
    }

    fn descend(
        &self,
        b: &mut Builder,
        parameter @ &Trained { name, state, .. }: &Trained,
        extent: Extent,
        mut gradient: Value,
    ) -> Result<()> {
        let Optimiser { rule, weight_decay, decoupled, .. } = self.optimiser;
        let ty = b.ty(state).clone();
        let rates = if ty.dtype == DType::F64 { self.wide } else { self.single };
        let slots = rule.slots().iter().map(|role| slot(b, name, role, &ty));
        let slots = slots.collect::<Result<Vec<Value>>>()?;
        let value = extent.read(b, state)?;
        let parts = slots.iter().map(|&slot| extent.read(b, slot));
        let mut parts = parts.collect::<Result<Vec<Value>>>()?;

        let decay = of(value) * weight_decay;
        if weight_decay != 0.0 && !decoupled {
            gradient = (decay.clone() + gradient).build(b)?;
        }
        let mut descent = rule.descent(b, gradient, &mut parts, rates)?;
        if weight_decay != 0.0 && decoupled {
            descent = (decay * rates.learning + descent).build(b)?;
        }

        let next = b.sub(value, descent)?;
        extent.write(b, state, next)?;
        slots.iter().zip(parts).try_for_each(|(&slot, part)| extent.write(b, slot, part))?;
        self.windows.map_or(Ok(()), |windows| windows.record(b, parameter, extent, descent))
    }
}
