//! What a loop records, so that each of its iterations can be run again.
//!
//! A tape is one more carried tensor, which grows along axis 0. A value of fixed shape adds a row
//! to its tape. One whose shape varies adds its elements to a flat tape, and a table has a row for
//! each iteration with the varying sizes and the lengths that the flat tapes had.

use pdc_ir::{Builder, DType, Dim, Graph, Op, Result, Span, Symbol, Type, Value};

use super::flow::read_backward;
use super::replay::{Renaming, copy, inline};

#[derive(Clone, Copy, PartialEq)]
enum Track {
    /// The backward pass needs only the value's shape, as for a sequence that is filled in.
    None,
    Rows,
    Flat,
}

/// How the carried values of one loop are recorded.
pub(super) struct Tape<'a> {
    body: &'a Graph,
    tracks: Vec<Track>,
    /// The sizes that vary.
    symbols: Vec<Symbol>,
}

impl<'a> Tape<'a> {
    /// For a loop whose carried values start as `first`.
    pub(super) fn plan(b: &Builder, body: &'a Graph, first: &[Value]) -> Tape<'a> {
        let is_read = read_backward(body);
        let mut tracks = Vec::new();
        let mut symbols = Vec::new();
        for (&carried, &first) in body.inputs().iter().zip(first) {
            let sizes = body.shape(carried).iter().zip(b.shape(first));
            let varying = sizes.filter(|(size, first)| size != first);
            symbols.extend(varying.filter_map(|(size, _)| size.as_symbol()));
            tracks.push(match is_read[carried.index()] {
                false => Track::None,
                true if body.shape(carried) == b.shape(first) => Track::Rows,
                true => Track::Flat,
            });
        }
        Tape { body, tracks, symbols }
    }

    fn flat_count(&self) -> usize {
        self.tracks.iter().filter(|&&track| track == Track::Flat).count()
    }

    /// The tapes before the first iteration: one for each recorded value, then the table.
    fn blank_types(&self) -> Vec<Type> {
        let mut types = Vec::new();
        for (track, ty) in self.tracks.iter().zip(self.body.types(self.body.inputs())) {
            match track {
                Track::None => {}
                Track::Rows => {
                    types.push(Type::new(ty.dtype, [&[Dim::ZERO], &ty.shape[..]].concat()))
                }
                Track::Flat => types.push(Type::new(ty.dtype, [0])),
            }
        }
        if !self.symbols.is_empty() {
            types.push(Type::new(DType::I64, [0, self.symbols.len() + self.flat_count()]));
        }
        types
    }

    /// Adds the loop with its recording. Returns the number of iterations, and the tapes.
    pub(super) fn record(
        &self,
        b: &mut Builder,
        operands: &[Value],
    ) -> Result<(Value, Vec<Value>)> {
        let body = self.body;
        let count = self.tracks.len();
        let blanks = self.blank_types();
        let mut inner = b.region()?;
        let parameters = |inner: &mut Builder, inputs: &[Value]| -> Vec<Value> {
            inputs.iter().map(|&input| inner.parameter(body.ty(input).clone())).collect()
        };
        let carried = parameters(&mut inner, &body.inputs()[..count]);
        let iterations = inner.parameter(Type::scalar(DType::I64));
        let mut tapes = Vec::new();
        for blank in &blanks {
            let length = inner.fresh_symbol("tape", 0, i64::MAX);
            tapes.push(inner.parameter(blank.with_dim(0, length.into())));
        }
        let captured = parameters(&mut inner, &body.inputs()[count..]);

        // Recording comes first, so that the body may still update its values in place.
        let tapes = self.append(&mut inner, &carried, &tapes)?;
        let mut outputs = inline(&mut inner, body, &[carried, captured].concat(), copy)?;
        outputs.push(inner.add_scalar(iterations, 1)?);
        outputs.extend(tapes);

        let mut first = vec![b.scalar(DType::I64, 0)];
        for blank in &blanks {
            first.push(b.full(blank, 0)?);
        }
        let operands = [&operands[..=count], &first, &operands[count + 1..]].concat();
        let results = b.push(Op::While(inner.finish_graph(&outputs).into()), &operands)?;
        Ok((results[count], results[count + 1..].to_vec()))
    }

    fn append(&self, b: &mut Builder, carried: &[Value], tapes: &[Value]) -> Result<Vec<Value>> {
        let mut sizes: Vec<Dim> = self.symbols.iter().map(|&symbol| symbol.into()).collect();
        let mut entries = Vec::new();
        for (track, &value) in self.tracks.iter().zip(carried) {
            match track {
                Track::None => {}
                Track::Rows => entries.push(b.unsqueeze(value, 0)?),
                Track::Flat => {
                    sizes.push(b.shape(tapes[entries.len()])[0]);
                    entries.push(b.reshape(value, &[b.ty(value).count()])?);
                }
            }
        }
        if !sizes.is_empty() {
            entries.push(b.apply(Op::Dims { shape: vec![1, sizes.len()], dims: sizes }, &[])?);
        }
        tapes.iter().zip(entries).map(|(&tape, entry)| b.concat(&[tape, entry], 0)).collect()
    }

    /// The carried values as an iteration found them, with zeros for those that have no tape.
    pub(super) fn recall(
        &self,
        b: &mut Builder,
        tapes: &[Value],
        iteration: Value,
        renaming: &mut Renaming,
    ) -> Result<Vec<Value>> {
        let starts: Vec<Symbol> =
            (0..self.flat_count()).map(|_| b.fresh_symbol("start", 0, i64::MAX)).collect();
        if !self.symbols.is_empty() {
            let sizes = self.symbols.iter().map(|&symbol| renaming.rename(b, symbol));
            let symbols = sizes.chain(starts.iter().copied()).collect();
            let row = b.gather(tapes[tapes.len() - 1], 0, iteration)?;
            b.push(Op::Bind(symbols), &[row])?;
        }
        let mut tapes = tapes;
        let mut starts = &starts[..];
        let mut carried = Vec::new();
        for (&track, ty) in self.tracks.iter().zip(self.body.types(self.body.inputs())) {
            let ty = renaming.ty(ty);
            let entry = match track {
                Track::None => b.full(&ty, 0)?,
                Track::Rows => b.gather(tapes[0], 0, iteration)?,
                Track::Flat => b.slice(tapes[0], 0, Span::new(starts[0], ty.count()))?,
            };
            tapes = &tapes[usize::from(track != Track::None)..];
            starts = &starts[usize::from(track == Track::Flat)..];
            carried.push(b.reshape(entry, &ty.shape)?);
        }
        Ok(carried)
    }
}
