//! Gathers, scatters and embeddings.

use pdc_ir::formula::of;
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Span, Type, Value};
use pdc_ops::tensor::indexing::{Merge, Places, take_along, wrapped};
use pdc_ops::tensor::search::{nonzero, nonzero_positions};
use pdc_ops::tensor::{broadcast_like, flatten, pick, stack, to_indices};
use pdc_ops::training::gradient::divide_gradient;

use crate::paddle::node::Node;
use crate::paddle::table::{Operator, one};

/// The attributes that say where a table and its gradient are kept during training.
const TABLE_STORAGE: &str = "sparse is_sparse is_distributed remote_prefetch grad_inplace entry \
    entry_config table_class table_names trainer_id slot epmap height_sections";

pub const OPERATORS: &[Operator] = &[
    one("embedding / lookup_table_v2", "ids w", |b, n| embed(b, n, n.tensor("ids")?))
        .ignoring(TABLE_STORAGE),
    one("embedding_with_scaled_gradient", "ids w", embed_by_frequency),
    one("/ lookup_table", "ids w", |b, n| {
        let ids = n.tensor("ids")?;
        let ids = b.squeeze(ids, &[n.axis("axis", -1, b.rank(ids))?])?;
        embed(b, n, ids)
    })
    .ignoring(TABLE_STORAGE),
    one("gather index_select", "x index axis|dim", |b, n| {
        let index = index_list(b, n)?;
        b.gather(n.x()?, n.axis("axis", 0, b.rank(n.x()?))?, index)
    })
    .ignoring("overwrite"),
    one("gather_nd", "x index", |b, n| {
        Places::of_tuples(b, n.x()?, n.tensor("index")?, 0)?.gather(b, n.x()?)
    }),
    one("take_along_axis", "x|input index -> result", |b, n| {
        take_along(b, n.x()?, n.axis("axis", 0, b.rank(n.x()?))?, n.tensor("index")?)
    }),
    one("index_sample", "x index", |b, n| take_along(b, n.x()?, 1, n.tensor("index")?)),
    one("masked_select", "x mask -> y", |b, n| {
        let pair = b.broadcast_together(&[n.x()?, n.tensor("mask")?])?;
        let elements = flatten(b, pair[0])?;
        let positions = nonzero_positions(b, pair[1])?;
        b.gather(elements, 0, positions)
    }),
    one("nonzero / where_index", "condition", |b, n| {
        let coordinates = nonzero(b, n.tensor("condition")?)?;
        b.transpose(coordinates, &[1, 0])
    }),
    one("multiplex", "x ids", multiplex),
    one("repeat_interleave repeat_interleave_with_tensor_index", "x repeats ; axis|dim", repeat)
        .ignoring("output_size"),
    one("scatter", "x index|ids updates", scatter),
    one("scatter_nd_add", "x index updates", |b, n| {
        let places = Places::of_tuples(b, n.x()?, n.tensor("index")?, 0)?;
        places.scatter(b, n.x()?, n.tensor("updates")?, Merge::Combine(ReduceOp::Sum))
    }),
    one("index_add", "x index add_value", |b, n| {
        let axis = n.axis("axis", 0, b.rank(n.x()?))?;
        b.scatter(n.x()?, axis, n.tensor("index")?, n.tensor("add_value")?, Some(ReduceOp::Sum))
    }),
    one("index_put", "x indices value", index_put),
    one("put_along_axis", "x|input index value -> result", put_along).ignoring("include_self"),
];

fn embed(b: &mut Builder, n: &Node, ids: Value) -> Result<Value> {
    let table = n.tensor("w")?;
    let ids = to_indices(b, ids)?;
    // A negative id must fail the run, and not count from the end.
    let checked = of(ids).less(0.0).select(of(ids) - b.size(table, 0)?, ids).build(b)?;
    let rows = b.gather(table, 0, checked)?;
    match n.int("padding_idx", -1)? {
        -1 => Ok(rows),
        padding => {
            let is_padding = of(b.unsqueeze(ids, b.rank(ids))?).equal(Dim::from(padding));
            is_padding.select(0.0, rows).build(b)
        }
    }
}

/// The gradient of a row is the mean of those of its uses, and not their sum.
fn embed_by_frequency(b: &mut Builder, n: &Node) -> Result<Value> {
    let ids = to_indices(b, n.tensor("ids")?)?;
    let rows = embed(b, n, ids)?;
    let zeros = b.full(&Type::new(DType::I64, [b.size(n.tensor("w")?, 0)?]), 0)?;
    let ones = b.full(&b.ty(ids).clone(), 1)?;
    let counts = b.scatter(zeros, 0, ids, ones, Some(ReduceOp::Sum))?;
    let uses = b.gather(counts, 0, ids)?;
    let uses = b.unsqueeze(uses, b.rank(ids))?;
    divide_gradient(b, rows, of(uses))
}

