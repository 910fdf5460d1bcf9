//! Reading and writing slices, and padding.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Condition, Dim, Result, Span, Value};
use pdc_ops::tensor::axes::wrap_axes;
use pdc_ops::tensor::indexing::wrapped;
use pdc_ops::tensor::padding::{Border, extend};
use pdc_ops::tensor::{flatten, pick, serial_numbers, sizes, slice_like_python};

use super::creation::literal;
use super::{arrays, on_images};
use crate::items::Item;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, one};

const SET_VALUE: &str = "x|input starts ends steps ; value decrease_axis|decrease_axes";
const SET_TO_TENSOR: &str = "x value starts ends steps ; decrease_axis|decrease_axes";

pub const OPERATORS: &[Operator] = &[
    items("slice strided_slice", "x|input starts ends steps|strides", |b, n| {
        match n.item("x")?.parts()[0] {
            Item::Sequence(_) => arrays::slice(b, n),
            _ => Ok(vec![slice(b, n, n.x()?)?.into()]),
        }
    })
    .ignoring("axes infer_flags"),
    one("set_value", SET_VALUE, set_value).ignoring(
        "dtype shape values bool_values int32_values int64_values fp16_values fp32_values \
         fp64_values",
    ),
    one("set_value_with_tensor /", SET_TO_TENSOR, set_value),
    one("crop / crop_tensor crop", "x shape offsets ; y", crop),
    one("frame", "x", frames),
    one("pad", "x pad_value", |b, n| {
        let amounts = n.dims(b, "paddings")?;
        pad(b, n, n.x()?, pairs(&amounts).collect())
    }),
    one("pad3d", "x paddings ; pad_value|value", |b, n| {
        let amounts = n.dims(b, "paddings")?;
        pad_images(b, n, pairs(&amounts).rev())
    }),
    one("/ pad2d", "x paddings", |b, n| {
        let amounts = n.dims(b, "paddings")?;
        pad_images(b, n, pairs(&amounts))
    })
    .ignoring("pad_value"),
    one("fill_diagonal", "x", fill_diagonal).with_note("Of a matrix, with no wrapping."),
    one("tril /", "x", |b, n| triangle(b, n, true)),
    one("triu /", "x", |b, n| triangle(b, n, false)),
    one("/ tril_triu", "x", |b, n| triangle(b, n, n.flag("lower", true)?)),
];

/// An axis that is "decreased" is indexed, as by `x[i]`, and its end does not matter.
fn slice(b: &mut Builder, n: &Node, mut x: Value) -> Result<Value> {
    let axes = wrap_axes(&n.ints("axes")?, b.rank(x))?;
    let removed = wrap_axes(&n.ints("decrease_axis")?, b.rank(x))?;
    let starts = n.list(b, "starts")?;
    let mut bounds = Vec::new();
    if axes.iter().any(|axis| !removed.contains(axis)) {
        bounds = vec![n.dims(b, "starts")?, n.dims(b, "ends")?, n.dims(b, "steps")?];
        if bounds[2].is_empty() {
            bounds[2] = vec![Dim::ONE; axes.len()];
        }
    }
    if bounds.iter().any(|list| list.len() != axes.len()) || b.shape(starts) != [axes.len().into()]
    {
        return Err(b.error(format!("the bounds do not fit the axes {axes:?}")));
    }
    for (at, &axis) in axes.iter().enumerate() {
        if !removed.contains(&axis) {
            x = slice_like_python(b, x, axis, [0, 1, 2].map(|list| bounds[list][at]))?;
            continue;
        }
        let index = pick(b, starts, 0, at)?;
        let length = b.shape(x)[axis];
        x = match b.known_dims(index).as_deref() {
            Some(&[index]) => {
                b.slice(x, axis, Span::new(index + index.less_flag(0) * length, 1))?
            }
            _ => {
                let index = wrapped(b, index, length).and_then(|index| flatten(b, index))?;
                b.gather(x, axis, index)?
            }
        };
    }
    b.squeeze(x, &removed)
}

/// The same slice of the elements' positions says where each new element goes.
fn set_value(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let shape = b.shape(n.x()?).to_vec();
    let mut value = match n.optional("value")? {
        Some(value) => b.cast(value, b.dtype(x))?,
        None => literal(b, n, b.dtype(x), &super::to_dims(n.ints("shape")?))?,
    };
    let places = serial_numbers(b, &shape)?;
    let mut places = slice(b, n, places)?;
    let removed = wrap_axes(&n.ints("decrease_axis")?, shape.len())?;
    for &axis in n.ints("none_axes")?.iter().rev() {
        let kept_before =
            (0..shape.len()).filter(|it| (*it as i64) < axis && !removed.contains(it));
        places = b.unsqueeze(places, kept_before.count())?;
    }
    let surplus = b.rank(value).saturating_sub(b.rank(places));
    value = b.squeeze(value, &Vec::from_iter(0..surplus))?;
    let flat = flatten(b, x)?;
    let updates = b.broadcast(value, &b.ty(places).shape.clone())?;
    let written = b.scatter(flat, 0, places, updates, None)?;
    b.reshape(written, &shape)
}

