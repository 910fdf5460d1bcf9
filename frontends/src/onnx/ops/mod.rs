//! The lowering of each operator. A family's file lists its own in `OPERATORS`.

mod activation;
mod attention;
mod blockwise;
mod cast;
mod classical;
mod constant;
mod control;
mod conv;
mod einsum;
mod elementwise;
mod features;
mod fused;
mod grouped_attention;
mod indexing;
mod matrix;
mod microsoft;
mod microsoft_attention;
mod norm;
mod optimizer;
mod pool;
mod qlinear;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod search;
mod sequence;
mod shape;
mod signal;
mod slicing;
mod training;
mod vision;

use super::Operator;

pub const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    attention::OPERATORS,
    blockwise::OPERATORS,
    cast::OPERATORS,
    classical::OPERATORS,
    constant::OPERATORS,
    control::OPERATORS,
    conv::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    features::OPERATORS,
    fused::OPERATORS,
    grouped_attention::OPERATORS,
    indexing::OPERATORS,
    matrix::OPERATORS,
    microsoft::OPERATORS,
    microsoft_attention::OPERATORS,
    norm::OPERATORS,
    optimizer::OPERATORS,
    pool::OPERATORS,
    qlinear::OPERATORS,
    quantized::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    search::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    slicing::OPERATORS,
    training::OPERATORS,
    vision::OPERATORS,
];

/// What every family uses.
mod prelude {
    pub use pdc_ir::{
        BinaryOp, Builder, Condition, DType, Dim, Op, ReduceOp, Result, Span, Tensor, Type,
        UnaryOp, Value,
    };

    pub(crate) use crate::onnx::node::{Node, known_integers};
    pub(in crate::onnx) use crate::onnx::table::{Operator, many, one};
    pub(crate) use pdc_ops::tensor::axes::{wrap_axes, wrap_axis};
}
