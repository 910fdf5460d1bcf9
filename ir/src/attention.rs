//! [`Op::Attention`]: its operands and its type.

use crate::error::ensure;
use crate::{Builder, DType, Dim, Error, ErrorKind, Op, Real, Result, Type, Value};

/// For each sequence and head, `softmax(scale * queries . keys + bias) . values`, as
/// `[batch, queries, heads, value width]`. [`AttentionOperands`] lists its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// The factor of the products of queries and keys.
    pub scale: Real,
    /// A soft cap: each scaled product `x` becomes `cap * tanh(x / cap)` before the bias is added.
    pub cap: Option<Real>,
    /// Whether it has [`ranges`](AttentionOperands::ranges).
    pub has_ranges: bool,
    /// Whether it has [`sinks`](AttentionOperands::sinks).
    pub has_sinks: bool,
    /// Whether weights that are NaN count as zeros, as PyTorch exports it. So a query whose bias is
    /// minus infinity throughout gives zeros.
    pub is_guarded: bool,
}

/// The operands of an [`Attention`], in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionOperands<T = Value> {
    /// `[batch, queries, heads, key width]`
    pub queries: T,
    /// `[batch, keys, groups, key width]`. Each group serves `heads / groups` adjacent heads.
    pub keys: T,
    /// `[batch, keys, groups, value width]`
    pub values: T,
    /// `[batch, heads, queries, keys]`, added to the scores.
    pub bias: Option<T>,
    /// `[first, end]`, both `i64[batch, queries]`: a query sees the keys from `first` up to but not
    /// including `end`, and gives zeros if there are none. This one form expresses causality,
    /// windows and each sequence's length.
    ///
    /// A key has no effect on a query that does not see it, even if it is NaN. Nor has a value
    /// before every range of its sequence, or after every one. Any other value that is not finite
    /// may spoil the results of queries that do not see it.
    pub ranges: Option<[T; 2]>,
    /// `[heads]`: the score of one more key, which every query sees and whose value is zero.
    pub sinks: Option<T>,
}

impl<T> AttentionOperands<T> {
    /// The three that every attention has.
    pub fn new([queries, keys, values]: [T; 3]) -> Self {
        AttentionOperands { queries, keys, values, bias: None, ranges: None, sinks: None }
    }

    /// Those that are there, in their order.
    pub fn into_vec(self) -> Vec<T> {
        let mut all = vec![self.queries, self.keys, self.values];
        all.extend(self.bias);
        all.extend(self.ranges.into_iter().flatten());
        all.extend(self.sinks);
        all
    }
}

impl Attention {
    /// Attention with nothing but a scale, and perhaps a bias.
    pub fn new(scale: f64) -> Attention {
        Attention {
            scale: scale.into(),
            cap: None,
            has_ranges: false,
            has_sinks: false,
            is_guarded: false,
        }
    }

    /// Whether it is what [`new`](Self::new) gives. Its heads may still be in groups.
    pub fn is_plain(self) -> bool {
        self == Attention::new(self.scale.get())
    }

    /// Names the operands of a node, or anything else of which there is one for each operand.
    ///
    /// # Panics
    ///
    /// If the op cannot have so many operands.
    pub fn operands<T: Copy>(self, operands: &[T]) -> AttentionOperands<T> {
        self.split(operands).expect("an attention has the operands that it declares")
    }

    fn split<T: Copy>(self, operands: &[T]) -> Option<AttentionOperands<T>> {
        let (&required, mut optional) = operands.split_first_chunk()?;
        let mut named = AttentionOperands::new(required);
        if self.has_sinks {
            named.sinks = Some(*optional.split_off_last()?);
        }
        if self.has_ranges {
            let (earlier, &ranges) = optional.split_last_chunk()?;
            named.ranges = Some(ranges);
            optional = earlier;
        }
        named.bias = optional.split_off_first().copied();
        optional.is_empty().then_some(named)
    }

    /// For each of so many operands, the axis that runs along an `axis` of the result, if any does.
    /// For the axis of heads, that of keys and values counts groups.
    pub fn operand_axes(self, operands: usize, axis: usize) -> Vec<Option<usize>> {
        let has_bias = self.operands(&vec![(); operands]).bias.is_some();
        let axes = AttentionOperands {
            queries: [Some(0), Some(1), Some(2), None],
            keys: [Some(0), None, Some(2), None],
            values: [Some(0), None, Some(2), Some(3)],
            bias: has_bias.then_some([Some(0), Some(2), Some(1), None]),
            ranges: self.has_ranges.then_some([[Some(0), Some(1), None, None]; 2]),
            sinks: self.has_sinks.then_some([None, None, Some(0), None]),
        };
        axes.into_vec().into_iter().map(|of_operand| of_operand[axis]).collect()
    }

    pub(crate) fn result_type(self, operands: &[&Type]) -> Result<Type> {
        let Some(AttentionOperands { queries: q, keys: k, values: v, bias, ranges, sinks }) =
            self.split(operands)
        else {
            let message = format!("this attention cannot take {} operands", operands.len());
            return Err(Error::new(ErrorKind::Type, message));
        };
        let refusal = || Error::new(ErrorKind::Type, format!("{q} cannot attend to {k} and {v}"));
        let (&[batch, queries, heads, key_width], &[_, keys, groups, value_width]) =
            (&q.shape[..], &v.shape[..])
        else {
            return Err(refusal());
        };
        let ty = |shape: [Dim; 4]| Type::new(q.dtype, shape);
        let divides = match (heads.as_size(), groups.as_size()) {
            (Some(heads), Some(groups)) => heads.is_multiple_of(groups) && heads >= groups,
            _ => heads == groups,
        };
        let agree = *k == ty([batch, keys, groups, key_width])
            && *v == ty([batch, keys, groups, value_width]);
        if !divides || !agree {
            return Err(refusal());
        }

        let scores = ty([batch, heads, queries, keys]);
        ensure!(bias.is_none_or(|it| *it == scores), Type, "the attention bias must be {scores}");
        let bound = Type::new(DType::I64, [batch, queries]);
        let are_bounds = ranges.iter().flatten().all(|it| **it == bound);
        ensure!(are_bounds, Type, "the ranges of an attention must be {bound}");
        let per_head = Type::new(q.dtype, [heads]);
        ensure!(sinks.is_none_or(|it| *it == per_head), Type, "the sinks must be {per_head}");
        let is_cap = self.cap.is_none_or(|cap| cap.get() > 0.0 && cap.get().is_finite());
        ensure!(is_cap, Type, "the cap of an attention must be positive and finite");
        Ok(ty([batch, queries, heads, value_width]))
    }
}

impl Builder {
    /// Adds an [`Op::Attention`], which has ranges and sinks if the `operands` do.
    pub fn attention(
        &mut self,
        attention: Attention,
        operands: AttentionOperands,
    ) -> Result<Value> {
        let has_ranges = operands.ranges.is_some();
        let has_sinks = operands.sinks.is_some();
        let op = Op::Attention(Attention { has_ranges, has_sinks, ..attention });
        self.apply(op, &operands.into_vec())
    }
}
