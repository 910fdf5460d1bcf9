//! Proves that an attention ignores the padding, and then computes it on tokens alone.

use pdc_ir::ragged::Ragged;
use pdc_ir::{Attention, AttentionOperands, Dim, Node, Op, Result, Value};

use super::layout::{BATCH, Digit, Layout, SEQUENCE, quotient};
use super::packing::Unpadder;
use crate::canonical::bounds::Bounds;

/// A key whose bias is this far below another's has no weight, unless scores are as far apart.
/// Exporters use 10,000 and more.
const HIDING_GAP: f64 = 1000.0;

/// What the bias of an attention does, besides hiding the padding.
#[derive(PartialEq)]
enum Bias {
    Nothing,
    /// It tells tokens apart, by their distance for example.
    More,
}

fn parts_of(node: &Node) -> (Attention, AttentionOperands) {
    let Op::Attention(attention) = node.op else { unreachable!("it is an attention") };
    (attention, attention.operands(&node.operands))
}

impl Unpadder<'_> {
    /// Packs an attention, or leaves it be if neither the mask nor a packed value reaches it.
    pub fn attend(&mut self, node: &Node, sizes: [Dim; 2]) -> Result<bool> {
        let mut proofs = self
            .candidates(node, sizes)
            .filter_map(|layout| Some((layout, self.prove(node, layout, sizes)?)));
        let Some((layout, bias)) = proofs.next() else {
            let is_reached = node.operands.iter().any(|it| self.layouts.contains_key(it));
            let needs_proof = is_reached || self.has_fills && parts_of(node).1.bias.is_some();
            return if needs_proof { Err(self.unmasked(node)) } else { Ok(false) };
        };
        drop(proofs);
        self.find_tokens(sizes)?;
        let mut operands = Vec::new();
        for &operand in &node.operands[..3] {
            operands.push(self.pack(node, operand, layout)?);
        }
        // A guard changes nothing, since each query sees a token.
        let is_plain = Attention { is_guarded: false, ..parts_of(node).0 }.is_plain();
        let packed = match bias {
            Bias::Nothing if is_plain => self.attend_ragged(node, layout, &operands)?,
            _ => self.attend_padded(node, layout, &operands)?,
        };
        self.define(node.results[0], layout, packed);
        Ok(true)
    }

    /// The batch leads its own axis or, where an exporter has merged the two, that of the heads.
    fn candidates(&self, node: &Node, sizes: [Dim; 2]) -> impl Iterator<Item = Layout> {
        const ITEMS: usize = 0;
        const POSITIONS: usize = 1;
        const HEADS: usize = 2;
        let queries = self.graph.shape(node.operands[0]);
        let keys = self.graph.shape(node.operands[1]);
        let is_on_itself = [queries[POSITIONS], keys[POSITIONS]] == [sizes[SEQUENCE]; 2];
        [ITEMS, HEADS].into_iter().filter(move |_| is_on_itself).filter_map(move |axis| {
            let batch = Digit { axis, stride: quotient(queries[axis], sizes[BATCH])? };
            (queries[axis] == keys[axis]).then_some(())?;
            let layout = Layout::new(sizes, [batch, Digit { axis: POSITIONS, stride: Dim::ONE }]);
            let mut wanted = node
                .operands
                .iter()
                .zip([Some(layout); 3].into_iter().chain(std::iter::repeat(None)));
            wanted.all(|(&operand, layout)| self.offers(operand, layout)).then_some(layout)
        })
    }

    /// For every query that is computed, each padded key must have far less bias than some token.
    fn prove(&self, node: &Node, layout: Layout, sizes: [Dim; 2]) -> Option<Bias> {
        let (_, operands) = parts_of(node);
        let added = operands.bias?;
        let mut bounds = Bounds::with_padding(self.graph, self.mask(), sizes);
        let [item, query, key] =
            [BATCH, SEQUENCE, SEQUENCE].map(|which| bounds.positions.any(sizes[which]));
        let index = layout.any_element(
            &mut bounds.positions,
            self.graph.shape(operands.queries),
            [item, query],
        );
        if let Some(ranges) = operands.ranges {
            // The only key that is sure to be a token is the query's own.
            let [first, end] = ranges.map(|bound| bounds.exactly(bound, &[index[0], query]));
            let margins = [query - first?, end? - 1 - query];
            let sees_itself = margins.into_iter().all(|margin| bounds.positions.proves(margin));
            (sees_itself && !self.computes_padding()).then_some(())?;
        }
        let mut bias = |key: Dim, is_token: bool| {
            let of_query = (!self.computes_padding()).then_some(([item, query], true));
            bounds.assume_tokens([([item, key], is_token)].into_iter().chain(of_query));
            bounds.of(added, &[index[0], index[2], query, key])
        };
        let hidden = bias(key, false);
        let any_token = bias(key, true);
        // A query that is a token is among the keys.
        let seen = if self.computes_padding() { any_token } else { bias(query, true) };
        let is_constant = any_token.0 == any_token.1 && any_token.0.abs() < HIDING_GAP;
        let is_seen = !self.has_fills || seen.0 > -HIDING_GAP;
        (is_seen && seen.0 - hidden.1 >= HIDING_GAP).then_some(if is_constant {
            Bias::Nothing
        } else {
            Bias::More
        })
    }

    fn attend_ragged(&mut self, node: &Node, layout: Layout, operands: &[Value]) -> Result<Value> {
        let scale = parts_of(node).0.scale;
        let shape = self.graph.shape(node.results[0]);
        let (b, tokens) = self.at(node);
        let mut by_head: Vec<Ragged> = Vec::new();
        for &operand in operands {
            let &[rows, outer, _, heads, depth] = b.shape(operand) else {
                unreachable!("it is packed")
            };
            // Ragged attention has no groups, so each head gets its own keys and values.
            let all_heads = b.shape(operands[0])[3];
            let mut x = operand;
            if heads != all_heads {
                x = b.unsqueeze(x, 4)?;
                x = b.broadcast(x, &b.ty(x).with_dim(4, all_heads.floor_div(heads)).shape)?;
            }
            by_head.push(tokens.places.with_rows(b.reshape(x, &[rows, outer * all_heads, depth])?));
        }
        if let Some(keys) = &tokens.keys {
            for x in &mut by_head[1..] {
                *x = keys.with_rows(b.gather(x.rows, 0, keys.rows)?);
            }
        }
        let mixed = by_head[0].attend(b, &by_head[1], &by_head[2], scale.get())?;
        b.reshape(mixed.rows, &layout.packed_shape(shape, tokens.count(b)))
    }

    fn attend_padded(&mut self, node: &Node, layout: Layout, operands: &[Value]) -> Result<Value> {
        let graph = self.graph;
        let others = self.rewriter.values(&node.operands[operands.len()..]);
        let (b, tokens) = self.at(node);
        let mut padded = Vec::new();
        for (&packed, &operand) in operands.iter().zip(&node.operands) {
            padded.push(tokens.pad(b, packed, (layout, graph.shape(operand)), 0)?);
        }
        padded.extend(others);
        let mixed = b.apply(node.op.clone(), &padded)?;
        tokens.pack(b, mixed, layout)
    }
}
