//! The flags that choose the loss, the optimiser and what trains.

use std::collections::HashMap;

use clap::{Args, ValueEnum};
use pdc_driver::Result;
use pdc_train::optimiser::{Average, Clip, Rule};
use pdc_train::{Loss, Optimiser, Recipe, Schedule};

use crate::flags::usage;

#[derive(Args)]
#[command(next_help_heading = "Loss")]
pub struct Objective {
    /// What to minimise
    #[arg(long)]
    loss: LossName,
    /// The array that holds the labels
    #[arg(long, value_name = "NAME", default_value = "label")]
    label: String,
    /// The output that the loss is of [default: the first]
    #[arg(long, value_name = "OUTPUT")]
    of: Option<String>,
    /// Where huber turns from square to linear [default: 1]
    #[arg(long, value_name = "X")]
    delta: Option<f64>,
    /// The lead that margin-rank asks for [default: 1]
    #[arg(long, value_name = "X")]
    margin: Option<f64>,
    /// The class that ctc takes for the blank [default: 0]
    #[arg(long, value_name = "CLASS")]
    blank: Option<usize>,
    /// Train only the initializers that match, where * is any text [default: the model's
    /// parameters, and not its buffers]
    #[arg(long, value_name = "PATTERN")]
    train: Vec<String>,
    /// Keep the initializers that match as they are
    #[arg(long, value_name = "PATTERN")]
    freeze: Vec<String>,
    /// Save memory by computing activations again in the backward pass
    #[arg(long)]
    recompute: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum LossName {
    /// Logits on the last axis, against class numbers
    CrossEntropy,
    /// Logits, against probabilities
    SigmoidCrossEntropy,
    /// The mean of (output - label)^2
    SquaredError,
    /// Squared error that turns linear beyond --delta
    Huber,
    /// Scores, against labels of 0 or 1
    ModifiedHuber,
    /// Two scores on the last axis, against 1 if the first should lead and -1 if the second
    MarginRank,
    /// Logits for each frame, against a ragged sequence of classes
    Ctc,
    /// The output is itself the loss, and there is no label
    Output,
}

#[derive(Args)]
#[command(next_help_heading = "Optimiser")]
pub struct Optimising {
    /// The update rule
    #[arg(long, alias = "optimiser", default_value = "adam")]
    optimizer: OptimiserName,
    /// The learning rate
    #[arg(long, value_name = "RATE", default_value_t = 0.001)]
    lr: f64,
    /// For momentum and nesterov [default: 0.9]
    #[arg(long, value_name = "X")]
    momentum: Option<f64>,
    /// How much of the mean gradient adam and adamw keep [default: 0.9]
    #[arg(long, value_name = "X")]
    beta1: Option<f64>,
    /// How much of the mean square they keep [default: 0.999, and 0.99 for rmsprop]
    #[arg(long, value_name = "X")]
    beta2: Option<f64>,
    /// Added to the root that adagrad, rmsprop and adam divide by [default: 1e-8, and 1e-10 for
    /// adagrad]
    #[arg(long, value_name = "X")]
    epsilon: Option<f64>,
    /// This multiple of a parameter is added to its gradient [default: 0, and 0.01 for adamw]
    #[arg(long, value_name = "X")]
    weight_decay: Option<f64>,
    /// Let weight decay go around the rule, as adamw does
    #[arg(long)]
    decoupled: bool,
    /// Limit each element of a gradient
    #[arg(long, value_name = "BOUND", conflicts_with = "clip_norm")]
    clip_value: Option<f64>,
    /// Limit the length of all gradients together
    #[arg(long, value_name = "BOUND")]
    clip_norm: Option<f64>,
    /// Update only the rows of an embedding table that a batch looks up, even where the others
    /// should decay or coast on their momentum
    #[arg(long, conflicts_with = "dense")]
    lazy: bool,
    /// Update every row of an embedding table, even where those looked up would give the same
    #[arg(long)]
    dense: bool,
    /// How the learning rate changes
    #[arg(long, default_value = "constant")]
    schedule: ScheduleName,
    /// The schedule's period [default: an epoch, and for cosine the rest of the run]
    #[arg(long, value_name = "STEPS")]
    decay_steps: Option<u64>,
    /// The factor on the rate after one period [default: 0.1, and 0 for cosine]
    #[arg(long, value_name = "X")]
    decay_factor: Option<f64>,
    /// Raise the rate evenly over so many steps, before the schedule starts
    #[arg(long, value_name = "STEPS", default_value_t = 0)]
    warm_up: u64,
    /// Validate and write the average of each parameter over recent steps
    #[arg(long)]
    average: bool,
    /// A window of averaging ends once it holds this share of all steps so far
    #[arg(long, value_name = "X", requires = "average", default_value_t = Average::default().rate)]
    average_rate: f64,
    /// The fewest steps in a window
    #[arg(long, value_name = "STEPS", requires = "average")]
    #[arg(default_value_t = Average::default().min_window)]
    average_min: u64,
    /// The most steps in a window
    #[arg(long, value_name = "STEPS", requires = "average")]
    #[arg(default_value_t = Average::default().max_window)]
    average_max: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum OptimiserName {
    Sgd,
    Momentum,
    Nesterov,
    Adagrad,
    Rmsprop,
    Adam,
    Adamw,
}

#[derive(Clone, Copy, ValueEnum)]
enum ScheduleName {
    Constant,
    Step,
    Exponential,
    Cosine,
}

/// Puts the value of each flag that is given in its place. To ignore one would hide a mistake.
fn apply(flags: &[(&str, Option<f64>)], places: Vec<(&str, &mut f64)>, owner: &str) -> Result<()> {
    let mut places: HashMap<_, _> = places.into_iter().collect();
    for &(flag, value) in flags {
        match (value, places.remove(flag)) {
            (Some(value), Some(place)) => *place = value,
            (Some(_), None) => {
                return Err(usage(format!("--{flag} does not go with this {owner}")));
            }
            (None, _) => {}
        }
    }
    Ok(())
}

impl Objective {
    pub fn recipe(&self, optimiser: Optimiser, seed: u64) -> Result<Recipe> {
        let mut recipe = Recipe::new(self.loss()?, optimiser).with_label(&self.label);
        recipe.output.clone_from(&self.of);
        recipe.train.clone_from(&self.train);
        recipe.freeze.clone_from(&self.freeze);
        Ok(recipe.with_seed(seed).with_recompute(self.recompute))
    }

