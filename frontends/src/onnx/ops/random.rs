//! Random tensors.

use pdc_ir::formula::of;
use pdc_ops::math::random::normal;
use pdc_ops::math::widen;
use pdc_ops::tensor::{collapse, sizes};

use super::prelude::*;

const NOTE: &str = "the numbers follow from the `seed` attribute and the session's seed together";

pub const OPERATORS: &[Operator] = &[
    one("RandomUniform", 1, |b, n| between(b, n, stated_type(n)?)).with_note(NOTE),
    one("RandomUniformLike", 1, |b, n| between(b, n, input_type(b, n)?)).with_note(NOTE),
    one("RandomNormal", 1, |b, n| around(b, n, stated_type(n)?)).with_note(NOTE),
    one("RandomNormalLike", 1, |b, n| around(b, n, input_type(b, n)?)).with_note(NOTE),
    one("Bernoulli", 15, bernoulli).with_note(NOTE),
    one("Multinomial", 7, multinomial).with_note(NOTE),
];

fn seed(n: &Node) -> Result<u64> {
    Ok(n.float("seed", 0.0)?.to_bits())
}

fn stated_type(n: &Node) -> Result<Type> {
    Ok(Type::new(n.get("dtype")?.unwrap_or(DType::F32), n.required::<Vec<usize>>("shape")?))
}

fn input_type(b: &Builder, n: &Node) -> Result<Type> {
    let like = b.ty(n.input(0)?);
    Ok(like.with_dtype(n.get("dtype")?.unwrap_or(like.dtype)))
}

fn between(b: &mut Builder, n: &Node, ty: Type) -> Result<Value> {
    let low = n.float("low", 0.0)?;
    let high = n.float("high", 1.0)?;
    (of(b.uniform(&ty, seed(n)?)?) * (high - low) + low).build(b)
}

fn around(b: &mut Builder, n: &Node, ty: Type) -> Result<Value> {
    (of(normal(b, &ty, seed(n)?)?) * n.float("scale", 1.0)? + n.float("mean", 0.0)?).build(b)
}

fn bernoulli(b: &mut Builder, n: &Node) -> Result<Value> {
    let probability = widen(b, n.input(0)?)?;
    let draw = b.uniform(&b.ty(probability).clone(), seed(n)?)?;
    of(draw).less(probability).cast(input_type(b, n)?.dtype).build(b)
}

/// A draw lands in the class at which the running total of the weights first passes it.
fn multinomial(b: &mut Builder, n: &Node) -> Result<Value> {
    let logits = b.cast(n.input(0)?, DType::F64)?;
    let [batch, classes] = sizes(b, logits, "the input")?;
    b.require(Condition::at_most(1, classes), "there are no classes to draw from")?;
    let samples: usize = n.get("sample_size")?.unwrap_or(1);

    let weights = b.apply(Op::Softmax { axis: 1 }, &[logits])?;
    let totals = b.apply(Op::Scan { op: ReduceOp::Sum, axis: 1 }, &[weights])?;
    let totals = b.unsqueeze(totals, 1)?;
    let whole = b.slice(totals, 2, Span::new(classes - 1, 1))?;
    let draws = b.uniform(&Type::new(DType::F64, [batch, samples.into(), Dim::ONE]), seed(n)?)?;
    let passed = of(totals).at_most(of(draws) * whole).cast(DType::I64).build(b)?;
    let class = collapse(b, ReduceOp::Sum, passed, &[2])?;
    b.cast(class, n.get("dtype")?.unwrap_or(DType::I32))
}
