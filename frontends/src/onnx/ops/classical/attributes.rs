//! The attributes that several classical operators have.

use pdc_ops::classical::Transform;

use crate::onnx::ops::prelude::*;
use crate::onnx::tensor::WITHOUT_STRINGS;

/// In the order of the numbers that `TreeEnsemble` gives them.
pub const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::Identity),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxOfNonzero),
    ("PROBIT", Transform::Probit),
];

pub fn transform(n: &Node) -> Result<Transform> {
    n.choice("post_transform", &TRANSFORMS)
}

/// A list of floats that may be left out.
pub fn floats(n: &Node, name: &str) -> Result<Vec<f64>> {
    Ok(n.get(name)?.unwrap_or_default())
}

/// The labels of a classifier's classes, from the attribute `name`.
pub fn labels(n: &Node, name: &str) -> Result<Vec<i64>> {
    refuse_strings(n, "classlabels_strings")?;
    n.required(name)
}

/// Fails if the attribute `name` holds any strings.
pub fn refuse_strings(n: &Node, name: &str) -> Result<()> {
    match n.get::<Vec<&str>>(name)?.as_deref() {
        None | Some([]) => Ok(()),
        Some(_) => Err(n.error(format!("attribute {name:?} holds strings: {WITHOUT_STRINGS}"))),
    }
}
