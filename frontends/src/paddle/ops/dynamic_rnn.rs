//! The operators that Fluid's `DynamicRNN` and `IfElse` expand to.
//!
//! A rank table lists the sequences longest first. Here it is `i64[2, sequences]`: their numbers,
//! and their lengths.

use pdc_ir::formula::of;
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Span, Value};
use pdc_ops::tensor::search::nonzero_positions;
use pdc_ops::tensor::{
    collapse, flatten, greatest_size, pick, read_size, shaped, stack, to_scalar,
};

use super::arrays::sequences;
use crate::items::Item;
use crate::items::sequence::{Packed, Sequence};
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items};

const ONE_LEVEL: &str = "For one level of offsets.";
const DENSE: &str = "For tensors with no offsets.";

pub const OPERATORS: &[Operator] = &[
    items("/ lod_rank_table", "x", |b, n| {
        let lengths = one_level(b, n)?.lengths(b)?;
        let order = b.apply(Op::ArgSort { axis: 0, descending: true }, &[lengths])?;
        let lengths = b.gather(lengths, 0, order)?;
        Ok(vec![stack(b, &[order, lengths], 0)?.into()])
    })
    .ignoring("level=0")
    .with_note(ONE_LEVEL),
    items("/ max_sequence_len", "rank_table", |b, n| {
        let [_, lengths] = ranking(b, n)?;
        let longest = greatest_size(b, of(lengths))?;
        Ok(vec![b.dims(&[longest])?.into()])
    }),
    items("/ lod_tensor_to_array", "x rank_table", to_steps).with_note(ONE_LEVEL),
    items("/ array_to_lod_tensor", "x rank_table", from_steps).with_note(ONE_LEVEL),
    items("/ reorder_lod_tensor_by_rank", "x rank_table", |b, n| {
        let [order, _] = ranking(b, n)?;
        Ok(vec![n.ragged("x")?.take(b, order)?.into()])
    }),
    items("/ shrink_rnn_memory", "x rank_table i", |b, n| {
        let [_, lengths] = ranking(b, n)?;
        let time = to_scalar(b, n.tensor("i")?)?;
        let alive = of(time).less(lengths).cast(DType::I64).build(b)?;
        let living = b.reduce(ReduceOp::Sum, alive, &[0]).and_then(|sum| read_size(b, sum))?;
        let leading = b.iota(&[living], 0)?;
        Ok(vec![n.ragged("x")?.take(b, leading)?.into()])
    }),
    items("/ split_lod_tensor", "x mask -> out_true out_false", |b, n| {
        let x = n.item("x")?.tensor()?;
        sides(b, n)?.into_iter().map(|rows| Ok(b.gather(x, 0, rows)?.into())).collect()
    })
    .ignoring("level")
    .with_note(DENSE),
    items("/ merge_lod_tensor merge_lod_tensor_infer", "_x mask in_true in_false", |b, n| {
        let sides = sides(b, n)?;
        let sources = b.concat(&sides, 0)?;
        let places = b.apply(Op::ArgSort { axis: 0, descending: false }, &[sources])?;
        let rows = b.concat(&[n.item("in_true")?.tensor()?, n.item("in_false")?.tensor()?], 0)?;
        Ok(vec![b.gather(rows, 0, places)?.into()])
    })
    .ignoring("level")
    .with_note(DENSE),
];

fn one_level(b: &Builder, n: &Node) -> Result<Ragged> {
    let x = n.ragged("x")?;
    if x.offsets.len() == 1 { Ok(x) } else { Err(b.error("one level of offsets is needed")) }
}

fn ranking(b: &mut Builder, n: &Node) -> Result<[Value; 2]> {
    let table = n.tensor("rank_table")?;
    let table = shaped(b, table, &[2.into(), b.size(table, 1)?], "the rank table")?;
    Ok([pick(b, table, 0, 0)?, pick(b, table, 0, 1)?])
}

/// How many sequences are alive at each step.
fn living(b: &mut Builder, lengths: Value) -> Result<Value> {
    let longest = greatest_size(b, of(lengths))?;
    let alive = of(b.iota(&[longest, Dim::ONE], 0)?).less(lengths).cast(DType::I64).build(b)?;
    collapse(b, ReduceOp::Sum, alive, &[1])
}

/// Element `t` has row `t` of each sequence that is long enough.
fn to_steps(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let x = one_level(b, n)?;
    let [order, lengths] = ranking(b, n)?;
    let living = living(b, lengths)?;
    let steps = Ragged::from_lengths(b, x.rows, living)?;
    let ranks = steps.positions(b)?;
    let sequences = b.gather(order, 0, ranks)?;
    let sources = (of(b.gather(x.offsets[0], 0, sequences)?) + steps.owners(b)?).build(b)?;
    let rows = b.gather(x.rows, 0, sources)?;

    let row = b.shape(rows)[1..].to_vec();
    let count = b.shape(living)[0];
    let starts = b.slice(steps.offsets[0], 0, Span::new(0, count))?;
    let mut columns = vec![(of(starts) * row.iter().product::<Dim>()).build(b)?, living];
    for &size in &row {
        columns.push(b.dim(DType::I64, size).and_then(|size| b.broadcast(size, &[count]))?);
    }
    let shape = [None].into_iter().chain(row.into_iter().map(Some)).collect();
    let packed = Packed { data: flatten(b, rows)?, table: stack(b, &columns, 1)?, shape };
    Ok(vec![Item::Sequence(Sequence::Packed(packed))])
}

fn from_steps(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let (&[steps], [order, lengths]) = (&sequences(n, "x")?[..], ranking(b, n)?) else {
        return Err(b.error("the steps must have no offsets"));
    };
    let axis = n.axis("axis", 0, steps.rank(b)?)?;
    let rows = steps.concat(b, axis)?;
    let living = living(b, lengths)?;
    let firsts = Ragged::from_lengths(b, rows, living)?.offsets[0];
    let ranks = b.apply(Op::ArgSort { axis: 0, descending: false }, &[order])?;
    let lengths = b.gather(lengths, 0, ranks)?;
    let result = Ragged::from_lengths(b, rows, lengths)?;
    let times = result.positions(b)?;
    let owners = result.owners(b)?;
    let sources = (of(b.gather(firsts, 0, times)?) + b.gather(ranks, 0, owners)?).build(b)?;
    Ok(vec![result.with_rows(b.gather(rows, 0, sources)?).into()])
}

/// The rows where the mask holds, and the others.
fn sides(b: &mut Builder, n: &Node) -> Result<[Value; 2]> {
    let holds = b.cast(n.tensor("mask")?, DType::Bool)?;
    let fails = (!of(holds)).build(b)?;
    Ok([nonzero_positions(b, holds)?, nonzero_positions(b, fails)?])
}
