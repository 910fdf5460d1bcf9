//! `pdc run`

use std::path::PathBuf;

use clap::Args;
use clap::builder::EnumValueParser;
use pdc_driver::tensors::{self, Named};
use pdc_driver::{ModelFormat, Result};
use pdc_ir::{DType, Interpreter};
use pdc_passes::Pass;

use crate::destinations::Destinations;
use crate::flags::{BackendName, Compiling, Running, usage};
use crate::inputs::{self, Feed, InputFiles};
use crate::mapped::unless_rewritten;
use crate::{console, summary};

#[derive(Args)]
#[command(mut_arg("backend", |flag| flag.value_parser(EnumValueParser::<BackendName>::new())))]
pub struct Arguments {
    /// An ONNX, Paddle, .pdir or .pdc model
    model: PathBuf,
    /// Write the outputs to a .npz or .safetensors file, or a single one to a .npy file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also return the value, or the results of the node, with this name in the source model
    #[arg(long, value_name = "NAME")]
    keep: Vec<String>,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    compiling: Compiling,
}

impl Arguments {
    pub fn execute(mut self) -> Result<()> {
        self.compiling.kept.append(&mut self.keep);
        // Mistakes in the files' names show before a compilation, and not after it.
        self.output.as_deref().map(tensors::Format::for_writing).transpose()?;
        Destinations::default().files(&self.output).check(&self.model, self.inputs.paths())?;
        let given = self.inputs.read()?;
        let outputs = match self.compiling.backend {
            Some(BackendName::Interpreter) => self.interpret(given),
            _ => unless_rewritten(&self.model, || self.run(given)),
        };
        let outputs = outputs.map_err(|error| error.in_file(&self.model))?;
        if let Some(path) = &self.output {
            tensors::write(path, &outputs)?;
        }
        console::print(summary::of(&outputs))
    }

    fn check_format<'a>(&self, outputs: impl Iterator<Item = (&'a str, DType)>) -> Result<()> {
        self.output.as_deref().map_or(Ok(()), |path| tensors::check_format(path, outputs))
    }

    fn run(&self, given: Named) -> Result<Named> {
        let model = self.running.resources.configure(self.compiling.model(&self.model)?);
        self.check_format(model.outputs().iter().map(|it| (it.name.as_str(), it.dtype)))?;
        let feed = Feed::new(given, &model)?;
        inputs::named_outputs(&self.running.session(&model).run(feed.views())?)
    }

    fn interpret(&self, mut given: Named) -> Result<Named> {
        if ModelFormat::of(&self.model)? == ModelFormat::Artifact {
            self.compiling.forbid_for(&self.model)?;
        }
        if !self.compiling.disabled_passes.is_empty() {
            return Err(usage("the interpreter runs no passes, so there is none to disable"));
        }
        if self.compiling.cpu.is_some() || self.compiling.target.is_some() {
            return Err(usage("the interpreter makes no code, so it takes no --cpu or --target"));
        }
        if self.running.resources.memory_limit.is_some() {
            return Err(usage("the interpreter cannot keep to --memory-limit"));
        }
        let source = self.compiling.source(&self.model)?;
        // Like every backend, it rounds a chain of 16-bit arithmetic only at its end.
        let widening = Pass::named("widen-halves").expect("the pipeline has this pass");
        let program = &widening.apply(source.program(), &Default::default())?;
        let types = program.graph().types(program.graph().outputs());
        self.check_format(program.outputs().iter().zip(types).map(|(it, ty)| (&**it, ty.dtype)))?;
        let inputs = program.inputs().iter().map(|it| (it.name.as_str(), it.default.is_some()));
        tensors::name_lone_array(&mut given, inputs);
        let needed = program.typed_inputs().map(|(input, ty)| (input.name.as_str(), ty.dtype));
        let given = inputs::convert(given, &needed.collect())?;
        let outputs = Interpreter::new(program).with_seed(self.running.seed).run(given)?;
        Ok(program.outputs().iter().cloned().zip(outputs).collect())
    }
}
