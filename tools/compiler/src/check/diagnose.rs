//! Finding the first stage of the compiler after which a result is wrong.

use std::fmt;
use std::ops::ControlFlow;

use pdc_ir::{ErrorKind, Interpreter, Origin, Program, Tensor};
use pdc_passes::PLAN_MEMORY;
use pdc_runtime::Model;

use super::cases::DataSet;
use super::{locate, run_once};
use crate::pipeline::{self, Observer};
use crate::tensors::Named;
use crate::{Options, Result};

/// The stage that first gives a wrong result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Culprit {
    /// The program is wrong as imported, or else the expected output is.
    Importer,
    /// The program is right before this pass and wrong after it.
    Pass(&'static str),
    /// The final program is right in the interpreter and wrong as native code.
    Backend,
}

/// Where a wrong result comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The stage to blame.
    pub culprit: Culprit,
    /// The source node whose value it changes first. Test data holds only outputs, so for the
    /// importer this is the node that gives the wrong output.
    pub node: Origin,
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.culprit {
            Culprit::Importer => f.write_str(
                "the result is wrong before any pass: the importer or the test data is at fault",
            ),
            Culprit::Pass(name) => write!(f, "the pass {name} is the first to change the result"),
            Culprit::Backend => f.write_str("the backend changes the result"),
        }?;
        match self.culprit {
            _ if !self.node.is_known() => Ok(()),
            Culprit::Importer => write!(f, "\n  in or before {}", self.node),
            _ => write!(f, "\n  in {}", self.node),
        }
    }
}

/// The compiler, as a diagnosis sees it. Tests plant faults behind this.
pub(super) trait Pipeline {
    /// Runs the graph passes.
    fn transform(&self, program: &Program, observe: &mut Observer) -> Result<Program>;

    /// Runs a transformed program as native code. Without `reuse`, no two tensors share memory.
    fn execute(&self, program: &Program, reuse: bool, inputs: &Named) -> Result<Vec<Tensor>>;
}

/// The real compiler.
pub(super) struct Compiler<'a> {
    pub options: &'a Options,
    pub configure: &'a dyn Fn(Model) -> Model,
}

impl Pipeline for Compiler<'_> {
    fn transform(&self, program: &Program, observe: &mut Observer) -> Result<Program> {
        pipeline::transform(program, self.options, observe)
    }

    fn execute(&self, program: &Program, reuse: bool, inputs: &Named) -> Result<Vec<Tensor>> {
        let options = self.options.clone();
        let options = if reuse { options } else { options.without_pass(PLAN_MEMORY) };
        run_once(&(self.configure)(pipeline::emit(program, &options)?.model()?), inputs)
    }
}

/// Explains why `imported`, once compiled, does not give what `data` expects.
pub(super) fn diagnose(
    pipeline: &impl Pipeline,
    imported: &Program,
    data: &DataSet,
) -> Result<Diagnosis> {
    let interpret = |program: &Program| Interpreter::new(program).run(data.inputs.clone());
    if let Some(mismatch) = data.mismatch(&interpret(imported)?) {
        let node = locate::output_origin(imported, mismatch.output);
        return Ok(Diagnosis { culprit: Culprit::Importer, node });
    }

    let mut last_right = imported.clone();
    let mut blamed = None;
    let transformed = pipeline.transform(imported, &mut |pass, after| {
        let node = match interpret(after).map(|outputs| data.mismatch(&outputs)) {
            Ok(None) => {
                last_right = after.clone();
                return ControlFlow::Continue(());
            }
            Ok(Some(wrong)) => locate::first_change(&last_right, after, data, wrong.output),
            Err(error) if error.kind() == ErrorKind::Limit => Err(error.into()),
            Err(error) => Ok(error.origin().cloned().unwrap_or_default()),
        };
        blamed = Some(node.map(|node| Diagnosis { culprit: Culprit::Pass(pass), node }));
        ControlFlow::Break(())
    })?;
    if let Some(diagnosis) = blamed {
        return diagnosis;
    }

    let unshared = pipeline.execute(&transformed, false, &data.inputs)?;
    let reuse_is_to_blame = data.mismatch(&unshared).is_none();
    let culprit = if reuse_is_to_blame { Culprit::Pass(PLAN_MEMORY) } else { Culprit::Backend };
    let execute = |program: &Program| pipeline.execute(program, reuse_is_to_blame, &data.inputs);
    let node = locate::first_miscompiled(&transformed, data, execute)?;
    Ok(Diagnosis { culprit, node })
}
