//! The sizes and the tokens of an attention, in one form for both ops. `Attention` has its
//! sequences along a batch axis. `SegmentAttention` is *ragged*: its sequences lie end to end on
//! one axis, and offsets say where each starts.

use pdc_ir::{Attention, AttentionOperands, DType, Dim, Graph, Node, Op};

use super::evaluator::Evaluator;
use super::loops::LoopRange;
use crate::kernel::{KernelBuilder, Var};

/// The operands of a `SegmentAttention` that hold its offsets.
const QUERY_OFFSETS: usize = 3;
const KEY_OFFSETS: usize = 4;

/// The sizes of an `Attention` or a `SegmentAttention`.
#[derive(Clone, Copy)]
pub(super) struct Sequences<'a> {
    root: &'a Node,
    pub form: Attention,
    /// The number of sequences.
    pub count: Dim,
    pub heads: Dim,
    /// The heads of the keys and the values.
    pub groups: Dim,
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
        let (form, is_ragged) = match root.op {
            Op::Attention(form) => (form, false),
            Op::SegmentAttention { scale } => (Attention::new(scale.get()), true),
            _ => unreachable!("the node is an attention"),
        };
        let count = if is_ragged {
            body.shape(root.operands[QUERY_OFFSETS])[0] - 1
        } else {
            query_shape[0]
        };
        let last_axes = |shape: &[Dim]| -> [Dim; 3] {
            *shape.last_chunk().expect("it has tokens, heads and features")
        };
        let [max_queries, heads, key_width] = last_axes(query_shape);
        let [max_keys, groups, value_width] = last_axes(value_shape);
        Sequences {
            root,
            form,
            count,
            heads,
            groups,
            key_width,
            value_width,
            max_queries,
            max_keys,
            is_ragged,
        }
    }

    pub fn operands(self) -> AttentionOperands {
        let all = &self.root.operands[..];
        self.form.operands(if self.is_ragged { &all[..QUERY_OFFSETS] } else { all })
    }

    /// How many heads share each key and value.
    pub fn heads_per_group(self) -> Dim {
        if self.heads == self.groups { Dim::ONE } else { self.heads.floor_div(self.groups) }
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

    /// The first of a sequence's `keys` that a query sees, and the one after its last. Both lie from
    /// 0 to the number of keys.
    pub fn seen_keys(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: Dim,
        query: Dim,
        keys: Tokens,
    ) -> [Var; 2] {
        let [zero, count] = [Dim::ZERO, keys.count].map(|bound| k.index(bound));
        let Some(ranges) = self.operands().ranges else { return [zero, count] };
        ranges.map(|bounds| {
            let bound = evaluator.at(k, bounds, &[item, query]);
            let bound = k.max(bound, zero);
            k.min(bound, count)
        })
    }

    /// The shortest range of `keys` that has all those that some `queries` see, unless every query
    /// sees every key. If they see none, it ends before it starts.
    pub fn seen_by_any(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: Dim,
        queries: LoopRange,
        keys: Tokens,
    ) -> Option<[Var; 2]> {
        self.operands().ranges?;
        let [zero, count] = [Dim::ZERO, keys.count].map(|bound| k.index(bound));
        let least = k.local(count);
        let greatest = k.local(zero);
        queries.for_each(k, |k, query| {
            let [first, end] = self.seen_keys(k, evaluator, item, query, keys);
            let so_far = k.read(least);
            let first = k.min(so_far, first);
            k.assign(least, first);
            let so_far = k.read(greatest);
            let end = k.max(so_far, end);
            k.assign(greatest, end);
        });
        Some([k.read(least), k.read(greatest)])
    }

    /// One feature of the values from `first` up to `end`, mixed by weights of zero, in `f32`. That is
    /// NaN unless they are all finite.
    pub fn unweighted(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        keys: Tokens,
        [first, end]: [Var; 2],
        [group, feature]: [Dim; 2],
    ) -> Var {
        let zero = k.constant(DType::F32, 0);
        let zeros = k.splat(zero, k.lanes_of(feature));
        let sum = k.local(zeros);
        let seen = keys.between(k, first, end);
        k.for_each(seen.count, |k, key| {
            let value = evaluator.at(k, self.operands().values, &seen.index(key, group, feature));
            let value = k.cast(value, DType::F32);
            let so_far = k.read(sum);
            let next = k.mul_add(value, zero, so_far);
            k.assign(sum, next);
        });
        k.read(sum)
    }
}

impl Tokens {
    /// Those from `first` up to `end`, which both lie from 0 to their number.
    pub fn between(self, k: &mut KernelBuilder, first: Var, end: Var) -> Tokens {
        let end = k.max(first, end);
        let count = k.sub(end, first);
        let [first, count] = [first, count].map(|var| k.distinct_position(var, self.count + 1));
        Tokens { first: self.first + first, count, ..self }
    }

    /// The position of one of them along the token axis.
    pub fn position(self, token: Dim) -> Dim {
        self.first + token
    }

    /// The index of one feature of a token.
    pub fn index(self, token: Dim, head: Dim, feature: Dim) -> Vec<Dim> {
        self.item.into_iter().chain([self.position(token), head, feature]).collect()
    }
}
