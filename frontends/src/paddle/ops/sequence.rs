//! Operators on the sequences of LoD tensors.

use pdc_ir::formula::of;
use pdc_ir::ragged::{Pool, Ragged};
use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Span, Tensor, Value};
use pdc_ops::tensor::{collapse, flatten, require_all, shaped, sizes, to_indices};

use super::conv::patches;
use super::{as_matrix, to_dims};
use crate::items::Item;
use crate::paddle::invalid;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, one};

pub const OPERATORS: &[Operator] = &[
    items("/ sequence_pool", "x -> out max_index", pool),
    one("/ sequence_softmax", "x", |b, n| Ok(n.ragged("x")?.softmax(b)?.rows))
        .ignoring("data_format"),
    one("/ sequence_conv", "x padding_data filter", convolve),
    one("row_conv", "x filter", look_ahead),
    items("/ sequence_expand", "x y", expand),
    items("/ sequence_expand_as", "x y", |b, n| {
        let like = n.ragged("y")?;
        let rows = Ragged::from(n.x()?).expand(b, &like, 0)?.rows;
        Ok(vec![like.with_rows(rows).into()])
    }),
    items("/ sequence_concat", "x", |b, n| Ok(vec![Ragged::concat(b, &n.raggeds("x")?)?.into()]))
        .ignoring("axis=0 level=0"),
    items("/ sequence_slice", "x offset length", |b, n| {
        Ok(vec![n.ragged("x")?.slice(b, n.tensor("offset")?, n.tensor("length")?)?.into()])
    }),
    one("/ sequence_reverse", "x -> y", |b, n| Ok(n.ragged("x")?.reverse(b)?.rows)),
    items("/ sequence_reshape", "x", reshape),
    items("/ sequence_erase", "x", |b, n| {
        let x = n.ragged("x")?;
        let tokens = flatten(b, n.x()?)?;
        let erased = b.constant(Tensor::vector(&n.ints("tokens")?));
        let column = of(b.unsqueeze(tokens, 1)?).cast(DType::I64);
        let matches = column.equal(erased).build(b)?;
        let is_kept = !of(collapse(b, ReduceOp::Max, matches, &[1])?);
        Ok(vec![x.filter(b, is_kept)?.into()])
    }),
    items("/ sequence_pad", "x pad_value -> out length", |b, n| {
        let x = n.ragged("x")?;
        let fill = n.tensor("pad_value")?;
        let fill = if b.ty(fill).count() == Dim::ONE { b.reshape(fill, &[])? } else { fill };
        let length = usize::try_from(n.int("padded_length", -1)?).ok().map(Dim::from);
        Ok(vec![x.pad(b, length, fill)?.into(), x.lengths(b)?.into()])
    }),
    items("/ sequence_unpad", "x length", |b, n| {
        let padded = if b.rank(n.x()?) == 2 { b.unsqueeze(n.x()?, 2)? } else { n.x()? };
        Ok(vec![Ragged::unpad(b, padded, n.tensor("length")?)?.into()])
    }),
    items("/ lod_reset", "x y", reset).ignoring("target_lod append"),
    items("/ im2sequence", "x", |b, n| {
        let patches = patches(b, n, "kernels")?;
        let patches = b.move_axis(patches, 1, 3)?;
        let [images, rows, columns, ..] = sizes::<6>(b, patches, "the patches")?;
        let offsets = (of(b.iota(&[images + 1], 0)?) * (rows * columns)).build(b)?;
        Ok(vec![Ragged::new(as_matrix(b, patches, 3)?, [offsets]).into()])
    })
    .ignoring("out_stride"),
    items("ctc_align", "x|input input_length -> output output_length", align)
        .ignoring("padding_value"),
];

pub fn blank(n: &Node) -> Result<usize> {
    n.int("blank", 0)?.try_into().map_err(|_| invalid("the blank must not be negative"))
}

/// Fluid has no empty tensors, and gives `[[-1]]` for a result with no rows.
pub fn or_minus_one(b: &mut Builder, x: &Ragged) -> Result<Ragged> {
    let [rows, columns] = sizes(b, x.rows, "the result")?;
    let is_empty = rows.equal_flag(0);
    let filler = b.scalar_like(x.rows, -1);
    let padded = b.pad(x.rows, &[(Dim::ZERO, is_empty), (Dim::ZERO, Dim::ZERO)], filler)?;
    Ok(x.with_rows(b.slice(padded, 1, Span::new(0, is_empty.select(1, columns)))?))
}

fn pool(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let pool = match n.text("pooltype", "AVERAGE") {
        "SUM" => Pool::Sum,
        "AVERAGE" => Pool::Average,
        "SQRT" => Pool::Sqrt,
        "MAX" => Pool::Max,
        "FIRST" => Pool::First,
        "LAST" => Pool::Last,
        _ => return Err(n.unknown("pooltype")),
    };
    let x = n.ragged("x")?;
    let pooled = x.pool_or(b, pool, n.float("pad_value", 0.0)?)?;
    if pool != Pool::Max {
        return Ok(vec![pooled.into()]);
    }
    // The first row that has the greatest is the greatest of their negated numbers.
    let owners = x.owners(b)?;
    let shape = b.shape(x.rows).to_vec();
    let attains = of(x.rows).equal(b.gather(pooled.rows, 0, owners)?);
    let negated = attains.select(-of(b.iota(&shape, 0)?), -shape[0]).build(b)?;
    let first = -of(x.with_rows(negated).pool_or(b, Pool::Max, 1)?.rows);
    Ok(vec![pooled.into(), first.cast(DType::I32).build(b)?.into()])
}

