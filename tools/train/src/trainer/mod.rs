//! A compiled step, with the states that it has reached.

mod fit;
mod prefetch;
mod saving;
mod tables;
mod trials;

use std::collections::HashMap;
use std::fmt;

use pdc_ir::{DType, Program, Scalar, State, Tensor, bf16, f16};
use pdc_runtime::cuda::Gpu;
use pdc_runtime::{Element, Model, Outputs, Profile, Session, TensorView};

use crate::step::Form;
use crate::{Batches, History, Metrics, Recipe, Rules, Step, Worker};
pub use fit::{Event, Fit};
use pdc_driver::{Error, ErrorKind, Options, Result, Source, tensors};
use prefetch::{Feed, for_each_batch};
use trials::{Trials, guarded};

/// Trains a model: it compiles a [`Step`], and [runs it](Self::fit) on batch after batch.
pub struct Trainer {
    step: Step,
    options: Options,
    worker: Worker,
    model: Model,
    session: Session,
    trials: Option<Trials>,
    /// The names of the label and its offsets.
    labels: Vec<String>,
    /// The step's evaluation, once it has been needed.
    evaluation: Option<Evaluation>,
    history: History,
    /// Whether a step has failed, and may have left the states in any condition.
    is_spoiled: bool,
}

/// A compiled [`Step::evaluation`].
struct Evaluation {
    model: Model,
    trials: Option<Trials>,
}

impl Trainer {
    /// Compiles a step. Pin dims in the model that it is built from, and not in `options`.
    pub fn new(step: Step, options: &Options) -> Result<Trainer> {
        Trainer::configured(step, options, |model| model)
    }

    /// Like [`new`](Self::new), with a function that sets the threads and the memory limit.
    pub fn configured(
        step: Step,
        options: &Options,
        configure: impl FnOnce(Model) -> Model,
    ) -> Result<Trainer> {
        Trainer::for_worker(Worker::alone(), step, options, configure)
    }

