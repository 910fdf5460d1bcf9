//! Attaching a label and a loss to a model.

use std::collections::HashSet;

use pdc_ir::{Builder, Dim, Origin, Program, Result, Value};

use super::splice::{self, Replacements};
use super::{Recipe, Step};
use crate::Loss;
use crate::optimiser::setting::refusal;

/// A model with a loss on one output, of which only the inputs are built so far.
pub(super) struct Objective<'a> {
    model: &'a Program,
    recipe: &'a Recipe,
    inputs: Vec<Option<Value>>,
    label: Option<Value>,
    output: usize,
}

impl<'a> Objective<'a> {
    /// Declares the inputs that are not among `weights`, and checks the labels ahead of all else.
    pub fn new(
        b: &mut Builder,
        model: &'a Program,
        recipe: &'a Recipe,
        weights: &HashSet<&str>,
    ) -> Result<Objective<'a>> {
        let names = model.outputs();
        let is_chosen = |name| recipe.output.as_ref().is_none_or(|chosen| chosen == name);
        let output = names.iter().position(is_chosen).ok_or_else(|| {
            let chosen = recipe.output.as_deref().unwrap_or_default();
            refusal(format!("the model has no output {chosen:?}: its outputs are {names:?}"))
        })?;
        let ty = model.graph().ty(model.graph().outputs()[output]);
        let origin = Origin::new("output", &names[output]);

        let inputs = splice::inputs(b, model, |input| {
            (input.default.is_none() || !weights.contains(input.name.as_str())).then_some(input)
        })?;
        let given: HashSet<Dim> =
            inputs.iter().flatten().flat_map(|&x| b.shape(x)).copied().collect();
        let is_given = |size: &Dim| size.as_size().is_some() || given.contains(size);
        let mut label = None;
        if let Some(label_type) = recipe.loss.label_type(ty).map_err(|error| error.at(&origin))? {
            if model.inputs().iter().any(|input| input.name == recipe.label) {
                let message = format!("the label {:?} is an input of the model", recipe.label);
                return Err(refusal(message));
            }
            if recipe.loss == Loss::CrossEntropy && !ty.shape.last().is_some_and(is_given) {
                let message = format!("the classes of {ty} are no constant or size of an input");
                return Err(refusal(message).at(&origin));
            }
            let declared = label_type.map_dims(|size| match is_given(&size) {
                true => size,
                false => b.fresh_symbol(&recipe.label, 0, i64::MAX).into(),
            });
            let value = b.input(&recipe.label, declared)?;
            b.set_origin(Origin::new("input", &recipe.label));
            recipe.loss.check_labels(b, value, ty)?;
            label = Some(value);
        }
        Ok(Objective { model, recipe, inputs, label, output })
    }

    /// Adds the model and the loss.
    pub fn finish(self, mut b: Builder, replacements: &Replacements) -> Result<Program> {
        let outputs = splice::program(&mut b, self.model, &self.inputs, replacements)?.outputs;
        b.set_origin(Origin::new("loss", &self.model.outputs()[self.output]));
        let (loss, accuracy) =
            self.recipe.loss.measure(&mut b, outputs[self.output], self.label)?;
        b.output(Step::LOSS, loss)?;
        accuracy.map_or(Ok(()), |accuracy| b.output(Step::ACCURACY, accuracy))?;
        Ok(b.finish())
    }
}
