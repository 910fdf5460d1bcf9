//! The update rules. Each is elementwise, so it serves a whole parameter and some of its rows alike.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Result, Value};
use pdc_ops::math::moving_mean;
use pdc_ops::training::optimiser::{
    Momentum, bias_correction, divisor, mean_squares, summed_squares,
};

use super::setting;

/// How a gradient `g` changes a parameter `p` and its slots, which start as zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Rule {
    /// `p -= rate * g`
    Sgd,
    /// `v = momentum * v + g`, then `p -= rate * v`, or `p -= rate * (g + momentum * v)` if
    /// `nesterov`.
    Momentum { momentum: f64, nesterov: bool },
    /// `s += g^2`, then `p -= rate * g / (sqrt(s) + epsilon)`.
    Adagrad { epsilon: f64 },
    /// As `Adagrad`, with `s = decay * s + (1 - decay) * g^2`.
    RmsProp { decay: f64, epsilon: f64 },
    /// `p -= rate * m / (sqrt(v) + epsilon)`, where `m` and `v` are moving means of `g` and `g^2`
    /// that decay by `beta1` and `beta2`, corrected for starting at 0.
    Adam { beta1: f64, beta2: f64, epsilon: f64 },
}

/// The scalars that all parameters share in one step.
#[derive(Clone, Copy)]
pub(super) struct Rates {
    /// The learning rate as scheduled.
    pub learning: Value,
    /// The factor on the rule's direction.
    step_size: Value,
    /// What is added to a root before dividing by it.
    epsilon: Value,
}

impl Rates {
    pub fn cast(self, b: &mut Builder, dtype: DType) -> Result<Rates> {
        Ok(Rates {
            learning: b.cast(self.learning, dtype)?,
            step_size: b.cast(self.step_size, dtype)?,
            epsilon: b.cast(self.epsilon, dtype)?,
        })
    }
}

impl Rule {
    pub(super) fn slots(self) -> &'static [&'static str] {
        match self {
            Rule::Sgd => &[],
            Rule::Momentum { .. } => &["velocity"],
            Rule::Adagrad { .. } | Rule::RmsProp { .. } => &["squares"],
            Rule::Adam { .. } => &["mean", "squares"],
        }
    }

    /// Whether a gradient of 0 leaves a parameter where it is, then and later.
    pub(crate) fn rests(self) -> bool {
        match self {
            Rule::Sgd | Rule::Adagrad { .. } => true,
            Rule::Momentum { momentum, .. } => momentum == 0.0,
            Rule::RmsProp { .. } | Rule::Adam { .. } => false,
        }
    }

    fn epsilon(self) -> Option<f64> {
        match self {
            Rule::Sgd | Rule::Momentum { .. } => None,
            Rule::Adagrad { epsilon }
            | Rule::RmsProp { epsilon, .. }
            | Rule::Adam { epsilon, .. } => Some(epsilon),
        }
    }

    pub(super) fn check(self) -> Result<()> {
        self.epsilon().map_or(Ok(()), |epsilon| setting::positive("epsilon", epsilon))?;
        match self {
            Rule::Sgd | Rule::Adagrad { .. } => Ok(()),
            Rule::Momentum { momentum, .. } => setting::fraction("the momentum", momentum),
            Rule::RmsProp { decay, .. } => setting::fraction("the decay", decay),
            Rule::Adam { beta1, beta2, .. } => {
                setting::fraction("beta1", beta1).and(setting::fraction("beta2", beta2))
            }
        }
    }

    /// The scalars of the step that follows `taken` others. All are `f64`.
    pub(super) fn rates(self, b: &mut Builder, learning: Value, taken: Value) -> Result<Rates> {
        let epsilon = b.scalar(DType::F64, self.epsilon().unwrap_or(0.0));
        let Rule::Adam { beta1, beta2, .. } = self else {
            return Ok(Rates { learning, step_size: learning, epsilon });
        };
        // Both corrections move into scalars, which spares two divisions for each element.
        let weight = |beta: f64| bias_correction(beta, of(taken) + 1.0);
        let root = weight(beta2).sqrt().build(b)?;
        let step_size = (of(learning) * root / weight(beta1)).build(b)?;
        Ok(Rates { learning, step_size, epsilon: b.mul(epsilon, root)? })
    }

    /// What to subtract from the parameter. Replaces `slots` by their next values.
    pub(super) fn descent(
        self,
        b: &mut Builder,
        gradient: Value,
        slots: &mut [Value],
        rates: Rates,
    ) -> Result<Value> {
        let direction = match (self, slots) {
            (Rule::Sgd, []) => of(gradient),
            (Rule::Momentum { momentum, nesterov }, [velocity]) => {
                let (next, direction) =
                    Momentum { momentum, nesterov }.step(b, *velocity, of(gradient), gradient)?;
                *velocity = next;
                direction
            }
            (Rule::Adagrad { .. }, [squares]) => {
                *squares = summed_squares(b, *squares, gradient)?;
                of(gradient) / divisor(*squares, rates.epsilon)
            }
            (Rule::RmsProp { decay, .. }, [squares]) => {
                *squares = mean_squares(b, *squares, gradient, decay)?;
                of(gradient) / divisor(*squares, rates.epsilon)
            }
            (Rule::Adam { beta1, beta2, .. }, [mean, squares]) => {
                *mean = moving_mean(*mean, gradient, beta1).build(b)?;
                *squares = mean_squares(b, *squares, gradient, beta2)?;
                of(*mean) / divisor(*squares, rates.epsilon)
            }
            _ => unreachable!("a parameter has the slots that its rule lists"),
        };
        (direction * rates.step_size).build(b)
    }
}
