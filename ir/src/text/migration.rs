//! Statements as earlier versions of pdc wrote them.

use crate::{Builder, Op, Result, Value};

/// Adds the node that a statement stands for.
pub(super) fn push(b: &mut Builder, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
    b.push(op, operands)
}
