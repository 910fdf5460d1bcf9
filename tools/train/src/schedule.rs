//! How the learning rate changes from step to step.

use std::f64::consts::PI;

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Result, Value};

use crate::optimiser::setting;

/// A factor on the learning rate, as a function of the number `t` of steps already taken.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Schedule {
    /// 1.
    #[default]
    Constant,
    /// `factor ^ floor(t / every)`
    Step { every: u64, factor: f64 },
    /// `factor ^ (t / every)`
    Exponential { every: u64, factor: f64 },
    /// Half a cosine wave from 1 down to `floor`, which it reaches after so many `steps` and keeps.
    Cosine { steps: u64, floor: f64 },
}

impl Schedule {
    pub(crate) fn check(self) -> Result<()> {
        let (period, factor) = match self {
            Schedule::Constant => return Ok(()),
            Schedule::Step { every, factor } | Schedule::Exponential { every, factor } => {
                (every, factor)
            }
            Schedule::Cosine { steps, floor } => (steps, floor),
        };
        setting::positive("the length of a schedule", period as f64)?;
        setting::not_negative("the factor of a schedule", factor)
    }

    /// The factor after `taken` steps, an `f64`. It first rises evenly to 1 over `warm_up` steps.
    pub(crate) fn factor(self, taken: Value, warm_up: u64) -> Formula {
        let warm_up = warm_up as f64;
        let rise = ((of(taken) + 1.0) / warm_up.max(1.0)).min(1.0);
        let t = (of(taken) - warm_up).max(0.0);
        rise * match self {
            Schedule::Constant => of(1.0),
            Schedule::Step { every, factor } => of(factor).pow((t / every as f64).floor()),
            Schedule::Exponential { every, factor } => of(factor).pow(t / every as f64),
            Schedule::Cosine { steps, floor } => {
                let wave = ((t / steps as f64).min(1.0) * PI).cos();
                floor + (wave + 1.0) * (0.5 * (1.0 - floor))
            }
        }
    }
}
