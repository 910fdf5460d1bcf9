//! Feature extraction, as in classical machine-learning pipelines.

use pdc_ir::formula::of;
use pdc_ops::tensor::{collapse, flatten};

use super::prelude::*;

pub const ML: &str = "ai.onnx.ml";

/// The most ways to skip between the tokens of an n-gram. Each is a pass over the input.
const MAX_SKIPS: usize = 256;

pub const OPERATORS: &[Operator] = &[
    one("TfIdfVectorizer", 9, tf_idf).with_note("integer tokens only"),
    one("ArrayFeatureExtractor", 1, extract).in_domain(ML),
    one("Binarizer", 1, binarize).in_domain(ML),
];

fn extract(b: &mut Builder, n: &Node) -> Result<Value> {
    let [mut x, indices] = n.inputs()?;
    if b.rank(x) == 1 {
        x = b.unsqueeze(x, 0)?;
    }
    let indices = flatten(b, indices)?;
    b.gather(x, wrap_axis(-1, b.rank(x))?, indices)
}

fn binarize(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    of(x).cast(DType::F64).greater(n.float("threshold", 0.0)?).cast(b.dtype(x)).build(b)
}

fn tf_idf(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = b.shape(x).to_vec();
    let (&length, batch) = shape.split_last().ok_or_else(|| n.error("the input is a scalar"))?;
    let rows: Dim = batch.iter().product();
    let tokens = b.cast(x, DType::I64)?;
    let tokens = b.reshape(tokens, &[rows, length])?;

    let pool: Vec<i64> = n.required("pool_int64s")?;
    let starts: Vec<usize> = n.required("ngram_counts")?;
    let wanted = n.required("min_gram_length")?..=n.required("max_gram_length")?;
    let skips: usize = n.required("max_skip_count")?;
    if skips >= MAX_SKIPS {
        return Err(n.error(format!("max_skip_count must be below {MAX_SKIPS}")));
    }
    let mut counts = Vec::new();
    for (width, &start) in (1..).zip(&starts) {
        let grams = pool.get(start..starts.get(width).copied().unwrap_or(pool.len()));
        let grams = grams.ok_or_else(|| n.error("ngram_counts does not fit the pool"))?;
        let grams = b.constant(Tensor::new(&[grams.len() / width, 1, width], grams)?);
        let spacings = if !wanted.contains(&width) {
            0
        } else if width == 1 {
            1
        } else {
            skips + 1
        };
        counts.push(occurrences(b, tokens, grams, spacings)?);
    }
    let counts = b.concat(&counts, 1)?;

    let columns: Vec<i64> = n.required("ngram_indexes")?;
    let weights: Vec<f64> = n.get("weights")?.unwrap_or_else(|| vec![1.0; columns.len()]);
    let weights = b.constant(Tensor::vector(&weights).cast(DType::F32));
    let (capped, weighted) = n.choice(
        "mode",
        &[("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (false, true))],
    )?;
    let scores = if capped { of(counts).min(1.0) } else { of(counts) };
    let scores = if weighted { scores * weights } else { scores }.build(b)?;

    let width = Dim::from(columns.iter().copied().max().unwrap_or(-1)) + 1;
    let zeros = b.full(&Type::new(DType::F32, [rows, width]), 0)?;
    let columns = b.constant(Tensor::vector(&columns));
    let placed = b.scatter(zeros, 1, columns, scores, Some(ReduceOp::Sum))?;
    b.reshape(placed, &[batch, &[width]].concat())
}

/// How often each of `grams[count, 1, width]` is in each row of `tokens`, at the first so many
/// spacings, as `f32[rows, count]`.
fn occurrences(b: &mut Builder, tokens: Value, grams: Value, spacings: usize) -> Result<Value> {
    let rows = b.shape(tokens)[0];
    let length = b.shape(tokens)[1];
    let count = b.shape(grams)[0];
    let width = b.shape(grams)[2];
    let mut total = b.full(&Type::new(DType::F32, [rows, count]), 0)?;
    for spacing in 1..=spacings {
        let places = (length - (width - 1) * spacing).max(0);
        let first = b.iota(&[Dim::ONE, places, Dim::ONE], 1)?;
        let indices = (of(b.iota(&[width], 0)?) * Dim::from(spacing) + first).build(b)?;
        let same = of(b.gather(tokens, 1, indices)?).equal(grams).build(b)?;
        let found = collapse(b, ReduceOp::Min, same, &[3])?;
        let found = b.cast(found, DType::F32)?;
        let found = collapse(b, ReduceOp::Sum, found, &[2])?;
        total = b.add(total, found)?;
    }
    Ok(total)
}
