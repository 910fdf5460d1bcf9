//! `pdc compile`

use std::path::PathBuf;

use clap::Args;
use pdc_compiler::tensors::{self, Named};
use pdc_compiler::{Compiled, Result, Source};

use crate::flags::{Compiling, spare_model, usage};
use crate::inputs::{Feed, InputFiles};
use crate::rewriting::output_errors;
use crate::{console, progress};

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle or .pdir model
    model: PathBuf,
    /// The artifact to write. A failed compile leaves an existing one as it is
    #[arg(short, long, value_name = "OUT.pdc")]
    output: PathBuf,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    compiling: Compiling,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        spare_model(&self.model, &self.output)?;
        let mut exact = self.compiling.all_options()?;
        if exact.weights.take().is_none() && !self.inputs.is_empty() {
            return Err(usage("inputs serve only to measure the error that --weights causes"));
        }
        let given = self.inputs.read()?;
        let compiled = progress::compile(&self.compiling.source(&self.model)?)?;
        if !self.inputs.is_empty() {
            let exact = progress::compile(&Source::load(&self.model, &exact)?)?;
            let run = |it| outputs(it, &given).map_err(|error| error.in_file(&self.model));
            console::print(output_errors(&run(&compiled)?, &run(&exact)?))?;
        }
        compiled.save(&self.output)
    }
}

fn outputs(compiled: &Compiled, given: &Named) -> Result<Named> {
    let model = compiled.model()?;
    let outputs = model.run(Feed::new(given.clone(), &model)?.views())?;
    outputs.iter().map(|(name, it)| Ok((name.into(), tensors::from_runtime(it)?))).collect()
}
