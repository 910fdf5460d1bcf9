//! Runs models on ONNX test data, and finds the stage that is to blame for a wrong result.
//!
//! A case is a folder with a `model.onnx` and `test_data_set_*` folders, each of which holds
//! `input_N.pb` and `output_N.pb` tensors.

mod cases;
mod compare;
mod diagnose;
mod gradients;
mod locate;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

pub use cases::{Case, find};
pub use diagnose::{Culprit, Diagnosis};
use pdc_ir::{Program, Tensor};
use pdc_runtime::Model;

use crate::tensors::{Named, from_runtime, to_runtime};
use crate::{Error, Options, Result, Source};
use cases::DataSet;
use diagnose::Compiler;

/// Why a data set did not pass.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Failure {
    /// The model or its data could not be read, compiled or run.
    Error(Error),
    /// An output is not the expected one.
    Mismatch {
        /// Which output, and how it differs.
        difference: String,
        /// The stage to blame, unless the search for it failed.
        diagnosis: Result<Diagnosis>,
    },
    /// A gradient is not what finite differences give.
    Gradient {
        /// The input that it is for.
        input: String,
        /// Where and how they differ.
        disagreement: pdc_passes::autodiff::Disagreement,
    },
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Error(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Error(error) => error.fmt(f),
            Failure::Gradient { input, disagreement } => {
                write!(f, "the gradient of {input:?} {disagreement}")
            }
            Failure::Mismatch { difference, diagnosis: Ok(diagnosis) } => {
                write!(f, "{difference}\n{diagnosis}")
            }
            Failure::Mismatch { difference, diagnosis: Err(error) } => {
                write!(f, "{difference}\nthe stage to blame cannot be found: {error}")
            }
        }
    }
}

impl Case {
    /// Compiles the model once, and gives a verdict on each of the data sets.
    ///
    /// A float may be off by 0.1% of its value plus 0.001% of its tensor's largest (more for 16-bit
    /// floats and large models). All else must be exact. The slow interpreter diagnoses a mismatch.
    /// `configure` may set each compiled model's threads and memory limit.
    pub fn run(
        &self,
        options: &Options,
        configure: &dyn Fn(Model) -> Model,
    ) -> Vec<Result<(), Failure>> {
        let compiler = Compiler { options, configure };
        let prepared = Source::load(&self.model, options)
            .and_then(|source| Ok((configure(source.compile()?.model()?), source)));
        let verdicts = self.data_sets.iter().map(|folder| match &prepared {
            Ok((model, source)) => self.judge(&compiler, source.program(), model, folder),
            Err(error) => Err(error.clone().into()),
        });
        verdicts.collect()
    }

    fn judge(
        &self,
        compiler: &Compiler,
        program: &Program,
        model: &Model,
        folder: &Path,
    ) -> Result<(), Failure> {
        let data = DataSet::read(folder, program)?;
        let outputs = run_once(model, &data.inputs).map_err(|error| error.in_file(&self.model))?;
        match data.mismatch(&outputs) {
            None => Ok(()),
            Some(mismatch) => Err(Failure::Mismatch {
                difference: mismatch.description,
                diagnosis: diagnose::diagnose(compiler, program, &data),
            }),
        }
    }
}

/// Runs a model as a new interpreter would: from its initial states, with the seed 0.
fn run_once(model: &Model, inputs: &Named) -> Result<Vec<Tensor>> {
    let aligned =
        inputs.iter().map(|(_, tensor)| to_runtime(tensor)).collect::<Result<Vec<_>>>()?;
    let views =
        inputs.iter().zip(&aligned).map(|((name, _), tensor)| (name.as_str(), tensor.view()));
    model.session().run(views)?.into_tensors().iter().map(from_runtime).collect()
}
