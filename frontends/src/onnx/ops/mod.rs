//! The lowering of each operator. A family's file lists its own in `OPERATORS`.

mod activation;
mod constant;
mod conv;
mod elementwise;
mod indexing;
mod matrix;
mod pool;
mod reduce;
mod shape;

use super::Operator;

pub const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    constant::OPERATORS,
    conv::OPERATORS,
    elementwise::OPERATORS,
    indexing::OPERATORS,
    matrix::OPERATORS,
    pool::OPERATORS,
    reduce::OPERATORS,
    shape::OPERATORS,
];

/// What every family uses.
mod prelude {
    pub use pdc_ir::{
        BinaryOp, Builder, CompareOp, Condition, DType, Dim, Op, ReduceOp, Result, Span, Tensor,
        Type, UnaryOp, Value,
    };

    pub(crate) use crate::onnx::node::{Node, known_integers, wrap_axes, wrap_axis};
    pub(in crate::onnx) use crate::onnx::table::{Operator, many, one};
}