/// Trainable padding has a row for each place before the sequence, and then for each after it.
fn convolve(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.ragged("x")?;
    let start = n.int("context_start", 0)?;
    let taps = Dim::from(n.count("context_length")?);
    if n.count("context_stride")? != 1 {
        return Err(b.error("the stride must be 1"));
    }
    let mut windows = x.windows(b, start, taps)?.rows;
    if n.flag("padding_trainable", false)? {
        let owners = x.owners(b)?;
        let lengths = x.lengths(b)?;
        let own = x.positions(b)?;
        let lengths = b.gather(lengths, 0, owners).and_then(|each| b.unsqueeze(each, 1))?;
        let place = (of(b.unsqueeze(own, 1)?) + b.iota(&[taps], 0)? + Dim::from(start)).build(b)?;
        let beyond = of(place).less(0.0).select(place, (of(place) - lengths).max(0.0));
        let is_inside = (of(place).at_least(0.0) & of(place).less(lengths)).build(b)?;
        let rows = of(is_inside).select(0.0, beyond + (-Dim::from(start)).max(0)).build(b)?;
        let padding = b.gather(n.tensor("padding_data")?, 0, rows)?;
        windows = of(b.unsqueeze(is_inside, 2)?).select(windows, padding).build(b)?;
    }
    let windows = as_matrix(b, windows, 1)?;
    b.matmul(windows, n.tensor("filter")?)
}

/// Each column is a weighted sum of itself in this row and the next ones.
fn look_ahead(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut x = n.ragged("x")?;
    let filter = n.tensor("filter")?;
    let shape = b.shape(x.rows).to_vec();
    if let (true, &[batch, steps, _]) = (x.offsets.is_empty(), &shape[..]) {
        let offsets = (of(b.iota(&[batch + 1], 0)?) * steps).build(b)?;
        x = Ragged::new(as_matrix(b, x.rows, 2)?, [offsets]);
    }
    let terms = (of(x.windows(b, 0, b.size(filter, 0)?)?.rows) * filter).build(b)?;
    let sums = collapse(b, ReduceOp::Sum, terms, &[1])?;
    b.reshape(sums, &shape)
}

fn expand(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let like = n.ragged("y")?;
    let level = usize::try_from(n.int("ref_level", -1)?);
    let level = level.unwrap_or(like.offsets.len().saturating_sub(1));
    Ok(vec![n.ragged("x")?.expand(b, &like, level)?.into()])
}

fn reshape(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let x = n.ragged("x")?;
    let new = Dim::from(n.count("new_dim")?);
    let [rows, old] = sizes(b, x.rows, "the input")?;
    let lengths = x.lengths(b)?;
    require_all(b, (of(lengths) * old % new).equal(0.0), "a sequence does not fill whole rows")?;
    let rows = b.reshape(x.rows, &[(rows * old).floor_div(new), new])?;
    let lengths = (of(lengths) * old / new).build(b)?;
    Ok(vec![Ragged::from_lengths(b, rows, lengths)?.into()])
}

/// The new offsets are those of `y`, or its elements, or an attribute.
fn reset(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let x = n.ragged("x")?;
    let given = n.raggeds("y")?.pop();
    let stated = match given {
        Some(like) if !like.offsets.is_empty() => {
            let mut shape = vec![b.size(like.rows, 0)?];
            shape.extend(b.shape(x.rows).iter().skip(1));
            return Ok(vec![like.with_rows(shaped(b, x.rows, &shape, "the input")?).into()]);
        }
        Some(data) => to_indices(b, data.rows).and_then(|data| flatten(b, data))?,
        None => b.dims(&to_dims(n.ints("target_lod")?))?,
    };
    let count = b.shape(stated)[0] - 1;
    let [starts, ends] = [0, 1].map(|first| b.slice(stated, 0, Span::new(first, count)));
    let lengths = b.sub(ends?, starts?)?;
    let mut reset = Ragged::from_lengths(b, x.rows, lengths)?;
    if n.flag("append", false)? {
        reset.offsets.splice(..0, x.offsets);
    }
    Ok(vec![reset.into()])
}

fn align(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let lengths = n.optional("input_length")?;
    let blank = blank(n)?;
    let x = lengths.map_or_else(|| n.ragged("x"), |lengths| Ragged::unpad(b, n.x()?, lengths))?;
    let labels = match n.flag("merge_repeated", true)? {
        true => x.ctc_collapse(b, blank)?,
        false => {
            let is_blank = of(flatten(b, x.rows)?).equal(Dim::from(blank));
            x.filter(b, !is_blank)?
        }
    };
    let Some(given) = lengths else { return Ok(vec![or_minus_one(b, &labels)?.into()]) };
    let fill = b.scalar_like(labels.rows, n.int("padding_value", 0)?);
    let padded = labels.pad(b, Some(b.size(n.x()?, 1)?), fill)?;
    let lengths = labels.lengths(b)?;
    let lengths = of(b.unsqueeze(lengths, 1)?).cast(b.dtype(given)).build(b)?;
    Ok(vec![padded.into(), lengths.into()])
}
