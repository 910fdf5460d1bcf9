//! Support vector machines, with their parameters in the order that LIBSVM keeps them.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, ReduceOp, Result, Span, Tensor, Value};

use super::coupling::couple;
use super::operands::{add_per_column, dot_products, matrix, per_column, samples, with_features};
use super::scores::{Classified, Transform, best_label};
use crate::tensor::collapse;

/// How alike a sample `x` and a support vector `v` are.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Kernel {
    /// `x . v`
    Linear,
    /// `(gamma x . v + offset) ^ degree`
    Polynomial { gamma: f64, offset: f64, degree: f64 },
    /// `exp(-gamma |x - v|^2)`
    Radial { gamma: f64 },
    /// `tanh(gamma x . v + offset)`
    Sigmoid { gamma: f64, offset: f64 },
}

impl Kernel {
    /// Its value for each row of `x` and each of `count` vectors, as `f32[rows, count]`.
    pub fn apply(self, b: &mut Builder, x: Value, vectors: &[f64], count: usize) -> Result<Value> {
        let x = samples(b, x, DType::F32)?;
        let vectors = matrix(b, vectors, count, "elements of support vectors")?;
        let values = match self {
            Kernel::Linear => of(dot_products(b, x, vectors)?),
            Kernel::Polynomial { gamma, offset, degree } => {
                (of(dot_products(b, x, vectors)?) * gamma + offset).pow(degree)
            }
            Kernel::Radial { gamma } => (of(squared_distances(b, x, vectors)?) * -gamma).exp(),
            Kernel::Sigmoid { gamma, offset } => {
                (of(dot_products(b, x, vectors)?) * gamma + offset).tanh()
            }
        };
        values.build(b)
    }
}

/// By differences: a matrix product would cancel just where the kernel is greatest.
fn squared_distances(b: &mut Builder, x: Value, vectors: Value) -> Result<Value> {
    let x = with_features(b, x, b.shape(vectors)[1])?;
    let x = b.unsqueeze(x, 2)?;
    let columns = b.transpose(vectors, &[1, 0])?;
    let differences = b.sub(x, columns)?;
    let squares = b.mul(differences, differences)?;
    collapse(b, ReduceOp::Sum, squares, &[1])
}

/// Platt's scaling: a pair's first class has the probability `1 / (1 + exp(slope d + offset))`,
/// where `d` is the pair's decision.
pub struct Calibration {
    /// One for each pair.
    pub slopes: Vec<f64>,
    /// One for each pair.
    pub offsets: Vec<f64>,
}

/// A classifier that decides between each pair of classes: (0, 1), (0, 2), ..., (1, 2), and so on.
pub struct OneVersusOne {
    /// Its kernel.
    pub kernel: Kernel,
    /// `[vectors, features]`, with those of each class together.
    pub vectors: Vec<f64>,
    /// How many vectors each class has.
    pub vectors_per_class: Vec<usize>,
    /// `[classes - 1, vectors]`: the weight of each vector against each class other than its own.
    pub coefficients: Vec<f64>,
    /// One for each pair.
    pub intercepts: Vec<f64>,
    /// What turns decisions into probabilities.
    pub calibration: Option<Calibration>,
}

impl OneVersusOne {
    /// Picks the class that wins most pairs. The scores are the classes' probabilities if it is
    /// calibrated, and otherwise the pairs' decisions.
    pub fn classify(
        &self,
        b: &mut Builder,
        x: Value,
        labels: &[i64],
        transform: Transform,
    ) -> Result<Classified> {
        let classes = self.vectors_per_class.len();
        if classes < 2 || self.intercepts.len() != classes * (classes - 1) / 2 {
            let count = self.intercepts.len();
            return Err(
                b.error(format!("{count} intercepts do not fit the pairs of {classes} classes"))
            );
        }
        let pairs: Vec<[usize; 2]> = (0..classes)
            .flat_map(|first| (first + 1..classes).map(move |second| [first, second]))
            .collect();
        let decisions = self.decisions(b, x, &pairs)?;
        let votes = count_votes(b, decisions, &pairs, classes)?;
        let scores = match &self.calibration {
            Some(calibration) => {
                let pairwise = calibration.probabilities(b, decisions)?;
                let probabilities = couple(b, pairwise, &pairs, classes)?;
                transform.apply(b, probabilities)?
            }
            None if classes == 2 => {
                transform.of_two_classes(b, decisions, transform != Transform::Identity)?
            }
            None => transform.apply(b, decisions)?,
        };
        Ok(Classified { labels: best_label(b, votes, labels)?, scores })
    }

