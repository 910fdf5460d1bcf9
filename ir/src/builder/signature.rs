//! The named inputs, outputs and states of a program.

use std::collections::HashSet;

use crate::error::ensure;
use crate::infer::{generalises, within_limits};
use crate::verify::{is_kept, may_be};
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
    /// Adds an input. Each of its sizes is a constant, a symbol, or one more than a symbol.
    pub fn input(&mut self, name: &str, ty: Type) -> Result<Value> {
        self.add_input(Input { name: name.into(), default: None }, ty)
    }

    /// Adds an input that a run may leave out.
    pub fn optional_input(&mut self, name: &str, ty: Type, default: Tensor) -> Result<Value> {
        let given = default.ty();
        ensure!(may_be(&ty, &given), Type, "input {name:?} is {ty}, but its default is {given}");
        self.add_input(Input { name: name.into(), default: Some(default) }, ty)
    }

    fn add_input(&mut self, input: Input, ty: Type) -> Result<Value> {
        let value = self.named_parameter(&input.name, ty)?;
        self.signature.inputs.push((input, value));
        Ok(value)
    }

    fn named_parameter(&mut self, name: &str, ty: Type) -> Result<Value> {
        within_limits(&ty)?;
        ensure!(
            !self.is_region(),
            Type,
            "a loop or a branch cannot add the input or state {name:?}"
        );
        for dim in &ty.shape {
            let is_size =
                dim.as_size().is_some() || dim.input_symbol().is_some_and(|s| s.range().0 >= 0);
            ensure!(is_size, Type, "input {name:?} has size {dim}, which is no constant or symbol");
            dim.for_each_symbol(&mut |symbol| self.reserve_symbol(symbol));
        }
        ensure!(
            self.signature.input_names.insert(name.into()),
            Type,
            "two inputs are named {name:?}"
        );
        Ok(self.parameter(ty))
    }

    /// Adds a state of fixed shape, and returns its value at the start of a run.
    pub fn state(&mut self, name: &str, initial: Tensor) -> Result<Value> {
        self.state_of_type(name, initial.ty(), initial)
    }

    /// Adds a state whose updates may change each size that is a symbol in `ty`.
    pub fn state_of_type(&mut self, name: &str, ty: Type, initial: Tensor) -> Result<Value> {
        let given = initial.ty();
        ensure!(may_be(&ty, &given), Type, "state {name:?} is {ty}, but starts as {given}");
        ensure!(
            is_kept(&ty),
            Type,
            "state {name:?} is {ty}: its sizes must be constants or symbols"
        );
        let value = self.named_parameter(name, ty)?;
        self.signature.states.push((State { name: name.into(), initial }, value, value));
        Ok(value)
    }

    /// Makes `next` the value of a state after each run.
    pub fn update(&mut self, state: Value, next: Value) -> Result<()> {
        let before = self.graph.ty(state);
        let after = self.graph.ty(next);
        ensure!(generalises(before, after), Type, "a state of type {before} cannot become {after}");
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
        let Builder { mut graph, signature, shared, .. } = self;
        let (inputs, input_values): (_, Vec<Value>) = signature.inputs.into_iter().unzip();
        let (outputs, output_values): (_, Vec<Value>) = signature.outputs.into_iter().unzip();
        (graph.inputs, graph.outputs) = (input_values, output_values);
        let mut states = Vec::new();
        for (state, before, after) in signature.states {
            states.push(state);
            graph.inputs.push(before);
            graph.outputs.push(after);
        }
        let labels = std::mem::take(&mut shared.borrow_mut().labels);
        Program { graph, inputs, outputs, states, labels }
    }
}
