//! What a session keeps of a sequence.

use pdc_ir::{DType, Dim, Symbol, Type};

use super::Graphs;
use super::interface::{Input, Interface, Role};
use crate::rewrite::tie::stored::{stored_order, stored_type};
use crate::{Error, Result};

/// The most tokens in a run, and in the cache. Their sum fits the `i32` of an exporter's lengths.
const MAX_TOKENS: i64 = 1 << 29;

/// The position of the tokens so far among the states.
pub(super) const HISTORY: usize = 0;

/// That of the encoder's result, if there is an encoder.
pub(super) const ENCODED: usize = 1;

/// How many tokens a run reads.
pub(super) fn new_tokens() -> Dim {
    Symbol::ranged("tokens", 1, MAX_TOKENS).into()
}

/// How many the runs before it have read.
pub(super) fn cached_tokens() -> Dim {
    Symbol::ranged("cached", 0, MAX_TOKENS).into()
}

fn encoded_length() -> Dim {
    Dim::named("encoded")
}

/// How a state changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It has a row for each token, along this axis.
    PerToken(usize),
    /// It has one for each of the last few.
    Window(usize),
    /// Each run replaces it.
    Recurrent,
    /// It is the output of the encoder at this position.
    FromEncoder(usize),
    /// The decoder makes it in its first run, from the encoder's result.
    FromFirstRun,
}

pub(super) struct State {
    pub name: String,
    /// As in [`Role::Cache`].
    pub key: Option<String>,
    /// Its type as the exported graphs have it.
    pub ty: Type,
    pub kind: Kind,
}

impl State {
    /// Axis `i` of the state in a session is axis `order[i]` of its type here.
    pub fn order(&self) -> Vec<usize> {
        let growing = match self.kind {
            Kind::PerToken(axis) | Kind::Window(axis) => Some(axis),
            _ => None,
        };
        stored_order(self.ty.rank(), growing)
    }

    pub fn stored_type(&self) -> Type {
        stored_type(&self.ty, &self.order())
    }

    /// Whether runs after the first leave it as it is.
    pub fn is_fixed(&self) -> bool {
        matches!(self.kind, Kind::FromEncoder(_) | Kind::FromFirstRun)
    }

    pub fn is_from_encoder(&self) -> bool {
        matches!(self.kind, Kind::FromEncoder(_))
    }
}

/// The tokens so far, then the encoder's result if there is one, and then the caches.
pub(super) fn find(graphs: &Graphs) -> Result<Vec<State>> {
    let ty = Type::new(DType::I64, [cached_tokens()]);
    let mut states = vec![State { name: "history".into(), key: None, ty, kind: Kind::PerToken(0) }];
    states.extend(graphs.encoder.as_ref().map(encoded).transpose()?);
    for (input, declared) in graphs.step.typed_inputs() {
        if let Role::Cache(key) = &input.role {
            states.push(cache(graphs, input, key, declared)?);
        }
    }
    Ok(states)
}

fn encoded(encoder: &Interface) -> Result<State> {
    let result = encoder.result.map(|position| (position, encoder.output_type(position)));
    if let Some((position, ty)) = result
        && let [_, _, width] = ty.shape[..]
        && width.as_size().is_some()
    {
        let ty = Type::new(ty.dtype, [Dim::ONE, encoded_length(), width]);
        return Ok(State {
            name: "encoded".into(),
            key: None,
            ty,
            kind: Kind::FromEncoder(position),
        });
    }
    let cause = "the encoder's first output must be its hidden states, as [batch, length, width]";
    Err(Error::Decoder(cause.into()))
}

fn cache(graphs: &Graphs, input: &Input, key: &str, declared: &Type) -> Result<State> {
    let name = &input.name;
    let made_by = |graph: Option<&'_ Interface>| {
        let position = graph?.present(key)?;
        Some((position, graph?.output_type(position).clone()))
    };
    let (fixed, next) = if let Some((_, next)) = made_by(Some(&graphs.step)) {
        (None, next)
    } else if let Some((position, next)) = made_by(graphs.encoder.as_ref()) {
        (Some(Kind::FromEncoder(position)), next)
    } else if let Some((_, next)) = made_by(graphs.encoder.as_ref().and(graphs.first.as_ref())) {
        (Some(Kind::FromFirstRun), next)
    } else {
        return Err(Error::Decoder(format!(
            "no graph gives a value for the cache {name:?}: export the model with its `present` \
             outputs, and keep decoder_model.onnx beside decoder_with_past_model.onnx"
        )));
    };
    if next.rank() != declared.rank() {
        return Err(Error::Decoder(format!(
            "the cache {name:?} is {declared}, but becomes {next}"
        )));
    }

    let batch = graphs.step.input_type(&Role::Tokens).and_then(|ty| ty.shape[0].as_symbol());
    let mut ty = declared.clone();
    let mut lengths = Vec::new();
    for (axis, size) in ty.shape.iter_mut().enumerate() {
        let Some(symbol) = size.as_symbol() else { continue };
        if axis == 0 || batch.is_some_and(|batch| batch.shared_name() == symbol.shared_name()) {
            // Some exporters make one axis of the batch and the heads.
            *size = next.shape[axis].evaluate(&|_| Some(1)).unwrap_or(1).into();
        } else if next.shape[axis].as_size().is_some() {
            *size = next.shape[axis];
        } else {
            lengths.push(axis);
        }
    }
    let kind = match (&lengths[..], fixed) {
        ([], _) => fixed.unwrap_or(Kind::Recurrent),
        (&[axis], Some(kind)) => {
            ty.shape[axis] = encoded_length();
            kind
        }
        (&[axis], None) if is_bounded(next.shape[axis]) => {
            ty.shape[axis] = Dim::named(&format!("window@{name}"));
            Kind::Window(axis)
        }
        (&[axis], None) => {
            ty.shape[axis] = cached_tokens();
            Kind::PerToken(axis)
        }
        _ => {
            return Err(Error::Decoder(format!(
                "the cache {name:?} is {declared}, which does not show the axis of its tokens: \
                 export it with a fixed number and width of heads"
            )));
        }
    };
    Ok(State { name: name.clone(), key: Some(key.into()), ty, kind })
}

/// Whether a length stays short, however long the inputs are.
fn is_bounded(length: Dim) -> bool {
    length.evaluate(&|_| Some(MAX_TOKENS)).is_some_and(|length| length < MAX_TOKENS)
}
