//! The positions that are computed, and moving tensors between their padded and packed forms.

use pdc_ir::formula::of;
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Result, Scalar, Type, Value, inverse_permutation};

use super::layout::{BATCH, Layout, SEQUENCE};

pub(super) struct Tokens {
    /// The sizes of the batch and the sequence.
    pub sizes: [Dim; 2],
    /// The mask, as `bool[batch, sequence]`.
    pub is_token: Value,
    /// The same, with the positions that are computed even if they are padding.
    pub is_computed: Value,
    /// For each row of a packed tensor, its position in the flattened mask.
    pub places: Ragged,
    /// The rows that are tokens, unless all are.
    pub keys: Option<Ragged>,
}

impl Tokens {
    /// Each sequence also has a row for each of the `picked` positions.
    pub fn new(b: &mut Builder, mask: Value, sizes: [Dim; 2], picked: &[Dim]) -> Result<Tokens> {
        let mask = b.reshape(mask, &sizes)?;
        let is_token = of(mask).equal(1.0).build(b)?;
        if b.dtype(mask) != DType::Bool {
            let message = "the mask must hold only 0 and 1";
            b.require_all(of(is_token) | of(mask).equal(0.0), "position", message)?;
        }
        let columns = b.iota(&sizes, SEQUENCE)?;
        let is_computed = picked.iter().fold(of(is_token), |any, &at| any | of(columns).equal(at));
        let is_computed = is_computed.build(b)?;
        let all = [sizes[BATCH] * sizes[SEQUENCE]];

        let offsets = (of(b.iota(&[sizes[BATCH] + 1], 0)?) * sizes[SEQUENCE]).build(b)?;
        let positions = b.iota(&all, 0)?;
        let flags = b.reshape(is_computed, &all)?;
        let places = Ragged::new(positions, [offsets]).filter(b, flags)?;
        let mut tokens = Tokens { sizes, is_token, is_computed, places, keys: None };
        if !picked.is_empty() {
            let flags = b.reshape(is_token, &all)?;
            let rows = b.iota(&[tokens.count(b)], 0)?;
            let flags = b.gather(flags, 0, tokens.places.rows)?;
            let keys = tokens.places.with_rows(rows).filter(b, flags)?;
            let message = "the model reads a position of a sequence whose mask is all 0";
            let has_keys = of(keys.lengths(b)?).greater(0.0);
            b.require_all(has_keys, "sequence", message)?;
            tokens.keys = Some(keys);
        }
        Ok(tokens)
    }

    /// How many rows a packed tensor has.
    pub fn count(&self, b: &Builder) -> Dim {
        b.shape(self.places.rows)[0]
    }

    pub fn pack(&self, b: &mut Builder, padded: Value, layout: Layout) -> Result<Value> {
        let shape = b.shape(padded).to_vec();
        let (separated, order) = layout.separated(&shape);
        let separated = b.reshape(padded, &separated)?;
        let ordered = b.transpose(separated, &order)?;
        let rows = b.reshape(ordered, &layout.packed_shape(&shape, layout.positions()))?;
        let sources = match [BATCH, SEQUENCE].map(|which| layout.digit(which).is_some()) {
            [true, true] => self.places.rows,
            [true, false] => self.places.owners(b)?,
            [false, true] => (of(self.places.rows) % self.sizes[SEQUENCE]).build(b)?,
            [false, false] => {
                return b.broadcast(rows, &layout.packed_shape(&shape, self.count(b)));
            }
        };
        b.gather(rows, 0, sources)
    }

    /// The tensor of this `shape`, with `fill` wherever nothing is computed.
    pub fn pad(
        &self,
        b: &mut Builder,
        packed: Value,
        (layout, shape): (Layout, &[Dim]),
        fill: impl Into<Scalar>,
    ) -> Result<Value> {
        let all = Type::new(b.dtype(packed), layout.packed_shape(shape, layout.positions()));
        let all = b.full(&all, fill)?;
        let rows = b.scatter(all, 0, self.places.rows, packed, None)?;
        arrange(b, rows, layout, shape)
    }

    /// Flags for each position, as a tensor of this `shape`.
    pub fn spread(
        b: &mut Builder,
        flags: Value,
        (layout, shape): (Layout, &[Dim]),
    ) -> Result<Value> {
        let mut column = vec![Dim::ONE; shape.len() + 1];
        column[0] = layout.positions();
        let column = b.reshape(flags, &column)?;
        let rows = b.broadcast(column, &layout.packed_shape(shape, layout.positions()))?;
        arrange(b, rows, layout, shape)
    }
}

/// Gives a row for every position of the layout's digits its place in a tensor of this shape.
pub(super) fn arrange(
    b: &mut Builder,
    rows: Value,
    layout: Layout,
    shape: &[Dim],
) -> Result<Value> {
    let (separated, order) = layout.separated(shape);
    let ordered = b.reshape(rows, &Vec::from_iter(order.iter().map(|&at| separated[at])))?;
    let separated = b.transpose(ordered, &inverse_permutation(&order))?;
    b.reshape(separated, shape)
}
