//! Differentiating a whole program, by the names that users know.

use std::collections::{HashMap, HashSet};

use pdc_ir::{ErrorKind, Origin, Program, Value};

use super::draft::ProgramDraft;
use super::replay::{copy, inline};
use super::{Options, backward, initializers, is_loss, lift_initializers, not_a_loss, prepare};
use crate::{Error, Result};

/// What the name of a gradient ends with.
const SUFFIX: &str = "@GRAD";

/// The most names that an error lists.
const MAX_LISTED: usize = 12;

/// Which gradients are wanted.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The scalar output. By default it is the only one, or else the one named `loss`.
    pub of: Option<String>,
    /// Inputs, states and initializers. If there is none, each float input is meant.
    pub wrt: Vec<String>,
}

/// A program whose outputs are the scalar, and then `NAME@GRAD` for each name requested. Where the
/// scalar itself has that name, its gradient is `NAME@GRAD@GRAD`.
///
/// A requested initializer becomes an input whose default is its stored value.
pub fn differentiate(program: &Program, request: &Request, options: &Options) -> Result<Program> {
    let of = scalar_output(program, request.of.as_deref())?;
    let wrt = variables(program, &request.wrt)?;
    let declared: HashSet<&str> = input_names(program).collect();
    let stored: Vec<&str> = wrt.iter().copied().filter(|name| !declared.contains(name)).collect();
    let lifted = lift_initializers(program, &stored).map_err(Error::Model)?;
    let program = append_gradients(&prepare(&lifted)?, of, &wrt, options).map_err(Error::Model)?;
    crate::pipeline::apply_all(program, &["cse", "dce"])
}

fn append_gradients(
    program: &Program,
    of: usize,
    wrt: &[&str],
    options: &Options,
) -> pdc_ir::Result<Program> {
    let mut draft = ProgramDraft::begin(program)?;
    let outputs = inline(&mut draft.b, program.graph(), &draft.inputs, copy)?;
    let by_name: HashMap<&str, Value> =
        input_names(program).zip(draft.inputs.iter().copied()).collect();
    let values: Vec<Value> = wrt.iter().map(|name| by_name[name]).collect();
    let gradients = backward(&mut draft.b, outputs[of], &values, options)?;

    let loss = &program.outputs()[of];
    let mut named = vec![(loss.clone(), outputs[of])];
    for ((name, value), gradient) in wrt.iter().zip(values).zip(gradients) {
        draft.b.set_origin(Origin::new("gradient", *name));
        let mut name = format!("{name}{SUFFIX}");
        if name == *loss {
            name += SUFFIX;
        }
        named.push((name, gradient.dense(&mut draft.b, value)?));
    }
    draft.finish(&outputs, named)
}

/// The names of the graph's inputs, states included.
fn input_names(program: &Program) -> impl Iterator<Item = &str> {
    let states = program.states().iter().map(|state| state.name.as_str());
    program.inputs().iter().map(|input| input.name.as_str()).chain(states)
}

pub(super) fn refusal(message: String) -> Error {
    Error::Model(pdc_ir::Error::new(ErrorKind::Input, message))
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.collect();
    match names.len().saturating_sub(MAX_LISTED) {
        0 => format!("{names:?}"),
        more => format!("{:?} and {more} more", &names[..MAX_LISTED]),
    }
}

/// The position of the output to differentiate.
fn scalar_output(program: &Program, name: Option<&str>) -> Result<usize> {
    let names = program.outputs();
    let graph = program.graph();
    let is_scalar = |&position: &usize| is_loss(graph.ty(graph.outputs()[position]));
    let scalars: Vec<usize> = (0..names.len()).filter(is_scalar).collect();
    let named = names.iter().position(|output| output == name.unwrap_or("loss"));
    let position = match (name, &scalars[..], named) {
        (None, &[only], _) => only,
        (_, _, Some(position)) => position,
        (None, _, _) if names.len() == 1 => 0,
        _ => {
            let cause = name.map_or("name the scalar output to differentiate".into(), |name| {
                format!("there is no output {name:?}")
            });
            let outputs = listed(names.iter().map(String::as_str));
            return Err(refusal(format!("{cause}: the model has {outputs}")));
        }
    };
    if !is_scalar(&position) {
        let what = format!("output {:?}", names[position]);
        return Err(Error::Model(not_a_loss(graph, graph.outputs()[position], &what)));
    }
    Ok(position)
}

/// The names to differentiate with respect to, each once.
fn variables<'a>(program: &'a Program, requested: &'a [String]) -> Result<Vec<&'a str>> {
    let graph = program.graph();
    let stored = initializers(program).into_iter().map(|(name, tensor)| (name, tensor.dtype()));
    let declared = input_names(program)
        .zip(graph.inputs())
        .map(|(name, &input)| (name, graph.ty(input).dtype));
    let known: Vec<_> = declared.chain(stored).collect();
    let floats = |count: usize| {
        known[..count].iter().filter(|(_, dtype)| dtype.is_float()).map(|&(name, _)| name)
    };
    let choices =
        || format!("the float inputs, states and initializers are {}", listed(floats(known.len())));

    let dtypes: HashMap<_, _> = known.iter().rev().copied().collect();
    let mut names = Vec::new();
    let mut seen = HashSet::new();
    for name in requested.iter().map(String::as_str).filter(|&name| seen.insert(name)) {
        match dtypes.get(name) {
            Some(dtype) if dtype.is_float() => names.push(name),
            Some(dtype) => {
                return Err(refusal(format!("{name:?} is {dtype}: only floats have gradients")));
            }
            None => return Err(refusal(format!("nothing is named {name:?}: {}", choices()))),
        }
    }
    if requested.is_empty() {
        names.extend(floats(program.inputs().len()));
    }
    if names.is_empty() {
        return Err(refusal(format!(
            "the model has no float input to differentiate by: {}",
            choices()
        )));
    }
    Ok(names)
}
