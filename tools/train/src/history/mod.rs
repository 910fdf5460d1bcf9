//! How far a run has come, and its losses on the way.

mod curve;

use std::fmt;

use serde::{Deserialize, Serialize};

/// How well a model does on some examples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The mean loss.
    pub loss: f64,
    /// For a classifier, the share of right answers, from 0 to 1.
    pub accuracy: Option<f64>,
}

/// The results of a finished epoch. It prints as `loss 0.3121, validation loss 0.2874`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// How many steps the run had taken at its end.
    pub steps: u64,
    /// The mean loss of its labels, each as it was when its step began.
    pub loss: f64,
    /// The results on the validation data, at its end.
    pub validation: Option<Metrics>,
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "loss {}", brief(self.loss))?;
        if let Some(Metrics { loss, accuracy }) = self.validation {
            write!(f, ", validation loss {}", brief(loss))?;
            if let Some(accuracy) = accuracy {
                write!(f, ", accuracy {:.2}%", 100.0 * accuracy)?;
            }
        }
        Ok(())
    }
}

fn brief(loss: f64) -> String {
    let is_moderate = loss == 0.0 || (1e-2..1e5).contains(&loss.abs());
    if is_moderate { format!("{loss:.4}") } else { format!("{loss:.2e}") }
}

/// A weighted mean that grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mean {
    pub value: f64,
    pub weight: u64,
}

impl Mean {
    pub fn add(&mut self, value: f64, weight: u64) {
        self.weight += weight;
        let share = weight as f64 / self.weight.max(1) as f64;
        self.value = self.value * (1.0 - share) + value * share;
    }
}

/// The most points of the loss that a history keeps.
const MAX_POINTS: usize = 512;

/// The position of a run in its data, and its losses so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    steps: u64,
    epochs: Vec<Epoch>,
    /// The loss of the epoch in progress, weighted by labels.
    current: Mean,
    /// The losses of consecutive runs of steps, all but the last of one length.
    points: Vec<Mean>,
}

impl History {
    /// How many steps have been taken.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The finished epochs.
    pub fn epochs(&self) -> &[Epoch] {
        &self.epochs
    }

    /// How many batches of the epoch in progress are done.
    pub fn batches(&self) -> u64 {
        self.steps - self.epochs.last().map_or(0, |epoch| epoch.steps)
    }

    /// The mean loss of those batches.
    pub fn loss(&self) -> f64 {
        self.current.value
    }

    /// The loss by step, from 1. Of a long run, each point is the mean of several steps.
    pub fn losses(&self) -> impl Iterator<Item = (f64, f64)> {
        self.points.iter().scan(0, |before, point| {
            let middle = *before as f64 + (point.weight + 1) as f64 / 2.0;
            *before += point.weight;
            Some((middle, point.value))
        })
    }

    pub(crate) fn record_step(&mut self, loss: f64, labels: usize) {
        self.steps += 1;
        self.current.add(loss, labels as u64);

        let is_last_full = |points: &[Mean]| match points {
            [first, .., last] => last.weight == first.weight,
            _ => true,
        };
        if is_last_full(&self.points) {
            if self.points.len() == MAX_POINTS {
                self.points = self.points.as_chunks().0.iter().map(merge).collect();
            }
            self.points.push(Mean::default());
        }
        self.points.last_mut().expect("one is pushed to an empty list").add(loss, 1);
    }

    pub(crate) fn record_epoch(&mut self, validation: Option<Metrics>) -> Epoch {
        let loss = std::mem::take(&mut self.current).value;
        *self.epochs.push_mut(Epoch { steps: self.steps, loss, validation })
    }
}

fn merge(&[mut first, second]: &[Mean; 2]) -> Mean {
    first.add(second.value, second.weight);
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_smaller_batch_counts_for_less() {
        let mut history = History::default();
        history.record_step(1.0, 3);
        history.record_step(5.0, 1);
        assert_eq!(history.batches(), 2);
        history.record_epoch(Some(Metrics { loss: 1.5e-4, accuracy: Some(0.925) }));
        let line = history.epochs()[0].to_string();
        assert_eq!(line, "loss 2.0000, validation loss 1.50e-4, accuracy 92.50%");
        assert_eq!((history.steps(), history.batches()), (2, 0));
    }

    #[test]
    fn a_long_run_keeps_few_points_of_the_same_curve() {
        let mut history = History::default();
        (1..=10_001).for_each(|step| history.record_step(f64::from(step), 1));
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&history.losses().count()));
        assert!(history.losses().all(|(step, loss)| (step - loss).abs() < 1e-6));
    }
}
