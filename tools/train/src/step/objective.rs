//! Attaching a label and a loss to a model.

use std::collections::HashSet;

use pdc_format::ragged::levels;
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Origin, Program, Result, Type, Value};

use super::splice::{self, Replacements};
use super::{Recipe, Rules, Step, logits};
use crate::Loss;
use crate::optimiser::setting::refusal;

/// A model with a loss on one output, of which only the inputs are built so far.
pub(super) struct Objective<'a> {
    model: &'a Program,
    recipe: &'a Recipe,
    inputs: Vec<Option<Value>>,
    label: Option<Ragged>,
    /// The positions of the output and of its offsets.
    output: usize,
    offsets: Vec<usize>,
    /// The input [`Step::RANK`], if there are several workers.
    pub rank: Option<Value>,
}

/// The position of the output that the loss is of, and those of its offsets.
pub(super) fn scored(model: &Program, recipe: &Recipe) -> Result<(usize, Vec<usize>)> {
    let names = model.outputs();
    let is_chosen = |name| recipe.output.as_ref().is_none_or(|chosen| chosen == name);
    let output = names.iter().position(is_chosen).ok_or_else(|| {
        let chosen = recipe.output.as_deref().unwrap_or_default();
        refusal(format!("the model has no output {chosen:?}: its outputs are {names:?}"))
    })?;
    let typed = names.iter().zip(model.graph().types(model.graph().outputs()));
    let mut offsets = levels(typed.map(|(name, ty)| (name.as_str(), ty.dtype, ty.rank())));
    Ok((output, offsets.swap_remove(output)))
}

impl<'a> Objective<'a> {
    /// Declares the inputs that are not among `weights`, and checks the labels ahead of all else.
    pub fn new(
        b: &mut Builder,
        model: &'a Program,
        recipe: &'a Recipe,
        weights: &HashSet<&str>,
    ) -> Result<Objective<'a>> {
        let (output, offsets) = scored(model, recipe)?;
        let type_of = |position: usize| model.graph().ty(model.graph().outputs()[position]);
        let ty = type_of(output);
        let origin = Origin::new("output", &model.outputs()[output]);

        let inputs = splice::inputs(b, model, |input| {
            (input.default.is_none() || !weights.contains(input.name.as_str())).then_some(input)
        })?;
        let given: HashSet<Dim> =
            inputs.iter().flatten().flat_map(|&x| b.shape(x)).copied().collect();
        let is_given = |size: &Dim| size.as_size().is_some() || given.contains(size);
        let mut label = None;
        let label_type = recipe.loss.label_type(ty, offsets.len());
        if let Some(label_type) = label_type.map_err(|error| error.at(&origin))? {
            if model.inputs().iter().any(|input| input.name == recipe.label) {
                let message = format!("the label {:?} is an input of the model", recipe.label);
                return Err(refusal(message));
            }
            if recipe.loss == Loss::CrossEntropy && !ty.shape.last().is_some_and(is_given) {
                let message = format!("the classes of {ty} are no constant or size of an input");
                return Err(refusal(message).at(&origin));
            }
            let mut declare = |size: Option<Dim>| {
                size.unwrap_or_else(|| b.fresh_symbol(&recipe.label, 0, i64::MAX).into())
            };
            let declared = label_type.map_dims(|size| declare(Some(size).filter(is_given)));
            let counts = (0..recipe.loss.label_levels(offsets.len())).map(|level| {
                let length = offsets.get(level).map(|&at| type_of(at).shape[0]).filter(is_given);
                let count = length.map(|length| length - 1);
                declare(count.filter(|it| it.as_size().is_some() || it.as_symbol().is_some()))
            });
            let counts: Vec<Dim> = counts.collect();
            let labels = Ragged::input(b, &recipe.label, declared, &counts)?;
            b.set_origin(Origin::new("input", &recipe.label));
            recipe.loss.check_labels(b, labels.rows, ty)?;
            label = Some(labels);
        }
        let mut rank = None;
        if recipe.workers > 1 {
            rank = Some(b.input(Step::RANK, Type::scalar(DType::I64))?);
            b.input(Step::EXAMPLES, Type::scalar(DType::I64))?;
        }
        Ok(Objective { model, recipe, inputs, label, output, offsets, rank })
    }

    /// Adds the model and the loss.
    pub fn finish(self, mut b: Builder, replacements: &Replacements) -> Result<Program> {
        let outputs = splice::program(&mut b, self.model, &self.inputs, replacements)?.outputs;
        b.set_origin(Origin::new("loss", &self.model.outputs()[self.output]));
        let scored = match self.recipe.rules {
            Rules::V1 => outputs[self.output],
            Rules::V2 => logits::for_loss(&mut b, self.recipe.loss, outputs[self.output])?,
        };
        let output = Ragged::new(scored, self.offsets.iter().map(|&at| outputs[at]));
        let (loss, accuracy) = self.recipe.loss.measure(&mut b, &output, self.label.as_ref())?;
        b.output(Step::LOSS, loss)?;
        accuracy.map_or(Ok(()), |accuracy| b.output(Step::ACCURACY, accuracy))?;
        Ok(b.finish())
    }
}