/// A column of indices counts as a vector.
fn index_list(b: &mut Builder, n: &Node) -> Result<Value> {
    let index = n.tensor("index")?;
    if b.rank(index) == 2 { b.squeeze(index, &[1]) } else { Ok(index) }
}

fn multiplex(b: &mut Builder, n: &Node) -> Result<Value> {
    let options = stack(b, &n.tensors("x")?, 0)?;
    let count = b.shape(options)[0];
    let choices = flatten(b, n.tensor("ids")?)?;
    let rows = b.size(options, 1)?;
    let choices = b.conform(choices, &[rows], "each row needs one index")?;
    let coordinates = [wrapped(b, choices, count)?, b.iota(&[rows], 0)?];
    Places::at(b, options, &coordinates, &[rows])?.gather(b, options)
}

fn repeat(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let axis = n.axis("axis", 0, b.rank(n.x()?))?;
    let length = b.shape(x)[axis];
    let sources = match n.optional("repeats")? {
        None => {
            let repeats = Dim::from(n.count("repeats")?);
            (of(b.iota(&[length * repeats], 0)?) / repeats).build(b)?
        }
        Some(repeats) => {
            let repeats = to_indices(b, repeats).and_then(|it| b.broadcast(it, &[length]))?;
            let total = b.reduce(ReduceOp::Sum, repeats, &[0])?;
            let total = b.read_sizes(total)?;
            let places = b.iota(&total, 0)?;
            Ragged::from_lengths(b, places, repeats)?.owners(b)?
        }
    };
    b.gather(x, axis, sources)
}

/// Unless it overwrites, a row that is named becomes the sum of its updates.
fn scatter(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let index = index_list(b, n)?;
    let mut updates = n.tensor("updates")?;
    if let (&[count], true) = (b.shape(index), b.rank(updates) > 0) {
        updates = b.slice(updates, 0, Span::new(0, count))?;
    }
    if n.flag("overwrite", true)? {
        return b.scatter(x, 0, index, updates, None);
    }
    let zeros = b.full(&b.ty(updates).clone(), 0)?;
    let cleared = b.scatter(x, 0, index, zeros, None)?;
    b.scatter(cleared, 0, index, updates, Some(ReduceOp::Sum))
}

fn index_put(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let mut columns = Vec::new();
    for index in n.tensors("indices")? {
        if b.dtype(index) != DType::Bool {
            columns.push(to_indices(b, index)?);
            continue;
        }
        let coordinates = nonzero(b, index)?;
        for axis in 0..b.rank(index) {
            columns.push(pick(b, coordinates, 0, axis)?);
        }
    }
    let columns = b.broadcast_together(&columns)?;
    let tuples = stack(b, &columns, columns.first().map_or(0, |&column| b.rank(column)))?;
    let places = Places::of_tuples(b, x, tuples, 0)?;
    let old = places.gather(b, x)?;
    let updates = broadcast_like(b, n.tensor("value")?, old)?;
    let accumulates = n.flag("accumulate", false)?;
    let merge = if accumulates { Merge::Combine(ReduceOp::Sum) } else { Merge::Replace };
    places.scatter(b, x, updates, merge)
}

fn put_along(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let index = n.tensor("index")?;
    let places = Places::along_axis(b, x, n.axis("axis", 0, b.rank(x))?, index)?;
    let updates = broadcast_like(b, n.tensor("value")?, index)?;
    let (op, averages) = match n.text("reduce", "assign") {
        "assign" => return places.scatter(b, x, updates, Merge::Replace),
        "add" => (ReduceOp::Sum, false),
        "mean" => (ReduceOp::Sum, true),
        "mul" | "multiply" => (ReduceOp::Product, false),
        "amin" => (ReduceOp::Min, false),
        "amax" => (ReduceOp::Max, false),
        _ => return Err(n.unknown("reduce")),
    };
    let includes_self = n.flag("include_self", true)?;
    let combine = |b: &mut Builder, mut old: Value, updates: Value| {
        if !includes_self {
            let neutral = b.full(&b.ty(updates).clone(), op.identity(b.dtype(old)))?;
            old = places.scatter(b, old, neutral, Merge::Replace)?;
        }
        places.scatter(b, old, updates, Merge::Combine(op))
    };
    let combined = combine(b, x, updates)?;
    if !averages {
        return Ok(combined);
    }
    let each = b.full(&b.ty(x).clone(), 1)?;
    let per_update = b.full(&b.ty(updates).clone(), 1)?;
    (of(combined) / combine(b, each, per_update)?).build(b)
}
