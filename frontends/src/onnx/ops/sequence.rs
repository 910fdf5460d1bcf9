//! Sequences and optionals, which exist only inside a graph.

use std::iter::zip;

use pdc_ir::formula::of;
use pdc_ops::tensor::{
    collapse_all, read_list, read_size, require_all, split, to_indices, to_scalar,
};

use super::control::tensors;
use super::prelude::*;
use crate::items::Item;
use crate::items::loops::{Iteration, Loop};
use crate::items::sequence::{MAX_LIST_LENGTH, Sequence};
use crate::onnx::table::items;

const ONE_RANK: &str = "where the length or a position is data, all tensors must have one rank";

pub const OPERATORS: &[Operator] = &[
    items("SequenceEmpty", 11, |_, _| Ok(only(Sequence::List(Vec::new())))).ignoring("dtype"),
    items("SequenceConstruct", 11, |_, n| Ok(only(Sequence::List(n.all_inputs()?)))),
    items("SequenceInsert", 11, insert).with_note(ONE_RANK),
    items("SequenceErase", 11, erase).with_note(ONE_RANK),
    one("SequenceAt", 11, at).with_note(ONE_RANK),
    one("SequenceLength", 11, length),
    one("ConcatFromSequence", 11, join),
    items("SplitToSequence", 11, split_to_sequence).ignoring("keepdims"),
    items("SequenceMap", 17, map),
    items("Optional", 15, optional).ignoring("type"),
    one("OptionalHasElement", 15, has_element),
    items("OptionalGetElement", 15, |b, n| Ok(vec![content(b, n.item(0)?)?])),
];

fn only(sequence: Sequence) -> Vec<Item> {
    vec![Item::Sequence(sequence)]
}

/// What an optional holds, or the item itself if it is no optional.
fn content(b: &mut Builder, item: &Item) -> Result<Item> {
    let empty = "the optional is empty";
    match item {
        Item::Nothing => Err(b.error(empty)),
        Item::Maybe(present, content) => {
            require_all(b, of(*present), empty)?;
            Ok(Item::clone(content))
        }
        _ => Ok(item.clone()),
    }
}

/// A loop that starts from an optional gives one, even if its body gives a plain sequence.
fn sequence(b: &mut Builder, item: &Item) -> Result<Sequence> {
    match content(b, item)? {
        Item::Sequence(sequence) => Ok(sequence),
        _ => Err(b.error("a sequence is needed, not a tensor")),
    }
}

fn position(b: &mut Builder, value: Value) -> Result<Value> {
    let scalar = to_scalar(b, value)?;
    to_indices(b, scalar)
}

fn insert(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let sequence = sequence(b, n.item(0)?)?;
    let x = n.input(1)?;
    let Some(place) = n.optional(2)? else { return sequence.push(b, x).map(only) };
    let place = position(b, place)?;
    sequence.insert(b, place, x).map(only)
}

fn erase(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let place = match n.optional(1)? {
        Some(place) => position(b, place)?,
        None => b.scalar(DType::I64, -1),
    };
    sequence(b, n.item(0)?)?.erase(b, place).map(only)
}

fn at(b: &mut Builder, n: &Node) -> Result<Value> {
    let place = position(b, n.input(1)?)?;
    sequence(b, n.item(0)?)?.get(b, place)
}

fn length(b: &mut Builder, n: &Node) -> Result<Value> {
    let length = sequence(b, n.item(0)?)?.length(b);
    b.dim(DType::I64, length)
}

fn join(b: &mut Builder, n: &Node) -> Result<Value> {
    let sequence = sequence(b, n.item(0)?)?;
    let axis = n.required("axis")?;
    let rank = sequence.rank(b)?;
    match n.flag("new_axis", false)? {
        true => sequence.stack(b, wrap_axis(axis, rank + 1)?),
        false => sequence.concat(b, wrap_axis(axis, rank)?),
    }
}

