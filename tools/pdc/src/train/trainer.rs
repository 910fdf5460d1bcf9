//! A compiled step, with the states that it has reached.

use std::collections::HashMap;
use std::fmt;

use pdc_ir::{DType, Program, Scalar, State, Tensor, bf16, f16};
use pdc_runtime::{Element, Model, Outputs, Session, TensorView};
use pdc_train::Step;

use super::history::Mean;
use super::prefetch::{Feed, for_each_batch};
use super::{Batches, History, Metrics};
use crate::tensors::safetensors::Entry;
use crate::tensors::{self, Named};
use crate::{Error, ErrorKind, Options, Result, Source};

/// Trains a model: it compiles a [`Step`], and [runs it](Self::fit) on batch after batch.
pub struct Trainer {
    step: Step,
    options: Options,
    pub(super) model: Model,
    session: Session,
    /// The step's evaluation, once it has been needed.
    evaluation: Option<Model>,
    pub(super) history: History,
    /// Whether a step has failed, and may have left the states in any condition.
    is_spoiled: bool,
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
        let model = configure(compile(step.program().clone(), options)?);
        Ok(Trainer {
            step,
            options: options.clone(),
            session: model.session(),
            model,
            evaluation: None,
            history: History::default(),
            is_spoiled: false,
        })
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
    /// keeps them.
    pub fn trained(&self) -> Result<Program> {
        self.check_states()?;
        let state = |name: &str| self.state(name);
        Ok(match self.step.recipe().optimiser.average {
            Some(_) => self.step.averaged_inference(state),
            None => self.step.inference(state),
        }?)
    }

    /// How the [trained](Self::trained) model does on epoch 0 of `data`.
    pub fn evaluate(&mut self, data: &dyn Batches) -> Result<Metrics> {
        self.check_unspoiled()?;
        let model = self.evaluation()?;
        let averages = self.averages()?;
        let mut weights = Vec::new();
        for name in self.step.weights() {
            let average = averages.get(name.as_str()).map(|average| Ok(average.view()));
            weights.push((name.as_str(), average.unwrap_or_else(|| self.session.state(name))?));
        }

        let mut session = model.session();
        let (mut loss, mut accuracy) = (Mean::default(), None::<Mean>);
        for_each_batch(data, (0, 0), self.model.inputs(), |feed| {
            let outputs = session.run(feed.views().chain(weights.iter().copied()))?;
            loss.add(scalar(&outputs, Step::LOSS)?, feed.examples as u64);
            if let Ok(share) = scalar(&outputs, Step::ACCURACY) {
                accuracy.get_or_insert_default().add(share, feed.examples as u64);
            }
            Ok(())
        })?;
        if loss.weight == 0 {
            return Err(Error::new(ErrorKind::Data, "there are no batches to evaluate"));
        }
        Ok(Metrics { loss: loss.value, accuracy: accuracy.map(|mean| mean.value) })
    }

    fn evaluation(&mut self) -> Result<Model> {
        if let Some(model) = &self.evaluation {
            return Ok(model.clone());
        }
        let model = compile(self.step.evaluation()?, &self.options)?;
        let model =
            model.with_threads(self.model.threads()).with_memory_limit(self.model.memory_limit());
        Ok(self.evaluation.insert(model).clone())
    }

    /// Empty with no averaging.
    fn averages(&self) -> Result<HashMap<&str, pdc_runtime::Tensor>> {
        if self.step.recipe().optimiser.average.is_none() {
            return Ok(HashMap::new());
        }
        let averages = self.step.averages(|name| self.state(name))?.into_iter();
        averages.map(|(name, average)| Ok((name, tensors::to_runtime(&average)?))).collect()
    }

    fn state(&self, name: &str) -> Option<Tensor> {
        let view = self.session.state(name).ok()?;
        Tensor::from_bytes(view.dtype(), view.shape(), view.as_bytes().to_vec()).ok()
    }

    pub(super) fn take_step(&mut self, feed: &Feed) -> Result<()> {
        self.is_spoiled = true;
        let loss = scalar(&self.session.run(feed.views())?, Step::LOSS)?;
        if !loss.is_finite() {
            return Err(divergence(format_args!("the loss is {loss}")));
        }
        self.is_spoiled = false;
        self.history.record_step(loss, feed.examples);
        Ok(())
    }

    pub(super) fn check_unspoiled(&self) -> Result<()> {
        if self.is_spoiled {
            let cause = "a step has failed, and its states are lost: resume from a checkpoint";
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        Ok(())
    }

    /// A finite loss proves nothing of the update that followed it, so this reads every state.
    pub(super) fn check_states(&self) -> Result<()> {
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

    /// Every state, in place, if all are fit to be saved.
    pub(super) fn sound_states(&self) -> Result<Vec<Entry<'_>>> {
        self.check_states()?;
        let mut entries = Vec::new();
        for State { name, .. } in self.step.program().states() {
            let view = self.session.state(name)?;
            let (dtype, shape, bytes) = (view.dtype(), view.shape(), view.as_bytes());
            entries.push(Entry { name, dtype, shape, bytes });
        }
        Ok(entries)
    }

    pub(super) fn restore(&mut self, states: Named, history: History) -> Result<()> {
        let mut states: HashMap<_, _> = states.into_iter().collect();
        self.is_spoiled = true;
        for State { name, .. } in self.step.program().states() {
            let lacks = || super::checkpoint::refusal(format_args!("lacks the state {name:?}"));
            let value = tensors::to_runtime(&states.remove(name).ok_or_else(lacks)?)?;
            self.session.set_state(name, value.view())?;
        }
        (self.history, self.is_spoiled) = (history, false);
        Ok(())
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer").field("steps", &self.history.steps()).finish_non_exhaustive()
    }
}

fn compile(program: Program, options: &Options) -> Result<Model> {
    Source::new(program, options)?.compile()?.model()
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

pub(super) fn divergence(symptom: impl fmt::Display) -> Error {
    let advice = "lower the learning rate, clip the gradients, or look for NaN in the data";
    Error::new(ErrorKind::Data, format_args!("{symptom}: {advice}"))
}
