//! The arrays that `pdc train` reads, and whether they suit the step.

use std::fmt::Display;
use std::path::Path;

use pdc_driver::tensors::{self, Named};
use pdc_driver::{Error, ErrorKind, Result};
use pdc_ir::{DType, Dim, Program};
use pdc_train::{Dataset, Recipe};

use crate::inputs;

/// What every set of data must have.
pub struct Needs<'a> {
    pub model: &'a Program,
    pub recipe: &'a Recipe,
    /// The names of the label and its offsets.
    pub labels: Vec<String>,
    pub batch: usize,
}

impl Needs<'_> {
    /// Reads what `flag` gives, and keeps the arrays that the step takes. The others go in `notes`.
    pub fn dataset(
        &self,
        flag: &str,
        sources: &[String],
        notes: &mut Vec<String>,
    ) -> Result<Dataset> {
        let refuse =
            |cause: &dyn Display| Error::new(ErrorKind::Data, format_args!("in {flag}, {cause}"));
        let mut arrays = read(sources)?;
        tensors::name_lone_array(&mut arrays, self.required().map(|it| (it.as_str(), false)));
        let found: Vec<&String> = arrays.iter().map(|(name, _)| name).collect();
        if let Some(name) = self.required().find(|name| !found.contains(name)) {
            let role = if self.labels.contains(name) { "label" } else { "input" };
            return Err(refuse(&format_args!("no array is the {role} {name:?}: it has {found:?}")));
        }
        let unused: Vec<_> = arrays.extract_if(.., |(name, _)| !self.takes(name)).collect();
        let dataset = Dataset::new(arrays, self.batch).map_err(|error| refuse(&error))?;
        self.check_batch_size(&dataset).map_err(|cause| refuse(&cause))?;
        notes
            .extend(unused.iter().map(|(name, _)| format!("array {name:?} of {flag} is not used")));
        Ok(dataset)
    }

    fn required(&self) -> impl Iterator<Item = &String> {
        let inputs = self.model.inputs().iter().filter(|input| input.default.is_none());
        inputs.map(|input| &input.name).chain(&self.labels)
    }

    fn takes(&self, name: &String) -> bool {
        self.labels.contains(name) || self.model.inputs().iter().any(|input| input.name == *name)
    }

    /// A model with a fixed batch size would otherwise fail only on the last batch of an epoch.
    fn check_batch_size(&self, dataset: &Dataset) -> Result<(), String> {
        let examples = dataset.examples();
        let batch = self.batch.min(dataset.examples());
        let workers = self.recipe.workers;
        let levels = self.model.input_levels();
        let inputs: Vec<_> = self.model.typed_inputs().collect();
        for (position, (input, ty)) in inputs.iter().enumerate() {
            let is_offsets = levels.iter().flatten().any(|&it| it == position);
            let count = match levels[position].first() {
                Some(&outermost) => Some(inputs[outermost].1.count() - 1),
                None => {
                    ty.shape.first().copied().filter(|_| input.default.is_none() && !is_offsets)
                }
            };
            let fixed = count.and_then(Dim::as_size);
            if fixed.is_some_and(|size| size * workers != batch || !examples.is_multiple_of(batch))
            {
                let shared =
                    if workers > 1 { format!(" for {workers} workers") } else { String::new() };
                return Err(format!(
                    "{examples} examples in batches of {batch}{shared} do not suit input {:?}, which is \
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
        match split(source) {
            (Some(name), path) => arrays.push((name.into(), tensors::map_array(path)?)),
            (None, path) => arrays.extend(tensors::read(path)?),
        }
    }
    Ok(arrays)
}

/// The parts of `[NAME=]FILE`.
pub fn split(source: &str) -> (Option<&str>, &str) {
    // A path may have an `=` too, as in `fold=1/train.npz`.
    let named = source.split_once('=').filter(|_| !Path::new(source).exists());
    named.map_or((None, source), |(name, path)| (Some(name), path))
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
