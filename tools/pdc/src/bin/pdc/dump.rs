//! `pdc dump`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use pdc_compiler::{Dump, ModelFormat, Result};

use crate::console;
use crate::flags::{Compiling, spare_model, stage_names, usage};

#[derive(Args)]
pub struct Arguments {
    /// An .onnx or .pdir file. A .pdc file holds no graph, and shows only its plan
    model: PathBuf,
    /// The stage whose result to show [default: the model as imported]
    #[arg(long, value_name = "PASS", value_parser = stage_names(|_| true))]
    after: Option<String>,
    /// The notation
    #[arg(long, default_value = "text")]
    format: Format,
    /// Write a file. A graph as text is then a whole model, with its large weights beside it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    compiling: Compiling,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// pdc's own text form
    Text,
    /// Graphviz, for graphs only
    Dot,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        if let Some(output) = &self.output {
            spare_model(&self.model, output)?;
        }
        let dump = match (self.format, self.dump()?) {
            (Format::Text, dump) => dump,
            (Format::Dot, Dump::Graph(program)) => Dump::Text(pdc_compiler::ir::dot(&program)),
            (Format::Dot, _) => return Err(usage("this stage is no graph: use --format text")),
        };
        match &self.output {
            Some(path) => dump.save(path),
            None => console::print(dump),
        }
    }

    fn dump(&self) -> Result<Dump> {
        if ModelFormat::of(&self.model)? != ModelFormat::Artifact {
            let source = self.compiling.source(&self.model)?;
            return match &self.after {
                Some(stage) => source.dump_after(stage),
                None => Ok(Dump::Graph(source.program().clone())),
            };
        }
        self.compiling.forbid_for(&self.model)?;
        match self.after.as_deref() {
            None | Some("plan") => Dump::of_artifact(&self.model),
            Some(stage) => Err(usage(format_args!(
                "{} is already compiled, and holds only its plan and the names of its kernels: \
                 to see {stage}, dump the source model",
                self.model.display()
            ))),
        }
    }
}
