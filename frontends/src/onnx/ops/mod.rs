//! The lowering of each operator. A family's file lists its own in `OPERATORS`.

mod activation;
mod attention;
mod constant;
mod conv;
mod einsum;
mod elementwise;
mod indexing;
mod matrix;
mod microsoft;
mod microsoft_attention;
mod norm;
mod pool;
mod quantized;
mod recurrent;
mod reduce;
mod resize;
mod shape;
mod signal;
mod training;
mod vision;

use super::Operator;

pub const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    attention::OPERATORS,
    constant::OPERATORS,
    conv::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    indexing::OPERATORS,
    matrix::OPERATORS,
    microsoft::OPERATORS,
    microsoft_attention::OPERATORS,
    norm::OPERATORS,
    pool::OPERATORS,
    quantized::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    training::OPERATORS,
    vision::OPERATORS,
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
