//! The sizes and the tokens of an attention, in one form for both ops. `Attention` has its
//! sequences along a batch axis. `SegmentAttention` is *ragged*: its sequences lie end to end on
//! one axis, and offsets say where each starts.

use pdc_ir::{Dim, Graph, Node, Op, Value};

use super::evaluator::Evaluator;
use crate::kernel::KernelBuilder;

/// The sizes of an `Attention` or a `SegmentAttention`.
#[derive(Clone, Copy)]
pub(super) struct Sequences<'a> {
    root: &'a Node,
    /// The number of sequences.
    pub count: Dim,
    pub heads: Dim,
    /// The features of a query or a key, in one head.
    pub depth: Dim,
    /// The features of a value, in one head.
    pub width: Dim,
    /// Upper bounds on the queries and on the keys of one sequence. They are exact in a batch, and
    /// are the totals over all sequences if those are ragged.
    pub most: [Dim; 2],
    pub is_ragged: bool,
}

/// The tensors that an attention reads.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub queries: Value,
    pub keys: Value,
    pub values: Value,
    pub bias: Option<Value>,
}

/// The queries, or the keys and values, of one sequence.
#[derive(Clone, Copy)]
pub(super) struct Tokens {
    /// Its position along the batch axis, if there is one.
    item: Option<Dim>,
    /// The position of its first token along the token axis.
    first: Dim,
    pub count: Dim,
}

impl<'a> Sequences<'a> {
    pub fn of(body: &Graph, root: &'a Node) -> Sequences<'a> {
        let query_shape = body.shape(root.operands[0]);
        let value_shape = body.shape(root.operands[2]);
        let is_ragged = matches!(root.op, Op::SegmentAttention { .. });
        let count = if is_ragged { body.shape(root.operands[3])[0] - 1 } else { query_shape[0] };
        let last_axes = |shape: &[Dim]| -> [Dim; 3] {
            *shape.last_chunk().expect("it has tokens, heads and features")
        };
        let [queries, heads, depth] = last_axes(query_shape);
        let [keys, _, width] = last_axes(value_shape);
        Sequences { root, count, heads, depth, width, most: [queries, keys], is_ragged }
    }

    pub fn operands(self) -> Operands {
        let &[queries, keys, values, ..] = &self.root.operands[..] else {
            unreachable!("an attention has at least three operands")
        };
        Operands { queries, keys, values, bias: self.bias() }
    }

    /// What is added to the scores. A ragged attention has no bias: its offsets come there instead.
    pub fn bias(self) -> Option<Value> {
        self.root.operands.get(3).copied().filter(|_| !self.is_ragged)
    }

    /// How many queries and keys a sequence has on average, for costs.
    pub fn typical(self) -> [Dim; 2] {
        self.most.map(|most| if self.is_ragged { most.ceil_div(self.count.max(1)) } else { most })
    }

    /// The queries and the keys of one sequence.
    pub fn tokens(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: Dim,
    ) -> [Tokens; 2] {
        [0, 1].map(|side| {
            let most = self.most[side];
            if !self.is_ragged {
                return Tokens { item: Some(item), first: Dim::ZERO, count: most };
            }
            let offsets = self.root.operands[3 + side];
            let user = self.root.results[0];
            let segment = evaluator.segment(k, offsets, item, most, user);
            let [first, count] = segment.map(|var| k.position(var, most + 1));
            Tokens { item: None, first, count }
        })
    }
}

impl Tokens {
    /// The index of one feature of a token.
    pub fn index(self, token: Dim, head: Dim, feature: Dim) -> Vec<Dim> {
        self.item.into_iter().chain([self.first + token, head, feature]).collect()
    }
}
