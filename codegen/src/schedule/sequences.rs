//! Where attention finds its sequences: along a batch axis, or between offsets.

use pdc_ir::{Dim, Graph, Node, Op, Value};

use super::evaluator::Evaluator;
use crate::kernel::KernelBuilder;

/// The sizes of an `Attention` or a `SegmentAttention`.
#[derive(Clone, Copy)]
pub(super) struct Sequences<'a> {
    root: &'a Node,
    pub count: Dim,
    pub heads: Dim,
    /// The features of a query or a key, and of a value.
    pub depth: Dim,
    pub width: Dim,
    /// The queries and the keys that each has or, if they are ragged, that all have together.
    pub most: [Dim; 2],
    pub is_ragged: bool,
}

/// The queries, or the keys and values, of one sequence.
#[derive(Clone, Copy)]
pub(super) struct Tokens {
    /// Its position along the batch axis, if there is one.
    item: Option<Dim>,
    first: Dim,
    pub count: Dim,
}

impl<'a> Sequences<'a> {
    pub fn of(body: &Graph, root: &'a Node) -> Sequences<'a> {
        let [q, v] = [0, 2].map(|at| body.shape(root.operands[at]));
        let is_ragged = matches!(root.op, Op::SegmentAttention { .. });
        let count = if is_ragged { body.shape(root.operands[3])[0] - 1 } else { q[0] };
        let [[queries, heads, depth], [keys, _, width]] =
            [q, v].map(|shape| *shape.last_chunk().expect("it has tokens, heads and features"));
        Sequences { root, count, heads, depth, width, most: [queries, keys], is_ragged }
    }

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
