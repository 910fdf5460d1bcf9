//! Schedules for a CPU: tasks for a few threads, each a loop nest over short vectors.

mod attention;
mod contraction;
mod decoding;
mod map;
mod serial;
mod softmax;
mod transposing;
mod windows;
mod winograd;

use pdc_ir::{Graph, Op};

use super::{Part, Scheduled};
use crate::kernel::MAX_LANES;

/// How many lanes each kind of loop takes at a time.
#[derive(Clone, Copy)]
struct Widths {
    /// One register of `f32`, for loops that hold many values at once.
    register: usize,
    /// Elementwise loops: two registers a value hide latency without spilling.
    map: usize,
    /// Reductions, where each register is a chain that waits on itself.
    fold: usize,
}

impl Widths {
    fn of(register_bytes: usize) -> Widths {
        let register = register_bytes / size_of::<f32>();
        Widths { register, map: MAX_LANES.min(2 * register), fold: MAX_LANES.min(4 * register) }
    }
}

pub(super) fn schedule(body: &Graph, part: Part, register_bytes: usize) -> Vec<Scheduled> {
    let widths = Widths::of(register_bytes);
    vec![match part {
        Part::Piece(piece) => map::piece(body, widths, &piece),
        Part::Reduction { node, axes } => map::reduction(body, widths, node.operands[0], axes),
        Part::Rows { reductions, axes } => map::rows(body, widths, &reductions, axes),
        Part::Product(node) => match &node.op {
            Op::WinogradConv { conv, axes, .. } => {
                winograd::schedule(body, widths, node, &conv.windows, axes)
            }
            _ => contraction::schedule(body, widths, node),
        },
        Part::Attention { root, scale } if matches!(root.op, Op::SegmentAttention { .. }) => {
            attention::schedule(body, widths, root, scale)
        }
        Part::Attention { root, scale } => {
            let general = || attention::schedule(body, widths, root, scale);
            return decoding::or_else(body, widths, root, scale, general);
        }
        Part::Scatter { root, axis, combine } => serial::scatter(body, widths, root, axis, combine),
        Part::Scan { root, op, axis } => serial::scan(body, widths, root, op, axis),
        Part::Sort { root, axis, descending } => {
            serial::arg_sort(body, widths, root, axis, descending)
        }
    }]
}
