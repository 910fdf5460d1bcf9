//! Running the passes. [`passes`] describes each one, and [`phases`] gives their order.

mod options;
mod passes;
mod phases;

use std::ops::ControlFlow;

use pdc_ir::{ErrorKind, Graph, Program};

use crate::{Error, Processor, Result};
pub use options::Options;
pub use phases::PASSES;

/// The name of the memory planner, which follows the graph passes and can be disabled like one.
pub const PLAN_MEMORY: &str = "plan-memory";

/// A transformation of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The name by which it is dumped and disabled.
    pub name: &'static str,
    /// What it does, in one line.
    pub summary: &'static str,
    /// Whether it only optimises, and so may be disabled.
    pub optional: bool,
    transform: fn(&Graph, Context) -> pdc_ir::Result<Graph>,
}

/// What a pass may need to know beyond the graph.
#[derive(Clone, Copy)]
struct Context<'a> {
    options: &'a Options,
    /// The processor of the options, [as passes see it](Processor::for_passes).
    processor: Processor,
    /// How many of the graph's last inputs and outputs are states.
    states: usize,
}

impl Context<'_> {
    /// Applies `transform` if the program is for a CPU, and otherwise leaves the graph as it is.
    fn on_cpu(
        self,
        graph: &Graph,
        transform: impl FnOnce(&Graph) -> pdc_ir::Result<Graph>,
    ) -> pdc_ir::Result<Graph> {
        if self.processor.is_gpu() { Ok(graph.clone()) } else { transform(graph) }
    }

    /// The same for a GPU.
    fn on_gpu(
        self,
        graph: &Graph,
        transform: impl FnOnce(&Graph) -> pdc_ir::Result<Graph>,
    ) -> pdc_ir::Result<Graph> {
        if self.processor.is_gpu() { transform(graph) } else { Ok(graph.clone()) }
    }
}

impl Pass {
    /// The pass with this name.
    pub fn named(name: &str) -> Option<&'static Pass> {
        PASSES.iter().find(|pass| pass.name == name)
    }

    /// Runs this pass alone, and verifies its result.
    pub fn apply(&self, program: &Program, options: &Options) -> Result<Program> {
        let fault = |cause| Error::Fault { pass: self.name, cause };
        let processor = options.processor.for_passes();
        let context = Context { options, processor, states: program.states().len() };
        let graph =
            (self.transform)(program.graph(), context).map_err(|error| match error.kind() {
                ErrorKind::Input | ErrorKind::Limit => Error::Model(error),
                _ => fault(error),
            })?;
        let program = program.with_graph(graph).map_err(fault)?;
        pdc_ir::verify(&program).map_err(fault)?;
        Ok(program)
    }
}

/// Takes a program through the enabled [`PASSES`]. `observer` sees each pass with its result, and
/// may make that the last.
pub fn run(
    mut program: Program,
    options: &Options,
    mut observer: impl FnMut(&Pass, &Program) -> ControlFlow<()>,
) -> Result<Program> {
    options.check_disabled()?;
    options.check_dims(&program)?;
    pdc_ir::verify(&program).map_err(Error::Model)?;
    for pass in PASSES.iter().filter(|pass| options.is_enabled(pass.name)) {
        program = pass.apply(&program, options)?;
        if observer(pass, &program).is_break() {
            break;
        }
    }
    Ok(program)
}

/// Applies the passes with these names, with the default options.
pub(crate) fn apply_all(mut program: Program, passes: &[&str]) -> Result<Program> {
    for name in passes {
        let pass = Pass::named(name).expect("the pipeline has these passes");
        program = pass.apply(&program, &Options::default())?;
    }
    Ok(program)
}
