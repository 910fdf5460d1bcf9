//! Nodes whose operators the embedder has declared.

use pdc_ir::custom::{Attribute, ShapeRules};
use pdc_ir::{Builder, Result, Tensor};

use super::node::Node;
use super::proto::{AttributeProto, attribute_kind as kind};
use super::table::full_name;
use crate::items::Item;

pub fn lower(b: &mut Builder, n: &Node, rules: &ShapeRules) -> Result<Vec<Item>> {
    let mut attributes = Vec::new();
    for written in &n.proto.attribute {
        if let Some(proto) = n.scope.resolve(written) {
            attributes.push((written.name.clone(), attribute(n, &written.name, proto)?));
        }
    }
    // An input that is left out keeps its position, if a later one is given.
    let count = n.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let mut inputs = Vec::new();
    for index in 0..count {
        inputs.push(n.optional(index)?.unwrap_or_else(|| b.constant(Tensor::vector::<f32>(&[]))));
    }
    let outputs = rules.apply(b, &full_name(n.proto), attributes, &inputs)?;
    Ok(outputs.into_iter().map(Item::from).collect())
}

fn attribute(n: &Node, name: &str, proto: &AttributeProto) -> Result<Attribute> {
    Ok(match proto.kind {
        kind::INT => Attribute::Int(n.required(name)?),
        kind::FLOAT => Attribute::Float(n.required(name)?),
        kind::INTS => Attribute::Ints(n.required(name)?),
        kind::FLOATS => Attribute::Floats(n.required(name)?),
        kind::STRING => String::from_utf8(proto.s.to_vec())
            .map_or_else(|error| Attribute::Bytes(error.into_bytes()), Attribute::Text),
        kind::STRINGS => {
            Attribute::Texts(n.required::<Vec<&str>>(name)?.into_iter().map(Into::into).collect())
        }
        kind::TENSOR => {
            let tensor: Tensor = n.required(name)?;
            let shape = tensor.shape().into();
            let bytes = tensor.bytes().into();
            Attribute::Tensor { dtype: tensor.dtype(), shape, bytes }
        }
        _ => {
            let kinds = "numbers, strings, lists of those, and dense tensors";
            return Err(n.error(format!("attribute {name:?}: a custom operator takes {kinds}")));
        }
    })
}
