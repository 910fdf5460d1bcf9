//! A whole beam search, as one compiled loop.

use std::borrow::BorrowMut;

use super::indices::{range, vector, with_count};
use super::{Beam, History, Hypotheses, Ragged};
use crate::builder::{Guest, hosting};
use crate::formula::of;
use crate::{Builder, DType, Dim, Result, Type, Value};

/// A search for the sequences with the greatest sums of scores, for a batch of sources at once.
#[derive(Clone, Debug)]
#[must_use]
pub struct BeamSearch {
    width: usize,
    end: i64,
    max_length: Dim,
    initial: Vec<Value>,
    captured: Vec<Value>,
}

/// What a model sees of one step. All but `captured` have one row for each prefix.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prefixes {
    /// The last tokens, with one sequence of them for each source.
    pub tokens: Ragged,
    /// The states that the model gave for each prefix's parent.
    pub states: Vec<Value>,
    /// The model's own handles on the captured values.
    pub captured: Vec<Value>,
}

/// Scores and states.
type Prediction = (Value, Vec<Value>);

/// How many values the loop carries before the model's states.
const OWN_VALUES: usize = 7;

impl BeamSearch {
    /// Keeps `width` prefixes of each source, until all have the `end` token or `max_length` tokens.
    pub fn new(width: usize, end: i64, max_length: impl Into<Dim>) -> BeamSearch {
        let (initial, captured) = Default::default();
        BeamSearch { width, end, max_length: max_length.into(), initial, captured }
    }

    /// Sets the first states, each with one row for each source.
    pub fn starting(self, states: &[Value]) -> BeamSearch {
        BeamSearch { initial: states.to_vec(), ..self }
    }

    /// Sets the other values that the model reads.
    pub fn capturing(self, values: &[Value]) -> BeamSearch {
        BeamSearch { captured: values.to_vec(), ..self }
    }

    /// Adds the search to `host`: a builder, or what holds one. `start` has a first token for each
    /// source, which is no part of the result, and may be the end token. `model`, which is called
    /// several times, gives the log-probabilities `f32[prefixes, tokens]` and the next states.
    pub fn run<H: BorrowMut<Builder>>(
        &self,
        host: &mut H,
        start: Value,
        model: impl FnMut(&mut H, &Prefixes) -> Result<Prediction>,
    ) -> Result<Hypotheses> {
        hosting(host, model, |b, model| self.build(b, start, model))
    }

    fn build(
        &self,
        b: &mut Builder,
        start: Value,
        model: Guest<Prefixes, Prediction>,
    ) -> Result<Hypotheses> {
        if self.width == 0 {
            return Err(b.error("a beam must keep at least one prefix"));
        }
        let start = vector(b, start, "first tokens")?;
        let sources = b.shape(start)[0];
        let tokens = Ragged::new(start, [range(b, sources + 1)?]);
        let scores = b.full(&Type::new(DType::F32, [sources]), 0)?;
        let beam = Beam::new(b, &tokens, scores)?;
        let history = History::empty(b, sources, DType::F32)?;
        let mut carried = pack(&beam, history).to_vec();
        for &state in &self.initial {
            carried.push(with_count(b, state, sources, "a state needs one row for each source")?);
        }
        let proceed = self.goes_on(b, &beam, history)?;
        let results = b.while_loop(proceed, &carried, &self.captured, |b, carried, captured| {
            self.step(b, carried, captured, model)
        })?;
        unpack(b, &results)?.1.backtrack(b, self.end)
    }

    fn step(
        &self,
        b: &mut Builder,
        carried: &[Value],
        captured: &[Value],
        model: Guest<Prefixes, Prediction>,
    ) -> Result<(Value, Vec<Value>)> {
        let (mut beam, history) = unpack(b, carried)?;
        let count = b.shape(beam.scores)[0];
        let each = |b: &mut Builder, x| with_count(b, x, count, "a prefix needs one row");
        let states = carried[OWN_VALUES..].iter().map(|&x| each(b, x)).collect::<Result<_>>()?;
        let prefixes =
            Prefixes { tokens: beam.tokens.clone(), states, captured: captured.to_vec() };
        let (scores, states) = model(b, &prefixes)?;
        if b.rank(scores) != 2 {
            return Err(b.error(format!("the scores are {}, not [prefixes, tokens]", b.ty(scores))));
        }
        let scores =
            (of(each(b, scores)?).cast(DType::F32) + b.unsqueeze(beam.scores, 1)?).build(b)?;

        // A first token ends nothing.
        let is_first = of(b.shape(history.counts)[0]).cast(DType::I64).equal(0.0);
        beam.tokens.rows = is_first.select(Dim::from(!self.end), beam.tokens.rows).build(b)?;
        let beam = beam.advance(b, None, scores, self.width, self.end)?;
        let history = history.extended(b, &beam)?;
        let mut next = pack(&beam, history).to_vec();
        for state in states {
            let state = each(b, state)?;
            next.push(b.gather(state, 0, beam.parents)?);
        }
        Ok((self.goes_on(b, &beam, history)?, next))
    }

    fn goes_on(&self, b: &mut Builder, beam: &Beam, history: History) -> Result<Value> {
        let room = self.max_length - b.shape(history.counts)[0];
        of(room.min(b.shape(beam.scores)[0])).cast(DType::I64).greater(0.0).build(b)
    }
}

fn pack(beam: &Beam, History { tokens, scores, parents, counts }: History) -> [Value; OWN_VALUES] {
    [beam.tokens.rows, beam.tokens.offsets[0], beam.scores, tokens, scores, parents, counts]
}

fn unpack(b: &mut Builder, carried: &[Value]) -> Result<(Beam, History)> {
    let &[last, offsets, totals, tokens, scores, parents, counts] =
        carried.first_chunk().expect("the loop carries them");
    let beam = Beam::new(b, &Ragged::new(last, [offsets]), totals)?;
    Ok((beam, History { tokens, scores, parents, counts }))
}
