//! One program that holds a forward pass, its backward pass and the update.

mod objective;
mod recipe;
mod splice;
pub(crate) mod weights;

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, DType, Graph, Origin, Program, Result, Scalar, Tensor, Type, Value};
use pdc_passes::autodiff::{self, Gradient};

use crate::loss::working_type;
use crate::optimiser::setting::refusal;
use crate::optimiser::{Trained, Update, averaged};
use objective::Objective;
pub use recipe::Recipe;
use splice::Replacements;

/// A model whose weights are constants that bear an initializer's name, or the defaults of inputs.
///
/// It comes [from](From) an imported program, or from [`Model::build`].
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) training: Program,
    pub(crate) inference: Program,
}

impl Model {
    /// The model as it infers, with its first weights.
    pub fn program(&self) -> &Program {
        &self.inference
    }
}

/// An imported model trains as it infers: its batch norms keep the statistics that they came with.
impl From<Program> for Model {
    fn from(program: Program) -> Model {
        Model { training: program.clone(), inference: program }
    }
}

/// A weight that a step trains.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name, which is also that of its state.
    pub name: String,
    /// The type of its state. A 16-bit float trains as `f32`.
    pub ty: Type,
    /// Whether a step updates only the rows that it looks up.
    pub is_lazy: bool,
}

/// One step of training, as a program like any other.
///
/// Its inputs are the model's and the label. Its outputs are the scalars [`LOSS`](Self::LOSS) and,
/// if the loss classifies, [`ACCURACY`](Self::ACCURACY), both as they were before the update. Its
/// states are all that training changes, so a run that is given the same states and inputs gives
/// the same bits.
///
/// A label out of range fails the run before any state changes. A loss that is not finite does
/// not: the caller sees it in the output, and the states are then spoiled.
#[derive(Clone, Debug)]
pub struct Step {
    program: Program,
    parameters: Vec<Parameter>,
    /// The states that `inference` stores.
    weights: Vec<String>,
    inference: Program,
    recipe: Recipe,
}

impl Step {
    /// The output that holds the batch's mean loss.
    pub const LOSS: &str = "loss";
    /// The `f32` output that holds the share of the batch's labels that the model predicts.
    pub const ACCURACY: &str = "accuracy";
    /// The `i64` state that counts the steps taken.
    pub const COUNTER: &str = "@step";

    /// Builds the step that trains a model by a recipe.
    pub fn new(model: &Model, recipe: &Recipe) -> Result<Step> {
        recipe.optimiser.check()?;
        let trainable = weights::trainable(&model.training, recipe)?;
        if trainable.is_empty() {
            return Err(refusal("there is nothing to train: no float initializer is chosen"));
        }
        let forward = autodiff::prepare(&forward(&model.training, recipe, &trainable)?)
            .map_err(from_passes)?;
        let names: Vec<&str> = trainable.iter().map(|&(name, _)| name).collect();
        let (program, parameters) = with_update(&forward, recipe, &names)?;

        let mut stored: HashSet<&str> =
            weights::stored_inputs(&model.inference).map(|(_, name, _)| name).collect();
        weights::for_each_node(model.inference.graph(), &mut |_, node| {
            stored.extend(weights::weight(node).map(|(name, _)| name));
        });
        let statistics = model.training.states().iter().map(|state| &state.name);
        let weights = parameters.iter().map(|parameter| &parameter.name).chain(statistics);
        let weights = weights.filter(|name| stored.contains(name.as_str())).cloned().collect();
        let (inference, recipe) = (model.inference.clone(), recipe.clone());
        Ok(Step { program, parameters, weights, inference, recipe })
    }

    /// The program to compile, and to run once for each batch.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// What it was built from.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The weights that it trains: those that the recipe chooses and the loss has a gradient for.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The states that inference reads: the parameters, and the running statistics.
    pub fn weights(&self) -> &[String] {
        &self.weights
    }

