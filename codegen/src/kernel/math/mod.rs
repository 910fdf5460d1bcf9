//! Functions that no instruction computes, expanded inline.

use pdc_ir::{BinaryOp, DType, UnaryOp};

use super::{KernelBuilder, Var};

impl KernelBuilder {
    /// The expansion of `op(x)`, or `None` if emitters have the op.
    pub(super) fn expand_unary(&mut self, _op: UnaryOp, _x: Var) -> Option<Var> {
        None
    }

    /// The expansion of `op(a, b)`, or `None` if emitters have the op.
    pub(super) fn expand_binary(&mut self, _op: BinaryOp, _a: Var, _b: Var) -> Option<Var> {
        None
    }

    /// The expansion of a cast, or `None` if emitters have it.
    pub(super) fn expand_cast(&mut self, _x: Var, _dtype: DType) -> Option<Var> {
        None
    }
}
