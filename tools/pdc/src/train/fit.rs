//! The training loop.

use std::fmt;
use std::path::Path;

use super::checkpoint::{self, Run};
use super::fingerprint::Fingerprint;
use super::prefetch::for_each_batch;
use super::trainer::divergence;
use super::{Batches, Checkpoints, Epoch, History, Metrics, Trainer};
use crate::{Error, ErrorKind, Result};

/// What a [`Fit`] tells its observer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The run goes on from this checkpoint.
    Resumed(&'a Path),
    /// It does so with another value of a setting that may change, such as the learning rate.
    #[allow(missing_docs, reason = "the fields read as a phrase")]
    Adjusted { setting: &'a str, from: &'a str, to: &'a str },
    /// A step is done.
    Stepped,
    /// An epoch is done, with these results.
    Finished(Epoch),
}

type Observer<'a> = dyn FnMut(Event, &History) -> Result<()> + 'a;

/// What to [fit](Trainer::fit) a model to, and for how long.
pub struct Fit<'a> {
    data: &'a dyn Batches,
    epochs: u64,
    validation: Option<&'a dyn Batches>,
    checkpoints: Option<&'a Checkpoints>,
    observer: Box<Observer<'a>>,
}

impl<'a> Fit<'a> {
    /// Trains on `data` until so many epochs are done, counting those of earlier calls and runs.
    pub fn new(data: &'a dyn Batches, epochs: u64) -> Fit<'a> {
        Fit { data, epochs, validation: None, checkpoints: None, observer: Box::new(|_, _| Ok(())) }
    }

    /// Evaluates the model on other data after each epoch.
    #[must_use]
    pub fn validating(self, data: &'a dyn Batches) -> Fit<'a> {
        Fit { validation: Some(data), ..self }
    }

    /// Starts from the latest of these checkpoints, if there is one, and adds to them.
    #[must_use]
    pub fn saving(self, checkpoints: &'a Checkpoints) -> Fit<'a> {
        Fit { checkpoints: Some(checkpoints), ..self }
    }

    /// Reports to a function, whose error stops the run.
    #[must_use]
    pub fn observing(self, observer: impl FnMut(Event, &History) -> Result<()> + 'a) -> Fit<'a> {
        Fit { observer: Box::new(observer), ..self }
    }
}

impl fmt::Debug for Fit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fit").field("epochs", &self.epochs).finish_non_exhaustive()
    }
}

impl Trainer {
    /// Trains. A loss or a state that is not finite is an error, and is never saved.
    ///
    /// After a step has failed, the trainer can only resume from a checkpoint.
    pub fn fit(&mut self, fit: Fit) -> Result<()> {
        let fingerprint = match fit.checkpoints {
            Some(_) => Fingerprint::new(self.step(), fit.data)?,
            None => Fingerprint::default(),
        };
        let mut course = Course { trainer: self, fit, fingerprint, has_news: false };
        course.resume()?;
        course.run()
    }
}

/// One call of [`Trainer::fit`].
struct Course<'t, 'f> {
    trainer: &'t mut Trainer,
    fit: Fit<'f>,
    fingerprint: Fingerprint,
    /// Whether the run has moved on since it was last saved.
    has_news: bool,
}

impl Course<'_, '_> {
    fn resume(&mut self) -> Result<()> {
        let Some(path) = self.fit.checkpoints.map(Checkpoints::latest).transpose()?.flatten()
        else {
            return self.trainer.check_unspoiled();
        };
        let (Run { fingerprint, history }, states) = checkpoint::read(&path)?;
        let restored = self.fingerprint.check(&fingerprint).and_then(|()| {
            let begun = history.epochs().len() as u64 + u64::from(history.batches() > 0);
            if begun > self.fit.epochs {
                let last = self.fit.epochs;
                let problem = format!("is of epoch {begun}, but the run is to end with {last}");
                return Err(checkpoint::refusal(problem));
            }
            self.trainer.restore(states, history)
        });
        restored.map_err(|error| error.in_file(&path))?;
        self.report(Event::Resumed(&path))?;
        for [setting, from, to] in self.fingerprint.adjustments(&fingerprint) {
            (self.fit.observer)(Event::Adjusted { setting, from, to }, &self.trainer.history)?;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        if let Some(data) = self.fit.validation {
            // Unusable validation data shows now, and not after an epoch.
            self.validate(&|epoch| data.epoch(epoch, 0).next())?;
        }
        for epoch in self.trainer.history.epochs().len() as u64..self.fit.epochs {
            self.train(epoch)?;
            let metrics = self.fit.validation.map(|data| self.validate(data)).transpose()?;
            let results = self.trainer.history.record_epoch(metrics);
            self.has_news = true;
            if self.fit.checkpoints.is_some_and(|it| it.interval().is_none()) {
                self.save()?;
            }
            self.report(Event::Finished(results))?;
        }
        self.save()?;
        self.trainer.check_states()
    }

    /// Takes the steps that are left of an epoch.
    fn train(&mut self, epoch: u64) -> Result<()> {
        let model = self.trainer.model.clone();
        let interval = self.fit.checkpoints.and_then(Checkpoints::interval);
        let position = (epoch, self.trainer.history.batches());
        for_each_batch(self.fit.data, position, model.inputs(), |feed| {
            self.trainer.take_step(&feed).map_err(|error| {
                let batch = self.trainer.history.batches() + 1;
                error.during(format_args!("batch {batch} of epoch {}", epoch + 1))
            })?;
            self.has_news = true;
            if interval.is_some_and(|steps| self.trainer.history.steps() % steps == 0) {
                self.save()?;
            }
            self.report(Event::Stepped)
        })?;
        if self.trainer.history.batches() == 0 {
            return Err(Error::new(ErrorKind::Data, format!("epoch {} has no batches", epoch + 1)));
        }
        Ok(())
    }

    fn validate(&mut self, data: &dyn Batches) -> Result<Metrics> {
        let metrics = self.trainer.evaluate(data).map_err(|error| error.during("validation"))?;
        if !metrics.loss.is_finite() {
            return Err(divergence(format_args!("the validation loss is {}", metrics.loss)));
        }
        Ok(metrics)
    }

    fn save(&mut self) -> Result<()> {
        if let Some(checkpoints) = self.fit.checkpoints.filter(|_| self.has_news) {
            let history = self.trainer.history.clone();
            let run = Run { fingerprint: self.fingerprint.clone(), history };
            checkpoints.save(&run, self.trainer.sound_states()?)?;
            self.has_news = false;
        }
        Ok(())
    }

    fn report(&mut self, event: Event) -> Result<()> {
        (self.fit.observer)(event, &self.trainer.history)
    }
}
