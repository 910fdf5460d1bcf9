//! What each worker of `pdc train` does. Only worker 0 prints and writes.

use std::path::Path;

use pdc_driver::{Error, Options, Result, Source};
use pdc_ir::{Program, text};
use pdc_train::{Batches, Checkpoints, Dataset, Fit, Step, Trainer, Worker};

use super::data::{self, Needs};
use super::progress::{self, Progress};
use super::timeline::Timeline;
use super::{Arguments, has_extension};
use crate::console;

/// All that the workers of one process share.
pub struct Job {
    pub arguments: Arguments,
    pub options: Options,
    step: Step,
    data: Dataset,
    validation: Option<Dataset>,
    /// Only the process of worker 0 has them.
    checkpoints: Option<Checkpoints>,
}

/// What worker 0 is left with once it needs the others no more.
pub struct Trained {
    model: Program,
    /// How writing the curve and the trace went, which must not keep the model from being written.
    reports: Result<()>,
}

impl Job {
    /// Reads the model and the data, and builds the step.
    pub fn new(arguments: Arguments, workers: usize, has_leader: bool) -> Result<Job> {
        let Arguments { model: path, objective, optimising, seed, .. } = &arguments;
        if has_leader {
            arguments.check_destinations()?;
        } else {
            // The other workers write shards.
            #[cfg(unix)]
            crate::interrupts::watch()?;
        }
        let mut options = arguments.compiling.options()?;
        let source = if arguments.distributing.shards() {
            // SAFETY: `--shard` is the user's promise that the model's files do not change.
            unsafe { Source::load_mapped(path, &options) }?
        } else {
            Source::load(path, &options)?
        };
        // The importer has pinned the dims.
        options.dims.clear();
        let model = source.program();
        let in_model = |error| Error::from(error).in_file(path);

        // A schedule may span the run, whose length shows only once the data has been read.
        let mut recipe =
            objective.recipe(optimising.optimiser(1, 1)?, *seed)?.with_workers(workers);
        arguments.distributing.apply_to(&mut recipe);
        let labels = recipe.label_inputs(model).map_err(in_model)?;
        let needs = Needs { model, recipe: &recipe, labels, batch: arguments.batch.get() };
        let mut notes = Vec::new();
        let data = needs.dataset("--data", &arguments.data, &mut notes)?;
        let data = if arguments.no_shuffle { data } else { data.shuffled(*seed) };
        let validation = Some(&arguments.validation).filter(|sources| !sources.is_empty());
        let validation = validation.map(|it| needs.dataset("--validation", it, &mut notes));
        let validation = validation.transpose()?;
        recipe.optimiser = optimising.optimiser(arguments.epochs, batches(&data))?;
        if arguments.batch.get() < workers {
            let batch = arguments.batch;
            notes.push(format!("a batch of {batch} leaves some of the {workers} workers idle"));
        }

        if let Some(folder) =
            arguments.saving.checkpoints.as_ref().filter(|_| arguments.saving.resume)
        {
            recipe = Checkpoints::adapt(folder, recipe);
        }
        let step = Step::new(&model.clone().into(), &recipe).map_err(in_model)?;
        let mut checkpoints = None;
        if has_leader {
            notes.iter().for_each(|note| console::remark("note", note));
            data::note_rounding(&data, step.program());
            checkpoints = arguments.saving.open()?;
            crate::destinations::check_room(&arguments.output, model)?;
            progress::list_parameters(&step)?;
            if let Some(path) = &arguments.save_step {
                save(step.program().clone(), path, &options)?;
            }
        }
        Ok(Job { arguments, options, step, data, validation, checkpoints })
    }

    /// Trains as one worker, with so many `threads` unless a flag says otherwise.
    pub fn work(&self, worker: Worker, threads: Option<usize>) -> Result<Option<Trained>> {
        let Arguments { model: path, resources, epochs, .. } = &self.arguments;
        let is_leader = worker.is_leader();
        let trainer = Trainer::for_worker(worker, self.step.clone(), &self.options, |model| {
            resources.configure(threads.into_iter().fold(model, |model, it| model.with_threads(it)))
        });
        let mut trainer = trainer.map_err(|error| error.in_file(path))?;
        let mut fit = Fit::new(&self.data, *epochs);
        if let Some(validation) = &self.validation {
            fit = fit.validating(validation);
        }
        if !is_leader {
            return trainer.fit(fit).and_then(|()| trainer.gather()).map(|_| None);
        }

        let mut timeline = Timeline::default();
        let model = self.lead(&mut trainer, fit, &mut timeline).and_then(|()| trainer.gather());
        // The curve of a run that failed shows how.
        let reports = self.report(&trainer, &timeline);
        Ok(model?.map(|model| Trained { model, reports }))
    }

    fn lead<'a>(
        &'a self,
        trainer: &mut Trainer,
        mut fit: Fit<'a>,
        timeline: &'a mut Timeline,
    ) -> Result<()> {
        let epochs = self.arguments.epochs;
        let batches = batches(&self.data);
        if self.arguments.trace.is_some() {
            fit = fit.profiling(epochs.saturating_mul(batches));
        }
        let progress = Progress::new(epochs, batches);
        let fit = fit.observing(move |event, history| {
            timeline.record(event, history);
            progress.show(event, history)
        });
        let Some(checkpoints) = &self.checkpoints else { return trainer.fit(fit) };
        trainer.fit(fit.saving(checkpoints)).inspect_err(|_| {
            if let Ok(Some(path)) = checkpoints.latest()
                && trainer.history().steps() > 0
            {
                console::remark("note", format_args!("the last checkpoint is {}", path.display()));
            }
        })
    }

    fn report(&self, trainer: &Trainer, timeline: &Timeline) -> Result<()> {
        let Arguments { model, curve, trace, .. } = &self.arguments;
        if let Some(path) = curve.as_ref().filter(|_| trainer.history().steps() > 0) {
            let title = model.file_name().unwrap_or_default().to_string_lossy();
            trainer.history().save_curve(path, &title)?;
        }
        trace.iter().try_for_each(|path| timeline.save(path))
    }

    /// Writes the model, if this process has it.
    pub fn finish(&self, trained: Option<Trained>) -> Result<()> {
        let Some(Trained { model, reports }) = trained else { return Ok(()) };
        save(model, &self.arguments.output, &self.options).and(reports)
    }
}

fn batches(data: &Dataset) -> u64 {
    data.per_epoch().expect("a dataset knows its length")
}

fn save(program: Program, path: &Path, options: &Options) -> Result<()> {
    if has_extension(path, "pdir") {
        return Ok(text::save(&program, path)?);
    }
    Source::new(program, options)?.compile()?.save(path)
}
