//! Makes one program of the graphs of a language model, which continues one sequence.
//!
//! An exported decoder takes a batch, a mask, positions and its caches, and gives logits for every
//! token. The program here takes only the next tokens, and gives only the logits of the last. Its
//! caches are states, and all else follows from their length, so it folds away.
//!
//! 1. [`interface`] tells from their names what the inputs and outputs are for.
//! 2. [`states`] decides what a session keeps.
//! 3. [`feeding`] wraps each graph in one that takes the tokens and those states.
//! 4. [`assembly`] chooses among those graphs, by whether a run is the first.

mod assembly;
mod casts;
mod feeding;
mod interface;
mod splice;
mod states;

use pdc_ir::{Dim, Program};

use crate::{Error, Result};
use interface::{Interface, Role};
use states::Kind;

/// The graphs of a language model, as they are imported.
#[derive(Clone, Copy, Debug)]
pub struct DecoderGraphs<'a> {
    /// The decoder: with a cache, with none, or merged from both.
    pub decoder: &'a Program,
    /// The decoder for runs after the first, if that is a graph of its own.
    pub with_past: Option<&'a Program>,
    /// The encoder, if the decoder reads one's result.
    pub encoder: Option<&'a Program>,
    /// The keys and values under `inputs` and `outputs` in `genai_config.json`, such as
    /// `("past_key_names", "past_key_values.%d.key")`. The usual names need none.
    pub names: &'a [(String, String)],
}

/// A language model for one sequence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decoder {
    /// It maps `tokens: i64[n]`, the next one or more, to `logits: f32[vocabulary]` of the last.
    ///
    /// A session's first run also reads the inputs of the encoder, if there is one:
    /// `encoder_tokens: i64[m]` for text, or any other under its own name, with a batch of 1.
    pub program: Program,
    /// The states that have a row for each token so far.
    pub token_states: Vec<String>,
    /// Whether cutting those to their first rows takes the later tokens back.
    pub can_take_back: bool,
    /// Whether a prompt may be cut into chunks at no cost. If not, a run after the first goes through
    /// its tokens one by one or, with no cache, reads the whole text again.
    pub reads_chunks: bool,
}

/// Makes one program of the graphs of a language model.
pub fn decoder(graphs: DecoderGraphs) -> Result<Decoder> {
    let graphs = Graphs::new(graphs)?;
    let states = states::find(&graphs)?;
    let program = assembly::assemble(&graphs, &states).map_err(Error::Model)?;
    pdc_ir::verify(&program).map_err(|cause| Error::Fault { pass: "decoder", cause })?;

    let per_token = states.iter().filter(|state| matches!(state.kind, Kind::PerToken(_)));
    let forgets = states.iter().any(|it| matches!(it.kind, Kind::Window(_) | Kind::Recurrent));
    Ok(Decoder {
        program,
        token_states: per_token.map(|state| state.name.clone()).collect(),
        can_take_back: !forgets,
        reads_chunks: graphs.steps_by_chunks && graphs.step.has_caches(),
    })
}

/// The graphs by when they run.
struct Graphs {
    encoder: Option<Interface>,
    /// The decoder for a session's first run, if that is not `step`.
    first: Option<Interface>,
    step: Interface,
    /// Whether `step` can take several tokens.
    steps_by_chunks: bool,
}

impl Graphs {
    fn new(DecoderGraphs { decoder, with_past, encoder, names }: DecoderGraphs) -> Result<Graphs> {
        let interface = |program: &Program| {
            pdc_ir::verify(program).map_err(Error::Model)?;
            if !program.states().is_empty() {
                return Err(Error::Decoder("it has states already, so tie none".into()));
            }
            Ok(Interface::new(program, names))
        };
        let decoder = interface(decoder)?;
        let encoder = encoder.map(interface).transpose()?;
        let (first, step) = if decoder.input_type(&Role::UsesCache).is_some() {
            let branch = |uses_cache| decoder.branch(uses_cache).map_err(Error::Model);
            (Some(branch(false)?), branch(true)?)
        } else if let Some(with_past) = with_past {
            (Some(decoder), interface(with_past)?)
        } else {
            (None, decoder)
        };
        let step = casts::without_casts(step).map_err(Error::Model)?;
        for decoder in first.iter().chain([&step]) {
            check_decoder(decoder, encoder.is_some()).map_err(Error::Decoder)?;
        }
        encoder.as_ref().map_or(Ok(()), check_encoder).map_err(Error::Decoder)?;

        // An exporter that writes a graph for the first run may trace the other with one token. That
        // then takes several, but lets each see the later ones. With an encoder, a comparison of
        // positions may be for a relative bias, and prompts are short anyway.
        let is_causal = first.is_none() || (encoder.is_none() && step.has_causal_mask());
        let steps_by_chunks = is_causal && step.token_count().is_some_and(|it| it != Dim::ONE);
        Ok(Graphs { encoder, first, step, steps_by_chunks })
    }
}

fn check_decoder(decoder: &Interface, has_encoder: bool) -> std::result::Result<(), String> {
    if decoder.token_count().is_none() {
        let names = Vec::from_iter(decoder.inputs.iter().map(|input| &input.name).take(4));
        return Err(format!(
            "the decoder has no input \"input_ids\": its first inputs are {names:?}. Export it \
             with one, and with its table of embeddings"
        ));
    }
    let logits = decoder.result.map(|position| decoder.output_type(position));
    if logits.and_then(|ty| ty.shape.last()?.as_size()).is_none() {
        return Err("the decoder has no output \"logits\", with a fixed size for its vocabulary: \
                    export it for text generation"
            .into());
    }
    for (input, ty) in decoder.typed_inputs() {
        let name = &input.name;
        let cause = match input.role {
            Role::Other(None) => "follows from neither the tokens nor the cache: export it without",
            Role::Mask if ty.rank() != 2 => "is no mask of [batch, length]: export it with one",
            Role::Encoded | Role::EncoderMask if !has_encoder => {
                "needs an encoder: put encoder_model.onnx beside it"
            }
            _ => continue,
        };
        return Err(format!("the decoder's input {name:?} {cause}"));
    }
    Ok(())
}

fn check_encoder(encoder: &Interface) -> std::result::Result<(), String> {
    let given = Vec::from_iter(encoder.typed_inputs().filter(|(it, _)| feeding::is_given(it)));
    if given.is_empty() || given.iter().any(|(_, ty)| ty.rank() < 2) {
        return Err(
            "the encoder must have inputs, each with a batch and at least one more axis".into()
        );
    }
    Ok(())
}
