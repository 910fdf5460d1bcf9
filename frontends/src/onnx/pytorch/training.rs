//! What a call does in PyTorch's training that its ONNX node does not say.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, Result, Value};

use super::metadata;
use crate::items::Item;
use crate::onnx::proto::NodeProto;

/// Whether a node stands for a batch norm that takes each batch's statistics. The exporter writes
/// such a node in inference mode.
pub fn uses_batch_statistics(node: &NodeProto) -> bool {
    metadata::call(node).is_some_and(|call| {
        call.target.contains("batch_norm") && call.literals.first() == Some(&"True")
    })
}

/// Marks a node's `result` where `detach` or an embedding's `padding_idx` stops its gradient.
pub fn mark_stops(
    b: &mut Builder,
    node: &NodeProto,
    last_input: Option<&Item>,
    result: &mut Value,
) -> Result<()> {
    let Some(call) = metadata::call(node) else { return Ok(()) };
    let value = *result;
    let padding = call.literals.first().and_then(|it| it.parse::<usize>().ok());
    *result = match (node.op_type.as_str(), call.target, padding, last_input) {
        _ if !b.dtype(value).is_float() => value,
        ("Identity", "torch.ops.aten.detach.default", ..) => {
            b.in_inference(value, |b| b.stop_gradient(value))?
        }
        ("Gather", "torch.ops.aten.embedding.default", Some(row), Some(&Item::Tensor(ids))) => b
            .in_inference(value, |b| {
                let is_padding = of(b.unsqueeze(ids, b.rank(ids))?).equal(Dim::from(row));
                is_padding.select(b.stop_gradient(value)?, value).build(b)
            })?,
        _ => value,
    };
    Ok(())
}