    /// A program for validation, with the step's outputs, no dropout and no update. It takes the
    /// step's inputs, and each of the [`weights`](Self::weights) as an input of that name, so it is
    /// compiled once and reads a session's states where they are.
    pub fn evaluation(&self) -> Result<Program> {
        let mut b = Builder::new();
        let names = self.weights.iter().map(String::as_str).collect();
        let objective = Objective::new(&mut b, &self.inference, &self.recipe, &names)?;
        let (mut replacements, initial) = (Replacements::default(), self.initial_states());
        for name in &self.weights {
            replacements.weights.insert(name, b.input(name, initial[name.as_str()].ty())?);
        }
        objective.finish(b, &replacements)
    }

    /// The model with its own signature, no dropout, and trained weights as its constants. `state`
    /// gives the value of one of the step's states by name.
    pub fn inference(&self, state: impl Fn(&str) -> Option<Tensor>) -> Result<Program> {
        self.bake(self.checked(state))
    }

    /// Like [`inference`](Self::inference), with the [`averages`](Self::averages) as parameters.
    pub fn averaged_inference(&self, state: impl Fn(&str) -> Option<Tensor>) -> Result<Program> {
        let averages = self.averages(&state)?;
        self.inference(|name| averages.get(name).cloned().or_else(|| state(name)))
    }

    /// Each parameter's average over recent steps, by name, in the type of its state.
    pub fn averages(
        &self,
        state: impl Fn(&str) -> Option<Tensor>,
    ) -> Result<HashMap<&str, Tensor>> {
        if self.recipe.optimiser.average.is_none() {
            return Err(refusal("the optimiser keeps no averages"));
        }
        let state = self.checked(state);
        self.parameters.iter().map(|it| Ok((it.name.as_str(), averaged(it, &state)?))).collect()
    }

    fn initial_states(&self) -> HashMap<&str, &Tensor> {
        self.program.states().iter().map(|state| (state.name.as_str(), &state.initial)).collect()
    }

    fn checked(&self, state: impl Fn(&str) -> Option<Tensor>) -> impl Fn(&str) -> Result<Tensor> {
        let initial = self.initial_states();
        move |name| match (state(name), initial[name].ty()) {
            (Some(value), ty) if value.ty() == ty => Ok(value),
            (Some(value), ty) => Err(refusal(format!("{name:?} is {ty}, not {}", value.ty()))),
            (None, _) => Err(refusal(format!("there is no value for the state {name:?}"))),
        }
    }

    fn bake(&self, value: impl Fn(&str) -> Result<Tensor>) -> Result<Program> {
        let mut originals = HashMap::new();
        weights::for_each_node(self.inference.graph(), &mut |_, node| {
            let weight = weights::weight(node);
            originals.extend(weight.map(|(name, tensor)| (name, (&node.origin, tensor.dtype()))));
        });
        let mut b = Builder::trusting();
        let values = self.weights.iter().map(|name| Ok((name.as_str(), value(name)?)));
        let values = values.collect::<Result<HashMap<_, _>>>()?;
        let inputs = splice::inputs(&mut b, &self.inference, |mut input| {
            if let (Some(default), Some(value)) = (&mut input.default, values.get(&*input.name)) {
                *default = converted(value, default.dtype());
            }
            Some(input)
        })?;
        let mut replacements = Replacements::default();
        for name in &self.weights {
            let Some(&(origin, dtype)) = originals.get(name.as_str()) else { continue };
            b.set_origin(origin.clone());
            replacements.weights.insert(name, b.constant(converted(&values[name.as_str()], dtype)));
        }
        let outputs = splice::program(&mut b, &self.inference, &inputs, &replacements)?.outputs;
        name_outputs(b, &self.inference, &outputs)
    }
}

/// A tensor that has the type already keeps sharing its elements.
fn converted(tensor: &Tensor, dtype: DType) -> Tensor {
    if tensor.dtype() == dtype { tensor.clone() } else { tensor.cast(dtype) }
}

fn from_passes(error: pdc_passes::Error) -> pdc_ir::Error {
    match error {
        pdc_passes::Error::Model(error) => error,
        other => pdc_ir::Error::new(pdc_ir::ErrorKind::Malformed, other.to_string()),
    }
}

