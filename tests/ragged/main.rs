//! Ragged tensors: each operation against a plain computation on one sequence at a time.

mod bad_input;
mod beam;
mod ctc;
mod operations;
mod recurrence;
#[path = "../support/mod.rs"]
mod support;
mod unpad;

use fastrand::Rng;
use pdc_compiler::autodiff::{self, Request, check, differentiate, weighted_sum};
use pdc_compiler::ir::ragged::{Ragged, offsets_name};
use pdc_compiler::ir::{Builder, DType, Dim, Interpreter, Program, Result, Tensor, Type, text};
use support::{Feed, assert_agrees};

type Row = Vec<f64>;
type Sequence = Vec<Row>;

/// Uneven, with empty sequences at every place; all empty; no sequence; and more than a vector holds.
const BATCHES: [&[usize]; 4] =
    [&[0, 3, 1, 0, 0, 5, 2, 0], &[0, 0], &[], &[4, 1, 2, 7, 1, 3, 2, 2, 5, 1, 1, 6, 2, 3, 1, 4, 2]];

fn rows(rng: &mut Rng, count: usize, width: usize) -> Sequence {
    let mut element = || f64::from(3.0 * rng.f32() - 1.5);
    (0..count).map(|_| (0..width).map(|_| element()).collect()).collect()
}

fn sequences(seed: u64, lengths: &[usize], width: usize) -> Vec<Sequence> {
    let mut rng = Rng::with_seed(seed);
    lengths.iter().map(|&length| rows(&mut rng, length, width)).collect()
}

fn offsets<T>(sequences: &[Vec<T>]) -> Row {
    let ends = sequences.iter().scan(0.0, |end, sequence| {
        *end += sequence.len() as f64;
        Some(*end)
    });
    [0.0].into_iter().chain(ends).collect()
}

fn tensor(dtype: DType, shape: &[usize], elements: &[f64]) -> Tensor {
    Tensor::from_fn(DType::F64, shape, |at| elements[at].into()).cast(dtype)
}

fn integers(name: &str, elements: &[f64]) -> (String, Tensor) {
    (name.into(), tensor(DType::I64, &[elements.len()], elements))
}

fn matrix(name: &str, rows: &[Row], width: usize) -> (String, Tensor) {
    (name.into(), tensor(DType::F32, &[rows.len(), width], &rows.concat()))
}

fn ragged_feed(name: &str, x: &[Sequence], width: usize) -> Feed {
    vec![matrix(name, &x.concat(), width), integers(&offsets_name(name, 0), &offsets(x))]
}

/// The elements of the outputs that a ragged tensor makes.
fn ragged_outputs(x: &[Sequence]) -> Vec<Row> {
    vec![x.concat().concat(), offsets(x)]
}

fn floats(rows: &str, width: usize) -> Type {
    Type::new(DType::F32, [Dim::named(rows), width.into()])
}

fn input(b: &mut Builder, name: &str, width: usize) -> Result<Ragged> {
    Ragged::input(b, name, floats(&format!("{name}_rows"), width), &[Dim::named("batch")])
}

fn build(define: impl FnOnce(&mut Builder) -> Result<()>) -> Program {
    let mut b = Builder::new();
    define(&mut b).unwrap_or_else(|error| panic!("{error}"));
    b.finish()
}

/// Expects each feed to give its outputs' elements, in the interpreter and compiled.
fn assert_gives(name: &str, program: &Program, cases: &[(Feed, Vec<Row>)]) {
    for (feed, expected) in cases {
        let found = Interpreter::new(program).run(feed.iter().cloned());
        let found = found.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(found.len(), expected.len(), "{name}");
        for ((found, expected), output) in found.iter().zip(expected).zip(program.outputs()) {
            let found: Row = found.scalars().map(|element| element.to_f64()).collect();
            let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
            let agrees = is_near && found.len() == expected.len();
            assert!(agrees, "{name}: {output} is {found:?}, not {expected:?}");
        }
    }
    assert_agrees(name, program, &Vec::from_iter(cases.iter().map(|(feed, _)| feed.clone())));
}

/// Also expects finite differences to confirm the gradients, and those to compile.
fn assert_gives_with_gradients(name: &str, program: &Program, cases: &[(Feed, Vec<Row>)]) {
    assert_gives(name, program, cases);
    for comparison in check(program, &cases[0].0, 8).unwrap_or_else(|e| panic!("{name}: {e}")) {
        let is_right = comparison.disagreement.is_none() && comparison.skipped == 0;
        assert!(is_right && comparison.agreed > 0, "{name}: {comparison:?}");
    }
    let loss = weighted_sum(program).unwrap();
    let options = autodiff::Options::default();
    let gradients = differentiate(&loss, &Request::default(), &options).unwrap();
    assert_agrees(name, &gradients, &Vec::from_iter(cases.iter().map(|(feed, _)| feed.clone())));
}

fn softmax(scores: &[f64]) -> Row {
    let total: f64 = scores.iter().map(|score| score.exp()).sum();
    scores.iter().map(|score| score.exp() / total).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn column(rows: &[Row], at: usize) -> Row {
    rows.iter().map(|row| row[at]).collect()
}

/// A row times a matrix that has a row for each of its elements.
fn times(row: &[f64], matrix: &[Row]) -> Row {
    (0..matrix[0].len()).map(|at| dot(row, &column(matrix, at))).collect()
}
