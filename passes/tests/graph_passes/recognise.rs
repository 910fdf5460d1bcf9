use pdc_ir::UnaryOp::{Erf, Exp, Sqrt, Tanh};
use pdc_ir::formula::of;
use pdc_ir::{BinaryOp, Builder, Op, Program, ReduceOp, Value};

use crate::harness::{Built, after, build, count, input, ops};

fn recognised(program: &Program) -> Program {
    after("simplify cse dce recognise simplify dce", program)
}

fn with_number(b: &mut Builder, op: BinaryOp, x: Value, number: f64) -> Built {
    let number = b.scalar_like(x, number);
    b.binary(op, x, number)
}

fn layer_norm(b: &mut Builder, x: Value, mean_axis: usize) -> Built {
    let mean = b.mean(x, &[mean_axis])?;
    let centred = b.sub(x, mean)?;
    let squares = with_number(b, BinaryOp::Pow, centred, 2.0)?;
    let variance = b.mean(squares, &[1])?;
    let padded = b.add_scalar(variance, 1e-3)?;
    let deviation = b.unary(Sqrt, padded)?;
    b.div(centred, deviation)
}

fn softmax(b: &mut Builder, x: Value, shift: ReduceOp, sum_axis: usize) -> Built {
    let extreme = b.reduce(shift, x, &[1])?;
    let shifted = b.sub(x, extreme)?;
    let exponentials = b.unary(Exp, shifted)?;
    let total = b.reduce(ReduceOp::Sum, exponentials, &[sum_axis])?;
    b.div(exponentials, total)
}

fn erf_gelu(b: &mut Builder, x: Value, outer: Value, root: f64) -> Built {
    let argument = with_number(b, BinaryOp::Div, x, root)?;
    let erf = b.unary(Erf, argument)?;
    let twice = b.add_scalar(erf, 1.0)?;
    let product = b.mul(outer, twice)?;
    b.mul_scalar(product, 0.5)
}

fn tanh_gelu(b: &mut Builder, x: Value, cubic: f64) -> Built {
    let cube = with_number(b, BinaryOp::Pow, x, 3.0)?;
    let small = b.mul_scalar(cube, cubic)?;
    let sum = b.add(x, small)?;
    let argument = b.mul_scalar(sum, 0.797_884_6)?;
    let tanh = b.unary(Tanh, argument)?;
    let twice = b.add_scalar(tanh, 1.0)?;
    let half = b.mul_scalar(x, 0.5)?;
    b.mul(half, twice)
}

#[test]
fn formulas_as_exporters_write_them_and_near_misses() {
    const ROOT: f64 = std::f64::consts::SQRT_2;
    type Formula = fn(&mut Builder, Value) -> Built;
    let cases: &[(Formula, &str, usize)] = &[
        (|b, x| layer_norm(b, x, 1), "layer_norm", 1),
        (|b, x| layer_norm(b, x, 0), "layer_norm", 0),
        (|b, x| softmax(b, x, ReduceOp::Max, 1), "softmax", 1),
        (|b, x| softmax(b, x, ReduceOp::Max, 0), "softmax", 0),
        (|b, x| softmax(b, x, ReduceOp::Min, 1), "softmax", 0),
        (|b, x| erf_gelu(b, x, x, ROOT), "gelu", 1),
        (|b, x| erf_gelu(b, x, x, 1.41), "gelu", 0),
        (|b, x| b.unary(Exp, x).and_then(|other| erf_gelu(b, x, other, ROOT)), "gelu", 0),
        (|b, x| b.mul_scalar(x, 3.0).and_then(|x| erf_gelu(b, x, x, ROOT)), "gelu", 1),
        (|b, x| tanh_gelu(b, x, 0.044715), "gelu", 1),
        (|b, x| tanh_gelu(b, x, 0.04), "gelu", 0),
    ];
    for (row, (formula, op, expected)) in cases.iter().enumerate() {
        for sizes in ["6 6", "n m"] {
            let program = build(|b| input(b, "x", sizes).and_then(|x| formula(b, x)));
            assert_eq!(count(&recognised(&program), op), *expected, "row {row} on {sizes}");
        }
    }
}

