//! Linear models.

use pdc_ops::classical::Classified;
use pdc_ops::classical::linear::Linear;

use super::attributes::{floats, labels, transform};
use crate::onnx::ops::prelude::*;

pub fn regressor(b: &mut Builder, n: &Node) -> Result<Value> {
    let model = Linear {
        outputs: n.get("targets")?.unwrap_or(1),
        coefficients: n.required("coefficients")?,
        intercepts: floats(n, "intercepts")?,
    };
    let scores = model.scores(b, n.input(0)?)?;
    transform(n)?.apply(b, scores)
}

pub fn classifier(b: &mut Builder, n: &Node) -> Result<Classified> {
    let labels = labels(n, "classlabels_ints")?;
    let intercepts = floats(n, "intercepts")?;
    let outputs = if intercepts.is_empty() { labels.len() } else { intercepts.len() };
    let model = Linear { outputs, coefficients: n.required("coefficients")?, intercepts };
    model.classify(b, n.input(0)?, &labels, transform(n)?)
}
