//! Cutting, joining and padding.

use pdc_ops::tensor::axes::Axes;
use pdc_ops::tensor::padding::{Border, extend};
use pdc_ops::tensor::{read_list, slice_like_python, split, to_list, to_scalar};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Slice", 1, slice),
    many("Split", 1, split_evenly_or_by_sizes),
    one("Concat", 1, concat),
    one("Pad", 2, pad).ignoring("2 value"),
];

/// The axes that a node lists, or else the first `count`.
fn axes_or_first(b: &mut Builder, n: &Node, index: usize, count: usize) -> Result<Axes> {
    match n.operand(b, "axes", index)? {
        Some(list) => Axes::listed(b, list, b.rank(n.input(0)?)),
        None => Ok(Axes::first(count)),
    }
}

fn slice(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let starts = n.needed(b, "starts", 1)?;
    let ends = n.needed(b, "ends", 2)?;
    let (starts, count) = to_list(b, starts)?;
    let axes = axes_or_first(b, n, 3, count)?;
    let steps = match n.optional(4)? {
        Some(steps) => steps,
        None => b.constant(Tensor::vector(&vec![1i64; count])),
    };
    let all = |entry: i64| vec![Dim::from(entry); b.rank(x)];
    let lists = [(starts, all(0)), (ends, all(i64::MAX)), (steps, all(1))];
    let [starts, ends, steps] = axes.extend_lists(b, lists)?;
    for axis in 0..b.rank(x) {
        x = slice_like_python(b, x, axis, [starts[axis], ends[axis], steps[axis]])?;
    }
    Ok(x)
}

fn split_evenly_or_by_sizes(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis("axis", 0, b.rank(x))?;
    let length = b.shape(x)[axis];
    let count = n.output_count();
    let given = n.operand(b, "split", 1)?.filter(|&sizes| b.ty(sizes).count() != Dim::ZERO);
    let sizes = match (given, n.get::<usize>("num_outputs")?) {
        (Some(sizes), _) => match known_integers(b, sizes) {
            Some(sizes) => sizes.into_iter().map(Dim::from).collect(),
            None => read_list(b, sizes, 0)?,
        },
        (None, Some(parts)) if parts != count => {
            return Err(n.error(format!("{parts} parts do not fit {count} outputs")));
        }
        (None, Some(_)) => {
            let most = length.ceil_div(count);
            let mut sizes = vec![most; count];
            sizes[count - 1] = length - most * (count - 1);
            sizes
        }
        (None, None) => vec![length.floor_div(count); count],
    };
    if sizes.len() != count {
        return Err(n.error(format!("{} parts do not fit {count} outputs", sizes.len())));
    }
    split(b, x, axis, &sizes)
}

fn concat(b: &mut Builder, n: &Node) -> Result<Value> {
    let parts = n.all_inputs()?;
    let axis = if n.opset < 4 { n.int("axis", 1)? } else { n.required("axis")? };
    b.concat(&parts, wrap_axis(axis, b.rank(parts[0]))?)
}

fn pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let rank = b.rank(x);
    let axes = axes_or_first(b, n, 3, rank)?;
    let pads = n.needed(b, "pads", 1)?;
    let message = format!("the pads {} are not two for each of {} axes", b.ty(pads), axes.len());
    let pads = b.conform(pads, &[(2 * axes.len()).into()], &message)?;
    let halves = split(b, pads, 0, &[axes.len().into(); 2])?;
    let [low, high] =
        axes.extend_lists(b, [0, 1].map(|half| (halves[half], vec![Dim::ZERO; rank])))?;
    let amounts: Vec<(Dim, Dim)> = low.into_iter().zip(high).collect();

    let modes = [
        ("constant", None),
        ("edge", Some(Border::Edge)),
        ("reflect", Some(Border::Reflect)),
        ("wrap", Some(Border::Wrap)),
    ];
    if let Some(border) = n.choice("mode", &modes)? {
        return extend(b, x, &amounts, border);
    }
    let fill = match n.operand(b, "value", 2)?.filter(|&fill| b.ty(fill).count() != Dim::ZERO) {
        Some(fill) => to_scalar(b, fill)?,
        None => b.scalar_like(x, 0),
    };
    let fill = b.cast(fill, b.dtype(x))?;
    b.pad(x, &amounts, fill)
}
