//! A whole run, from files of examples to the file of a trained model, as `pdc train` does it.
//!
//! Each process makes one [`Job`], which its workers share. The process of worker 0 calls
//! [`Job::lead`]. Every worker then calls [`Job::work`], and [`Job::finish`] writes the model.

mod data;
mod launcher;
mod replicas;
mod settings;
mod timeline;

use std::path::Path;

pub use launcher::{is_one_of_many, launched_processes};
use pdc_driver::{Backend, Error, Result, Source};
use pdc_ir::{Program, text};
use pdc_runtime::Model;
pub use replicas::{blame, replicate};
pub use settings::{CheckpointSettings, DataFile, Reporter, Settings};

use crate::{Batches, Checkpoints, Dataset, Fit, Recipe, Step, Trainer, Worker};
use data::Requirements;
use timeline::Timeline;

/// A step with its data. Only worker 0 reports, and writes anything but shards of checkpoints.
#[derive(Debug)]
pub struct Job {
    settings: Settings,
    step: Step,
    data: Dataset,
    validation: Option<Dataset>,
    /// Remarks on the data, which wait for [`lead`](Self::lead).
    notes: Vec<String>,
    /// Only the process of worker 0 has them.
    checkpoints: Option<Checkpoints>,
}

/// The result of worker 0, which needs no other worker to write it.
#[derive(Debug)]
pub struct Trained {
    model: Program,
    /// How writing the curve and the trace went, which must not keep the model from being written.
    reports: Result<()>,
}

impl Job {
    /// Reads the data, and builds the step.
    ///
    /// A schedule may span the run, whose length shows only once the data has been read. So
    /// `recipe_for` gives the recipe for a number of epochs, and of batches in each.
    pub fn new(
        mut settings: Settings,
        model: &Program,
        recipe_for: impl Fn(u64, u64) -> Result<Recipe>,
    ) -> Result<Job> {
        // The importer has pinned the dims.
        settings.options.dims.clear();
        let in_model = |error| Error::from(error).in_file(&settings.model);

        // The labels, the seed and the workers do not depend on the length of the run.
        let provisional = recipe_for(1, 1)?;
        let labels = provisional.label_inputs(model).map_err(in_model)?;
        let batch = settings.batch.get();
        let workers = provisional.workers;
        let requirements = Requirements { model, labels, batch, workers };
        let mut notes = Vec::new();
        let mut data = requirements.dataset("--data", &settings.data, &mut notes)?;
        if settings.shuffle {
            data = data.shuffled(provisional.seed);
        }
        let mut validation = None;
        if !settings.validation.is_empty() {
            validation =
                Some(requirements.dataset("--validation", &settings.validation, &mut notes)?);
        }
        if batch < workers {
            notes.push(format!("a batch of {batch} leaves some of the {workers} workers idle"));
        }

        let mut recipe = recipe_for(settings.epochs, batches(&data))?;
        if let Some(checkpoints) = settings.checkpoints.as_ref().filter(|it| it.resume) {
            recipe = Checkpoints::adapt(&checkpoints.folder, recipe);
        }
        let step = Step::new(&model.clone().into(), &recipe).map_err(in_model)?;
        Ok(Job { settings, step, data, validation, notes, checkpoints: None })
    }

    /// The step that it runs.
    pub fn step(&self) -> &Step {
        &self.step
    }

    /// Whether each worker needs a GPU.
    pub fn is_for_gpus(&self) -> bool {
        self.settings.options.backend == Backend::Cuda
    }

    /// Makes this process that of worker 0. It remarks on the data, and takes the checkpoints' folder.
    pub fn lead(&mut self, reporter: &impl Reporter) -> Result<()> {
        self.notes.iter().for_each(|note| reporter.note(note));
        for (input, dtype) in data::rounded_inputs(&self.data, self.step.program()) {
            reporter.note_rounding(input, dtype);
        }
        let settings = self.settings.checkpoints.as_ref();
        self.checkpoints = settings.map(|it| open_checkpoints(it, reporter)).transpose()?;
        Ok(())
    }

