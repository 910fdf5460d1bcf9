//! The sizes and the tokens of an attention, in one form for both ops. `Attention` has its
//! sequences along a batch axis. `SegmentAttention` is *ragged*: its sequences lie end to end on
//! one axis, and offsets say where each starts.

use pdc_ir::{Dim, Graph, Node, Op, Value};

use super::evaluator::Evaluator;
use crate::kernel::KernelBuilder;

/// The operands of a `SegmentAttention` that hold its offsets.
const QUERY_OFFSETS: usize = 3;
const KEY_OFFSETS: usize = 4;

/// The sizes of an `Attention` or a `SegmentAttention`.
#[derive(Clone, Copy)]
pub(super) struct Sequences<'a> {
    root: &'a Node,
    /// The number of sequences.
    pub count: Dim,
    pub heads: Dim,
    /// The features of a query or a key, in one head.
    pub key_width: Dim,
    /// The features of a value, in one head.
    pub value_width: Dim,
    /// An upper bound on the queries of one sequence. It is exact in a batch, and is the total over
    /// all sequences if those are ragged.
    pub max_queries: Dim,
    /// The same for the keys.
    pub max_keys: Dim,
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
        let count = if is_ragged {
            body.shape(root.operands[QUERY_OFFSETS])[0] - 1
        } else {
            query_shape[0]
        };
        let last_axes = |shape: &[Dim]| -> [Dim; 3] {
            *shape.last_chunk().expect("it has tokens, heads and features")
        };
        let [max_queries, heads, key_width] = last_axes(query_shape);
        let [max_keys, _, value_width] = last_axes(value_shape);
        Sequences { root, count, heads, key_width, value_width, max_queries, max_keys, is_ragged }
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
    pub fn mean_lengths(self) -> [Dim; 2] {
        let mean = |max: Dim| if self.is_ragged { max.ceil_div(self.count.max(1)) } else { max };
        [self.max_queries, self.max_keys].map(mean)
    }

    /// The queries and the keys of one sequence.
    pub fn tokens(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: Dim,
    ) -> [Tokens; 2] {
        [(self.max_queries, QUERY_OFFSETS), (self.max_keys, KEY_OFFSETS)].map(|(max, operand)| {
            if !self.is_ragged {
                return Tokens { item: Some(item), first: Dim::ZERO, count: max };
            }
            let offsets = self.root.operands[operand];
            let user = self.root.results[0];
            let segment = evaluator.segment(k, offsets, item, max, user);
            let [first, count] = segment.map(|var| k.position(var, max + 1));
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
