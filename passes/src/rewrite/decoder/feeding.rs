//! Wraps each exported graph in one that makes its masks and positions, and that takes and gives
//! the states as a session stores them.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Graph, Origin, Result, Span, Type, Value};

use super::interface::{Input, Interface, Role};
use super::splice::{call, graph_of, settle_lengths};
use super::states::{ENCODED, HISTORY, Kind, State, new_tokens};
use crate::rewrite::tie::stored::{Cache, inline};

/// A graph from `count` tokens and the states to the logits and the next states.
pub(super) fn step(decoder: &Interface, states: &[State], count: Dim) -> Result<Graph> {
    let tokens = Type::new(DType::I64, [count]);
    let types = [&tokens].into_iter().chain(states.iter().map(|state| &state.ty));
    let as_exported = graph_of(types, |b, inputs| decode(b, decoder, states, inputs))?;
    let as_exported = settle_lengths(&as_exported)?;

    let cache =
        |(at, state): (usize, &State)| Cache { input: at, output: at, order: state.order() };
    let caches = Vec::from_iter((1..).zip(states).map(cache));
    let types = Vec::from_iter([tokens].into_iter().chain(states.iter().map(State::stored_type)));
    graph_of(&types, |b, inputs| inline(b, &as_exported, inputs, &caches))
}

/// The same for a session's first run. Of the states it takes only those that the encoder makes.
pub(super) fn first_run(decoder: &Interface, states: &[State]) -> Result<Graph> {
    let tokens = Type::new(DType::I64, [new_tokens()]);
    let encoded = states.iter().filter(|state| state.is_from_encoder());
    let types = [&tokens].into_iter().chain(encoded.map(|state| &state.ty));
    settle_lengths(&graph_of(types, |b, inputs| {
        let mut given = inputs.iter().copied();
        let mut values = Vec::from_iter(given.next());
        for state in states {
            values.push(match state.kind {
                Kind::FromEncoder(_) => given.next().expect("each such state is an input"),
                Kind::PerToken(axis) | Kind::Window(axis) => {
                    b.full(&state.ty.with_dim(axis, Dim::ZERO), 0)?
                }
                Kind::Recurrent | Kind::FromFirstRun => b.full(&state.ty, 0)?,
            });
        }
        let mut results = decode(b, decoder, states, &values)?;
        for (next, state) in results[1..].iter_mut().zip(states) {
            *next = b.transpose(*next, &state.order())?;
        }
        Ok(results)
    })?)
}

/// A graph from the encoder's inputs for one sequence, but for its mask, to the states that it makes.
pub(super) fn encode(encoder: &Interface, states: &[State], types: &[Type]) -> Result<Graph> {
    settle_lengths(&graph_of(types, |b, inputs| {
        let length = b.size(inputs[0], b.rank(inputs[0]) - 1)?;
        let mut given = inputs.iter().copied();
        let mut arguments = Vec::new();
        for (input, ty) in encoder.typed_inputs() {
            b.set_origin(Origin::new("input", &input.name));
            arguments.push(match &input.role {
                Role::Mask | Role::EncoderMask => ones(b, ty, length)?,
                Role::Other(Some(default)) => b.constant(default.clone()),
                _ => given.next().expect("each other input has a type"),
            });
        }
        let outputs = call(b, &encoder.graph, &arguments)?;
        let made = states.iter().filter_map(|state| match state.kind {
            Kind::FromEncoder(position) => Some(outputs[position]),
            _ => None,
        });
        Ok(made.collect())
    })?)
}

/// Whether the caller gives an input of the encoder.
pub(super) fn is_given(input: &Input) -> bool {
    !matches!(input.role, Role::Mask | Role::EncoderMask | Role::Other(Some(_)))
}

