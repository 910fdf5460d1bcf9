//! Operators that rearrange whole tensors.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Condition, DType, Dim, Result, Span, Value};
use pdc_ops::tensor::axes::{wrap_axes, wrap_axis};
use pdc_ops::tensor::{
    BlockOrder, depth_to_space, flatten, line, pick, reshape_like_numpy, shuffle_channels, sizes,
    space_to_depth, split, stack, tile,
};

use super::{as_matrix, on_images, to_dims};
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, lists, one};

pub const OPERATORS: &[Operator] = &[
    one("shape64", "x|input", |b, n| b.dims(&b.ty(n.x()?).shape.clone())),
    one("shape", "x|input", |b, n| {
        of(b.dims(&b.ty(n.x()?).shape.clone())?).cast(DType::I32).build(b)
    }),
    one("numel / size", "x|input", |b, n| b.dim(DType::I64, b.ty(n.x()?).count())),
    one("is_empty", "x", |b, n| b.dim(DType::Bool, b.ty(n.x()?).count().equal_flag(0))),
    one("reshape view_shape / reshape2 reshape", "x shape|dims", |b, n| {
        let shape = n.list(b, "shape")?;
        reshape_like_numpy(b, n.x()?, shape, true)
    }),
    one("flatten / flatten_contiguous_range", "x", flatten_range),
    one("/ flatten2 flatten", "x", |b, n| as_matrix(b, n.x()?, n.int("axis", 1)?)),
    one("squeeze / squeeze2 squeeze", "x axes|axis", squeeze)
        .with_note("A listed axis of unknown size must be 1. With no list, none may be."),
    one("unsqueeze / unsqueeze2 unsqueeze", "x axes|axis", |b, n| {
        let insert = |x, axis| b.unsqueeze(x, wrap_axis(axis, b.rank(x) + 1)?);
        n.ints("axes")?.into_iter().try_fold(n.x()?, insert)
    }),
    one("transpose / transpose2 transpose", "x ; perm|axis", |b, n| {
        b.transpose(n.x()?, &wrap_axes(&n.ints("perm")?, b.rank(n.x()?))?)
    })
    .ignoring("data_format"),
    one("flip reverse", "x axis", |b, n| {
        let axes = wrap_axes(&n.ints("axis")?, b.rank(n.x()?))?;
        axes.into_iter().try_fold(n.x()?, |x, axis| b.reverse(x, axis))
    }),
    one("roll", "x shifts", roll),
    one("expand / expand_v2", "x shape|expand_shapes", expand),
    one("expand_as / expand_as_v2", "x y", |b, n| {
        let like = n.optional("y")?.map(|like| b.shape(like).to_vec());
        b.broadcast(n.x()?, &like.unwrap_or(to_dims(n.ints("target_shape")?)))
    }),
    one("tile / tile expand", "x repeat_times|expand_times", |b, n| {
        let repeats = n.sizes(b, "repeat_times")?;
        tile(b, n.x()?, &repeats)
    }),
    lists("broadcast_tensors", "x", |b, n| Ok(vec![b.broadcast_together(&n.tensors("x")?)?])),
    lists("meshgrid", "x", meshgrid),
    one("concat", "x axis", |b, n| {
        let parts = alike(b, n.tensors("x")?, 1)?;
        b.concat(&parts, n.axis("axis", 0, b.rank(parts[0]))?)
    }),
    one("stack", "x -> y", |b, n| {
        let parts = alike(b, n.tensors("x")?, 0)?;
        stack(b, &parts, n.axis("axis", 0, b.rank(parts[0]) + 1)?)
    }),
    lists("split", "x sections axis", cut).ignoring("num"),
    lists("split_with_num /", "x axis", cut).ignoring("num"),
    lists("unstack unbind", "x -> y|out", unstack).ignoring("num"),
    one("pixel_shuffle", "x", |b, n| {
        on_images(b, n, |b, x| {
            depth_to_space(b, x, n.count("upscale_factor")?.into(), BlockOrder::ChannelMajor)
        })
    }),
    one("pixel_unshuffle", "x", |b, n| {
        on_images(b, n, |b, x| {
            space_to_depth(b, x, n.count("downscale_factor")?.into(), BlockOrder::ChannelMajor)
        })
    }),
    one("channel_shuffle shuffle_channel", "x ; groups|group", |b, n| {
        on_images(b, n, |b, x| shuffle_channels(b, x, n.count("groups")?.into()))
    }),
    one("temporal_shift", "x", |b, n| on_images(b, n, |b, x| temporal_shift(b, x, n))),
];

fn flatten_range(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut shape = b.shape(n.x()?).to_vec();
    shape.resize(shape.len().max(1), Dim::ONE);
    let first = n.axis("start_axis", 1, shape.len())?;
    let last = n.axis("stop_axis", 1, shape.len())?;
    if first > last {
        return Err(b.error(format!("there are no axes from {first} to {last}")));
    }
    shape.splice(first..=last, [shape[first..=last].iter().product()]);
    b.reshape(n.x()?, &shape)
}