    fn loss(&self) -> Result<Loss> {
        let mut loss = match self.loss {
            LossName::CrossEntropy => Loss::CrossEntropy,
            LossName::SigmoidCrossEntropy => Loss::SigmoidCrossEntropy,
            LossName::SquaredError => Loss::SquaredError,
            LossName::Huber => Loss::Huber { delta: 1.0 },
            LossName::ModifiedHuber => Loss::ModifiedHuber,
            LossName::MarginRank => Loss::MarginRank { margin: 1.0 },
            LossName::Ctc => Loss::Ctc { blank: self.blank.unwrap_or(0) },
            LossName::Output => Loss::Output,
        };
        if self.blank.is_some() && !matches!(loss, Loss::Ctc { .. }) {
            return Err(usage("--blank does not go with this --loss"));
        }
        let places = match &mut loss {
            Loss::Huber { delta } => vec![("delta", delta)],
            Loss::MarginRank { margin } => vec![("margin", margin)],
            _ => Vec::new(),
        };
        apply(&[("delta", self.delta), ("margin", self.margin)], places, "--loss")?;
        Ok(loss)
    }
}

impl Optimising {
    /// The optimiser for a run of `epochs` that each have so many `batches`.
    pub fn optimiser(&self, epochs: u64, batches: u64) -> Result<Optimiser> {
        let mut optimiser = self.bare()?.with_schedule(self.schedule(epochs, batches)?);
        optimiser.warm_up = self.warm_up;
        optimiser.weight_decay = self.weight_decay.unwrap_or(optimiser.weight_decay);
        optimiser.decoupled |= self.decoupled;
        optimiser.clip = self.clip_value.map(Clip::Value).or(self.clip_norm.map(Clip::GlobalNorm));
        optimiser.lazy = self.lazy;
        optimiser.dense = self.dense;
        optimiser.average = self.average.then_some(Average {
            rate: self.average_rate,
            min_window: self.average_min,
            max_window: self.average_max,
        });
        Ok(optimiser)
    }