fn crop(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut x = n.x()?;
    let mut offsets = n.sizes(b, "offsets")?;
    let shape = match n.optional("y")? {
        Some(like) => b.shape(like).to_vec(),
        None => n.dims(b, "shape")?,
    };
    if offsets.is_empty() {
        offsets = vec![Dim::ZERO; b.rank(x)];
    }
    if [shape.len(), offsets.len()] != [b.rank(x); 2] {
        return Err(b.error(format!("cannot crop {shape:?} at {offsets:?} from {}", b.ty(x))));
    }
    for (axis, (size, start)) in shape.into_iter().zip(offsets).enumerate() {
        let size = size.less_flag(0).select(b.shape(x)[axis] - start, size);
        x = b.slice(x, axis, Span::new(start, size))?;
    }
    Ok(x)
}

/// Cuts the first or the last axis. The axis of the frames is the outermost or the innermost.
fn frames(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let axis = n.axis("axis", -1, b.rank(n.x()?))?;
    let size = n.count("frame_length")?;
    let step = n.count("hop_length")?;
    let length = b.shape(x)[axis];
    b.require(Condition::at_most(size, length), "a frame is longer than its axis")?;
    let shape = [((length - size).floor_div(step) + 1).max(0), size.into()];
    let positions = (of(b.iota(&shape, 0)?) * Dim::from(step) + b.iota(&shape, 1)?).build(b)?;
    let frames = b.gather(x, axis, positions)?;
    if n.int("axis", -1)? == 0 { Ok(frames) } else { b.move_axis(frames, axis, axis + 1) }
}

fn pairs(amounts: &[Dim]) -> impl DoubleEndedIterator<Item = (Dim, Dim)> {
    amounts.chunks_exact(2).map(|pair| (pair[0], pair[1]))
}

fn pad_images(
    b: &mut Builder,
    n: &Node,
    spatial: impl Iterator<Item = (Dim, Dim)>,
) -> Result<Value> {
    let amounts = [(Dim::ZERO, Dim::ZERO); 2].into_iter().chain(spatial).collect();
    on_images(b, n, |b, x| pad(b, n, x, amounts))
}

fn pad(b: &mut Builder, n: &Node, x: Value, amounts: Vec<(Dim, Dim)>) -> Result<Value> {
    if amounts.len() != b.rank(x) {
        return Err(b.error(format!("the paddings {amounts:?} do not fit {}", b.ty(x))));
    }
    let border = match n.text("mode", "constant") {
        "constant" => {
            let fill = n.scalar(b, "pad_value", b.dtype(x))?.unwrap_or_else(|| b.scalar_like(x, 0));
            return b.pad(x, &amounts, fill);
        }
        "reflect" => Border::Reflect,
        "replicate" | "edge" => Border::Edge,
        "circular" => Border::Wrap,
        _ => return Err(n.unknown("mode")),
    };
    extend(b, x, &amounts, border)
}

fn triangle(b: &mut Builder, n: &Node, is_lower: bool) -> Result<Value> {
    let x = n.x()?;
    let diagonal = Dim::from(n.int("diagonal", 0)?);
    let plane = *b.shape(x).last_chunk::<2>().ok_or_else(|| b.error("a matrix is needed"))?;
    let offset = of(b.iota(&plane, 1)?) - b.iota(&plane, 0)?;
    let is_kept = if is_lower { offset.at_most(diagonal) } else { offset.at_least(diagonal) };
    is_kept.select(x, 0.0).build(b)
}

fn fill_diagonal(b: &mut Builder, n: &Node) -> Result<Value> {
    let plane @ [rows, columns] = sizes(b, n.x()?, "the input")?;
    if n.flag("wrap", false)? {
        b.require(Condition::at_most(rows, columns), "wrapping is not supported")?;
    }
    let row = b.iota(&plane, 0)?;
    let column = b.iota(&plane, 1)?;
    let is_filled =
        (of(column) - row).equal(Dim::from(n.int("offset", 0)?)) & of(row).less(columns);
    is_filled.select(n.float("value", 0.0)?, n.x()?).build(b)
}
