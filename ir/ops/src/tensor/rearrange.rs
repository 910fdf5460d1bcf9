//! Repeating a tensor, and moving its elements between axes.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, Result, Value};

use super::shape::sizes;

/// A run of this many elements is copied at nearly full speed.
const LONG_RUN: i64 = 32;

/// So many copies of a tensor repay looking up each of its elements.
const MANY_REPEATS: i64 = 8;

/// `x` as a matrix, with the axes before `axis` as its rows and the others as its columns.
pub fn to_matrix(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let parts = b.shape(x).split_at_checked(axis);
    let (rows, columns) =
        parts.ok_or_else(|| b.error(format!("{} does not have {axis} axes", b.ty(x))))?;
    b.reshape(x, &[rows.iter().product(), columns.iter().product()])
}

/// Swaps the last two axes. A vector or a scalar stays as it is.
pub fn transpose_matrices(b: &mut Builder, x: Value) -> Result<Value> {
    match b.rank(x) {
        rank @ 2.. => b.move_axis(x, rank - 1, rank - 2),
        _ => Ok(x),
    }
}

/// Repeats `x` so many times along each axis. If `repeats` and the shape differ in length, the
/// shorter is taken to start with ones.
pub fn tile(b: &mut Builder, x: Value, repeats: &[Dim]) -> Result<Value> {
    // The last axis may be short, and slow to copy. So if the others repeat often enough, it is
    // repeated once, into memory, which a gather brings about.
    if let (Some((&count, outer)), Some(&length)) = (repeats.split_last(), b.shape(x).last())
        && count != Dim::ONE
        && length.range().0 < LONG_RUN
        && outer.iter().product::<Dim>().range().0 >= MANY_REPEATS
    {
        let sources = (of(b.iota(&[count * length], 0)?) % length.max(1)).build(b)?;
        let rows = b.gather(x, b.rank(x) - 1, sources)?;
        return tile(b, rows, &[outer, &[Dim::ONE]].concat());
    }
    let rank = repeats.len().max(b.rank(x));
    let padded = |sizes: &[Dim]| [&vec![Dim::ONE; rank - sizes.len()], sizes].concat();
    let mut single = Vec::new();
    let mut repeated = Vec::new();
    let mut tiled = Vec::new();
    for (size, count) in padded(b.shape(x)).into_iter().zip(padded(repeats)) {
        single.extend([Dim::ONE, size]);
        repeated.extend([count, size]);
        tiled.push(count * size);
    }
    let x = b.reshape(x, &single)?;
    let x = b.broadcast(x, &repeated)?;
    b.reshape(x, &tiled)
}

/// How the pixels of square blocks are ordered among the channels.
#[derive(Clone, Copy)]
pub enum BlockOrder {
    /// All channels of a block's first pixel, then all of its second, and so on.
    PixelMajor,
    /// A block's pixels in the first channel, then those in the second, and so on.
    ChannelMajor,
}

/// Spreads the channels of each pixel of `x[n, channels, height, width]` over a square block.
pub fn depth_to_space(b: &mut Builder, x: Value, side: Dim, order: BlockOrder) -> Result<Value> {
    let [batch, depth, height, width] = sizes(b, x, "the input")?;
    let channels = depth.floor_div(side * side);
    let (split, axes) = match order {
        BlockOrder::ChannelMajor => {
            ([batch, channels, side, side, height, width], [0, 1, 4, 2, 5, 3])
        }
        BlockOrder::PixelMajor => {
            ([batch, side, side, channels, height, width], [0, 3, 4, 1, 5, 2])
        }
    };
    rearrange(b, x, &split, &axes, &[batch, channels, height * side, width * side])
}

/// Undoes [`depth_to_space`].
pub fn space_to_depth(b: &mut Builder, x: Value, side: Dim, order: BlockOrder) -> Result<Value> {
    let [batch, channels, height, width] = sizes(b, x, "the input")?;
    let rows = height.floor_div(side);
    let columns = width.floor_div(side);
    let split = [batch, channels, rows, side, columns, side];
    let axes = match order {
        BlockOrder::ChannelMajor => [0, 1, 3, 5, 2, 4],
        BlockOrder::PixelMajor => [0, 3, 5, 1, 2, 4],
    };
    rearrange(b, x, &split, &axes, &[batch, channels * side * side, rows, columns])
}

/// Interleaves so many groups of the channels of `x[n, channels, height, width]`.
pub fn shuffle_channels(b: &mut Builder, x: Value, groups: Dim) -> Result<Value> {
    let shape @ [batch, channels, height, width] = sizes(b, x, "the input")?;
    let split = [batch, groups, channels.floor_div(groups), height, width];
    rearrange(b, x, &split, &[0, 2, 1, 3, 4], &shape)
}

/// Reshapes `x` to `split`, puts those axes in a new order, and reshapes the result to `joined`.
fn rearrange(
    b: &mut Builder,
    x: Value,
    split: &[Dim],
    axes: &[usize],
    joined: &[Dim],
) -> Result<Value> {
    let x = b.reshape(x, split)?;
    let x = b.transpose(x, axes)?;
    b.reshape(x, joined)
}
