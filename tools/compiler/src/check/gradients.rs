//! Checking a case's gradients at its inputs.

use std::path::Path;

use pdc_ir::Program;
use pdc_passes::autodiff::{self, Comparison};

use super::cases::read_inputs;
use super::{Case, Failure};
use crate::{Error, ErrorKind, Options, Source};

/// How many elements of each input are tried. Each costs two runs of the interpreter.
const SAMPLES: usize = 16;

impl Case {
    /// For each data set, compares the gradients of the model's float outputs, with respect to its
    /// float inputs, with [finite differences](autodiff::check). No output file is read.
    pub fn check_gradients(&self, options: &Options) -> Vec<Result<(), Failure>> {
        let source = Source::load(&self.model, options);
        let verdicts = self.data_sets.iter().map(|folder| match &source {
            Ok(source) => self.judge_gradients(source.program(), folder),
            Err(error) => Err(error.clone().into()),
        });
        verdicts.collect()
    }

    fn judge_gradients(&self, program: &Program, folder: &Path) -> Result<(), Failure> {
        let comparisons = autodiff::check(program, &read_inputs(folder, program)?, SAMPLES)
            .map_err(|error| Error::from(error).in_file(&self.model))?;
        let is_judged = |it: &Comparison| it.agreed > 0 || it.disagreement.is_some();
        if !comparisons.iter().any(is_judged) && comparisons.iter().any(|it| it.skipped > 0) {
            let cause =
                "nothing can be compared: each element that was tried is on a kink or a jump";
            return Err(Error::new(ErrorKind::Data, cause).in_file(&self.model).into());
        }
        let failure = comparisons.into_iter().find_map(|comparison| {
            let disagreement = comparison.disagreement?;
            Some(Failure::Gradient { input: comparison.input, disagreement })
        });
        failure.map_or(Ok(()), Err)
    }
}
