//! Optimisers, as graph code that updates states in place.

mod average;
mod rows;
mod rule;
pub(crate) mod setting;

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, ReduceOp, Result, Tensor, Value};
use pdc_passes::autodiff::Gradient;

use crate::Schedule;
pub use average::Average;
pub(crate) use average::averaged;
use rows::Touched;
use rule::Rates;
pub use rule::Rule;

/// A limit on gradients. It applies before weight decay.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Clip {
    /// Keeps each element between minus and plus this bound.
    Value(f64),
    /// Scales all gradients alike, so that the length of them all together is at most this. Every
    /// gradient is then in memory at once.
    GlobalNorm(f64),
}

/// How gradients change parameters. The usual settings are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Optimiser {
    /// The formula of an update.
    pub rule: Rule,
    /// The learning rate, before the schedule scales it.
    pub rate: f64,
    /// How the rate changes after the warm-up.
    pub schedule: Schedule,
    /// For how many steps the rate first rises, evenly, to `rate`.
    pub warm_up: u64,
    /// This multiple of a parameter is added to its gradient.
    pub weight_decay: f64,
    /// Whether weight decay goes around the rule, straight to the parameter, as in AdamW.
    pub decoupled: bool,
    /// The limit on gradients.
    pub clip: Option<Clip>,
    /// Whether a table that is only looked up is updated in just the rows that a step reads. Its
    /// other rows and their slots then neither decay nor coast on their momentum.
    pub lazy: bool,
    /// Model averaging.
    pub average: Option<Average>,
}

/// A state to train, with its gradient.
pub(crate) struct Trained<'a> {
    pub name: &'a str,
    pub state: Value,
    pub gradient: Gradient,
}

/// What a step works out before its backward pass, so that no update waits for it.
pub(crate) struct Clock {
    /// The steps taken before this one, as an `f64`.
    taken: Value,
    wide: Rates,
    single: Rates,
}

/// A gradient with no repeats, of a whole parameter or of the rows touched.
struct Merged<'a> {
    name: &'a str,
    state: Value,
    gradient: Value,
    touched: Option<Touched>,
}

impl Optimiser {
    /// A rule at a constant rate, lazy, with no weight decay, clipping or averaging.
    pub fn new(rule: Rule, rate: f64) -> Optimiser {
        Optimiser {
            rule,
            rate,
            schedule: Schedule::Constant,
            warm_up: 0,
            weight_decay: 0.0,
            decoupled: false,
            clip: None,
            lazy: true,
            average: None,
        }
    }

    /// Plain gradient descent.
    pub fn sgd(rate: f64) -> Optimiser {
        Optimiser::new(Rule::Sgd, rate)
    }

    /// Gradient descent with momentum, which is usually 0.9.
    pub fn momentum(rate: f64, momentum: f64) -> Optimiser {
        Optimiser::new(Rule::Momentum { momentum, nesterov: false }, rate)
    }

    /// Adagrad.
    pub fn adagrad(rate: f64) -> Optimiser {
        Optimiser::new(Rule::Adagrad { epsilon: 1e-10 }, rate)
    }

    /// RMSProp, with a decay of 0.99.
    pub fn rms_prop(rate: f64) -> Optimiser {
        Optimiser::new(Rule::RmsProp { decay: 0.99, epsilon: 1e-8 }, rate)
    }

