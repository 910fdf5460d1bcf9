//! Rebuilding a program with other outputs.

use pdc_ir::{Builder, Program, Value};

/// A new program with the inputs and states of another.
pub(super) struct ProgramDraft {
    pub b: Builder,
    /// What stands for the inputs of the old graph.
    pub inputs: Vec<Value>,
    states: usize,
}

impl ProgramDraft {
    pub(super) fn begin(program: &Program) -> pdc_ir::Result<ProgramDraft> {
        let mut b = Builder::new();
        b.reserve_symbols(program.graph());
        let mut inputs = Vec::new();
        for (input, ty) in program.typed_inputs() {
            inputs.push(match &input.default {
                Some(default) => b.optional_input(&input.name, ty.clone(), default.clone())?,
                None => b.input(&input.name, ty.clone())?,
            });
        }
        for (state, ty) in program.typed_states() {
            inputs.push(b.state_of_type(&state.name, ty.clone(), state.initial.clone())?);
        }
        Ok(ProgramDraft { b, inputs, states: program.states().len() })
    }

    /// Ends with the `named` outputs. The states become the last of `old_outputs`, as they did.
    pub(super) fn finish(
        mut self,
        old_outputs: &[Value],
        named: Vec<(String, Value)>,
    ) -> pdc_ir::Result<Program> {
        let updates = self.inputs.iter().rev().zip(old_outputs.iter().rev()).take(self.states);
        for (&state, &next) in updates {
            self.b.update(state, next)?;
        }
        named.iter().try_for_each(|(name, value)| self.b.output(name, *value))?;
        Ok(self.b.finish())
    }
}
