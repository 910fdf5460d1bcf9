//! Tensor arrays. One of LoD tensors is a sequence of their rows, and one of each level's offsets.

use pdc_ir::{Builder, DType, Dim, Result, Type, Value};
use pdc_ops::tensor::{pick, slice_like_python, to_scalar};

use crate::items::Item;
use crate::items::sequence::Sequence;
use crate::paddle::invalid;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, many, one};

const EMPTY: Sequence = Sequence::List(Vec::new());

pub const OPERATORS: &[Operator] = &[
    items("create_array /", "", |_, _| Ok(vec![Item::Sequence(EMPTY)])).ignoring("dtype"),
    one("array_length / lod_array_length", "x", |b, n| b.dims(&[sequences(n, "x")?[0].length(b)])),
    items("array_read slice_array_dense / read_from_array", "x i|starts ; _x_w", |b, n| {
        Ok(vec![read(b, n, "i")?])
    }),
    items("array_write / write_to_array", "array x i", write)
        .with_note("A write replaces an element, or adds the next."),
    items("slice_array /", "x starts ends", slice),
    items("array_pop /", "x -> array_out out", |b, n| {
        let position = b.scalar(DType::I64, n.int("index", -1)?);
        let rest = each(n, |sequence| sequence.erase(b, position).map(Item::Sequence))?;
        Ok(vec![rest, each(n, |sequence| sequence.get(b, position).map(Item::from))?])
    }),
    many("array_to_tensor / tensor_array_to_tensor", "x -> out out_index", join),
];

/// The rows of an array's tensors, and then their offsets.
pub fn sequences<'n>(n: &'n Node, name: &str) -> Result<Vec<&'n Sequence>> {
    let sequence = |part: &'n Item| match part {
        Item::Sequence(sequence) => Ok(sequence),
        _ => Err(invalid(format!("the argument {name} must be a tensor array"))),
    };
    n.item(name)?.parts().iter().map(sequence).collect()
}

fn each(n: &Node, apply: impl FnMut(&Sequence) -> Result<Item>) -> Result<Item> {
    sequences(n, "x")?.into_iter().map(apply).collect::<Result<_>>().map(Item::from_parts)
}

fn position(b: &mut Builder, n: &Node, name: &str) -> Result<Value> {
    let list = n.list(b, name)?;
    to_scalar(b, list)
}

fn read(b: &mut Builder, n: &Node, index: &str) -> Result<Item> {
    let position = position(b, n, index)?;
    each(n, |sequence| sequence.get(b, position).map(Item::from))
}

fn write(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let position = position(b, n, "i")?;
    let parts = n.item("x")?.parts();
    let empty = EMPTY;
    let mut sequences = sequences(n, "array")?;
    if sequences[0].length(b) == Dim::ZERO && sequences.len() == 1 {
        sequences.resize(parts.len(), &empty);
    }
    if sequences.len() != parts.len() {
        return Err(b.error("the tensors of an array must all have as many levels of offsets"));
    }
    let set = |(sequence, part): (&Sequence, &Item)| {
        sequence.set(b, position, part.tensor()?).map(Item::Sequence)
    };
    Ok(vec![Item::from_parts(sequences.into_iter().zip(parts).map(set).collect::<Result<_>>()?)])
}

pub fn slice(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    if !n.ints("decrease_axis")?.is_empty() {
        return Ok(vec![read(b, n, "starts")?]);
    }
    let [start, end, step] = ["starts", "ends", "steps"].map(|name| n.dims(b, name));
    let (&[start], &[end], step) = (&start?[..], &end?[..], step?.first().copied()) else {
        return Err(b.error("an array has one axis to slice"));
    };
    let all = b.iota(&[sequences(n, "x")?[0].length(b)], 0)?;
    let kept = slice_like_python(b, all, 0, [start, end, step.unwrap_or(Dim::ONE)])?;
    Ok(vec![each(n, |sequence| sequence.reorder(b, kept).map(Item::Sequence))?])
}

/// Also gives the size of each tensor along the axis.
fn join(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let sequence = sequences(n, "x")?[0];
    let stacks = n.flag("use_stack", false)?;
    let rank = sequence.rank(b)?;
    let axis = n.axis("axis", 0, rank + usize::from(stacks))?;
    let joined = if stacks { sequence.stack(b, axis)? } else { sequence.concat(b, axis)? };
    let sizes = match sequence {
        _ if axis == rank => b.full(&Type::new(DType::I64, [sequence.length(b)]), 1)?,
        Sequence::Packed(packed) => pick(b, packed.table, 1, 1 + axis)?,
        Sequence::List(all) => b.dims(&Vec::from_iter(all.iter().map(|&it| b.shape(it)[axis])))?,
    };
    Ok(vec![joined, b.cast(sizes, DType::I32)?])
}