    fn bare(&self) -> Result<Optimiser> {
        let with_momentum =
            |nesterov| Optimiser::new(Rule::Momentum { momentum: 0.9, nesterov }, self.lr);
        let mut optimiser = match self.optimizer {
            OptimiserName::Sgd => Optimiser::sgd(self.lr),
            OptimiserName::Momentum => with_momentum(false),
            OptimiserName::Nesterov => with_momentum(true),
            OptimiserName::Adagrad => Optimiser::adagrad(self.lr),
            OptimiserName::Rmsprop => Optimiser::rms_prop(self.lr),
            OptimiserName::Adam => Optimiser::adam(self.lr),
            OptimiserName::Adamw => Optimiser::adamw(self.lr),
        };
        let places = match &mut optimiser.rule {
            Rule::Momentum { momentum, .. } => vec![("momentum", momentum)],
            Rule::Adagrad { epsilon } => vec![("epsilon", epsilon)],
            Rule::RmsProp { decay, epsilon } => vec![("beta2", decay), ("epsilon", epsilon)],
            Rule::Adam { beta1, beta2, epsilon } => {
                vec![("beta1", beta1), ("beta2", beta2), ("epsilon", epsilon)]
            }
            _ => Vec::new(),
        };
        let flags = [
            ("momentum", self.momentum),
            ("beta1", self.beta1),
            ("beta2", self.beta2),
            ("epsilon", self.epsilon),
        ];
        apply(&flags, places, "--optimizer")?;
        Ok(optimiser)
    }

    fn schedule(&self, epochs: u64, batches: u64) -> Result<Schedule> {
        let every = self.decay_steps.unwrap_or(batches);
        let factor = self.decay_factor.unwrap_or(0.1);
        Ok(match self.schedule {
            ScheduleName::Constant if self.decay_steps.is_some() || self.decay_factor.is_some() => {
                return Err(usage(
                    "--decay-steps and --decay-factor need a --schedule that decays",
                ));
            }
            ScheduleName::Constant => Schedule::Constant,
            ScheduleName::Step => Schedule::Step { every, factor },
            ScheduleName::Exponential => Schedule::Exponential { every, factor },
            ScheduleName::Cosine => {
                let rest = epochs.saturating_mul(batches).saturating_sub(self.warm_up).max(1);
                let steps = self.decay_steps.unwrap_or(rest);
                Schedule::Cosine { steps, floor: self.decay_factor.unwrap_or(0.0) }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        optimising: Optimising,
    }

    #[test]
    fn each_flag_reaches_its_setting() {
        let adam = Optimiser::adam(0.001);
        let with_rule = |rule| Optimiser::new(rule, 0.001);
        let cases = [
            ("", adam),
            ("--optimizer sgd --lr 0.5", Optimiser::sgd(0.5)),
            ("--optimizer momentum --momentum 0.5", Optimiser::momentum(0.001, 0.5)),
            ("--optimizer nesterov", with_rule(Rule::Momentum { momentum: 0.9, nesterov: true })),
            ("--optimizer adagrad --epsilon 2", with_rule(Rule::Adagrad { epsilon: 2.0 })),
            (
                "--optimizer rmsprop --beta2 0.5",
                with_rule(Rule::RmsProp { decay: 0.5, epsilon: 1e-8 }),
            ),
            (
                "--beta1 0.1 --beta2 0.2 --epsilon 0.3",
                with_rule(Rule::Adam { beta1: 0.1, beta2: 0.2, epsilon: 0.3 }),
            ),
            ("--optimizer adamw", Optimiser::adamw(0.001)),
            ("--weight-decay 0.01 --decoupled", Optimiser::adamw(0.001)),
            ("--clip-value 2 --dense", adam.with_clip(Clip::Value(2.0)).dense()),
            ("--lazy", adam.lazy()),
            ("--clip-norm 2", adam.with_clip(Clip::GlobalNorm(2.0))),
            ("--schedule step", adam.with_schedule(Schedule::Step { every: 7, factor: 0.1 })),
            (
                "--schedule exponential --decay-steps 2 --decay-factor 0.5",
                adam.with_schedule(Schedule::Exponential { every: 2, factor: 0.5 }),
            ),
            (
                "--schedule cosine --warm-up 5",
                adam.with_warm_up(5).with_schedule(Schedule::Cosine { steps: 16, floor: 0.0 }),
            ),
            (
                "--average --average-rate 1 --average-min 2 --average-max 3",
                adam.with_average(Average { rate: 1.0, min_window: 2, max_window: 3 }),
            ),
        ];
        for (flags, expected) in cases {
            let parsed = Flags::parse_from(["pdc"].into_iter().chain(flags.split_whitespace()));
            assert_eq!(parsed.optimising.optimiser(3, 7), Ok(expected), "{flags}");
        }
    }
}
