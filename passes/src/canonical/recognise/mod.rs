//! Finds the composites that exporters write out as formulas.
//!
//! | Module | Finds |
//! |---|---|
//! | this one | layer norm, softmax and GELU |
//! | [`attention`] | attention, with its cap, its sinks and its bias |
//! | [`groups`] | heads that repeat the same keys and values |
//! | [`masks`] | the ranges of keys that a bias leaves visible |

mod attention;
mod groups;
mod masks;
mod pattern;

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use pdc_ir::UnaryOp::{Erf, Exp, Sqrt, Tanh};
use pdc_ir::{BinaryOp, Graph, Op, ReduceOp, Result};

use crate::canonical::dce;
use crate::rebuild::{any_op, rebuild};
pub(crate) use attention::Fills;
use masks::Mask;
use pattern::Pattern::{self, *};
use pattern::{Found, Matcher, Slot};

const X: Pattern = Any(Slot::X);

const CENTRED: Pattern = Difference(&[X, Mean(&X)]);
const VARIANCE: Pattern = Mean(&Product(1.0, &[CENTRED, CENTRED]));
const LAYER_NORM: Pattern =
    Product(1.0, &[Over(&Unary(Sqrt, &Sum(&[VARIANCE, AnyNumber]))), CENTRED]);

const SHIFTED: Pattern = Difference(&[X, Reduce(ReduceOp::Max, &X)]);
const EXPONENTIALS: Pattern = Unary(Exp, &SHIFTED);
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
    (Either(&[SOFTMAX, Softmax(&SHIFTED)]), |found| match found.axes? {
        &[axis] => Some(Op::Softmax { axis }),
        _ => None,
    }),
    (gelu!(ERF), |_| Some(Op::Gelu { tanh: false })),
    (gelu!(TANH), |_| Some(Op::Gelu { tanh: true })),
];

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let graph = composites(graph, Fills::Proved)?;
    if any_op(&graph, &|op| matches!(op, Op::Attention(_))) { refine(&graph) } else { Ok(graph) }
}

/// Finds the composites, and leaves each attention's masks in its bias.
pub(crate) fn composites(graph: &Graph, fills: Fills) -> Result<Graph> {
    // Attention is built on softmax, and must see that the formula's nodes no longer use its
    // scores.
    attention::run(&dce::run(&formulas(graph)?)?, fills)
}

fn formulas(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    rebuild(graph, formulas, |rewriter, node, _| {
        let root = node.results[0];
        let ends_formula =
            matches!(node.op, Op::Binary(BinaryOp::Mul | BinaryOp::Div) | Op::Softmax { .. });
        if !ends_formula || !graph.ty(root).dtype.is_float() {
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

/// Tells each attention, imported ones too, what its kernel can share and what it can skip.
fn refine(graph: &Graph) -> Result<Graph> {
    rebuild(graph, refine, |rewriter, node, operands| {
        let Op::Attention(attention) = node.op else { return Ok(None) };
        let old = attention.operands(&node.operands);
        let mut new = attention.operands(operands);
        if let Some(shared) = groups::unrepeated(rewriter, [old.keys, old.values])? {
            [new.keys, new.values] = shared;
        }
        if let Some(bias) = old.bias {
            Mask::of(graph, bias).move_to_ranges(
                rewriter,
                &mut new,
                old.ranges,
                attention.is_guarded,
            )?;
        }
        rewriter.builder.attention(attention, new).map(Some)
    })
}
