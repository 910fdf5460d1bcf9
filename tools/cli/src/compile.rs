//! `pdc compile`

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use pdc_driver::tensors::Named;
use pdc_driver::{Compiled, Result, Source};

use crate::destinations::{Destinations, check_room};
use crate::flags::{Compiling, usage};
use crate::inputs::{Feed, InputFiles, named_outputs};
use crate::rewriting::output_errors;
use crate::{console, progress};

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle or .pdir model, or a language model's folder
    model: PathBuf,
    /// The artifact to write. A failed compile leaves an existing one as it is
    #[arg(short, long, value_name = "OUT.pdc")]
    output: PathBuf,
    /// The kind of file to write
    #[arg(long, value_name = "KIND", default_value = "artifact")]
    emit: Emit,
    /// The object file's symbol [default: digits_pdc for digits.o]
    #[arg(long, value_name = "NAME")]
    symbol: Option<String>,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    compiling: Compiling,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Emit {
    /// A .pdc file, which a program loads
    Artifact,
    /// An object file, which a program is linked with
    Object,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        Destinations::default().files([&self.output]).check(&self.model, self.inputs.paths())?;
        if self.symbol.is_some() && self.emit != Emit::Object {
            return Err(usage("--symbol needs --emit object"));
        }
        let mut exact = self.compiling.all_options()?;
        if exact.weights.take().is_none() && !self.inputs.is_empty() {
            return Err(usage("inputs serve only to measure the error that --weights causes"));
        }
        let symbol = self.symbol.unwrap_or_else(|| symbol_for(&self.output));
        if self.emit == Emit::Object {
            Compiled::check_object(&exact, &symbol)?;
        }
        let given = self.inputs.read()?;
        let source = self.compiling.source(&self.model)?;
        check_room(&self.output, source.program())?;
        let compiled = progress::compile(&source)?;
        drop(source);
        if !self.inputs.is_empty() {
            let exact = progress::compile(&Source::load(&self.model, &exact)?)?;
            let run = |it| outputs(it, &given).map_err(|error| error.in_file(&self.model));
            console::print(output_errors(&run(&compiled)?, &run(&exact)?))?;
        }
        match self.emit {
            Emit::Artifact => compiled.save(&self.output),
            Emit::Object => compiled.save_object(&self.output, &symbol),
        }
    }
}

fn symbol_for(object: &Path) -> String {
    let stem = object.file_stem().unwrap_or_default().to_string_lossy();
    let stem = stem.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let lead = if stem.starts_with(|first: char| first.is_ascii_digit()) { "_" } else { "" };
    format!("{lead}{stem}_pdc")
}

fn outputs(compiled: &Compiled, given: &Named) -> Result<Named> {
    let model = compiled.model()?;
    named_outputs(&model.run(Feed::new(given.clone(), &model)?.views())?)
}