    /// Adam, with betas of 0.9 and 0.999.
    pub fn adam(rate: f64) -> Optimiser {
        Optimiser::new(Rule::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8 }, rate)
    }

    /// Adam with a decoupled weight decay of 0.01.
    pub fn adamw(rate: f64) -> Optimiser {
        Optimiser { weight_decay: 0.01, decoupled: true, ..Optimiser::adam(rate) }
    }

    /// Sets the schedule.
    pub fn with_schedule(self, schedule: Schedule) -> Optimiser {
        Optimiser { schedule, ..self }
    }

    /// Sets the steps of warm-up.
    pub fn with_warm_up(self, warm_up: u64) -> Optimiser {
        Optimiser { warm_up, ..self }
    }

    /// Sets the weight decay.
    pub fn with_weight_decay(self, weight_decay: f64) -> Optimiser {
        Optimiser { weight_decay, ..self }
    }

    /// Limits the gradients.
    pub fn with_clip(self, clip: Clip) -> Optimiser {
        Optimiser { clip: Some(clip), ..self }
    }

    /// Keeps an average of each parameter.
    pub fn with_average(self, average: Average) -> Optimiser {
        Optimiser { average: Some(average), ..self }
    }

    /// Updates every row of a table in every step.
    pub fn dense(self) -> Optimiser {
        Optimiser { lazy: false, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        setting::not_negative("the learning rate", self.rate)?;
        setting::not_negative("the weight decay", self.weight_decay)?;
        if let Some(Clip::Value(limit) | Clip::GlobalNorm(limit)) = self.clip {
            setting::positive("the limit on gradients", limit)?;
        }
        self.average.map_or(Ok(()), Average::check)?;
        self.schedule.check().and(self.rule.check())
    }

    /// The scalars of the step that follows `taken` others.
    pub(crate) fn clock(&self, b: &mut Builder, taken: Value) -> Result<Clock> {
        let taken = b.cast(taken, DType::F64)?;
        let learning = (self.schedule.factor(taken, self.warm_up) * self.rate).build(b)?;
        let wide = self.rule.rates(b, learning, taken)?;
        Ok(Clock { taken, wide, single: wide.cast(b, DType::F32)? })
    }

    /// Adds the slots of each parameter as states, and updates them and it.
    pub(crate) fn apply(&self, b: &mut Builder, clock: &Clock, trained: &[Trained]) -> Result<()> {
        let merged = trained.iter().map(|parameter| self.merge(b, parameter));
        let mut merged = merged.collect::<Result<Vec<Merged>>>()?;
        if let Some(clip) = self.clip {
            clip.apply(b, &mut merged)?;
        }
        let mut updated = Vec::new();
        for parameter in &merged {
            b.set_origin(pdc_ir::Origin::new("update", parameter.name));
            let is_wide = b.dtype(parameter.state) == DType::F64;
            let next =
                self.update(b, parameter, if is_wide { clock.wide } else { clock.single })?;
            updated.push((parameter.name, next));
        }
        b.set_origin(pdc_ir::Origin::new("update", "average"));
        self.average.map_or(Ok(()), |average| average.accumulate(b, clock.taken, &updated))
    }

    fn merge<'a>(&self, b: &mut Builder, parameter: &Trained<'a>) -> Result<Merged<'a>> {
        let &Trained { name, state, .. } = parameter;
        b.set_origin(pdc_ir::Origin::new("update", name));
        let (touched, gradient) = match parameter.gradient {
            Gradient::Rows { indices, rows } if self.lazy => {
                let (touched, sums) = rows::merge(b, indices, rows)?;
                (Some(touched), sums)
            }
            _ => (None, parameter.gradient.dense(b, state)?),
        };
        Ok(Merged { name, state, gradient, touched })
    }

    /// Updates one parameter and its slots, and returns the parameter's next value.
    fn update(&self, b: &mut Builder, parameter: &Merged, rates: Rates) -> Result<Value> {
        let &Merged { name, state, mut gradient, touched } = parameter;
        let mut states = vec![state];
        for slot_name in self.rule.slots() {
            states.push(slot(b, name, slot_name, state)?);
        }
        let mut values = states.clone();
        if let Some(Touched { ids, firsts }) = touched {
            gradient = b.gather(gradient, 0, firsts)?;
            for value in &mut values {
                *value = b.gather(*value, 0, ids)?;
            }
        }
        self.advance(b, &mut values, gradient, rates)?;
        for (&state, value) in states.iter().zip(&mut values) {
            if let Some(Touched { ids, .. }) = touched {
                *value = b.scatter(state, 0, ids, *value, None)?;
            }
            b.update(state, *value)?;
        }
        Ok(values[0])
    }

    /// Replaces a parameter and its slots, in that order, by their next values.
    fn advance(
        &self,
        b: &mut Builder,
        values: &mut [Value],
        mut gradient: Value,
        rates: Rates,
    ) -> Result<()> {
        let mut kept = of(values[0]);
        if self.weight_decay != 0.0 {
            let decay = of(values[0]) * self.weight_decay;
            if self.decoupled {
                kept = kept - decay * rates.learning;
            } else {
                gradient = (decay + gradient).build(b)?;
            }
        }
        let change = self.rule.change(b, gradient, &mut values[1..], rates)?;
        values[0] = (kept - change).build(b)?;
        Ok(())
    }
}

impl Clip {
    fn apply(self, b: &mut Builder, merged: &mut [Merged]) -> Result<()> {
        b.set_origin(pdc_ir::Origin::new("update", "clip"));
        let (bound, scale) = match self {
            Clip::Value(bound) => (bound, None),
            Clip::GlobalNorm(bound) => {
                let norm = global_norm(b, merged)?;
                (bound, Some((bound / of(norm).max(bound)).build(b)?))
            }
        };
        for Merged { gradient, .. } in merged {
            let clipped = match scale {
                Some(scale) => of(*gradient) * of(scale).cast(b.dtype(*gradient)),
                None => of(*gradient).clamp(-bound, bound),
            };
            *gradient = clipped.build(b)?;
        }
        Ok(())
    }
}

/// The length of all gradients together, as an `f64`.
fn global_norm(b: &mut Builder, merged: &[Merged]) -> Result<Value> {
    let mut total = b.scalar(DType::F64, 0);
    for &Merged { gradient, .. } in merged {
        let squares = b.mul(gradient, gradient)?;
        let sum = b.reduce(ReduceOp::Sum, squares, &Vec::from_iter(0..b.rank(squares)))?;
        let sum = b.reshape(sum, &[])?;
        total = (of(sum).cast(DType::F64) + total).build(b)?;
    }
    of(total).sqrt().build(b)
}

fn slot_name(parameter: &str, slot: &str) -> String {
    format!("{parameter}@{slot}")
}

/// Adds a state of zeros with the type of a parameter.
fn slot(b: &mut Builder, parameter: &str, slot: &str, like: Value) -> Result<Value> {
    let shape = b.ty(like).static_shape().expect("states have constant sizes");
    let dtype = b.dtype(like);
    let zeros = vec![0; shape.iter().product::<usize>() * dtype.size()];
    b.state(&slot_name(parameter, slot), Tensor::from_bytes(dtype, &shape, zeros)?)
}
