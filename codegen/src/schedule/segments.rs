//! Reads the segments of a ragged value: the rows between two neighbouring offsets.
//!
//! ```text
//! segment_reduce at [segment, rest...]:
//!     start, end = offsets[segment], offsets[segment + 1], checked
//!     for row in start..end:
//!         total = op(total, x[row, rest...])
//! ```

use pdc_format::FaultKind;
use pdc_ir::{CompareOp, Dim, Graph, Node, Op, ReduceOp, Value};

use super::evaluator::{Evaluator, lanes_of};
use super::loops::Fold;
use crate::kernel::{KernelBuilder, Var};

impl Evaluator<'_> {
    /// The first row and the length of segment number `at`, where `offsets` divides `rows` rows. If
    /// the offsets are bad, the error names the node that gives `user`.
    pub fn segment(
        &mut self,
        k: &mut KernelBuilder,
        offsets: Value,
        at: Dim,
        rows: Dim,
        user: Value,
    ) -> [Var; 2] {
        let later_segments = self.body.shape(offsets)[0] - 2 - at;
        let [start, end] = [at, at + 1].map(|at| self.at(k, offsets, &[at]));
        // The first segment must start at 0, and the last must end at `rows`. For the others, these
        // two bounds are `rows` and 0, which any valid offset meets.
        let max_start = rows * at.min(1);
        let min_end = rows - rows * later_segments.min(1);
        let [zero, max_start, min_end, rows] =
            [Dim::ZERO, max_start, min_end, rows].map(|dim| k.index(dim));
        let pairs = [(zero, start), (start, max_start), (start, end), (min_end, end), (end, rows)];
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
        fold.reduce_axis(k, steps, 1, &mut |k, step| {
            let mut read = |k: &mut KernelBuilder, row: Var| {
                let row = k.position(row, rows);
                self.at(k, x, &[&[row], &index[1..]].concat())
            };
            let step = k.index(step);
            let row = k.add(start, step);
            if longest == length {
                return read(k, row);
            }
            // Each lane has its own segment, and the loop runs for the longest. A lane that is past
            // its end reads row 0, and contributes the identity instead.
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
