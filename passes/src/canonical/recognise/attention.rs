//! Finds attention in two products around a softmax.

use pdc_ir::UnaryOp::Tanh;
use pdc_ir::{
    Attention, AttentionOperands, Builder, Dim, Graph, Node, Op, Result, Rewriter, Value,
};

use super::masks::Mask;
use super::pattern::Pattern::{self, *};
use super::pattern::{Found, Matcher, Slot};
use crate::rebuild::rebuild;

/// The least negative number that exporters put in place of a hidden key's score.
const MILDEST_FILL: f64 = -1e4;

/// Adding a score to a number this low does not change it.
const ABSORBING_FILL: f64 = -1e30;

/// A sum with no other user.
macro_rules! plus {
    ($scores:expr, $slot:ident) => {
        Private(&Sum(&[Restated(&$scores), Any(Slot::$slot)]))
    };
}

const PRODUCTS: Pattern =
    Private(&Scaled(&Private(&MatMul(&[Scaled(&Any(Slot::Query)), Scaled(&Any(Slot::Key))]))));
const SCORES: Pattern = Either(&[PRODUCTS, Private(&Capped(&Private(&Unary(Tanh, &PRODUCTS))))]);
const BIASED: Pattern =
    Either(&[SCORES, plus!(SCORES, Bias), plus!(plus!(SCORES, Bias), SecondBias)]);
const FILLED: Pattern = Private(&Filled(MILDEST_FILL, &Restated(&BIASED)));
const LOGITS: Pattern = Restated(&Either(&[BIASED, FILLED, plus!(FILLED, LateBias)]));
const WITH_SINKS: Pattern = Private(&Softmax(&Private(&Joined(&[LOGITS, Any(Slot::Sinks)]))));
const WEIGHTS: Pattern = Either(&[Softmax(&LOGITS), AllButLast(&WITH_SINKS)]);

/// When to take a score that is replaced by a very low number, the *fill*, for one to which the
/// fill is added. The two differ for a query that sees no other key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fills {
    /// Where the results are sure to be the same.
    Proved,
    /// Everywhere, and the caller must prove that each query sees some key.
    Trusted,
}

pub(super) fn run(graph: &Graph, fills: Fills) -> Result<Graph> {
    let uses = graph.use_counts();
    // The caller does not look inside control flow, so it proves nothing there.
    let in_region = |region: &Graph| run(region, Fills::Proved);
    rebuild(graph, in_region, |rewriter, node, _| {
        if node.op != Op::MatMul {
            return Ok(None);
        }
        let matcher = Matcher { rewriter, uses: &uses, root: node.results[0] };
        let weights = node.operands[0];
        let guarded = matcher.without_nans(weights);
        let found = match guarded {
            Some(unguarded) => matcher.find(&WEIGHTS, unguarded),
            None => matcher.find(&Restated(&Private(&WEIGHTS)), weights),
        };
        let Some(found) = found.filter(|found| is_expressible(graph, node, found)) else {
            return Ok(None);
        };
        let attention = Attention {
            cap: found.cap.map(Into::into),
            is_guarded: guarded.is_some(),
            ..Attention::new(found.number)
        };
        build(rewriter, node, &found, attention, fills)
    })
}

/// Whether the op can take what was found before the product of the weights and the values.
fn is_expressible(graph: &Graph, product: &Node, found: &Found) -> bool {
    let weights = graph.ty(product.operands[0]);
    let rows = &weights.shape[..weights.rank() - 1];
    let has_rows = |x: Value| graph.shape(x).split_last().is_some_and(|(_, outer)| outer == rows);
    let floats =
        [Slot::Query, Slot::Bias, Slot::SecondBias, Slot::LateBias, Slot::Filling, Slot::Sinks];
    let is_factor = |number: f64| (number as f32).is_normal();
    is_factor(found.number)
        && found.cap.is_none_or(|cap| is_factor(cap) && cap > 0.0)
        && floats
            .into_iter()
            .filter_map(|it| found.get(it))
            .all(|x| graph.ty(x).dtype == weights.dtype)
        && found.get(Slot::Query).is_some_and(has_rows)
        && found
            .get(Slot::Sinks)
            .is_none_or(|sinks| has_rows(sinks) && of_heads(graph, sinks).is_some())
}

/// What a column of the scores is a broadcast of, if that has at most one element for each head.
fn of_heads(graph: &Graph, column: Value) -> Option<Value> {
    let broadcast = graph.producer(column).filter(|node| matches!(node.op, Op::Broadcast(_)));
    let source = broadcast.map_or(column, |node| node.operands[0]);
    let heads = graph.shape(source).iter().rev().nth(2).copied().unwrap_or(Dim::ONE);
    let is_one_column = graph.shape(column).last() == Some(&Dim::ONE);
    (is_one_column && graph.ty(source).count() == heads).then_some(source)
}

