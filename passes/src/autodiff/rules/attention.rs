//! The rule of attention. The weights, which grow with the square of the length, are computed again
//! rather than held, and in a long sequence for one block of queries at a time.

use pdc_ir::formula::of;
use pdc_ir::{
    Attention, AttentionOperands, Builder, DType, Dim, Op, ReduceOp, Result, Span, Value,
};

use super::composite::softmax;
use super::contraction::transposed;
use super::{Share, Site};
use crate::autodiff::recipe::Recipe;
use crate::autodiff::zeros_like;

/// With at most so many queries or so many keys, all scores are computed at once. That needs no
/// loop, whose condition a GPU would have to wait for.
const MAX_SHORT_LENGTH: usize = 512;

/// The queries in a block: enough for its products to repay the packing of the keys.
const BLOCK_QUERIES: usize = 128;

/// The positions of the operands that every attention has.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;

pub(super) fn shares(b: &mut Builder, op: Attention, site: &Site) -> Result<Vec<Option<Share>>> {
    let wanted = Vec::from_iter((0..site.operands.len()).filter(|&at| site.wanted[at]));
    let rule = Rule { op, wanted: &wanted };
    let lengths = [QUERIES, KEYS].map(|at| b.shape(site.operands[at])[1]);
    let is_long = Dim::from(MAX_SHORT_LENGTH).less_flag(lengths[0].min(lengths[1]));
    let inputs = [site.operands, &[site.gradient]].concat();
    // The gradient of a bias is as large as all the scores, so blocks would save nothing.
    let is_bias_wanted = op.operands(site.wanted).bias == Some(true);

    let gradients = if is_bias_wanted || b.decide(is_long) == Some(false) {
        rule.at_once(b, &inputs)?
    } else {
        // Captured as it is, a bias that is a broadcast would be stored with every score.
        let recipe = Recipe::of(b.graph(), &inputs);
        let short = |b: &mut Builder, sources: &[Value]| {
            let inputs = recipe.follow(b, sources)?;
            rule.at_once(b, &inputs)
        };
        let long = |b: &mut Builder, sources: &[Value]| rule.by_blocks(b, &recipe, sources);
        if b.decide(is_long) == Some(true) {
            long(b, &recipe.sources)?
        } else {
            let is_long = b.dim(DType::Bool, is_long)?;
            b.if_else(is_long, &recipe.sources, long, short)?
        }
    };
    let mut shares = vec![None; site.operands.len()];
    for (&at, gradient) in wanted.iter().zip(gradients) {
        shares[at] = Some(Share::Dense(gradient));
    }
    Ok(shares)
}

/// Its methods take the *inputs*, which are the op's operands and then the gradient of its result.
/// They give the gradient of each wanted operand.
pub(super) struct Rule<'a> {
    pub op: Attention,
    /// The positions of some float operands.
    pub wanted: &'a [usize],
}

