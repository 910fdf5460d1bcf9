//! `pdc check`

use std::path::PathBuf;

use clap::Args;
use pdc_driver::Result;
use pdc_driver::check::{self, Failure};

use crate::console::{self, counted};
use crate::fault;
use crate::flags::{Compiling, Resources};
use crate::status::Status;

#[derive(Args)]
pub struct Arguments {
    /// Folders to search for a model.{onnx,json,pdmodel} with test_data_set_* folders beside it
    #[arg(required = true, value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// Compare each model's gradients with finite differences, rather than its outputs with files
    #[arg(long)]
    gradients: bool,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    compiling: Compiling,
}

impl Arguments {
    pub fn execute(self) -> Result<Status> {
        let options = self.compiling.options()?;
        let cases = self.folders.iter().map(check::find).collect::<Result<Vec<_>>>()?.concat();
        let configure = |model| self.resources.configure(model);
        let mut passed = 0;
        let mut wrong = 0;
        let mut errors = 0;
        let mut status = Status::Done;
        for case in &cases {
            let run = || match self.gradients {
                true => Ok(case.check_gradients(&options)),
                false => Ok(case.run(&options, &configure)),
            };
            let verdicts = fault::catching(run)
                .unwrap_or_else(|fault| vec![Err(fault.into()); case.data_sets.len()]);
            for (folder, verdict) in case.data_sets.iter().zip(verdicts) {
                let Err(failure) = verdict else {
                    passed += 1;
                    continue;
                };
                let (label, count, severity) = match &failure {
                    Failure::Error(error) => ("error", &mut errors, error.kind().into()),
                    _ => ("wrong", &mut wrong, Status::BadInput),
                };
                *count += 1;
                status = status.max(severity);
                let details = console::indent(&failure.to_string());
                console::print(format_args!("{label}: {}\n{details}", folder.display()))?;
            }
        }
        let total = counted(passed + wrong + errors, "data set");
        let errors = counted(errors, "error");
        console::print(format_args!("{total}: {passed} passed, {wrong} wrong, {errors}"))?;
        Ok(status)
    }
}
