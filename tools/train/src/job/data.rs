//! The arrays that a job reads, and whether they suit the step.

use std::fmt::Display;

use pdc_driver::tensors::{self, Named};
use pdc_driver::{Error, ErrorKind, Result};
use pdc_ir::{DType, Dim, Program};

use super::settings::DataFile;
use crate::Dataset;

/// What every set of data must have.
pub(super) struct Requirements<'a> {
    pub model: &'a Program,
    /// The names of the label and its offsets.
    pub labels: Vec<String>,
    pub batch: usize,
    pub workers: usize,
}

impl Requirements<'_> {
    /// Reads the files, and keeps the arrays that the step takes. Each other array gets a note.
    /// Messages call the files by their `flag`.
    pub fn dataset(
        &self,
        flag: &str,
        files: &[DataFile],
        notes: &mut Vec<String>,
    ) -> Result<Dataset> {
        let refuse =
            |cause: &dyn Display| Error::new(ErrorKind::Data, format_args!("in {flag}, {cause}"));
        let mut arrays = read(files)?;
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
        let workers = self.workers;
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

fn read(files: &[DataFile]) -> Result<Named> {
    let mut arrays = Named::new();
    for DataFile { name, path } in files {
        match name {
            Some(name) => arrays.push((name.clone(), tensors::map_array(path)?)),
            None => arrays.extend(tensors::read(path)?),
        }
    }
    Ok(arrays)
}

/// The inputs of a step whose `f64` arrays each batch will round, with the types that they get.
pub(super) fn rounded_inputs<'a>(
    dataset: &Dataset,
    step: &'a Program,
) -> impl Iterator<Item = (&'a str, DType)> {
    let is_wide = |name: &str| {
        dataset.arrays().iter().any(|(it, array)| it == name && array.dtype() == DType::F64)
    };
    let inputs = step.typed_inputs().map(|(input, ty)| (input.name.as_str(), ty.dtype));
    inputs.filter(move |&(name, dtype)| dtype.is_float() && dtype != DType::F64 && is_wide(name))
}