    /// Writes the untrained step: as text if the name ends in `.pdir`, or else compiled.
    pub fn save_step(&self, path: &Path) -> Result<()> {
        self.save(self.step.program().clone(), path)
    }

    /// Trains as one worker, and gives worker 0 the result. `configure` sets the threads and the
    /// memory limit.
    pub fn work(
        &self,
        worker: Worker,
        configure: impl FnOnce(Model) -> Model,
        reporter: &impl Reporter,
    ) -> Result<Option<Trained>> {
        let Settings { model: path, options, epochs, .. } = &self.settings;
        let is_leader = worker.is_leader();
        let trainer = Trainer::for_worker(worker, self.step.clone(), options, configure);
        let mut trainer = trainer.map_err(|error| error.in_file(path))?;
        let mut fit = Fit::new(&self.data, *epochs);
        if let Some(validation) = &self.validation {
            fit = fit.validating(validation);
        }
        if !is_leader {
            return trainer.fit(fit).and_then(|()| trainer.gather()).map(|_| None);
        }

        let mut timeline = Timeline::default();
        let fitted = self.fit_as_leader(&mut trainer, fit, &mut timeline, reporter);
        let model = fitted.and_then(|()| trainer.gather());
        // They are written after a failure too, since the curve shows what led to it.
        let reports = self.write_reports(&trainer, &timeline);
        Ok(model?.map(|model| Trained { model, reports }))
    }

    /// Writes the model, if this process has it.
    pub fn finish(&self, trained: Option<Trained>) -> Result<()> {
        let Some(Trained { model, reports }) = trained else { return Ok(()) };
        self.save(model, &self.settings.output).and(reports)
    }

    fn fit_as_leader<'a>(
        &'a self,
        trainer: &mut Trainer,
        mut fit: Fit<'a>,
        timeline: &'a mut Timeline,
        reporter: &'a impl Reporter,
    ) -> Result<()> {
        let epochs = self.settings.epochs;
        let batches = batches(&self.data);
        if self.settings.trace.is_some() {
            fit = fit.profiling(epochs.saturating_mul(batches));
        }
        let mut observer = reporter.observer(epochs, batches);
        let fit = fit.observing(move |event, history| {
            timeline.record(event, history);
            observer(event, history)
        });
        let Some(checkpoints) = &self.checkpoints else { return trainer.fit(fit) };
        trainer.fit(fit.saving(checkpoints)).inspect_err(|_| {
            if let Ok(Some(path)) = checkpoints.latest()
                && trainer.history().steps() > 0
            {
                reporter.note(&format!("the last checkpoint is {}", path.display()));
            }
        })
    }

    fn write_reports(&self, trainer: &Trainer, timeline: &Timeline) -> Result<()> {
        let Settings { model, curve, trace, .. } = &self.settings;
        if let Some(path) = curve.as_ref().filter(|_| trainer.history().steps() > 0) {
            let title = model.file_name().unwrap_or_default().to_string_lossy();
            trainer.history().save_curve(path, &title)?;
        }
        trace.iter().try_for_each(|path| timeline.save(path))
    }

    fn save(&self, program: Program, path: &Path) -> Result<()> {
        if pdc_files::has_extension(path, "pdir") {
            return Ok(text::save(&program, path)?);
        }
        Source::new(program, &self.settings.options)?.compile()?.save(path)
    }
}

fn batches(data: &Dataset) -> u64 {
    data.per_epoch().expect("a dataset knows its length")
}

fn open_checkpoints(
    settings: &CheckpointSettings,
    reporter: &impl Reporter,
) -> Result<Checkpoints> {
    let CheckpointSettings { folder, every, keep, resume } = settings;
    let open = if *resume { Checkpoints::resume } else { Checkpoints::create };
    let mut checkpoints = open(folder)?.keep(*keep);
    if let Some(steps) = *every {
        checkpoints = checkpoints.every(steps);
    }
    if *resume && checkpoints.latest()?.is_none() {
        let folder = folder.display();
        reporter.note(&format!("{folder} has no checkpoint: starting from the beginning"));
    }
    Ok(checkpoints)
}
