//! The arrays that `pdc train` reads, and whether they suit the step.

use std::fmt::Display;
use std::path::Path;

use pdc_compiler::ir::{DType, Program};
use pdc_compiler::tensors::{self, Named};
use pdc_compiler::train::{Dataset, Loss, Recipe};
use pdc_compiler::{Error, ErrorKind, Result};

use crate::{console, inputs};

/// What every set of data must have.
pub struct Needs<'a> {
    pub model: &'a Program,
    pub recipe: &'a Recipe,
    pub batch: usize,
}

impl Needs<'_> {
    /// Reads what `flag` gives, and keeps the arrays that the step takes.
    pub fn dataset(&self, flag: &str, sources: &[String]) -> Result<Dataset> {
        let refuse =
            |cause: &dyn Display| Error::new(ErrorKind::Data, format_args!("in {flag}, {cause}"));
        let mut arrays = read(sources)?;
        let found: Vec<&String> = arrays.iter().map(|(name, _)| name).collect();
        if let Some(name) = self.required().find(|name| !found.contains(name)) {
            let role = if *name == self.recipe.label { "label" } else { "input" };
            return Err(refuse(&format_args!("no array is the {role} {name:?}: it has {found:?}")));
        }
        let unused: Vec<_> = arrays.extract_if(.., |(name, _)| !self.takes(name)).collect();
        let dataset = Dataset::new(arrays, self.batch).map_err(|error| refuse(&error))?;
        self.check_batch_size(&dataset).map_err(|cause| refuse(&cause))?;
        for (name, _) in unused {
            console::remark("note", format_args!("array {name:?} of {flag} is not used"));
        }
        Ok(dataset)
    }

    fn label(&self) -> Option<&String> {
        (self.recipe.loss != Loss::Output).then_some(&self.recipe.label)
    }

    fn required(&self) -> impl Iterator<Item = &String> {
        let inputs = self.model.inputs().iter().filter(|input| input.default.is_none());
        inputs.map(|input| &input.name).chain(self.label())
    }

    fn takes(&self, name: &String) -> bool {
        self.label() == Some(name) || self.model.inputs().iter().any(|input| input.name == *name)
    }

    /// A model with a fixed batch size would otherwise fail only on the last batch of an epoch.
    fn check_batch_size(&self, dataset: &Dataset) -> Result<(), String> {
        let (examples, batch) = (dataset.examples(), self.batch.min(dataset.examples()));
        for (input, ty) in self.model.typed_inputs().filter(|(input, _)| input.default.is_none()) {
            let fixed = ty.shape.first().and_then(|size| size.as_size());
            if fixed.is_some_and(|size| size != batch || examples % batch != 0) {
                return Err(format!(
                    "{examples} examples in batches of {batch} do not suit input {:?}, which is \
                     {ty}: export the model with a symbolic first axis",
                    input.name
                ));
            }
        }
        Ok(())
    }
}

/// Reads each `FILE` of named arrays, and maps each `NAME=FILE.npy`.
fn read(sources: &[String]) -> Result<Named> {
    let mut arrays = Named::new();
    for source in sources {
        // A path may have an `=` too, as in `fold=1/train.npz`.
        match source.split_once('=').filter(|_| !Path::new(source).exists()) {
            Some((name, path)) => arrays.push((name.into(), tensors::map_array(path)?)),
            None => arrays.extend(tensors::read(source)?),
        }
    }
    Ok(arrays)
}

/// Says which arrays each batch will round.
pub fn note_rounding(dataset: &Dataset, step: &Program) {
    let is_wide = |name: &str| {
        dataset.arrays().iter().any(|(it, array)| it == name && array.dtype() == DType::F64)
    };
    for (input, ty) in step.typed_inputs() {
        if ty.dtype.is_float() && ty.dtype != DType::F64 && is_wide(&input.name) {
            inputs::note_rounding(&input.name, ty.dtype);
        }
    }
}
