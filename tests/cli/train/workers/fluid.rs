//! Workers share a Fluid model's `DynamicRNN`, whose rows are ordered by time step.

use prost::encoding::{bytes, int64};

use super::super::models::{EXAMPLES, floats, offsets};
use super::Launcher;
use super::agreement::compare;
use crate::support::Folder;

/// Each operator's kind, inputs and outputs, and its attributes, which are all integers.
const MAIN: &str = "feed > Out=x > col=0
    mul X=x Y=w > Out=scaled
    lod_rank_table X=scaled > Out=ranks
    max_sequence_len RankTable=ranks > Out=steps
    lod_tensor_to_array X=scaled RankTable=ranks > Out=inputs
    sequence_pool X=scaled > Out=start
    reorder_lod_tensor_by_rank X=start RankTable=ranks > Out=state
    fill_constant > Out=t > shape=1 dtype=3 value=0
    write_to_array X=state I=t > Out=states
    less_than X=t Y=steps > Out=go
    while Condition=go > > sub_block=1
    array_to_lod_tensor X=outputs RankTable=ranks > Out=y
    fetch X=y > > col=0";

const BODY: &str = "read_from_array X=inputs I=t > Out=input
    read_from_array X=states I=t > Out=before
    shrink_rnn_memory X=before I=t RankTable=ranks > Out=living
    elementwise_add X=living Y=input > Out=after
    write_to_array X=after I=t > Out=outputs
    increment X=t > Out=t
    write_to_array X=after I=t > Out=states
    less_than X=t Y=steps > Out=go";

fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

fn integer(tag: u32, value: i64) -> Vec<u8> {
    let mut encoded = Vec::new();
    int64::encode(tag, &value, &mut encoded);
    encoded
}

fn operator(line: &str) -> Vec<u8> {
    let (kind, rest) = line.trim().split_once(' ').unwrap();
    let mut encoded = field(3, kind);
    for (part, tag) in rest.split('>').zip([1, 2, 4]) {
        for (name, value) in part.split_whitespace().map(|it| it.split_once('=').unwrap()) {
            let value = match value.parse() {
                Ok(number) => integer(if name == "sub_block" { 12 } else { 3 }, number),
                Err(_) => field(2, value),
            };
            encoded.extend(field(tag, [field(1, name), value].concat()));
        }
    }
    field(4, encoded)
}

/// The description of `f32[rows, 2]`.
fn matrix(rows: i64) -> Vec<u8> {
    [integer(1, 5), integer(2, rows), integer(2, 2)].concat()
}

fn variable(name: &str) -> Vec<u8> {
    let is_weight = name == "w";
    let is_array = ["inputs", "states", "outputs"].contains(&name);
    let dense =
        [field(1, matrix(if is_weight { 2 } else { -1 })), integer(2, (name == "x").into())];
    let ty = [integer(1, if is_array { 13 } else { 7 }), field(3, dense.concat())];
    let flags = [3, 5].map(|tag| integer(tag, is_weight.into()));
    field(3, [field(1, name), field(2, ty.concat()), flags.concat()].concat())
}

#[test]
fn a_dynamic_rnn_trains() {
    let names = "x w scaled ranks steps inputs start state t states go outputs y input before \
                 living after";
    let main = names.split(' ').map(variable).chain(MAIN.lines().map(operator));
    let blocks = [Vec::from_iter(main.flatten()), BODY.lines().flat_map(operator).collect()];
    let description = matrix(2);
    let length = (description.len() as u32).to_le_bytes();

    let folder = Folder::new();
    folder.write("net/__model__", blocks.map(|block| field(1, block)).concat());
    folder.write("net/w", [&[0; 16][..], &length, &description, floats(&[2, 2]).bytes()].concat());
    folder.succeed("dump net -o model.pdir");
    let (offsets, words) = offsets(EXAMPLES, |sentence| 1 + sentence * sentence % 5);
    let rows = ["x", "label"].map(|name| (name, floats(&[words, 2])));
    let lods = ["x.lod0", "label.lod0"].map(|name| (name, offsets.clone()));
    folder.save("data.npz", rows.into_iter().chain(lods));
    let flags = "--loss squared-error --optimizer sgd --lr 0.05 --batch 7 --epochs 1 --threads 1";
    compare(Launcher::Replicas, &folder, flags, &[3]);
}
