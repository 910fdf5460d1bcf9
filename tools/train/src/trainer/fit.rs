//! The training loop.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroU64;
use std::path::Path;

use pdc_driver::{Error, ErrorKind, Result};
use pdc_runtime::Profile;
use serde::{Deserialize, Serialize};

use super::divergence;
use super::prefetch::for_each_batch;
use crate::checkpoints::fingerprint::Fingerprint;
use crate::checkpoints::{file, refusal};
use crate::{Batches, Checkpoints, Epoch, History, Metrics, Trainer};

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
    /// The step that was to be [profiled](Fit::profiling) is done. `Stepped` follows.
    Profiled(&'a Profile),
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
    profiled: Option<u64>,
    observer: Box<Observer<'a>>,
}

impl<'a> Fit<'a> {
    /// Trains on `data` until so many epochs are done, counting those of earlier calls and runs.
    pub fn new(data: &'a dyn Batches, epochs: u64) -> Fit<'a> {
        let observer = Box::new(|_: Event, _: &History| Ok(()));
        Fit { data, epochs, validation: None, checkpoints: None, profiled: None, observer }
    }

    /// Evaluates the model on other data after each epoch.
    #[must_use]
    pub fn validating(self, data: &'a dyn Batches) -> Fit<'a> {
        Fit { validation: Some(data), ..self }
    }

    /// Starts from the latest of these checkpoints, if there is one, and adds to them.
    ///
    /// Of several workers only worker 0 takes them, and the others must reach the folder by its path.
    #[must_use]
    pub fn saving(self, checkpoints: &'a Checkpoints) -> Fit<'a> {
        Fit { checkpoints: Some(checkpoints), ..self }
    }

    /// Measures the kernels and the exchanges of the run's step with this number, from 1.
    #[must_use]
    pub fn profiling(self, step: u64) -> Fit<'a> {
        Fit { profiled: Some(step), ..self }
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
    ///
    /// Each of several workers calls this with all the data. They first compare their settings.
    pub fn fit(&mut self, mut fit: Fit) -> Result<()> {
        let is_alone = self.worker.workers() == 1;
        if !is_alone {
            self.worker.agree(self.shared_settings(&fit))?;
        }
        fit.checkpoints = fit.checkpoints.filter(|_| self.worker.is_leader());
        let saving = fit.checkpoints.map(CheckpointLocation::of).transpose()?;
        let saving = self.worker.all_gather(&saving)?.swap_remove(0);
        let latest = saving.as_ref().and_then(|saving| saving.latest.as_ref());
        if let Some(recipe) = latest.and_then(|it| file::adapt(it.as_ref(), self.step.recipe())) {
            self.follow(&recipe)?;
        }
        let fingerprint = match fit.checkpoints {
            None if is_alone => Fingerprint::default(),
            _ => Fingerprint::new(self.step(), fit.data, &self.worker)?,
        };
        self.worker.agree(fingerprint.settings())?;

        let mut training =
            TrainingLoop { trainer: self, fit, fingerprint, saving, is_unsaved: false };
        training.resume()?;
        training.run()
    }

    /// The settings that all workers must share, besides those in the fingerprint. A resumed run
    /// may change them.
    fn shared_settings(&self, fit: &Fit) -> Vec<(String, String)> {
        let recipe = self.step.recipe();
        let tables = self.step.tables();
        let validation = fit.validation.map(|data| {
            Vec::from_iter(data.fingerprint().iter().map(|(name, value)| format!("{name} {value}")))
        });
        let settings = [
            ("epochs", fit.epochs.to_string()),
            ("validation", validation.map_or("none".into(), |parts| format!("{parts:?}"))),
            ("steps so far", self.history.steps().to_string()),
            ("sharded tables", format!("{:?}", Vec::from_iter(tables.iter().map(|it| &it.name)))),
            ("size of buckets", recipe.bucket_bytes.to_string()),
            ("dense updating", recipe.optimiser.dense.to_string()),
            ("recomputation", recipe.recompute.to_string()),
            ("backend", format!("{:?}", self.options.backend)),
            ("disabled passes", format!("{:?}", self.options.disabled_passes)),
            ("use of TF32", self.options.tf32.to_string()),
        ];
        settings.map(|(name, value)| (name.to_owned(), value)).into()
    }
}

/// What worker 0 tells the others of its checkpoints.
#[derive(Serialize, Deserialize)]
struct CheckpointLocation {
    folder: OsString,
    interval: Option<NonZeroU64>,
    latest: Option<OsString>,
}

impl CheckpointLocation {
    fn of(checkpoints: &Checkpoints) -> Result<CheckpointLocation> {
        let folder = checkpoints.folder().into();
        let latest = checkpoints.latest()?.map(Into::into);
        Ok(CheckpointLocation { folder, interval: checkpoints.interval(), latest })
    }
}

/// One call of [`Trainer::fit`].
struct TrainingLoop<'t, 'f> {
    trainer: &'t mut Trainer,
    fit: Fit<'f>,
    fingerprint: Fingerprint,
    saving: Option<CheckpointLocation>,
    /// Whether the run has moved on since it was last saved.
    is_unsaved: bool,
}

impl TrainingLoop<'_, '_> {
    fn resume(&mut self) -> Result<()> {
        let Some(path) = self.saving.as_mut().and_then(|saving| saving.latest.take()) else {
            return self.trainer.check_unspoiled();
        };
        let path = Path::new(&path);
        let (run, states) = file::read(path)?;
        let fingerprint = run.fingerprint.clone();
        let restored = self.fingerprint.check(&fingerprint).and_then(|()| {
            let begun = run.history.epochs().len() as u64 + u64::from(run.history.batches() > 0);
            if begun > self.fit.epochs {
                let last = self.fit.epochs;
                let problem = format!("is of epoch {begun}, but the run is to end with {last}");
                return Err(refusal(problem));
            }
            self.trainer.restore(path, run, states)
        });
        restored.map_err(|error| error.in_file(path))?;
        self.report(Event::Resumed(path))?;
        for [setting, from, to] in self.fingerprint.adjustments(&fingerprint) {
            (self.fit.observer)(Event::Adjusted { setting, from, to }, &self.trainer.history)?;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        // A run that has reached its end needs no room.
        let has_steps = (self.trainer.history.epochs().len() as u64) < self.fit.epochs;
        if let Some(CheckpointLocation { folder, .. }) = self.saving.as_ref().filter(|_| has_steps)
        {
            self.trainer.rehearse_saving(folder.as_ref())?;
        }
        if let Some(data) = self.fit.validation {
            // Unusable validation data shows now, and not after an epoch.
            self.validate(&|epoch| data.epoch(epoch, 0).next())?;
        }
        for epoch in self.trainer.history.epochs().len() as u64..self.fit.epochs {
            self.train(epoch)?;
            let metrics = self.fit.validation.map(|data| self.validate(data)).transpose()?;
            let results = self.trainer.history.record_epoch(metrics);
            self.is_unsaved = true;
            if self.saving.as_ref().is_some_and(|saving| saving.interval.is_none()) {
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
        let worker = self.trainer.worker.clone();
        let interval = self.saving.as_ref().and_then(|saving| saving.interval);
        let position = (epoch, self.trainer.history.batches());
        for_each_batch(self.fit.data, position, &worker, model.inputs(), |feed| {
            let is_profiled = self.fit.profiled == Some(self.trainer.history.steps() + 1);
            let profile = self.trainer.take_step(&feed, is_profiled).map_err(|error| {
                let batch = self.trainer.history.batches() + 1;
                error.during(format_args!("batch {batch} of epoch {}", epoch + 1))
            })?;
            profile.iter().try_for_each(|profile| self.report(Event::Profiled(profile)))?;
            self.is_unsaved = true;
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
        if let Some(CheckpointLocation { folder, .. }) =
            self.saving.as_ref().filter(|_| self.is_unsaved)
        {
            self.trainer.save(folder.as_ref(), self.fit.checkpoints, &self.fingerprint)?;
            self.is_unsaved = false;
        }
        Ok(())
    }

    fn report(&mut self, event: Event) -> Result<()> {
        (self.fit.observer)(event, &self.trainer.history)
    }
}