    /// Like [`configured`](Self::configured), for one of the step's [workers](crate::Recipe::workers).
    /// All of them must then make the same calls, in the same order.
    pub fn for_worker(
        worker: Worker,
        step: Step,
        options: &Options,
        configure: impl FnOnce(Model) -> Model,
    ) -> Result<Trainer> {
        let needed = step.recipe().workers;
        let found = worker.workers();
        if needed != found {
            let cause = format!("the step's recipe is for {needed} workers, but there are {found}");
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        let model = configure(compile(step.program().clone(), options, &worker)?);
        let mut trainer = Trainer {
            labels: step.recipe().label_inputs(step.untrained())?,
            trials: Trials::new(&step, Form::Training, model.threads())?,
            step,
            options: options.clone(),
            session: session(&model, &worker),
            worker,
            model,
            evaluation: None,
            history: History::default(),
            is_spoiled: false,
        };
        trainer.rehearse_gathering()?;
        trainer.load_tables()?;
        Ok(trainer)
    }

    /// Starts afresh with a step for another recipe, unless it is the same.
    fn follow(&mut self, recipe: &Recipe) -> Result<()> {
        if recipe != self.step.recipe() {
            let step = Step::new(self.step.model(), recipe)?;
            let configure = |model| self.configured_alike(model);
            *self = Trainer::for_worker(self.worker.clone(), step, &self.options, configure)?;
        }
        Ok(())
    }

    fn configured_alike(&self, model: Model) -> Model {
        model.with_threads(self.model.threads()).with_memory_limit(self.model.memory_limit())
    }

    /// The step that it runs.
    pub fn step(&self) -> &Step {
        &self.step
    }

    /// How far it has come.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The model with its own signature and the weights reached, or their averages if the optimiser
    /// keeps them. If it has sharded tables, [`gather`](Self::gather) it instead.
    pub fn trained(&self) -> Result<Program> {
        if let Some(table) = self.step.tables().first() {
            let cause = format!("{:?} is divided between the workers: gather it", table.name);
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        self.check_states()?;
        let averages = self.averages()?;
        Ok(self.step.inference(|name| averages.get(name).cloned().or_else(|| self.state(name)))?)
    }

    /// How the [trained](Self::trained) model does on epoch 0 of `data`. Every label counts alike.
    pub fn evaluate(&mut self, data: &dyn Batches) -> Result<Metrics> {
        self.check_unspoiled()?;
        let mut evaluation =
            self.evaluation.take().map_or_else(|| self.compile_evaluation(), Ok)?;
        let metrics = self.measure(&mut evaluation, data);
        self.evaluation = Some(evaluation);
        metrics
    }

    fn measure(&self, evaluation: &mut Evaluation, data: &dyn Batches) -> Result<Metrics> {
        let Evaluation { model, trials } = evaluation;
        let averages = self.averages()?.into_iter();
        let averages = averages.map(|(name, average)| Ok((name, tensors::to_runtime(&average)?)));
        let averages: HashMap<_, _> = averages.collect::<Result<_>>()?;
        let mut weights = Vec::new();
        for name in self.step.weights() {
            let average = averages.get(name.as_str()).map(|average| Ok(average.view()));
            weights.push((name.as_str(), average.unwrap_or_else(|| self.session.state(name))?));
        }

        let mut session = session(model, &self.worker);
        // Each worker counts a batch's means once for each term that it has of them.
        let mut terms = 0.0_f64;
        let mut loss = None::<f64>;
        let mut accuracy = None::<f64>;
        for_each_batch(data, (0, 0), &self.worker, model.inputs(), |feed| {
            let run = || Ok(session.run(feed.views().chain(weights.iter().copied()))?);
            let outputs = guarded(trials.as_mut(), &feed, &self.worker, run)?;
            let own = feed.terms(self.step.recipe().loss, &self.labels) as f64;
            terms += own;
            *loss.get_or_insert(0.0) += own * scalar(&outputs, Step::LOSS)?;
            if let Ok(share) = scalar(&outputs, Step::ACCURACY) {
                *accuracy.get_or_insert(0.0) += own * share;
            }
            Ok(())
        })?;
        let Some(loss) = loss else {
            return Err(Error::new(ErrorKind::Data, "there are no batches to evaluate"));
        };
        let terms = self.worker.all_reduce(terms)?.max(1.0);
        let mean = |own: f64| self.worker.all_reduce(own).map(|sum| sum / terms);
        Ok(Metrics { loss: mean(loss)?, accuracy: accuracy.map(mean).transpose()? })
    }

    fn compile_evaluation(&self) -> Result<Evaluation> {
        let model = compile(self.step.evaluation()?, &self.options, &self.worker)?;
        let trials = Trials::new(&self.step, Form::Inference, self.model.threads())?;
        Ok(Evaluation { model: self.configured_alike(model), trials })
    }

    /// Empty with no averaging.
    fn averages(&self) -> Result<HashMap<&str, Tensor>> {
        if self.step.recipe().optimiser.average.is_none() {
            return Ok(HashMap::new());
        }
        Ok(self.step.averages(|name| self.state(name))?)
    }

    fn state(&self, name: &str) -> Option<Tensor> {
        let view = self.session.state(name).ok()?;
        Tensor::from_bytes(view.dtype(), view.shape(), view.as_bytes().to_vec()).ok()
    }

    fn take_step(&mut self, feed: &Feed, is_profiled: bool) -> Result<Option<Profile>> {
        self.is_spoiled = true;
        let read = |outputs: &Outputs| (scalar(outputs, Step::LOSS), scalar(outputs, Step::TERMS));
        let mut profile = None;
        let run = || {
            let (loss, all_terms) = match is_profiled {
                true => read(&profile.insert(self.session.profile(feed.views())?).outputs),
                false => read(&self.session.run(feed.views())?),
            };
            let loss = loss?;
            if !loss.is_finite() {
                return Err(divergence(format_args!("the loss is {loss}")));
            }
            Ok((loss, all_terms))
        };
        let (loss, all_terms) = guarded(self.trials.as_mut(), feed, &self.worker, run)?;
        self.is_spoiled = false;
        let recipe = self.step.recipe();
        let weight = match recipe.workers {
            _ if recipe.rules == Rules::V1 => feed.examples,
            1 => feed.terms(recipe.loss, &self.labels),
            _ => all_terms? as usize,
        };
        self.history.record_step(loss, weight);
        Ok(profile)
    }

    fn check_unspoiled(&self) -> Result<()> {
        if self.is_spoiled {
            let cause = "a step has failed, and its states are lost: resume from a checkpoint";
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        Ok(())
    }

    /// A finite loss proves nothing of the update that followed it, so this reads every state.
    fn check_states(&self) -> Result<()> {
        self.check_unspoiled()?;
        for State { name, initial, .. } in self.step.program().states() {
            let now = self.session.state(name)?;
            let has_diverged = match now.dtype() {
                DType::F16 => has_diverged(now, initial, f16::is_finite),
                DType::BF16 => has_diverged(now, initial, bf16::is_finite),
                DType::F32 => has_diverged(now, initial, f32::is_finite),
                DType::F64 => has_diverged(now, initial, f64::is_finite),
                _ => Ok(false),
            };
            if has_diverged? {
                let steps = self.history.steps();
                return Err(divergence(format_args!("{name:?} is not finite after step {steps}")));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer").field("steps", &self.history.steps()).finish_non_exhaustive()
    }
}

fn compile(program: Program, options: &Options, worker: &Worker) -> Result<Model> {
    let model = Source::new(program, options)?.compile()?.model()?;
    match worker.gpu {
        Some(index) => Ok(model.on_gpu(&Gpu::open(index)?)?),
        None => Ok(model),
    }
}

fn session(model: &Model, worker: &Worker) -> Session {
    let mut session = model.session();
    session.set_communicator(worker.communicator.clone());
    session
}

fn scalar(outputs: &Outputs, name: &str) -> Result<f64> {
    Ok(tensors::from_runtime(outputs.tensor(name)?)?.get(0).to_f64())
}

/// An infinity that the model came with, as in an attention mask, does not count.
fn has_diverged<T: Element + Into<f64>>(
    now: TensorView,
    initial: &Tensor,
    is_finite: impl Fn(T) -> bool,
) -> Result<bool> {
    let mut elements = now.as_slice::<T>()?.iter().enumerate();
    Ok(elements.any(|(at, &it)| !is_finite(it) && initial.get(at) != Scalar::Float(it.into())))
}

fn divergence(symptom: impl fmt::Display) -> Error {
    let advice = "lower the learning rate, clip the gradients, or look for NaN in the data";
    Error::new(ErrorKind::Data, format_args!("{symptom}: {advice}"))
}