fn name_outputs(mut b: Builder, like: &Program, outputs: &[Value]) -> Result<Program> {
    like.outputs().iter().zip(outputs).try_for_each(|(name, &value)| b.output(name, value))?;
    Ok(b.finish())
}

/// The model and its loss. Its first states are the counter, and then the `trainable` weights.
fn forward(model: &Program, recipe: &Recipe, trainable: &[(&str, &Tensor)]) -> Result<Program> {
    let mut b = Builder::new();
    let names = trainable.iter().map(|&(name, _)| name).collect();
    let objective = Objective::new(&mut b, model, recipe, &names)?;
    let counter = b.state(Step::COUNTER, Tensor::scalar(DType::I64, 0))?;

    b.set_origin(Origin::new("state", Step::COUNTER));
    let seed = b.scalar(DType::U64, Scalar::Int(recipe.seed.into()));
    let (seed, taken) = (b.hash(seed)?, b.cast(counter, DType::U64)?);
    let key = b.add(seed, taken)?;
    let mut replacements = Replacements { key: Some(b.hash(key)?), ..Replacements::default() };
    for &(name, tensor) in trainable {
        let initial = converted(tensor, working_type(tensor.dtype()));
        replacements.weights.insert(name, b.state(name, initial)?);
    }
    objective.finish(b, &replacements)
}

/// A weight that matters to the loss must not stay untrained in silence.
fn refuse_obstacles(graph: &Graph, loss: Value, states: &[Value], names: &[&str]) -> Result<()> {
    const LISTED: usize = 8;
    let found = names.iter().zip(autodiff::obstacles(graph, loss, states));
    let mut blocked = found.filter_map(|(name, node)| Some((name, node?)));
    let Some((name, node)) = blocked.next() else { return Ok(()) };
    let others: Vec<String> = blocked.map(|(name, _)| format!("{name:?}")).collect();
    let likewise = match others.len() {
        0 => String::new(),
        1..=LISTED => format!(", and likewise {}", others.join(", ")),
        count => {
            format!(", and likewise {} and {} more", others[..LISTED].join(", "), count - LISTED)
        }
    };
    let message =
        format!("the node has no gradient, so {name:?} cannot train: freeze it{likewise}");
    Err(refusal(message).at(&node.origin))
}

/// Adds the backward pass and the update to a [`forward`] program.
fn with_update(
    forward: &Program,
    recipe: &Recipe,
    names: &[&str],
) -> Result<(Program, Vec<Parameter>)> {
    let mut b = Builder::trusting();
    let inputs = splice::inputs(&mut b, forward, Some)?;
    let splice::Spliced { outputs, states } =
        splice::program(&mut b, forward, &inputs, &Replacements::default())?;
    let (counter, states) = (states[0], &states[1..=names.len()]);

    b.set_origin(Origin::new("update", Step::COUNTER));
    let update = Update::new(&mut b, recipe.optimiser, counter)?;
    let options = autodiff::Options { recompute: recipe.recompute };
    refuse_obstacles(b.graph(), outputs[0], states, names)?;
    let gradients = autodiff::backward(&mut b, outputs[0], states, &options)?;

    let (mut trained, mut parameters) = (Vec::new(), Vec::new());
    for ((&name, &state), gradient) in names.iter().zip(states).zip(gradients) {
        if !matches!(gradient, Gradient::Zero) {
            let is_lazy = recipe.optimiser.lazy && matches!(gradient, Gradient::Rows { .. });
            parameters.push(Parameter { name: name.into(), ty: b.ty(state).clone(), is_lazy });
            trained.push(Trained { name, state, gradient });
        }
    }
    if trained.is_empty() {
        return Err(refusal("there is nothing to train: the loss has a gradient for no parameter"));
    }
    update.apply(&mut b, &trained)?;

    b.set_origin(Origin::new("update", Step::COUNTER));
    let next = b.add_scalar(counter, 1)?;
    b.update(counter, next)?;
    Ok((name_outputs(b, forward, &outputs)?, parameters))
}
