//! One program that holds a forward pass, its backward pass and the update.

mod backward;
mod forms;
mod graphs;
mod logits;
mod names;
mod objective;
mod parallel;
mod parameter;
mod probe;
mod recipe;
mod restore;
mod routing;
mod sharding;
mod splice;
mod uses;
mod weights;
mod whole_batch;

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, DType, Origin, Program, Result, Scalar, State, Tensor, Type};
use pdc_ops::math::working_type;

use crate::optimiser::averaged;
use crate::optimiser::setting::refusal;
use graphs::{for_each_node, prepare};
use objective::Objective;
pub use parameter::Parameter;
pub(crate) use probe::{Form, Probe};
pub use recipe::{Recipe, Rules};
pub use sharding::Table;
use splice::{Replacements, name_outputs};
use whole_batch::Unproven;

/// A model whose weights are constants that bear an initializer's name, or the defaults of inputs.
///
/// It comes [from](From) an imported program, or from [`Model::build`].
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) training: Program,
    pub(crate) inference: Program,
}

impl Model {
    /// The model as it was imported, or as it infers if it was built, with its first weights.
    pub fn program(&self) -> &Program {
        &self.inference
    }

    /// The model with what its importer has noted and marked put into effect.
    fn resolved(&self, rules: Rules) -> Result<Model> {
        Ok(match rules {
            Rules::V1 => Model {
                training: restore::as_filed(&self.training)?,
                inference: restore::as_filed(&self.inference)?,
            },
            Rules::V2 => Model {
                training: restore::parameters(&self.training, forms::training)?,
                inference: restore::parameters(&self.inference, forms::inference)?,
            },
        })
    }
}

/// An imported model trains in the mode that it was exported in. If that is training mode, it has no
/// dropout and running statistics in validation and in the result.
impl From<Program> for Model {
    fn from(program: Program) -> Model {
        Model { training: program.clone(), inference: program }
    }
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
///
/// A step for several [workers](Recipe::workers) also takes [`RANK`](Self::RANK) and
/// [`EXAMPLES`](Self::EXAMPLES), its outputs are those of their examples together, and it also
/// gives [`TERMS`](Self::TERMS). If its model is ragged, only a [`Trainer`](crate::Trainer) finds all
/// the ways in which it mixes examples, since that takes data.
#[derive(Clone, Debug)]
pub struct Step {
    program: Program,
    parameters: Vec<Parameter>,
    tables: Vec<Table>,
    /// The states that `inference` stores.
    weights: Vec<String>,
    inference: Program,
    model: Model,
    recipe: Recipe,
    unproven: Option<Unproven>,
}

impl Step {
    /// The output that holds the batch's mean loss.
    pub const LOSS: &str = names::LOSS;
    /// The `f32` output that holds the share of the batch's labels that the model predicts.
    pub const ACCURACY: &str = names::ACCURACY;
    /// The `f64` output with the number of labels that all workers have, or else of examples.
    pub const TERMS: &str = names::TERMS;
    /// The `i64` state that counts the steps taken.
    pub const COUNTER: &str = names::COUNTER;
    /// The `i64` scalar input with a worker's number, from 0, which its random numbers follow from.
    pub const RANK: &str = names::RANK;
    /// The `i64` scalar input with the number of a worker's examples. A worker that has none takes
    /// 0 here, and any example of the batch as its other inputs.
    pub const EXAMPLES: &str = names::EXAMPLES;

    /// Builds the step that trains a model by a recipe.
    pub fn new(model: &Model, recipe: &Recipe) -> Result<Step> {
        recipe.check()?;
        let given = model;
        let model = given.resolved(recipe.rules)?;
        let trainable = weights::trainable(&model.training, &given.training, recipe)?;
        if trainable.is_empty() {
            return Err(refusal("there is nothing to train: no float initializer is chosen"));
        }
        let mut stored: HashSet<&str> =
            weights::stored_inputs(&model.inference).map(|(_, name, _)| name).collect();
        for_each_node(model.inference.graph(), &mut |_, node| {
            stored.extend(node.stored().map(|(name, _)| name));
        });
        if recipe.workers > 1 {
            refuse_own_states(&model.training, &stored)?;
        }

        let objective = forward(&model.training, recipe, &trainable)?;
        let (mut forward, unproven) = for_workers(&objective, recipe, &[])?;
        let names: Vec<&str> = trainable.iter().map(|&(name, _)| name).collect();
        let tables = sharding::chosen(&forward, &names, recipe)?;
        if !tables.is_empty() {
            forward = sharding::shard(&forward, &tables, recipe.workers)?;
        }
        let (program, parameters) = backward::with_update(&forward, recipe, &names, &tables)?;

        let statistics = model.training.states().iter().map(|state| &state.name);
        let weights = parameters.iter().map(|parameter| &parameter.name).chain(statistics);
        let weights = weights.filter(|name| stored.contains(name.as_str())).cloned().collect();
        Ok(Step {
            program,
            parameters,
            tables,
            weights,
            inference: model.inference.clone(),
            model: given.clone(),
            recipe: recipe.clone(),
            unproven,
        })
    }

