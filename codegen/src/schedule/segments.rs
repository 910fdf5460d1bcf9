//! Reading the rows between two offsets.

use pdc_format::FaultKind;
use pdc_ir::{CompareOp, Dim, Graph, Node, Op, ReduceOp, Value};

use super::evaluator::{Evaluator, lanes_of};
use super::loops::Fold;
use crate::kernel::{KernelBuilder, Var};

impl Evaluator<'_> {
    /// The first row and the length of one of the segments that `offsets` cut so many `rows` into,
    /// checked on behalf of `user`.
    pub fn segment(
        &mut self,
        k: &mut KernelBuilder,
        offsets: Value,
        at: Dim,
        rows: Dim,
        user: Value,
    ) -> [Var; 2] {
        let later = self.body.shape(offsets)[0] - 2 - at;
        let [start, end] = [at, at + 1].map(|at| self.at(k, offsets, &[at]));
        // The first segment starts with the rows, and the last ends with them.
        let latest = rows * at.min(1);
        let earliest = rows - rows * later.min(1);
        let [zero, latest, earliest, rows] =
            [Dim::ZERO, latest, earliest, rows].map(|dim| k.index(dim));
        let pairs = [(zero, start), (start, latest), (start, end), (earliest, end), (end, rows)];
        let tests = pairs.map(|(low, high)| k.compare(CompareOp::LessEqual, low, high));
        let holds = tests.into_iter().reduce(|all, next| k.and(all, next)).expect("there are five");
        let details = [start, end].map(|offset| self.culprit(k, holds, offset));
        self.check(k, holds, (FaultKind::BadOffsets, user), details);
        // A GPU goes on after a failed check, and must stay within its buffers.
        [start, k.sub(end, start)]
            .map(|var| if k.is_for_gpu() { k.select(holds, var, zero) } else { var })
    }

    /// The element of a `SegmentReduce` at `index`.
    pub(super) fn segment_reduce(
        &mut self,
        k: &mut KernelBuilder,
        node: &Node,
        op: ReduceOp,
        index: &[Dim],
    ) -> Var {
        let x = node.operands[0];
        let offsets = node.operands[1];
        let rows = self.body.shape(x)[0];
        let dtype = self.body.ty(x).dtype;
        let [start, length] = self.segment(k, offsets, index[0], rows, node.results[0]);
        let longest = k.reduce_lanes(ReduceOp::Max, length);
        let fold = Fold { op, dtype, outer_lanes: lanes_of(k, index) };
        let steps = k.position(longest, rows + 1);
        fold.along(k, steps, 1, &mut |k, step| {
            let mut read = |k: &mut KernelBuilder, row: Var| {
                let row = k.position(row, rows);
                self.at(k, x, &[&[row], &index[1..]].concat())
            };
            let step = k.index(step);
            let row = k.add(start, step);
            if longest == length {
                return read(k, row);
            }
            // Each lane has a segment of its own. One that is past its end reads a row to no effect.
            let is_inside = k.less(step, length);
            let first = k.index(Dim::ZERO);
            let row = k.select(is_inside, row, first);
            let element = read(k, row);
            let identity = k.constant(dtype, op.identity(dtype));
            k.select(is_inside, element, identity)
        })
    }
}

/// How many rows go into each element of a region, on average.
pub(super) fn rows_per_element(body: &Graph) -> Dim {
    let reduction = body.nodes().iter().find(|node| matches!(node.op, Op::SegmentReduce(_)));
    reduction.map_or(Dim::ONE, |node| {
        let [rows, segments] = [node.operands[0], node.results[0]].map(|x| body.shape(x)[0]);
        rows.floor_div(segments.max(1)) + 1
    })
}
