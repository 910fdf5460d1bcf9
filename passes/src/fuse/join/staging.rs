//! Decides whether a product computes its own left operand.
//!
//! A task then *stages* its block of rows in scratch memory, just before it multiplies them, and the
//! operand is never stored whole. Tasks that share rows would each stage them. Doing even one
//! multiplication twice costs more than storing its result, so the product must have enough rows, or
//! so few columns, that each task can take all the columns.
//!
//! This is decided for whole kernels, and not by fusion, so that no op is taken out of an epilogue,
//! where it costs less still.

use pdc_ir::{Dim, Graph, Node, Op, OpClass, Value, Window};

use super::{Group, Kernels, body_of};
use crate::processor::cpu::{L2_BYTES, STAGED_ROWS};
use crate::processor::typical;
use crate::rebuild::buffer;

/// A shorter row does not repay the arithmetic that finds it.
const MIN_DEPTH: i64 = 16;

/// With so many rows, or so few columns, threads share out the rows and not the columns.
const MIN_ROWS: i64 = 7 * STAGED_ROWS;
const FEW_COLUMNS: usize = 64;

/// Whether `later` should stage the result of `earlier`, which nothing else reads.
pub(super) fn pays(kernels: &Kernels, earlier: &Group, later: &Group) -> bool {
    let graph = kernels.graph;
    let (&[first], &[second]) = (&earlier.members[..], &later.members[..]) else { return false };
    let producer = &graph.nodes()[first];
    let reader = &graph.nodes()[second];
    let (Some(staged), Some(body)) = (body_of(producer), body_of(reader)) else { return false };
    let Some(product) = body.nodes().iter().find(|node| takes_whole_rows(body, node)) else {
        return false;
    };

    let left = product.operands[0];
    let uses = body.use_counts();
    let mut reads = body.inputs().iter().zip(&reader.operands);
    let is_only_left = reads.all(|(&input, &operand)| {
        let is_staged = buffer(graph, operand) == producer.results[0];
        is_staged == (input == left) && (!is_staged || uses[input.index()] == 1)
    });
    let (&depth, rows) = body.shape(left).split_last().expect("it is a matrix");
    let block_bytes = depth * STAGED_ROWS * body.ty(left).dtype.size();
    let fits = depth.range().0 >= MIN_DEPTH && block_bytes.range().1 <= L2_BYTES / 2;
    if !is_only_left || !fits || !goes_by_rows(staged, depth) {
        return false;
    }

    let columns = *body.shape(product.results[0]).last().expect("it is a matrix");
    let rows = typical::small(rows.iter().product());
    let has_enough_rows = rows.is_some_and(|rows| rows >= MIN_ROWS);
    columns.as_size().is_some_and(|columns| has_enough_rows || columns <= FEW_COLUMNS)
}

/// Whether a node is one product, each of whose rows reads just that row of its left operand.
pub(super) fn takes_whole_rows(body: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::PackedMatMul { .. } => body.ty(node.operands[1]).rank() == 3,
        Op::PackedConv { conv, taps, .. } => {
            let is_plain = |window: &Window| {
                (window.stride, window.low, window.high) == (1, Dim::ZERO, Dim::ZERO)
            };
            conv.groups == 1
                && taps.iter().all(|&taps| taps == Dim::ONE)
                && conv.windows.iter().all(is_plain)
        }
        _ => false,
    }
}

/// Whether a kernel has rows of `depth`, which it computes one at a time from contiguous runs.
fn goes_by_rows(body: &Graph, depth: Dim) -> bool {
    let output = body.outputs()[0];
    let last_axis = |value: Value| body.ty(value).rank().wrapping_sub(1);
    let keeps_runs = |node: &Node| {
        let last = last_axis(node.results[0]);
        match &node.op {
            Op::Reshape(_) | Op::Broadcast(_) => true,
            Op::Transpose(permutation) => permutation.last() == Some(&last),
            Op::Slice(spans) => spans.last().is_none_or(|span| span.step == Dim::ONE),
            &Op::Gather { axis } => axis != last,
            &Op::Concat { axis } => axis == last && node.results[0] == output,
            Op::Pad(amounts) => {
                let is_outer_plain =
                    amounts.iter().rev().skip(1).all(|&it| it == (Dim::ZERO, Dim::ZERO));
                is_outer_plain && node.results[0] == output
            }
            op => matches!(op.class(), OpClass::Source | OpClass::Elementwise),
        }
    };
    body.shape(output).last() == Some(&depth) && body.nodes().iter().all(keeps_runs)
}