    /// The model that it was built from.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The model as it infers, with its first weights.
    pub fn untrained(&self) -> &Program {
        &self.inference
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

    /// The weights that are divided between the workers.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// The table that a state holds a block of, or of whose slots it does.
    pub fn table_of(&self, state: &str) -> Option<&Table> {
        let is_parameter = self.parameters.iter().any(|parameter| parameter.name == state);
        let owner = state.rsplit_once('@').filter(|_| !is_parameter).map_or(state, |(it, _)| it);
        self.tables.iter().find(|table| table.name == owner)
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
        let mut replacements = Replacements::default();
        let types = self.whole_types();
        for name in &self.weights {
            replacements.weights.insert(name, b.input(name, types[name.as_str()].clone())?);
        }
        let program = objective.finish(b, &replacements)?;
        if self.recipe.workers == 1 {
            return Ok(program);
        }
        let (mut program, _) = for_workers(&program, &self.recipe, &self.weights)?;
        if !self.tables.is_empty() {
            program = sharding::shard(&program, &self.tables, self.recipe.workers)?;
        }
        parallel::averaged_outputs(&program, &self.recipe)
    }

    /// The model with its own signature, no dropout, and trained weights as its constants. `state`
    /// gives the value of one of the step's states by name, and of a [`Table`] all of it.
    pub fn inference(&self, state: impl Fn(&str) -> Option<Tensor>) -> Result<Program> {
        self.bake(checked(state, self.whole_types()))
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
        let state = checked(state, self.state_types());
        self.parameters.iter().map(|it| Ok((it.name.as_str(), averaged(it, &state)?))).collect()
    }

    fn state_types(&self) -> HashMap<&str, Type> {
        self.program.states().iter().map(|it| (it.name.as_str(), it.initial.ty())).collect()
    }

    fn whole_types(&self) -> HashMap<&str, Type> {
        let mut types = self.state_types();
        types.extend(self.tables.iter().map(|table| (table.name.as_str(), table.initial.ty())));
        types
    }

    fn bake(&self, value: impl Fn(&str) -> Result<Tensor>) -> Result<Program> {
        let mut originals = HashMap::new();
        for_each_node(self.inference.graph(), &mut |_, node| {
            let weight = node.stored();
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

fn checked(
    state: impl Fn(&str) -> Option<Tensor>,
    types: HashMap<&str, Type>,
) -> impl Fn(&str) -> Result<Tensor> {
    move |name| match (state(name), &types[name]) {
        (Some(value), ty) if value.ty() == *ty => Ok(value),
        (Some(value), ty) => Err(refusal(format!("{name:?} is {ty}, not {}", value.ty()))),
        (None, _) => Err(refusal(format!("there is no value for the state {name:?}"))),
    }
}

/// A tensor that has the type already keeps sharing its elements.
fn converted(tensor: &Tensor, dtype: DType) -> Tensor {
    if tensor.dtype() == dtype { tensor.clone() } else { tensor.cast(dtype) }
}

/// Prepares a model and its loss for the recipe's workers. `weights` are among its inputs.
fn for_workers(
    objective: &Program,
    recipe: &Recipe,
    weights: &[String],
) -> Result<(Program, Option<Unproven>)> {
    if recipe.workers == 1 || recipe.rules == Rules::V1 {
        return Ok((prepare(objective)?, None));
    }
    whole_batch::share_sums(objective, recipe, weights)
}

/// The model and its loss. Its first states are the counter, and then the `trainable` weights.
fn forward(model: &Program, recipe: &Recipe, trainable: &[(&str, &Tensor)]) -> Result<Program> {
    let mut b = Builder::new();
    let names = trainable.iter().map(|&(name, _)| name).collect();
    let objective = Objective::new(&mut b, model, recipe, &names)?;
    let counter = b.state(Step::COUNTER, Tensor::scalar(DType::I64, 0))?;

    b.set_origin(Origin::new("state", Step::COUNTER));
    let seed = b.scalar(DType::U64, Scalar::Int(recipe.seed.into()));
    let seed = b.hash(seed)?;
    let taken = b.cast(counter, DType::U64)?;
    let mut key = b.add(seed, taken)?;
    if let Some(rank) = objective.rank {
        let common = b.hash(key)?;
        let rank = b.cast(rank, DType::U64)?;
        key = b.add(common, rank)?;
    }
    let mut replacements = Replacements { key: Some(b.hash(key)?), ..Replacements::default() };
    for &(name, tensor) in trainable {
        let initial = converted(tensor, working_type(tensor.dtype()));
        replacements.weights.insert(name, b.state(name, initial)?);
    }
    objective.finish(b, &replacements)
}

/// Workers take the mean of their running statistics. Any other state would drift apart.
fn refuse_own_states(model: &Program, stored: &HashSet<&str>) -> Result<()> {
    let is_statistic = |(state, ty): &(&State, &Type)| {
        stored.contains(state.name.as_str()) && ty.dtype.is_float() && ty.static_shape().is_some()
    };
    model.typed_states().find(|state| !is_statistic(state)).map_or(Ok(()), |(state, _)| {
        let name = &state.name;
        Err(refusal(format!("each worker would have its own state {name:?}: train on one")))
    })
}