    /// `[rows, pairs]`, which is positive where a pair's first class wins.
    fn decisions(&self, b: &mut Builder, x: Value, pairs: &[[usize; 2]]) -> Result<Value> {
        let rivals = self.vectors_per_class.len() - 1;
        let count = self.vectors_per_class.iter().copied().fold(0, usize::saturating_add);
        let kernels = self.kernel.apply(b, x, &self.vectors, count)?;
        let coefficients = matrix(b, &self.coefficients, rivals, "coefficients")?;
        let message = format!("there must be {rivals} coefficients for each of {count} vectors");
        b.require_equal(b.shape(coefficients)[1], count.into(), &message)?;
        if rivals == 1 {
            let sums = dot_products(b, kernels, coefficients)?;
            return add_per_column(b, sums, &self.intercepts, "intercepts");
        }

        // What the vectors of each class add to its decision against each rival.
        let mut shares = Vec::new();
        let mut start = 0;
        for &size in &self.vectors_per_class {
            let kernels = b.slice(kernels, 1, Span::new(start, size))?;
            let coefficients = b.slice(coefficients, 1, Span::new(start, size))?;
            shares.push(dot_products(b, kernels, coefficients)?);
            start += size;
        }
        let shares = b.concat(&shares, 1)?;
        let [of_first, of_second] = [0, 1].map(|side| {
            let places = pairs.iter().map(|&pair| contests(pair, rivals)[side] as i64);
            b.constant(Tensor::vector(&Vec::from_iter(places)))
        });
        let of_first = b.gather(shares, 1, of_first)?;
        let of_second = b.gather(shares, 1, of_second)?;
        let sums = b.add(of_first, of_second)?;
        add_per_column(b, sums, &self.intercepts, "intercepts")
    }
}

/// Where a pair stands for each of its classes, in a table `[classes, rivals]`.
fn contests([first, second]: [usize; 2], rivals: usize) -> [usize; 2] {
    [first * rivals + second - 1, second * rivals + first]
}

/// How many pairs each class wins, as `[rows, classes]`.
fn count_votes(
    b: &mut Builder,
    decisions: Value,
    pairs: &[[usize; 2]],
    classes: usize,
) -> Result<Value> {
    let rivals = classes - 1;
    let mut pair_numbers = vec![0; classes * rivals];
    let mut is_first = vec![0_f32; classes * rivals];
    for (number, &pair) in (0_i64..).zip(pairs) {
        let [first, second] = contests(pair, rivals);
        pair_numbers[first] = number;
        pair_numbers[second] = number;
        is_first[first] = 1.0;
    }
    let pair_numbers = b.constant(Tensor::new(&[classes, rivals], &pair_numbers)?);
    let is_first = b.constant(Tensor::new(&[classes, rivals], &is_first)?);
    let decisions = b.gather(decisions, 1, pair_numbers)?;
    let wins = of(decisions).greater(0.0).select(is_first, 1.0 - of(is_first)).build(b)?;
    collapse(b, ReduceOp::Sum, wins, &[2])
}

impl Calibration {
    /// The probability of each pair's first class, given that it is one of the two.
    fn probabilities(&self, b: &mut Builder, decisions: Value) -> Result<Value> {
        let slopes = per_column(b, &Tensor::vector(&self.slopes), decisions, "slopes")?;
        let offsets = per_column(b, &Tensor::vector(&self.offsets), decisions, "offsets")?;
        (-(of(decisions) * slopes + offsets)).sigmoid().build(b)
    }
}
