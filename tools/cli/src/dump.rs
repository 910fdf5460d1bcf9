//! `pdc dump`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use pdc_driver::{Dump, ModelFormat, Page, Result};
use pdc_passes::PASSES;

use crate::bench::states_grow;
use crate::destinations::Destinations;
use crate::flags::{Compiling, Running, stage_names, usage};
use crate::inputs::{Feed, InputFiles};
use crate::{console, progress};

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle or .pdir model. A .pdc file holds no graph, and shows only its plan
    model: PathBuf,
    /// The stage whose result to show [default: the model as imported]
    #[arg(long, value_name = "PASS", value_parser = stage_names(|_| true))]
    after: Option<String>,
    /// The notation
    #[arg(long, default_value = "text")]
    format: Notation,
    /// Write a file. A graph as text is then a whole model, with its large weights beside it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    compiling: Compiling,
}

#[derive(Clone, Copy, ValueEnum)]
enum Notation {
    /// pdc's own text form
    Text,
    /// Graphviz, for graphs only
    Dot,
    /// One page with the graph, the passes, the kernels, the arena and, given inputs, the times
    Html,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let destinations = match self.writes_model()? {
            true => Destinations::default().models(&self.output),
            false => Destinations::default().files(&self.output),
        };
        destinations.check(&self.model, self.inputs.paths())?;
        let dump = match self.format {
            Notation::Html => {
                Dump::Text(self.page().map_err(|error| error.in_file(&self.model))?.to_string())
            }
            _ if !self.inputs.is_empty() => {
                return Err(usage("inputs serve only to time the kernels for --format html"));
            }
            Notation::Text => self.dump()?,
            Notation::Dot => match self.dump()? {
                Dump::Graph(program) => Dump::Text(pdc_ir::dot(&program)),
                _ => return Err(usage("this stage is no graph: use --format text")),
            },
        };
        match &self.output {
            Some(path) => dump.save(path),
            None => console::print(dump),
        }
    }

    /// Whether the result is a graph as text, which has its weights beside it.
    fn writes_model(&self) -> Result<bool> {
        let is_graph = |stage: &String| PASSES.iter().any(|pass| pass.name == stage);
        Ok(matches!(self.format, Notation::Text)
            && self.after.as_ref().is_none_or(is_graph)
            && ModelFormat::of(&self.model)? != ModelFormat::Artifact)
    }

    fn page(&self) -> Result<Page> {
        if ModelFormat::of(&self.model)? == ModelFormat::Artifact {
            return Err(usage("an artifact holds no graph: for a page, dump the source model"));
        }
        let given = self.inputs.read()?;
        let source = self.compiling.source(&self.model)?;
        let mut page = progress::showing("drawing", |_| source.page(self.after.as_deref()))?;
        if !self.inputs.is_empty() {
            let compiled = progress::showing("compiling", |_| page.compile())?;
            let model = self.running.resources.configure(compiled.model()?);
            let feed = Feed::new(given, &model)?;
            let mut session = self.running.session(&model);
            let run = || {
                if states_grow(&model) {
                    session.reset();
                }
                Ok(session.profile(feed.views())?)
            };
            progress::showing("measuring", |_| page.measure(model.threads(), run))?;
        }
        Ok(page)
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
