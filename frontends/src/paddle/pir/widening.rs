//! A loop's variable that starts as a scalar is given the shape that it has later. That is the same
//! only to operators that would have broadcast it.

use std::collections::HashSet;

use pdc_ir::Result;

use super::json::Block;
use super::kind;
use crate::paddle::invalid;
use crate::paddle::program::Declared;

/// Operators that work on each element by itself, or that only pass a value on.
const BLIND_TO_SHAPE: &str = "yield while assign assign_out cast scale clip where \
    add subtract multiply divide maximum minimum pow abs exp log sqrt square tanh sigmoid relu \
    equal not_equal less_than less_equal greater_than greater_equal \
    logical_and logical_or logical_not";

/// Refuses a loop whose first iteration could tell that its `argument` was widened to `wanted`.
/// Nested regions are left out, since they may be what keeps that iteration from reading it.
pub fn check(body: &Block, argument: i64, wanted: &Declared) -> Result<()> {
    if wanted.dims.iter().all(|&size| size <= 1) {
        return Ok(());
    }
    let mut widened = HashSet::from([argument]);
    for op in &body.ops {
        if !op.operands.iter().any(|operand| widened.contains(&operand.id)) {
            continue;
        }
        let name = kind(op).0;
        if !BLIND_TO_SHAPE.split_whitespace().any(|blind| blind == name) {
            return Err(invalid(format!(
                "a variable starts as a scalar and becomes {wanted}, and {name} could tell the \
                 difference: start it with that shape"
            )));
        }
        for result in op.results().iter().filter(|_| op.regions.is_empty()) {
            if !result.declared().is_ok_and(|own| own.dims == wanted.dims) {
                widened.insert(result.id);
            }
        }
    }
    Ok(())
}
