//! Where packed values become padded again: at outputs, and at nodes that mix tokens.

use pdc_ir::formula::of;
use pdc_ir::{Dim, Node, Op, ReduceOp, Result, Value};

use super::layout::{Layout, SEQUENCE};
use super::packing::{Unpadder, refusal};
use super::tokens::{Tokens, arrange};
use crate::canonical::bounds::Bounds;

/// How many fixed positions of one gather are computed even if they are padding.
const MAX_PICKED: usize = 16;

impl Unpadder<'_> {
    /// Builds a node that does not keep tokens apart, if the padding cannot change its result.
    pub fn leave(&mut self, node: &Node) -> Result<()> {
        let results = match self.pool(node)? {
            Some(result) => vec![result],
            None => {
                let operands = (0..node.operands.len()).map(|at| self.restore(node, at));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                self.at(node).0.push(node.op.clone(), &operands)?
            }
        };
        self.rewriter.replace(&node.results, &results);
        Ok(())
    }

    /// The one number that a packed value would have at padded positions, as after a masking.
    fn padding_of(&mut self, value: Value) -> Option<f64> {
        let layout = *self.layouts.get(&value)?;
        let sizes = self.parts().1.sizes;
        let mut bounds = Bounds::with_padding(self.graph, self.mask(), sizes);
        let position = sizes.map(|size| bounds.positions.any(size));
        let index = layout.any_element(&mut bounds.positions, self.graph.shape(value), position);
        bounds.assume_tokens([(position, false)]);
        let (least, greatest) = bounds.of(value, &index);
        (least == greatest).then_some(least)
    }

    /// A sum along the sequence, to which the padding adds nothing, needs no padded form.
    fn pool(&mut self, node: &Node) -> Result<Option<Value>> {
        let Op::Reduce { op: ReduceOp::Sum, axes } = &node.op else { return Ok(None) };
        let x = node.operands[0];
        let layout = self.layouts[&node.operands[0]];
        let axis = layout.sequence_axis(self.graph.shape(x));
        if axis.as_slice() != axes || self.padding_of(x) != Some(0.0) {
            return Ok(None);
        }
        let packed = self.packed(x);
        let shape = self.graph.shape(node.results[0]);
        let (b, tokens) = self.at(node);
        let sums =
            b.apply(Op::SegmentReduce(ReduceOp::Sum), &[packed, tokens.places.offsets[0]])?;
        arrange(b, sums, layout.without(SEQUENCE), shape).map(Some)
    }

    /// An operand in padded form, with all that the node reads of it as it was.
    fn restore(&mut self, node: &Node, at: usize) -> Result<Value> {
        let operand = node.operands[at];
        let Some(&layout) = self.layouts.get(&operand) else { return Ok(self.padded(operand)) };
        let padding = self.padding_of(operand);
        let shape = self.graph.shape(operand);
        if padding.is_none() {
            self.require_tokens(node, at, layout)?;
        }
        let packed = self.packed(operand);
        let (b, tokens) = self.at(node);
        tokens.pad(b, packed, (layout, shape), padding.unwrap_or(0.0))
    }

    /// Lets a node pick positions out of an operand, and has the run check that they are computed.
    fn require_tokens(&mut self, node: &Node, at: usize, layout: Layout) -> Result<()> {
        let shape = self.graph.shape(node.operands[at]);
        match (&node.op, layout.sequence_axis(shape)) {
            (Op::Slice(spans), Some(axis)) if spans[axis].size == Dim::ONE => {
                self.pick(spans[axis].start);
            }
            (&Op::Gather { axis }, along) if at == 0 && self.offers(node.operands[1], None) => {
                if along == Some(axis) {
                    self.pick_all(node.operands[1]);
                }
            }
            (op, _) => {
                let op = op.name();
                let ty = self.graph.ty(node.operands[at]);
                let cause = format!("this {op} of {ty} may mix padded positions into its result");
                return Err(refusal(node, &cause));
            }
        }
        let indices = self.rewriter.values(&node.operands[1..]);
        let mask = self.mask_name();
        let (b, tokens) = self.at(node);
        let flags = Tokens::spread(b, tokens.is_computed, (layout, shape))?;
        let flags = b.apply(node.op.clone(), &[&[flags], &indices[..]].concat())?;
        let message =
            format!("the model reads a position where {mask:?} is 0, which is not computed");
        b.require_all(flags, "position", &message)
    }

    /// Notes a position that is read, unless it depends on data, which the tokens cannot.
    fn pick(&mut self, position: Dim) {
        let mut is_fixed = true;
        let sizes = self.parts().1.sizes.map(Dim::as_symbol);
        position.for_each_symbol(&mut |it| is_fixed &= sizes.contains(&Some(it)));
        self.picked.extend(is_fixed.then_some(position));
    }

    fn pick_all(&mut self, indices: Value) {
        let sizes = self.parts().1.sizes;
        let mut bounds = Bounds::with_padding(self.graph, self.mask(), sizes);
        let count = self.graph.shape(indices)[0].as_size().filter(|&count| count <= MAX_PICKED);
        for at in 0..count.unwrap_or(0) {
            if let Some(index) = bounds.exactly(indices, &[at.into()]) {
                self.pick(if index.range().1 < 0 { index + sizes[SEQUENCE] } else { index });
            }
        }
    }

    /// An output, with zeros at its padded positions if it has any.
    pub fn output(&mut self, value: Value) -> Result<Value> {
        let shape = self.graph.shape(value);
        let sizes = self.parts().1.sizes;
        if let Some(node) = self.graph.producer(value) {
            self.rewriter.builder.set_origin(node.origin.clone());
        }
        let Some(&layout) = self.layouts.get(&value) else {
            let padded = self.padded(value);
            let layout = Layout::leading(sizes);
            let has_positions = shape.starts_with(&sizes) && self.has_positions(value, layout);
            return if has_positions { self.masked(padded, layout) } else { Ok(padded) };
        };
        let packed = self.packed(value);
        let (b, tokens) = self.parts();
        let padded = tokens.pad(b, packed, (layout, shape), 0)?;
        if self.computes_padding() { self.masked(padded, layout) } else { Ok(padded) }
    }

    fn masked(&mut self, padded: Value, layout: Layout) -> Result<Value> {
        let (b, tokens) = self.parts();
        let flags = Tokens::spread(b, tokens.is_token, (layout, &b.ty(padded).shape.clone()))?;
        of(flags).select(padded, 0.0).build(b)
    }
}