/// Builds [`Op::Attention`] in place of the product of its weights and values.
fn build(
    rewriter: &mut Rewriter,
    product: &Node,
    found: &Found,
    attention: Attention,
    fills: Fills,
) -> Result<Option<Value>> {
    let graph = rewriter.source;
    let scores = graph.shape(product.operands[0]);
    let (batch, &[queries, keys]) = scores.split_last_chunk().expect("weights are matrices");
    let new = |slot| rewriter.get(found.get(slot)?);
    let (Some(q), Some(k)) = (new(Slot::Query), new(Slot::Key)) else { return Ok(None) };
    let v = rewriter.values(&product.operands)[1];
    let [first, second, late] = [Slot::Bias, Slot::SecondBias, Slot::LateBias].map(new);
    let filling = found.get(Slot::Filling).and_then(|select| graph.producer(select));
    let filling = filling.map(|select| rewriter.values(&select.operands));
    let sinks = found.get(Slot::Sinks).and_then(|sinks| rewriter.get(of_heads(graph, sinks)?));
    let b = &mut rewriter.builder;

    let mut bias = sum(b, [first, second], scores)?;
    let fill = filling.map(|select| Fill::of(b, &select, scores)).transpose()?;
    if let Some(fill) = &fill {
        let filled = fill.over(b, bias)?;
        bias = sum(b, [Some(filled), late], scores)?;
    }
    let bias = bias.map(|bias| by_heads(b, bias, batch, [queries, keys])).transpose()?;
    if let Some((fill, bias)) = fill.zip(bias)
        && fills == Fills::Proved
        && !fill.may_be_added(b, bias)?
    {
        return Ok(None);
    }

    let depth = b.shape(q)[b.rank(q) - 1];
    let width = b.shape(v)[b.rank(v) - 1];
    let q = by_heads(b, q, batch, [queries, depth])?;
    let k = by_heads(b, k, batch, [depth, keys])?;
    let v = by_heads(b, v, batch, [keys, width])?;
    let mut operands = AttentionOperands::new([
        b.transpose(q, &[0, 2, 1, 3])?,
        b.transpose(k, &[0, 3, 1, 2])?,
        b.transpose(v, &[0, 2, 1, 3])?,
    ]);
    operands.bias = bias;
    if let Some(sinks) = sinks {
        let vector = b.reshape(sinks, &[b.ty(sinks).count()])?;
        operands.sinks = Some(b.broadcast(vector, &[b.shape(q)[1]])?);
    }
    let mixed = b.attention(attention, operands)?;
    b.transpose(mixed, &[0, 2, 1, 3]).map(Some)
}

/// The sum of the terms that there are, in the shape of the scores.
fn sum(b: &mut Builder, terms: [Option<Value>; 2], shape: &[Dim]) -> Result<Option<Value>> {
    let mut total = None;
    for term in terms.into_iter().flatten() {
        let term = b.reshape(term, shape)?;
        total = Some(total.map_or(Ok(term), |total| b.add(total, term))?);
    }
    Ok(total)
}

/// Matrices as `[batch, heads, rows, columns]`, where the last of the `batch` axes counts heads.
fn by_heads(b: &mut Builder, x: Value, batch: &[Dim], matrix: [Dim; 2]) -> Result<Value> {
    let x = b.broadcast(x, &[batch, &matrix].concat())?;
    let (heads, outer) = batch.split_last().unwrap_or((&Dim::ONE, &[]));
    b.reshape(x, &[outer.iter().product(), *heads, matrix[0], matrix[1]])
}

/// A choice between each score and one number.
struct Fill {
    condition: Value,
    /// The condition under which a score is kept.
    keeps_if: bool,
    number: f64,
    /// The number, as a scalar.
    value: Value,
}

impl Fill {
    fn of(b: &mut Builder, select: &[Value], shape: &[Dim]) -> Result<Fill> {
        let otherwise = b.known_splat(select[2]);
        let number = otherwise.or(b.known_splat(select[1])).expect("the pattern found a number");
        Ok(Fill {
            condition: b.reshape(select[0], shape)?,
            keeps_if: otherwise.is_some(),
            number: number.to_f64(),
            value: b.scalar_like(select[1], number),
        })
    }

    /// The same choice between a bias, or zeros, and the number.
    fn over(&self, b: &mut Builder, bias: Option<Value>) -> Result<Value> {
        let kept = bias.unwrap_or_else(|| b.scalar_like(self.value, 0));
        let [then, otherwise] = if self.keeps_if { [kept, self.value] } else { [self.value, kept] };
        b.select(self.condition, then, otherwise)
    }

    /// Whether the scores plus the `bias`, which includes the fill, give the same weights. Keys must
    /// be filled by their position, so that ranges hide them: a NaN would survive an addition.
    fn may_be_added(&self, b: &mut Builder, bias: Value) -> Result<bool> {
        let alone = self.over(b, None)?;
        let hides_filled_keys = |mask: &Mask| {
            mask.has_exact_ranges()
                && mask.where_visible(self.condition) == Some(self.keeps_if.into())
        };
        let whole = Mask::of(b.graph(), bias);
        let absorbs = self.number <= ABSORBING_FILL && whole.has_ranges_in_run();
        Ok(hides_filled_keys(&whole) || (absorbs && hides_filled_keys(&Mask::of(b.graph(), alone))))
    }
}
