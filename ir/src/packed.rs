//! The types of weights that are laid out for a CPU's tile kernels.

use pdc_format::abi::{PANEL, Tile};

use crate::{Conv, DType, Dim, Op, Type, WinogradAxis};

/// The most panels in a block of a Winograd convolution's outputs, whose weights lie together.
const BLOCK_PANELS: usize = 4;

/// How many rows of a packed matrix interleave: the elements of the `left` operand in 32 bits.
pub fn interleaved_rows(left: DType) -> usize {
    (4 / left.size()).max(1)
}

/// The type of `[batch..., rows, columns]` once it is packed for a `left` operand.
pub(crate) fn panels_type(left: DType, matrices: &Type) -> Type {
    let (batch, matrix) = matrices.shape.split_at(matrices.rank() - 2);
    let rows = interleaved_rows(left);
    let panels = [matrix[1].ceil_div(PANEL), matrix[0].floor_div(rows), (PANEL * rows).into()];
    Type::new(matrices.dtype, batch.iter().copied().chain(panels))
}

/// The type of a packed convolution's weights before they were packed.
pub(crate) fn filter_type(conv: &Conv, x: &Type, taps: &[Dim], outputs: Dim) -> Type {
    let per_group = x.shape.last().map_or(Dim::ZERO, |channels| channels.floor_div(conv.groups));
    Type::new(x.dtype, taps.iter().copied().chain([per_group, outputs]))
}

/// A filter as the matrices that are packed: one for each group, or one in all if depthwise.
pub(crate) fn filter_matrices(conv: &Conv, filter: &Type) -> Type {
    let (rows, outputs) = filter.shape.split_at(filter.rank() - 1);
    let depthwise = conv.is_depthwise(rows[rows.len() - 1] * conv.groups, outputs[0]);
    let groups = if depthwise { 1 } else { conv.groups };
    Type::new(filter.dtype, [groups.into(), rows.iter().product(), outputs[0].floor_div(groups)])
}

/// The outputs in each block of an [`Op::WinogradConv`] that has so many in all.
pub fn block_columns(outputs: usize) -> usize {
    let blocks = outputs.div_ceil(PANEL * BLOCK_PANELS);
    outputs.div_ceil(PANEL * blocks.max(1)) * PANEL
}

/// The type of the transformed weights of an [`Op::WinogradConv`]:
/// `[blocks, points, panels, channels, 16]`.
pub fn points_type(axes: &[WinogradAxis], channels: Dim, outputs: usize) -> Type {
    let blocks = outputs.div_ceil(PANEL * BLOCK_PANELS);
    let panels = block_columns(outputs) / PANEL;
    let points: Dim = axes.iter().map(|axis| Dim::from(axis.points())).product();
    Type::new(DType::F32, [blocks.into(), points, panels.into(), channels, PANEL.into()])
}

/// The op that an [`Op::WinogradConv`] is a faster form of.
pub(crate) fn direct_form(conv: &Conv, axes: &[WinogradAxis], outputs: usize) -> Op {
    let taps = axes.iter().map(|axis| axis.taps().into()).collect();
    Op::PackedConv { conv: conv.clone(), taps, outputs: outputs.into(), kernel: Tile::ProductF32 }
}
