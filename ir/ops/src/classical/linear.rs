//! Linear models.

use pdc_ir::{Builder, DType, Result, Value};

use super::operands::{add_per_column, dot_products, matrix, samples};
use super::scores::{Classified, Transform, best_label, either_label};

/// A weighted sum of the features for each output.
pub struct Linear {
    /// How many scores it gives for each row.
    pub outputs: usize,
    /// `[outputs, features]`
    pub coefficients: Vec<f64>,
    /// One for each output, or none.
    pub intercepts: Vec<f64>,
}

impl Linear {
    /// The raw scores, as `f32[rows, outputs]`.
    pub fn scores(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let x = samples(b, x, DType::F32)?;
        let coefficients = matrix(b, &self.coefficients, self.outputs, "coefficients")?;
        let sums = dot_products(b, x, coefficients)?;
        add_per_column(b, sums, &self.intercepts, "intercepts")
    }

    /// Picks the class with the greatest score. Two classes may share one output, the second's.
    pub fn classify(
        &self,
        b: &mut Builder,
        x: Value,
        labels: &[i64],
        transform: Transform,
    ) -> Result<Classified> {
        let scores = self.scores(b, x)?;
        Ok(match *labels {
            [first, second] if self.outputs == 1 => Classified {
                labels: either_label(b, scores, 0.0, [first, second])?,
                scores: transform.of_two_classes(b, scores, true)?,
            },
            _ => Classified {
                labels: best_label(b, scores, labels)?,
                scores: transform.apply(b, scores)?,
            },
        })
    }
}
