//! Finds the composites that exporters write out as formulas.

mod pattern;

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use pdc_ir::UnaryOp::{Erf, Exp, Sqrt, Tanh};
use pdc_ir::formula::of;
use pdc_ir::{
    Attention, BinaryOp, Builder, Dim, Graph, Node, Op, ReduceOp, Result, Rewriter, Value,
};

use crate::canonical::dce;
use crate::rebuild::{Recurse, rebuild};
use pattern::Pattern::{self, *};
use pattern::{Found, Matcher, Slot};

const X: Pattern = Any(Slot::X);

const CENTRED: Pattern = Difference(&[X, Mean(&X)]);
const VARIANCE: Pattern = Mean(&Product(1.0, &[CENTRED, CENTRED]));
const LAYER_NORM: Pattern =
    Product(1.0, &[Over(&Unary(Sqrt, &Sum(&[VARIANCE, AnyNumber]))), CENTRED]);

const EXPONENTIALS: Pattern = Unary(Exp, &Difference(&[X, Reduce(ReduceOp::Max, &X)]));
const SOFTMAX: Pattern = Product(1.0, &[EXPONENTIALS, Over(&Reduce(ReduceOp::Sum, &EXPONENTIALS))]);

const SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715;
const ERF: Pattern = Unary(Erf, &Product(FRAC_1_SQRT_2, &[X]));
const TANH: Pattern = Unary(
    Tanh,
    &Either(&[
        Product(SLOPE, &[Sum(&[X, Product(CUBIC, &[X, X, X])])]),
        Product(SLOPE, &[X, Sum(&[Number(1.0), Product(CUBIC, &[X, X])])]),
        Product(1.0, &[X, Sum(&[Number(SLOPE), Product(SLOPE * CUBIC, &[X, X])])]),
    ]),
);

/// `x * (1 + odd) / 2`
macro_rules! gelu {
    ($odd:expr) => {
        Either(&[
            Product(0.5, &[Sum(&[Number(1.0), $odd]), X]),
            Product(1.0, &[Sum(&[Number(0.5), Product(0.5, &[$odd])]), X]),
        ])
    };
}

/// The composite of `X` that a match stands for.
type Composite = fn(&Found) -> Option<Op>;

const FORMULAS: &[(Pattern, Composite)] = &[
    (LAYER_NORM, |found| {
        Some(Op::LayerNorm { axes: found.axes?.to_vec(), epsilon: found.number.into() })
    }),
    (SOFTMAX, |found| match found.axes? {
        &[axis] => Some(Op::Softmax { axis }),
        _ => None,
    }),
    (gelu!(ERF), |_| Some(Op::Gelu { tanh: false })),
    (gelu!(TANH), |_| Some(Op::Gelu { tanh: true })),
];

const SCORES: Pattern =
    Private(&Scaled(&Private(&MatMul(&[Scaled(&Any(Slot::Query)), Scaled(&Any(Slot::Key))]))));
const BIASED: Pattern = Private(&Sum(&[SCORES, Any(Slot::Bias)]));
const LOGITS: Pattern = Either(&[SCORES, BIASED, Private(&Sum(&[BIASED, Any(Slot::SecondBias)]))]);

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    // Attention is built on softmax, and must see that the formula's nodes no longer use its
    // scores.
    attentions(&dce::run(&formulas(graph)?)?)
}

/// Finds attention that hides keys by replacing their scores with -10,000 or less, and adds that
/// number instead. This is the same only if a query sees some other key, which the caller must
/// prove.
pub(crate) fn filled_attentions(graph: &Graph) -> Result<Graph> {
    const WEIGHTS: Pattern = Softmax(&Private(&Filled(-1e4, &LOGITS)));
    attentions_of(graph, &WEIGHTS, |region: &Graph| Ok(region.clone()))
}

