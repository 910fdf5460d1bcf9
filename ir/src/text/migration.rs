//! Statements as earlier versions of pdc wrote them.

use crate::{Builder, Op, Result, Value};

/// Adds the node that a statement stands for.
pub(super) fn push(b: &mut Builder, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
    match (op, operands) {
        // 0.1.0 kept only the transformed weights, and a run needs the filter too.
        (Op::WinogradConv { conv, axes, outputs }, &[x, points]) => {
            let filter = b.filter_of_points(points, &axes, outputs)?;
            b.push(Op::Conv(conv), &[x, filter])
        }
        (op, _) => b.push(op, operands),
    }
}