/// Paddle leaves an axis alone if its size is not 1, but ranks are static here.
fn squeeze(b: &mut Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.x()?).to_vec();
    let listed = n.ints("axes")?;
    let listed = listed.iter().map(|&axis| wrap_axis(axis, shape.len().max(1)));
    let listed: Vec<usize> = listed.collect::<Result<_>>()?;
    let mut removed = Vec::new();
    for (axis, size) in shape.into_iter().enumerate() {
        match (size.equals(1), listed.is_empty()) {
            (Some(true), true) => removed.push(axis),
            (None, true) => {
                let message = format!("{size} is 1, which changes the rank: pin that size");
                b.require(Condition::equal(size.equal_flag(1), 0), message)?;
            }
            (Some(true) | None, false) if listed.contains(&axis) => removed.push(axis),
            _ => {}
        }
    }
    b.squeeze(n.x()?, &removed)
}

fn roll(b: &mut Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.x()?).to_vec();
    let shifts = n.dims(b, "shifts")?;
    let mut x = n.x()?;
    let mut axes = n.ints("axis")?;
    if axes.is_empty() {
        (x, axes) = (flatten(b, x)?, vec![0]);
    }
    if axes.len() != shifts.len() {
        return Err(b.error(format!("the shifts {shifts:?} do not fit the axes {axes:?}")));
    }
    for (axis, shift) in axes.into_iter().zip(shifts) {
        let axis = wrap_axis(axis, b.rank(x))?;
        let length = b.shape(x)[axis];
        // A negative index counts from the end.
        let sources = (of(b.iota(&[length], 0)?) - shift.modulo(length.max(1))).build(b)?;
        x = b.gather(x, axis, sources)?;
    }
    b.reshape(x, &shape)
}

fn expand(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let mut shape = n.dims(b, "shape")?;
    for (size, &own) in shape.iter_mut().rev().zip(b.shape(x).iter().rev()) {
        *size = size.less_flag(0).select(own, *size);
    }
    b.broadcast(x, &shape)
}

fn meshgrid(b: &mut Builder, n: &Node) -> Result<Vec<Vec<Value>>> {
    let vectors = n.tensors("x")?;
    let shape: Vec<Dim> = vectors.iter().map(|&vector| b.ty(vector).count()).collect();
    let grids = vectors.into_iter().enumerate().map(|(axis, vector)| {
        let line = b.reshape(vector, &line(shape.len(), axis, shape[axis]))?;
        b.broadcast(line, &shape)
    });
    Ok(vec![grids.collect::<Result<_>>()?])
}

/// Programs from before Paddle had scalars join them with vectors of one element.
fn alike(b: &mut Builder, parts: Vec<Value>, least_rank: usize) -> Result<Vec<Value>> {
    let rank = parts.iter().map(|&part| b.rank(part)).fold(least_rank, usize::max);
    parts.into_iter().map(|part| if rank == 1 { flatten(b, part) } else { Ok(part) }).collect()
}

fn cut(b: &mut Builder, n: &Node) -> Result<Vec<Vec<Value>>> {
    let x = n.x()?;
    let mut sections = n.dims(b, "sections")?;
    let axis = n.axis("axis", 0, b.rank(x))?;
    let length = b.shape(x)[axis];
    if sections.is_empty() || n.int("num", 0)? > 0 {
        sections = vec![length.floor_div(n.result_count(0)); n.result_count(0)];
    }
    let stated: Dim = sections.iter().map(|&section| section.max(0)).sum();
    let sizes = sections.iter().map(|&it| it.less_flag(0).select(length - stated, it));
    Ok(vec![split(b, x, axis, &Vec::from_iter(sizes))?])
}

fn unstack(b: &mut Builder, n: &Node) -> Result<Vec<Vec<Value>>> {
    let x = n.x()?;
    let count = n.result_count(0);
    let axis = n.axis("axis", 0, b.rank(x))?;
    let message = format!("cannot cut axis {axis} of {} into {count} slices", b.ty(x));
    b.require_equal(b.shape(x)[axis], count.into(), &message)?;
    Ok(vec![(0..count).map(|at| pick(b, x, axis, at)).collect::<Result<_>>()?])
}

/// One share of the channels comes from the frame before, and another from the frame after.
fn temporal_shift(b: &mut Builder, x: Value, n: &Node) -> Result<Value> {
    let shape @ [images, channels, height, width] = sizes(b, x, "the input")?;
    let frames = Dim::from(n.count("seg_num")?);
    let ratio = n.float("shift_ratio", 0.25)?;
    let count = channels.as_size().ok_or_else(|| b.error("the channels must be fixed"))? as f64;
    let [first, second] = [1.0, 2.0].map(|shares| Dim::from((count * shares * ratio) as i64));
    let clips = b.reshape(x, &[images.floor_div(frames), frames, channels, height, width])?;
    let padded = b.pad_axis(clips, 1, Dim::ONE, Dim::ONE)?;
    let mut shares = split(b, padded, 2, &[first, second - first, channels - second])?;
    for (share, start) in shares.iter_mut().zip([0, 2, 1]) {
        *share = b.slice(*share, 1, Span::new(start, frames))?;
    }
    let shifted = b.concat(&shares, 2)?;
    b.reshape(shifted, &shape)
}