#[test]
fn each_definition_is_recognised() {
    let cases = [
        (Op::Softmax { axis: 2 }, 1),
        (Op::LayerNorm { axes: vec![1, 3], epsilon: 0.125.into() }, 1),
        (Op::Gelu { tanh: false }, 1),
        (Op::Gelu { tanh: true }, 1),
        (Op::Attention(pdc_ir::Attention::new(0.25)), 3),
    ];
    for (op, operands) in cases {
        let program = build(|b| {
            let x = input(b, "x", "n m 2 3")?;
            Ok(b.decompose(&op, &vec![x; operands])?.unwrap())
        });
        let result = recognised(&program);
        let found: Vec<_> = result.graph().nodes().iter().map(|node| node.op.clone()).collect();
        assert_eq!(found, [op]);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Plain,
    ScaledScores,
    ScaledOperands,
    Biased,
    TwiceBiased,
    Guarded,
    SpeltSoftmax,
    SharedKeys,
    ScaledAfterBias,
    AcrossQueries,
    WeightsAreOutput,
    ScoresAreOutput,
}

fn attention(b: &mut Builder, batch: &str, variant: Variant) -> Built {
    use Variant::*;
    let key_batch = if variant == SharedKeys { "" } else { batch };
    let mut q = input(b, "q", &format!("{batch} s 3"))?;
    let mut k = input(b, "k", &format!("{key_batch} 3 t"))?;
    let v = input(b, "v", &format!("{key_batch} t 2"))?;
    if variant == ScaledOperands {
        (q, k) = (b.mul_scalar(q, 0.7)?, b.mul_scalar(k, 0.6)?);
    }
    let mut scores = b.matmul(q, k)?;
    if variant == TwiceBiased {
        let bias = input(b, "distances", "s t")?;
        scores = b.add(scores, bias)?;
    }
    if variant == Guarded {
        // Some rows are NaN.
        let rows = input(b, "rows", "s 1")?;
        let bias = b.unary(Sqrt, rows)?;
        scores = b.add(scores, bias)?;
    }
    if matches!(variant, Biased | TwiceBiased | ScaledAfterBias) {
        let bias = input(b, "bias", "t")?;
        scores = b.add(bias, scores)?;
    }
    if matches!(variant, ScaledScores | ScaledAfterBias) {
        scores = with_number(b, BinaryOp::Div, scores, 1.7)?;
    }
    let softmax = Op::Softmax { axis: b.rank(q) - if variant == AcrossQueries { 2 } else { 1 } };
    let weights = match variant {
        SpeltSoftmax => b.decompose(&softmax, &[scores])?.unwrap(),
        _ => b.apply(softmax, &[scores])?,
    };
    match variant {
        WeightsAreOutput => b.output("weights", weights)?,
        ScoresAreOutput => b.output("scores", scores)?,
        _ => {}
    }
    if variant == Guarded {
        let guarded = (!of(weights).equal(weights)).select(0.0, weights).build(b)?;
        return b.matmul(guarded, v);
    }
    b.matmul(weights, v)
}

#[test]
fn attention_at_any_batch_rank() {
    use Variant::*;
    let hits = [
        Plain,
        ScaledScores,
        ScaledOperands,
        Biased,
        TwiceBiased,
        Guarded,
        SpeltSoftmax,
        SharedKeys,
    ];
    let misses = [ScaledAfterBias, AcrossQueries, WeightsAreOutput, ScoresAreOutput];
    for batch in ["", "n", "n 2", "2 1 2"] {
        for variant in hits.into_iter().chain(misses) {
            let result = recognised(&build(|b| attention(b, batch, variant)));
            let expected = if hits.contains(&variant) { (1, 0) } else { (0, 2) };
            let found = (count(&result, "attention"), count(&result, "matmul"));
            assert_eq!(found, expected, "{variant:?} on [{batch}]: {}", ops(result.graph()));
        }
    }
}
