//! What an [`Attention`] computes, step by step. Its decomposition, its gradient and the operators
//! that show their scores are all made of these steps.

use crate::formula::of;
use crate::{Attention, AttentionOperands, Builder, Dim, Op, ReduceOp, Result, Span, Value};

/// The steps from queries and keys to weights. Each is `[batch, heads, queries, keys]`.
#[derive(Clone, Copy, Debug)]
pub struct AttentionStages {
    /// The scaled products.
    pub scores: Value,
    /// Those after the soft cap.
    pub capped: Value,
    /// Those plus the bias, and minus infinity for the keys outside a query's range.
    pub biased: Value,
    /// Their softmax over the keys, less the share of any sink. A query that sees no key has zeros.
    pub weights: Value,
}

impl Builder {
    /// Computes the weights of an attention, whose operands have the types that the op takes.
    pub fn attention_stages(
        &mut self,
        attention: Attention,
        operands: AttentionOperands,
    ) -> Result<AttentionStages> {
        let queries = self.transpose(operands.queries, &[0, 2, 1, 3])?;
        let keys = self.transpose(operands.keys, &[0, 2, 3, 1])?;
        let products = self.grouped_product(queries, keys)?;
        let scores = self.mul_scalar(products, attention.scale.get())?;
        let mut capped = scores;
        if let Some(cap) = attention.cap {
            capped = ((of(scores) / cap.get()).tanh() * cap.get()).build(self)?;
        }
        let mut biased = operands.bias.map_or(Ok(capped), |bias| self.add(capped, bias))?;

        let mut weights = match operands.ranges {
            None => self.softmax_beside(biased, operands.sinks)?,
            Some(ranges) => {
                let key_count = self.shape(keys)[3];
                let is_visible = self.visible_keys(ranges, key_count)?;
                biased = of(is_visible).select(biased, f64::NEG_INFINITY).build(self)?;
                // A query that sees nothing gets finite scores, so that no NaN reaches a gradient.
                let sees_any = self.sees_any(ranges, key_count)?;
                let logits = of(sees_any).select(biased, 0.0).build(self)?;
                let weights = self.softmax_beside(logits, operands.sinks)?;
                of(sees_any).select(weights, 0.0).build(self)?
            }
        };
        if attention.is_guarded {
            weights = of(weights).equal(weights).select(weights, 0.0).build(self)?;
        }
        Ok(AttentionStages { scores, capped, biased, weights })
    }

    pub(crate) fn define_attention(
        &mut self,
        attention: Attention,
        operands: &[Value],
    ) -> Result<Value> {
        let operands = attention.operands(operands);
        let weights = self.attention_stages(attention, operands)?.weights;
        let mut values = operands.values;
        if let Some(ranges) = operands.ranges {
            values = self.clear_unseen(values, ranges)?;
        }
        let values = self.transpose(values, &[0, 2, 1, 3])?;
        let mut mixed = self.grouped_product(weights, values)?;
        if let Some(ranges) = operands.ranges {
            mixed =
                of(self.sees_any(ranges, self.shape(values)[2])?).select(mixed, 0.0).build(self)?;
        }
        self.transpose(mixed, &[0, 2, 1, 3])
    }

    /// The product of each head's matrix in `left[batch, heads, rows, depth]` and its group's in
    /// `right[batch, groups, depth, columns]`.
    pub fn grouped_product(&mut self, left: Value, right: Value) -> Result<Value> {
        let shape = self.ty(left).with_dim(3, self.size(right, 3)?).shape;
        let left = self.rows_by_group(left, self.shape(right)[1])?;
        let product = self.matmul(left, right)?;
        self.reshape(product, &shape)
    }

    /// `x[batch, heads, rows, columns]`, with the rows of all heads of a group in one matrix.
    pub fn rows_by_group(&mut self, x: Value, groups: Dim) -> Result<Value> {
        let &[batch, heads, rows, columns] = self.shape(x) else {
            return Err(self.error(format!("{} has no matrix for each head", self.ty(x))));
        };
        if heads == groups {
            return Ok(x);
        }
        self.reshape(x, &[batch, groups, heads.floor_div(groups) * rows, columns])
    }

    /// Whether each query sees each key, as `bool[batch, 1, queries, keys]`.
    pub fn visible_keys(&mut self, ranges: [Value; 2], keys: Dim) -> Result<Value> {
        let [first, end] = self.against_scores(ranges)?;
        let key = self.iota(&[Dim::ONE, Dim::ONE, Dim::ONE, keys], 3)?;
        (of(key).at_least(first) & of(key).less(end)).build(self)
    }

    /// Keys or values, with zeros for those that are before or after all the ranges of their
    /// sequence. A weight of 0 alone would let a NaN among them through.
    pub fn clear_unseen(&mut self, x: Value, ranges: [Value; 2]) -> Result<Value> {
        let [first, end] = self.against_scores(ranges)?;
        let first = self.reduce(ReduceOp::Min, first, &[2])?;
        let end = self.reduce(ReduceOp::Max, end, &[2])?;
        let key = self.iota(&[Dim::ONE, self.size(x, 1)?, Dim::ONE, Dim::ONE], 1)?;
        (of(key).at_least(first) & of(key).less(end)).select(x, 0.0).build(self)
    }

    /// Whether each query sees any of so many keys, as `bool[batch, 1, queries, 1]`.
    fn sees_any(&mut self, ranges: [Value; 2], keys: Dim) -> Result<Value> {
        let [first, end] = self.against_scores(ranges)?;
        of(first).max(0.0).less(of(end).min(keys)).build(self)
    }

    /// The two bounds of ranges, as `[batch, 1, queries, 1]`.
    fn against_scores(&mut self, [first, end]: [Value; 2]) -> Result<[Value; 2]> {
        let shape = [self.size(first, 0)?, Dim::ONE, self.size(first, 1)?, Dim::ONE];
        Ok([self.reshape(first, &shape)?, self.reshape(end, &shape)?])
    }

    /// The softmax of the scores, less the share of any sinks.
    fn softmax_beside(&mut self, scores: Value, sinks: Option<Value>) -> Result<Value> {
        let Some(sinks) = sinks else { return self.apply(Op::Softmax { axis: 3 }, &[scores]) };
        let &[batch, heads, queries, keys] = self.shape(scores) else {
            unreachable!("scores have four axes")
        };
        let sinks = self.reshape(sinks, &[Dim::ONE, heads, Dim::ONE, Dim::ONE])?;
        let sinks = self.broadcast(sinks, &[batch, heads, queries, Dim::ONE])?;
        let with_sinks = self.concat(&[scores, sinks], 3)?;
        let weights = self.apply(Op::Softmax { axis: 3 }, &[with_sinks])?;
        self.slice(weights, 3, Span::new(0, keys))
    }
}