impl Rule<'_> {
    fn named(&self, inputs: &[Value]) -> (AttentionOperands, Value) {
        let (&gradient, operands) = inputs.split_last().expect("the gradient is there");
        (self.op.operands(operands), gradient)
    }

    pub(super) fn at_once(&self, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        let (mut operands, g) = self.named(inputs);
        if let Some(ranges) = operands.ranges {
            operands.keys = b.clear_unseen(operands.keys, ranges)?;
            operands.values = b.clear_unseen(operands.values, ranges)?;
        }
        let stages = b.attention_stages(self.op, operands)?;
        let g = swap_heads(b, g)?;
        let values = b.transpose(operands.values, &[0, 2, 3, 1])?;
        let of_weights = b.grouped_product(g, values)?;
        let of_scores = softmax(b, 3, stages.weights, of_weights)?;
        let mut of_products = of_scores;
        if let Some(cap) = self.op.cap {
            let tanh = (of(stages.capped) / cap.get()).build(b)?;
            of_products = (of(of_scores) * (1.0 - of(tanh) * tanh)).build(b)?;
        }

        let [heads, groups] = [operands.queries, operands.keys].map(|it| b.shape(it)[2]);
        // The sum over the heads of a group is part of the product.
        let for_each_key = |b: &mut Builder, weights: Value, rows: Value| {
            let weights = b.rows_by_group(weights, groups)?;
            let weights = transposed(b, weights)?;
            let rows = b.rows_by_group(rows, groups)?;
            b.apply(Op::MatMul, &[weights, rows])
        };
        let gradient = |&at: &usize| {
            let (by_head, factor) = match at {
                QUERIES => {
                    let keys = swap_heads(b, operands.keys)?;
                    (b.grouped_product(of_products, keys)?, self.op.scale.get())
                }
                KEYS => {
                    let queries = swap_heads(b, operands.queries)?;
                    (for_each_key(b, of_products, queries)?, self.op.scale.get())
                }
                VALUES => (for_each_key(b, stages.weights, g)?, 1.0),
                // Raising a sink is the same as lowering all the scores of its head.
                _ if b.rank(inputs[at]) == 1 => {
                    let sums = b.reduce(ReduceOp::Sum, of_scores, &[0, 2, 3])?;
                    return (-of(b.reshape(sums, &[heads])?)).build(b);
                }
                _ => return Ok(of_scores),
            };
            let scaled = b.mul_scalar(by_head, factor)?;
            swap_heads(b, scaled)
        };
        self.wanted.iter().map(gradient).collect()
    }

    /// A loop over blocks of queries, which carries the first of a block and the sums so far.
    fn by_blocks(&self, b: &mut Builder, recipe: &Recipe, sources: &[Value]) -> Result<Vec<Value>> {
        let inputs = recipe.follow(b, sources)?;
        let length = b.shape(inputs[QUERIES])[1];
        let mut carried = vec![b.scalar(DType::I64, 0)];
        for &at in self.wanted {
            carried.push(zeros_like(b, inputs[at])?);
        }
        let proceed = of(carried[0]).less(length).build(b)?;
        let results = b.while_loop(proceed, &carried, sources, |b, carried, sources| {
            let first = b.read_sizes(carried[0])?[0];
            let queries = Span::new(first, (length - first).clamp(0, BLOCK_QUERIES));
            let inputs = recipe.follow(b, sources)?;
            let (block, keys) = self.block(b, &inputs, queries)?;
            let terms = self.at_once(b, &block)?;

            let mut next = vec![(of(carried[0]) + Dim::from(BLOCK_QUERIES)).build(b)?];
            for ((&at, term), &sum) in self.wanted.iter().zip(terms).zip(&carried[1..]) {
                next.push(match at {
                    QUERIES => add_at(b, sum, queries, term)?,
                    KEYS | VALUES => add_at(b, sum, keys, term)?,
                    _ => b.add(sum, term)?,
                });
            }
            of(next[0]).less(length).build(b).map(|proceed| (proceed, next))
        })?;
        Ok(results[1..].to_vec())
    }

    /// The inputs for some of the queries alone, and the keys that those may see.
    fn block(
        &self,
        b: &mut Builder,
        inputs: &[Value],
        queries: Span,
    ) -> Result<(Vec<Value>, Span)> {
        let (mut operands, g) = self.named(inputs);
        let mut keys = Span::new(0, b.shape(operands.keys)[1]);
        if let Some([first, end]) = operands.ranges {
            let [first, end] = [first, end].map(|bound| {
                let bound = b.slice(bound, 1, queries)?;
                of(bound).clamp(0.0, keys.size).build(b)
            });
            let ranges = [first?, end?];
            keys = enclosing_span(b, ranges, keys.size)?;
            let [first, end] = ranges.map(|bound| (of(bound) - keys.start).build(b));
            operands.ranges = Some([first?, end?]);
        }
        operands.queries = b.slice(operands.queries, 1, queries)?;
        operands.keys = b.slice(operands.keys, 1, keys)?;
        operands.values = b.slice(operands.values, 1, keys)?;
        if let Some(bias) = operands.bias {
            let rows = b.slice(bias, 2, queries)?;
            operands.bias = Some(b.slice(rows, 3, keys)?);
        }
        let mut block = operands.into_vec();
        block.push(b.slice(g, 1, queries)?);
        Ok((block, keys))
    }
}

/// The shortest span of so many `keys` that holds all the ranges, which lie among them.
fn enclosing_span(b: &mut Builder, [first, end]: [Value; 2], keys: Dim) -> Result<Span> {
    // An empty batch has no extremes.
    let first = of(b.reduce(ReduceOp::Min, first, &[0, 1])?).min(keys).build(b)?;
    let size = (of(b.reduce(ReduceOp::Max, end, &[0, 1])?).max(first) - first).build(b)?;
    let both = b.concat(&[first, size], 0)?;
    let both = b.read_sizes(both)?;
    Ok(Span::new(both[0], both[1]))
}

/// Adds to a span of the second axis.
fn add_at(b: &mut Builder, sum: Value, span: Span, term: Value) -> Result<Value> {
    if b.ty(sum) == b.ty(term) {
        return b.add(sum, term);
    }
    let places = (of(b.iota(&[span.size], 0)?) + span.start).build(b)?;
    b.scatter(sum, 1, places, term, Some(ReduceOp::Sum))
}

fn swap_heads(b: &mut Builder, x: Value) -> Result<Value> {
    b.transpose(x, &[0, 2, 1, 3])
}