/// Makes `outputs` sequences of `count` tensors. `make` gets a position and the captured items,
/// and gives a tensor for each. A short fixed count is unrolled, and any other is a loop.
fn generate(
    b: &mut Builder,
    count: Dim,
    outputs: usize,
    captured: Vec<Item>,
    make: impl Fn(&mut Builder, Value, Vec<Item>) -> Result<Vec<Value>>,
) -> Result<Vec<Item>> {
    let extend = |b: &mut Builder, index, sequences: Vec<Item>, captured| -> Result<Vec<Item>> {
        let pairs = sequences.iter().zip(make(b, index, captured)?);
        pairs.map(|(item, x)| Ok(Item::Sequence(sequence(b, item)?.push(b, x)?))).collect()
    };
    let empty = vec![Item::Sequence(Sequence::List(Vec::new())); outputs];
    if let Some(count @ 1..=MAX_LIST_LENGTH) = count.as_size() {
        return (0..count as i64).try_fold(empty, |sequences, index| {
            let index = b.scalar(DType::I64, index);
            extend(b, index, sequences, captured.clone())
        });
    }
    let each = Loop { carried: empty, captured, ..Loop::counted(b, count)? };
    let (sequences, _) = each.build(b, |b, index, sequences, captured| {
        Ok(Iteration { carried: extend(b, index, sequences, captured)?, ..Iteration::default() })
    })?;
    Ok(sequences)
}

fn split_to_sequence(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let x = n.input(0)?;
    let axis = n.axis("axis", 0, b.rank(x))?;
    let length = b.shape(x)[axis];
    let Some(given) = n.optional(1)? else {
        let keep_axis = n.flag("keepdims", true)?;
        return generate(b, length, 1, vec![x.into()], |b, index, captured| {
            let slice = b.gather(captured[0].tensor()?, axis, index)?;
            Ok(vec![if keep_axis { b.unsqueeze(slice, axis)? } else { slice }])
        });
    };
    let sizes =
        if b.rank(given) == 0 { even_sizes(b, length, given)? } else { to_indices(b, given)? };
    let count = b.ty(sizes).count();
    if count.as_size().is_some_and(|count| (1..=256).contains(&count)) {
        let sizes = read_list(b, sizes, 0)?;
        return Ok(only(Sequence::List(split(b, x, axis, &sizes)?)));
    }

    let total = collapse_all(b, ReduceOp::Sum, sizes)?;
    require_all(b, of(total).equal(length), "the parts do not add up to the axis")?;
    let ends = b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[sizes])?;
    generate(b, count, 1, vec![x.into(), sizes.into(), ends.into()], |b, index, captured| {
        let captured = tensors(&captured)?;
        let size = b.gather(captured[1], 0, index)?;
        let end = b.gather(captured[2], 0, index)?;
        let size = read_size(b, size)?;
        let indices = (of(b.iota(&[size], 0)?) + end - size).build(b)?;
        Ok(vec![b.gather(captured[0], axis, indices)?])
    })
}

/// The sizes of the parts of an axis that have `most` elements each, but for the last.
fn even_sizes(b: &mut Builder, length: Dim, most: Value) -> Result<Value> {
    let most = read_size(b, most)?;
    b.require(Condition::at_most(1, most), "the parts must not be empty")?;
    let part = b.iota(&[length.ceil_div(most)], 0)?;
    (of(length) - of(part) * most).min(most).build(b)
}

fn map(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let body = n.required("body")?;
    let (names, captured) = n.scope.captures(&[body]);
    let inputs = n.items_from(0)?;
    let count = sequence(b, n.item(0)?)?.length(b);
    for input in &inputs {
        if let Item::Sequence(other) = input {
            b.require_equal(count, other.length(b), "the sequences differ in length")?;
        }
    }
    generate(b, count, body.output.len(), [captured, inputs].concat(), |b, index, mut captured| {
        let mut inputs = captured.split_off(names.len());
        for input in &mut inputs {
            if let Item::Sequence(sequence) = input {
                *input = sequence.get(b, index)?.into();
            }
        }
        tensors(&n.scope.subgraph(b, body, zip(names.clone(), captured), inputs)?)
    })
}

fn optional(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let Ok(content) = n.item(0) else { return Ok(vec![Item::Nothing]) };
    Ok(vec![Item::Maybe(b.scalar(DType::Bool, true), content.clone().into())])
}

fn has_element(b: &mut Builder, n: &Node) -> Result<Value> {
    Ok(match n.item(0) {
        Ok(&Item::Maybe(present, _)) => present,
        Ok(Item::Nothing) | Err(_) => b.scalar(DType::Bool, false),
        Ok(_) => b.scalar(DType::Bool, true),
    })
}
