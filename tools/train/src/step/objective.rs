//! Attaching a label and a loss to a model.

use std::collections::HashSet;

use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Origin, Program, Result, Type, Value};

use super::recipe::{Recipe, Rules};
use super::splice::{self, Replacements};
use super::{logits, names};
use crate::Loss;
use crate::optimiser::setting::refusal;

/// The kind of the origin of a loss's nodes.
pub(super) const LOSS_ORIGIN: &str = "loss";

/// A model with a loss on one output, of which only the inputs are built so far.
pub(super) struct Objective<'a> {
    model: &'a Program,
    recipe: &'a Recipe,
    inputs: Vec<Option<Value>>,
    label: Option<Ragged>,
    /// The positions of the output and of its offsets.
    output: usize,
    offsets: Vec<usize>,
    /// The input [`names::RANK`], if there are several workers.
    pub rank: Option<Value>,
}

impl<'a> Objective<'a> {
    /// Declares the inputs that are not among `weights`, and checks the labels ahead of all else.
    pub fn new(
        b: &mut Builder,
        model: &'a Program,
        recipe: &'a Recipe,
        weights: &HashSet<&str>,
    ) -> Result<Objective<'a>> {
        let (output, offsets) = recipe.scored(model)?;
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
            rank = Some(b.input(names::RANK, Type::scalar(DType::I64))?);
            b.input(names::EXAMPLES, Type::scalar(DType::I64))?;
        }
        Ok(Objective { model, recipe, inputs, label, output, offsets, rank })
    }

    /// Adds the model and the loss.
    pub fn finish(self, mut b: Builder, replacements: &Replacements) -> Result<Program> {
        let outputs = splice::program(&mut b, self.model, &self.inputs, replacements)?.outputs;
        b.set_origin(Origin::new(LOSS_ORIGIN, &self.model.outputs()[self.output]));
        let scored = match self.recipe.rules {
            Rules::V1 => outputs[self.output],
            Rules::V2 => logits::for_loss(&mut b, self.recipe.loss, outputs[self.output])?,
        };
        let output = Ragged::new(scored, self.offsets.iter().map(|&at| outputs[at]));
        let (loss, accuracy) = self.recipe.loss.measure(&mut b, &output, self.label.as_ref())?;
        b.output(names::LOSS, loss)?;
        accuracy.map_or(Ok(()), |accuracy| b.output(names::ACCURACY, accuracy))?;
        Ok(b.finish())
    }
}
