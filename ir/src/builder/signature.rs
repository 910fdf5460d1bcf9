//! The named inputs, outputs and states of a program.

use std::collections::HashSet;

use crate::error::ensure;
use crate::infer::within_limits;
use crate::{Builder, Input, Program, Result, State, Tensor, Type, Value};

#[derive(Default)]
pub(super) struct Signature {
    inputs: Vec<(Input, Value)>,
    outputs: Vec<(String, Value)>,
    /// Each with its value before and after a run.
    states: Vec<(State, Value, Value)>,
    input_names: HashSet<String>,
    output_names: HashSet<String>,
}

impl Builder {
    /// Adds an input. Each of its sizes is a constant or a symbol.
    pub fn input(&mut self, name: &str, ty: Type) -> Result<Value> {
        self.add_input(Input { name: name.into(), default: None }, ty)
    }

    /// Adds an input that a run may leave out.
    pub fn optional_input(&mut self, name: &str, ty: Type, default: Tensor) -> Result<Value> {
        let given = default.ty();
        let mut sizes = ty.shape.iter().zip(&given.shape);
        let fits = (ty.dtype, ty.rank()) == (given.dtype, given.rank())
            && sizes.all(|(declared, given)| declared.equals(*given) != Some(false));
        ensure!(fits, Type, "input {name:?} is {ty}, but its default is {given}");
        self.add_input(Input { name: name.into(), default: Some(default) }, ty)
    }

    fn add_input(&mut self, input: Input, ty: Type) -> Result<Value> {
        let name = &input.name;
        within_limits(&ty)?;
        for dim in &ty.shape {
            let is_size =
                dim.as_size().is_some() || dim.as_symbol().is_some_and(|s| s.range().0 >= 0);
            ensure!(is_size, Type, "input {name:?} has size {dim}, which is no constant or symbol");
            dim.for_each_symbol(&mut |symbol| self.reserve_symbol(symbol));
        }
        self.claim_input_name(name)?;
        let value = self.parameter(ty);
        self.signature.inputs.push((input, value));
        Ok(value)
    }

    fn claim_input_name(&mut self, name: &str) -> Result<()> {
        ensure!(
            self.signature.input_names.insert(name.into()),
            Type,
            "two inputs are named {name:?}"
        );
        Ok(())
    }

    /// Adds a state, and returns its value at the start of a run.
    pub fn state(&mut self, name: &str, initial: Tensor) -> Result<Value> {
        self.claim_input_name(name)?;
        let value = self.parameter(initial.ty());
        self.signature.states.push((State { name: name.into(), initial }, value, value));
        Ok(value)
    }

    /// Makes `next` the value of a state after each run.
    pub fn update(&mut self, state: Value, next: Value) -> Result<()> {
        let (before, after) = (self.graph.ty(state), self.graph.ty(next));
        ensure!(before == after, Type, "a state of type {before} cannot become {after}");
        match self.signature.states.binary_search_by_key(&state, |&(_, value, _)| value) {
            Ok(position) => self.signature.states[position].2 = next,
            Err(_) => return Err(self.error("only a state can be updated")),
        }
        Ok(())
    }

    /// Adds an output.
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        let is_new = self.signature.output_names.insert(name.into());
        ensure!(is_new, Type, "two outputs are named {name:?}");
        self.signature.outputs.push((name.into(), value));
        Ok(())
    }

    /// Ends the program.
    pub fn finish(self) -> Program {
        let Builder { mut graph, signature, .. } = self;
        let (inputs, input_values): (_, Vec<Value>) = signature.inputs.into_iter().unzip();
        let (outputs, output_values): (_, Vec<Value>) = signature.outputs.into_iter().unzip();
        (graph.inputs, graph.outputs) = (input_values, output_values);
        let mut states = Vec::new();
        for (state, before, after) in signature.states {
            states.push(state);
            graph.inputs.push(before);
            graph.outputs.push(after);
        }
        Program { graph, inputs, outputs, states }
    }
}