fn formulas(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    rebuild(graph, formulas, |rewriter, node, _| {
        let root = node.results[0];
        let is_product = matches!(node.op, Op::Binary(BinaryOp::Mul | BinaryOp::Div));
        if !is_product || !graph.ty(root).dtype.is_float() {
            return Ok(None);
        }
        let matcher = Matcher { rewriter, uses: &uses, root };
        let recognised = FORMULAS.iter().find_map(|(pattern, composite)| {
            let found = matcher.find(pattern, root)?;
            let x = found.get(Slot::X).filter(|&x| graph.ty(x) == graph.ty(root))?;
            Some((composite(&found)?, rewriter.values(&[x])))
        });
        recognised.map(|(op, x)| rewriter.builder.apply(op, &x)).transpose()
    })
}

fn attentions(graph: &Graph) -> Result<Graph> {
    attentions_of(graph, &Softmax(&LOGITS), attentions)
}

fn attentions_of(graph: &Graph, pattern: &Pattern, in_region: impl Recurse) -> Result<Graph> {
    let uses = graph.use_counts();
    rebuild(graph, in_region, |rewriter, node, _| {
        if node.op != Op::MatMul {
            return Ok(None);
        }
        let matcher = Matcher { rewriter, uses: &uses, root: node.results[0] };
        let weights = node.operands[0];
        let guarded = matcher.without_nans(node.operands[0]);
        let found = matcher.find(pattern, guarded.unwrap_or(weights));
        match found.filter(|found| matcher.is_private(weights) && (found.number as f32).is_normal())
        {
            Some(found) => attention(rewriter, node, &found, guarded.is_some()),
            None => Ok(None),
        }
    })
}

/// Builds [`Op::Attention`] in place of the product of its weights and values.
fn attention(
    rewriter: &mut Rewriter,
    node: &Node,
    found: &Found,
    is_guarded: bool,
) -> Result<Option<Value>> {
    let new = |slot| rewriter.get(found.get(slot)?);
    let (Some(q), Some(k)) = (new(Slot::Query), new(Slot::Key)) else { return Ok(None) };
    let biases = [Slot::Bias, Slot::SecondBias].map(new);
    let filling = found.get(Slot::Filling).and_then(|select| rewriter.source.producer(select));
    let filling = filling.map(|select| rewriter.values(&select.operands));
    let v = rewriter.values(&node.operands)[1];
    let scores = rewriter.source.shape(node.operands[0]);
    let (batch, scores) = scores.split_at(scores.len() - 2);
    let b = &mut rewriter.builder;

    let mut bias = match biases {
        [Some(first), Some(second)] => Some(b.add(first, second)?),
        [first, _] => first,
    };
    if let Some(select) = filling {
        let kept = bias.unwrap_or_else(|| b.scalar_like(q, 0));
        let [then, otherwise] =
            [select[1], select[2]].map(|x| if b.known_splat(x).is_some() { x } else { kept });
        bias = Some(of(select[0]).select(then, otherwise).build(b)?);
    }

    let depth = b.shape(q)[b.rank(q) - 1];
    let width = b.shape(v)[b.rank(v) - 1];
    let q = by_heads(b, q, batch, [scores[0], depth])?;
    let k = by_heads(b, k, batch, [depth, scores[1]])?;
    let v = by_heads(b, v, batch, [scores[1], width])?;
    let mut operands = vec![
        b.transpose(q, &[0, 2, 1, 3])?,
        b.transpose(k, &[0, 3, 1, 2])?,
        b.transpose(v, &[0, 2, 1, 3])?,
    ];
    if let Some(bias) = bias {
        operands.push(by_heads(b, bias, batch, [scores[0], scores[1]])?);
    }
    let op = Op::Attention(Attention { is_guarded, ..Attention::new(found.number) });
    let mixed = b.apply(op, &operands)?;
    b.transpose(mixed, &[0, 2, 1, 3]).map(Some)
}

/// Matrices as `[batch, heads, rows, columns]`, where the last of the `batch` axes counts heads.
fn by_heads(b: &mut Builder, x: Value, batch: &[Dim], matrix: [Dim; 2]) -> Result<Value> {
    let x = b.broadcast(x, &[batch, &matrix].concat())?;
    let (heads, outer) = batch.split_last().unwrap_or((&Dim::ONE, &[]));
    b.reshape(x, &[outer.iter().product(), *heads, matrix[0], matrix[1]])
}
