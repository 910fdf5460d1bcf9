//! Reading the metadata that PyTorch's exporter writes.

use pdc_ir::Origin;

use crate::onnx::proto::{GraphProto, MetadataProto, NodeProto, ValueInfoProto};

const SIGNATURE: &str = "pkg.torch.export.ExportedProgram.graph_signature";
const KIND: &str = "pkg.torch.export.graph_signature.InputSpec.kind";
const FOLDED_FROM: &str = "pkg.onnxscript.optimizer.folded_from";
const FX_NODE: &str = "pkg.torch.onnx.fx_node";

fn entry<'a>(metadata: &'a [MetadataProto], key: &str) -> Option<&'a str> {
    str::from_utf8(&metadata.iter().find(|entry| entry.key == key)?.value).ok()
}

fn origin_kind(word: &str) -> Option<&'static str> {
    match word {
        "PARAMETER" => Some(Origin::PARAMETER),
        "BUFFER" | "CONSTANT_TENSOR" => Some(Origin::BUFFER),
        _ => None,
    }
}

/// A tensor of the module that was exported.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Its name among the arguments of a [`Call`].
    pub placeholder: &'a str,
    pub name: &'a str,
    pub kind: &'static str,
}

/// The module's tensors, from lines such as `p_fc_bias: PARAMETER target='fc.bias'`.
pub fn members(graph: &GraphProto) -> Vec<Member<'_>> {
    let lines = entry(&graph.metadata_props, SIGNATURE).unwrap_or_default().lines();
    let members = lines.filter_map(|line| {
        let (placeholder, rest) = line.trim().split_once(": ")?;
        let (kind, rest) = rest.split_once(" target='")?;
        Some(Member { placeholder, name: rest.split_once('\'')?.0, kind: origin_kind(kind)? })
    });
    members.collect()
}

/// The kind of origin that a value is said to have.
pub fn kind(value: &ValueInfoProto) -> Option<&'static str> {
    origin_kind(entry(&value.metadata_props, KIND)?)
}

/// The names of all that the optimiser computed a value from, from a list such as `['a', 'b']`.
pub fn folded_from(value: &ValueInfoProto) -> Vec<&str> {
    let list = entry(&value.metadata_props, FOLDED_FROM).unwrap_or_default();
    list.split('\'').skip(1).step_by(2).collect()
}

/// The call in the module's own graph that a node is a part of.
#[derive(Default)]
pub struct Call<'a> {
    pub name: &'a str,
    /// Such as `torch.ops.aten.linear.default`.
    pub target: &'a str,
    /// The placeholders and the other calls that it reads.
    pub arguments: Vec<&'a str>,
    /// The arguments after the last of those, such as `True` and `0.1`, without any `None`.
    pub literals: Vec<&'a str>,
}

/// Reads `%y : [num_users=1] = call_function[target=F](args = (%x, %p_w), kwargs = {})`.
pub fn call(node: &NodeProto) -> Option<Call<'_>> {
    let text = entry(&node.metadata_props, FX_NODE)?;
    let is_end = |it: char| !it.is_alphanumeric() && it != '_';
    let mut names = text.split('%').skip(1).filter_map(|rest| rest.split(is_end).next());
    let target = text.split_once("target=")?.1.split_once(']')?.0;
    let positional = text.rsplit_once("), kwargs").map_or(text, |(before, _)| before);
    let tail = positional.rsplit('%').next()?.split(", ").skip(1);
    let literals = tail.filter(|&it| it != "None").collect();
    Some(Call { name: names.next()?, target, arguments: names.collect(), literals })
}
