//! Schedules for a CPU: tasks for a few threads, each a loop nest over short vectors.

mod attention;
mod contraction;
mod map;
mod serial;
mod transposing;
mod winograd;

use pdc_ir::{Graph, Op};

use super::{Part, Scheduled};

pub(super) fn schedule(body: &Graph, part: Part) -> Scheduled {
    match part {
        Part::Piece(piece) => map::piece(body, &piece),
        Part::Reduction { node, axes } => map::reduction(body, node.operands[0], axes),
        Part::Rows { reductions, axes } => map::rows(body, &reductions, axes),
        Part::Product(node) => match &node.op {
            Op::WinogradConv { conv, axes, .. } => {
                winograd::schedule(body, node, &conv.windows, axes)
            }
            _ => contraction::schedule(body, node),
        },
        Part::Attention { root, scale } => attention::schedule(body, root, scale),
        Part::Scatter { root, axis, combine } => serial::scatter(body, root, axis, combine),
        Part::Scan { root, op, axis } => serial::scan(body, root, op, axis),
        Part::Sort { root, axis, descending } => serial::arg_sort(body, root, axis, descending),
    }
}
