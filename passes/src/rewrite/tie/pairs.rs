//! Finds the outputs and inputs that ties name, and checks that they suit each other.

use pdc_ir::Program;

use crate::{Error, Result};

/// Says that an output is the value of an input in the next run.
///
/// If both names have a `*`, it stands for the same text in each, and every output that matches is
/// tied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tie {
    /// The output's name.
    pub output: String,
    /// The input's name.
    pub input: String,
}

/// The positions of an output and its input.
pub(super) struct Pair {
    pub output: usize,
    pub input: usize,
}

pub(super) fn refusal(output: &str, input: &str, cause: impl Into<String>) -> Error {
    Error::Tie { output: output.into(), input: input.into(), cause: cause.into() }
}

impl Tie {
    /// The name of the input for this output, if the tie is about it.
    fn input_for(&self, output: &str) -> Option<String> {
        match self.output.split_once('*').filter(|_| self.input.contains('*')) {
            Some((start, end)) => {
                let middle = output.strip_prefix(start)?.strip_suffix(end)?;
                Some(self.input.replacen('*', middle, 1))
            }
            None => (output == self.output).then(|| self.input.clone()),
        }
    }
}

pub(super) fn resolve(program: &Program, ties: &[Tie]) -> Result<Vec<Pair>> {
    let outputs = program.outputs();
    let inputs: Vec<&str> = program.inputs().iter().map(|input| input.name.as_str()).collect();
    let mut pairs: Vec<Pair> = Vec::new();
    for tie in ties {
        let before = pairs.len();
        for (output, name) in outputs.iter().enumerate() {
            let Some(wanted) = tie.input_for(name) else { continue };
            let Some(input) = inputs.iter().position(|&input| input == wanted) else {
                return Err(refusal(name, &wanted, format!("the inputs are {inputs:?}")));
            };
            if pairs.iter().any(|pair| pair.input == input) {
                return Err(refusal(name, &wanted, "that input is tied already"));
            }
            pairs.push(Pair { output, input });
        }
        if pairs.len() == before {
            return Err(refusal(&tie.output, &tie.input, format!("the outputs are {outputs:?}")));
        }
    }
    for pair in &pairs {
        if let Some(cause) = misfit(program, pair) {
            return Err(refusal(&outputs[pair.output], inputs[pair.input], cause));
        }
    }
    Ok(pairs)
}

/// Why a pair cannot be a state, if it cannot.
fn misfit(program: &Program, pair: &Pair) -> Option<String> {
    let graph = program.graph();
    let ty = graph.ty(graph.inputs()[pair.input]);
    let next = graph.ty(graph.outputs()[pair.output]);
    let mut sizes = ty.shape.iter().zip(&next.shape);
    let differs =
        sizes.any(|(now, &next)| now.as_size().is_some() && now.equals(next) == Some(false));
    let is_other_kind = (ty.dtype, ty.rank()) != (next.dtype, next.rank());
    (differs || is_other_kind).then(|| format!("the output is {next}, but the input {ty}"))
}