/// Runs a decoder on `values`, which are the tokens and then the states. It returns the logits of
/// the last token and the next states. All have the layout of the exported graph.
fn decode(
    b: &mut Builder,
    decoder: &Interface,
    states: &[State],
    values: &[Value],
) -> Result<Vec<Value>> {
    let current = &values[1..];
    b.set_origin(Origin::new("state", &states[HISTORY].name));
    let history = b.concat(&[current[HISTORY], values[0]], 0)?;
    let total = b.shape(history)[0];
    // With no cache, a model must read the whole text again.
    let tokens = if decoder.has_caches() { values[0] } else { history };
    let feed = Feed { tokens, total, states, current };
    let mut arguments = Vec::new();
    for (input, ty) in decoder.typed_inputs() {
        b.set_origin(Origin::new("input", &input.name));
        arguments.push(feed.argument(b, &input.role, ty)?);
    }
    let outputs = call(b, &decoder.graph, &arguments)?;

    b.set_origin(Origin::new("output", "logits"));
    let logits = decoder.result.expect("a decoder has logits");
    let mut results = vec![last_row(b, outputs[logits])?, history];
    for (state, &value) in states.iter().zip(current).skip(1) {
        b.set_origin(Origin::new("state", &state.name));
        let present = state.key.as_ref().and_then(|key| decoder.present(key));
        let next = present.filter(|_| !state.is_from_encoder()).map_or(value, |at| outputs[at]);
        let next = b.cast(next, state.ty.dtype)?;
        results.push(match state.kind {
            Kind::PerToken(axis) => {
                let message = "the cache does not have a row for each token, or the model's \
                               context is full";
                b.conform(next, &state.ty.with_dim(axis, total).shape, message)?
            }
            _ => next,
        });
    }
    Ok(results)
}

/// What the inputs of a decoder are made from.
struct Feed<'a> {
    tokens: Value,
    /// How many tokens the sequence has, with those.
    total: Dim,
    states: &'a [State],
    /// The value of each state.
    current: &'a [Value],
}

impl Feed<'_> {
    fn argument(&self, b: &mut Builder, role: &Role, ty: &Type) -> Result<Value> {
        let count = b.shape(self.tokens)[0];
        let cached = self.total - count;
        let number = |b: &mut Builder, number: Dim| {
            let scalar = b.dim(ty.dtype, number)?;
            b.reshape(scalar, &vec![Dim::ONE; ty.rank()])
        };
        match role {
            Role::Tokens => b.broadcast(self.tokens, &one_sequence(ty, count)),
            Role::Mask => ones(b, ty, self.total),
            Role::Positions => {
                let positions = (of(b.iota(&[count], 0)?) + cached).build(b)?;
                b.broadcast(positions, &one_sequence(ty, count))
            }
            Role::CachedLength => number(b, cached),
            Role::TotalLength => number(b, self.total),
            // A merged decoder's choice has been made already.
            Role::LogitsToKeep | Role::UsesCache => number(b, Dim::ONE),
            Role::Encoded => Ok(self.current[ENCODED]),
            Role::EncoderMask => ones(b, ty, b.shape(self.current[ENCODED])[1]),
            Role::Cache(key) => {
                let state = self.states.iter().position(|state| state.key.as_ref() == Some(key));
                state.map(|at| self.current[at]).ok_or_else(|| b.error("only one graph has it"))
            }
            Role::Other(default) => {
                Ok(b.constant(default.clone().expect("unknown inputs have been refused")))
            }
        }
    }
}

/// The shape of an input for a batch of one, whose last axis is along the sequence.
fn one_sequence(ty: &Type, length: Dim) -> Vec<Dim> {
    let leading = &ty.shape[..ty.rank().saturating_sub(1)];
    let fixed = leading.iter().map(|size| size.as_size().map_or(Dim::ONE, Dim::from));
    fixed.chain([length]).collect()
}

fn ones(b: &mut Builder, ty: &Type, length: Dim) -> Result<Value> {
    b.full(&Type::new(ty.dtype, one_sequence(ty, length)), 1)
}

/// The logits of the last position, as `f32[vocabulary]`.
fn last_row(b: &mut Builder, mut logits: Value) -> Result<Value> {
    let shape = b.shape(logits).to_vec();
    let Some((&vocabulary, positions)) = shape.split_last() else {
        return Err(b.error("the logits have no axis for the vocabulary"));
    };
    for (axis, &size) in positions.iter().enumerate() {
        logits = b.slice(logits, axis, Span::new(size - 1, 1))?;
    }
    let row = b.reshape(logits, &[vocabulary])?;
    b.cast(row, DType::F32)
}
