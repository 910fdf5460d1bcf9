//! The operators of `ai.onnx.ml`.

mod models;
mod preprocessing;
mod trees;

use super::support::*;
use crate::onnx::proto::AttributeProto;

/// One node on `x`, in a model that does not import the standard operators.
fn ml(operator: &str, x: Tensor) -> Case {
    let mut case = Case::op(&format!("ai.onnx.ml.{operator}"), 3).input(x);
    case.model.opset_import[0].domain = "ai.onnx.ml".into();
    case
}

/// A matrix with one column.
fn column(elements: &[f32]) -> Tensor {
    f32s(&[elements.len(), 1], elements)
}

impl Case {
    /// Gives an attribute that the one node has already another value.
    fn but(mut self, name: &str, value: impl Into<AttributeProto>) -> Case {
        self.main_graph().node[0].attribute.retain(|attribute| attribute.name != name);
        self.with(name, value)
    }
}
