//! Writes a case as ProgramDesc, and its weights as records.

use std::collections::BTreeSet;

use pdc_ir::{DType, Tensor};
use prost::Message;

use super::script::{Line, Setting, parse};
use super::support::{Case, declared_sizes};
use crate::paddle::program::dtype_of_code;
use crate::paddle::proto::{
    Attr, BlockDesc, DENSE_TENSOR, DenseDesc, OpDesc, ProgramDesc, Slot, TENSOR_ARRAY, TensorDesc,
    VarDesc, VarType,
};

fn tensor_desc(dtype: DType, dims: Vec<i64>) -> TensorDesc {
    let data_type = (0..64).find(|&code| dtype_of_code(code.into()) == Ok(dtype)).unwrap();
    TensorDesc { data_type, dims }
}

pub fn record(tensor: &Tensor) -> Vec<u8> {
    let desc = tensor_desc(tensor.dtype(), declared_sizes(tensor, false)).encode_to_vec();
    [&[0; 16][..], &(desc.len() as u32).to_le_bytes(), &desc, tensor.bytes()].concat()
}

/// The first block declares every variable. One whose name ends in `[]` is a tensor array.
pub fn program(case: &Case, is_symbolic: bool) -> ProgramDesc {
    let mut script = case.script.clone();
    for (column, feed) in case.feeds.iter().enumerate() {
        script.insert_str(0, &format!("feed -> Out={} ; col={column}\n", feed.name));
    }
    for (column, name) in case.fetches.split_whitespace().enumerate() {
        script += &format!("\nfetch X={name} ; col={column}");
    }
    let mut blocks = Vec::new();
    add_block(&mut blocks, &parse(&script));

    let ops = blocks.iter().flat_map(|block| &block.ops);
    let slots = ops.flat_map(|op| op.inputs.iter().chain(&op.outputs));
    let mut names: BTreeSet<&String> = slots.flat_map(|slot| &slot.variables).collect();
    names.extend(case.weights.keys());
    // Backwards, since the weights file must not depend on this order.
    let vars = names.into_iter().rev().map(|name| declaration(case, name, is_symbolic)).collect();
    blocks[0].vars = vars;
    ProgramDesc { blocks, version: None }
}

fn declaration(case: &Case, name: &str, is_symbolic: bool) -> VarDesc {
    let dense = |tensor: &Tensor, is_symbolic, levels| DenseDesc {
        tensor: tensor_desc(tensor.dtype(), declared_sizes(tensor, is_symbolic)),
        lod_level: levels as i32,
    };
    let feed = case.feeds.iter().find(|feed| feed.name == name);
    let weight = case.weights.get(name);
    let fed = feed.map(|feed| dense(&feed.rows, is_symbolic, feed.offsets.len()));
    let dense = fed.or(weight.map(|weight| dense(weight, false, 0))).unwrap_or_default();
    let kind = if name.ends_with("[]") { TENSOR_ARRAY } else { DENSE_TENSOR };
    VarDesc {
        name: name.into(),
        ty: VarType { kind, dense },
        persistable: weight.is_some(),
        is_parameter: weight.is_some(),
        stop_gradient: name.starts_with("frozen"),
    }
}

fn add_block(blocks: &mut Vec<BlockDesc>, lines: &[Line]) -> i32 {
    let index = blocks.len();
    blocks.push(BlockDesc::default());
    for line in lines {
        let mut attrs: Vec<Attr> = line.attributes.iter().map(attribute).collect();
        for inner in &line.blocks {
            let block = Some(add_block(blocks, inner));
            attrs.push(Attr { name: "sub_block".into(), block, ..Attr::default() });
        }
        let [inputs, outputs] = [&line.inputs, &line.outputs].map(|words| slots(words));
        blocks[index].ops.push(OpDesc { inputs, outputs, kind: line.kind.into(), attrs });
    }
    index as i32
}

fn slots(words: &[&str]) -> Vec<Slot> {
    let slot = |(name, variables): (&str, &str)| Slot {
        name: name.into(),
        variables: variables.split(',').map(String::from).collect(),
    };
    words.iter().map(|word| slot(word.split_once('=').unwrap())).collect()
}

fn attribute((name, setting): &(&str, Setting)) -> Attr {
    let mut attr = Attr { name: name.to_string(), ..Attr::default() };
    match setting {
        &Setting::Flag(flag) => attr.b = Some(flag),
        Setting::Integers(only) if only.len() == 1 => attr.i = Some(only[0] as i32),
        Setting::Integers(all) => attr.longs = all.clone(),
        Setting::Floats(all) => attr.floats = all.iter().map(|&float| float as f32).collect(),
        &Setting::Text(text) => attr.s = Some(text.into()),
    }
    attr
}
