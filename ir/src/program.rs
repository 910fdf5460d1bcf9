//! A graph with the names by which users know it.

use pdc_format::ragged;

use crate::error::ensure;
use crate::labels::Label;
use crate::{Graph, Result, Tensor, Type};

/// A named input of a program.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// Its name.
    pub name: String,
    /// The value that stands in when a run does not give one.
    pub default: Option<Tensor>,
}

/// A tensor that each run may update. Passes never fold it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct State {
    /// Its name.
    pub name: String,
    /// Its value before the first run.
    pub initial: Tensor,
}

/// A whole model. Its graph maps `(inputs..., states...)` to `(outputs..., next states...)`.
///
/// Each size of an input or a state is a constant or a symbol, which the run's inputs and states
/// bind. An input's may also be one more than a symbol, as the length of offsets is. An update may
/// change a state's size wherever that is a symbol.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) graph: Graph,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<String>,
    pub(crate) states: Vec<State>,
    pub(crate) labels: Vec<Label>,
}

impl Program {
    /// Its graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Its inputs.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The names of its outputs.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }

    /// Its states.
    pub fn states(&self) -> &[State] {
        &self.states
    }

    /// Each input with its type.
    pub fn typed_inputs(&self) -> impl Iterator<Item = (&Input, &Type)> {
        self.inputs.iter().zip(self.graph.types(self.graph.inputs()))
    }

    /// For each input, the positions among the inputs of its [offsets](crate::ragged), outermost
    /// first. A dense one has none.
    pub fn input_levels(&self) -> Vec<Vec<usize>> {
        ragged::levels(self.typed_inputs().map(|(input, ty)| (&*input.name, ty.dtype, ty.rank())))
    }

    /// Each state with its type at the start of a run.
    pub fn typed_states(&self) -> impl Iterator<Item = (&State, &Type)> {
        self.states.iter().zip(self.graph.types(&self.graph.inputs()[self.inputs.len()..]))
    }

    /// The same signature on another graph, whose sizes may be more exact.
    pub fn with_graph(&self, graph: Graph) -> Result<Program> {
        let kinds = |graph: &Graph| {
            let types = |values| graph.types(values).into_iter().map(|ty| (ty.dtype, ty.rank()));
            (types(graph.inputs()).collect::<Vec<_>>(), types(graph.outputs()).collect::<Vec<_>>())
        };
        ensure!(kinds(&graph) == kinds(&self.graph), Malformed, "the signature has changed");
        let Program { inputs, outputs, states, .. } = self;
        Ok(Program {
            graph,
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            states: states.clone(),
            labels: Vec::new(),
        })
    }
}
