//! Classifying by the votes of trees.
//!
//! No standard says what votes for only one of two classes mean. Exporters write their models for what ONNX
//! Runtime does with them, so that is what happens here.

use pdc_ir::{Builder, DType, Dim, Result, Span, Value};

use super::{Aggregate, Ensemble};
use crate::classical::scores::{Classified, Transform, best_label, either_label};

impl Ensemble {
    /// Sums the votes for each class, and `base`, and picks a class by those scores.
    pub fn classify(
        &self,
        b: &mut Builder,
        x: Value,
        labels: &[i64],
        base: &[f64],
        transform: Transform,
    ) -> Result<Classified> {
        let classifier = Classifier { ensemble: self, x, base, transform };
        let has_votes = [0, 1].map(|class| self.votes().any(|vote| vote.target == class));
        let Classified { labels, scores } = match (labels, has_votes) {
            (&[first, second], [_, false]) => classifier.by_first_column(b, [first, second])?,
            (&[first, second], [false, true]) => classifier.by_second_column(b, [first, second])?,
            _ => {
                let scores = self.scores(b, x, labels.len(), Aggregate::Sum, base)?;
                let labels = best_label(b, scores, labels)?;
                Classified { labels, scores: transform.apply(b, scores)? }
            }
        };
        Ok(Classified { labels, scores: b.cast(scores, DType::F32)? })
    }
}

/// A classifier of two classes, with votes for only one.
struct Classifier<'a> {
    ensemble: &'a Ensemble,
    x: Value,
    base: &'a [f64],
    transform: Transform,
}

impl Classifier<'_> {
    fn sums(&self, b: &mut Builder, columns: usize, base: &[f64]) -> Result<Value> {
        self.ensemble.scores(b, self.x, columns, Aggregate::Sum, base)
    }

    /// Whether one column of votes is a probability, as a forest's is, and not a margin.
    fn votes_are_probabilities(&self) -> bool {
        !self.ensemble.votes().any(|vote| vote.weight < 0.0)
    }

    /// The label that one column of votes picks.
    fn label(&self, b: &mut Builder, score: Value, labels: [i64; 2]) -> Result<Value> {
        either_label(b, score, if self.votes_are_probabilities() { 0.5 } else { 0.0 }, labels)
    }

    /// The usual export: all votes are in the first column, but they are for the second class.
    fn by_first_column(&self, b: &mut Builder, labels: [i64; 2]) -> Result<Classified> {
        if let &[base, _] = self.base {
            let score = self.sums(b, 1, &[base])?;
            let scores = b.pad_axis(score, 1, Dim::ZERO, Dim::ONE)?;
            let labels = self.label(b, score, labels)?;
            return Ok(Classified { labels, scores: self.transform.apply(b, scores)? });
        }
        let score = self.sums(b, 1, self.base)?;
        let scores = self.transform.of_two_classes(b, score, self.votes_are_probabilities())?;
        Ok(Classified { labels: self.label(b, score, labels)?, scores })
    }

    fn by_second_column(&self, b: &mut Builder, labels: [i64; 2]) -> Result<Classified> {
        if !self.base.is_empty() {
            return Err(b.error("base values need votes for the first of two classes"));
        }
        let scores = self.sums(b, 2, &[])?;
        let score = column(b, scores, 1)?;
        let labels = self.label(b, score, labels)?;
        Ok(Classified { labels, scores: self.transform.apply(b, scores)? })
    }
}

fn column(b: &mut Builder, scores: Value, class: usize) -> Result<Value> {
    b.slice(scores, 1, Span::new(class, 1))
}
