//! The constant operand of a product, as it is stored.

use pdc_ir::{Builder, DType, Graph, Op, Result, Tensor, Value};

use crate::rewrite::narrow::widened_from;

/// A constant, or the `cast(barrier(constant))` that [narrowing](crate::narrow_weights) makes.
#[derive(Clone, Copy)]
pub(super) struct ConstantOperand<'a> {
    pub constant: Value,
    pub tensor: &'a Tensor,
    /// The type in which a product reads it.
    pub dtype: DType,
}

impl<'a> ConstantOperand<'a> {
    pub fn of(graph: &'a Graph, operand: Value) -> Option<ConstantOperand<'a>> {
        let dtype = graph.ty(operand).dtype;
        let constant = widened_from(graph, operand).unwrap_or(operand);
        let tensor = graph.constant(constant).filter(|tensor| tensor.count() > 0)?;
        Some(ConstantOperand { constant, tensor, dtype })
    }

    /// Makes an operand of other elements, which have the stored type.
    pub fn widen(self, b: &mut Builder, stored: Value) -> Result<Value> {
        if self.tensor.dtype() == self.dtype {
            return Ok(stored);
        }
        let unfolded = b.apply(Op::Barrier, &[stored])?;
        b.cast(unfolded, self.dtype)
    }
}
