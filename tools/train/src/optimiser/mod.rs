//! Optimisers, as graph code that updates states in place.

mod average;
mod clip;
mod rows;
mod rule;
pub(crate) mod setting;
mod update;

use pdc_ir::{Builder, Result, Tensor, Type, Value};

use crate::Schedule;
pub use average::Average;
pub(crate) use average::averaged;
pub use clip::Clip;
pub use rule::Rule;
pub(crate) use update::{Trained, Update};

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
    /// Whether a table that is only looked up is updated in just the rows that a step reads, even
    /// where that changes the result: its other rows neither decay nor coast on their momentum.
    pub lazy: bool,
    /// Whether every row is updated, even where the rows that a step reads would do.
    pub dense: bool,
    /// Model averaging.
    pub average: Option<Average>,
}

impl Optimiser {
    /// A rule at a constant rate, with no weight decay, clipping or averaging.
    pub fn new(rule: Rule, rate: f64) -> Optimiser {
        Optimiser {
            rule,
            rate,
            schedule: Schedule::Constant,
            warm_up: 0,
            weight_decay: 0.0,
            decoupled: false,
            clip: None,
            lazy: false,
            dense: false,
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

    /// Updates only the rows of a table that a step reads, whatever the rule.
    pub fn lazy(self) -> Optimiser {
        Optimiser { lazy: true, dense: false, ..self }
    }

    /// Updates every row of a table in every step.
    pub fn dense(self) -> Optimiser {
        Optimiser { lazy: false, dense: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        setting::not_negative("the learning rate", self.rate)?;
        setting::not_negative("the weight decay", self.weight_decay)?;
        self.clip.map_or(Ok(()), Clip::check)?;
        self.average.map_or(Ok(()), Average::check)?;
        self.schedule.check().and(self.rule.check())
    }
}

fn slot_name(parameter: &str, slot: &str) -> String {
    format!("{parameter}@{slot}")
}

/// Adds a state of zeros that belongs to a parameter.
fn slot(b: &mut Builder, parameter: &str, slot: &str, ty: &Type) -> Result<Value> {
    b.state(&slot_name(parameter, slot), zeros(ty)?)
}

/// The first value of a state. It takes no memory until it is written.
pub(crate) fn zeros(ty: &Type) -> Result<Tensor> {
    let shape = ty.static_shape().expect("states have constant sizes");
    Tensor::from_bytes(ty.dtype, &shape, vec![0; shape.iter().product::<usize>() * ty.dtype.size()])
}
