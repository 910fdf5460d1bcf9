//! The dataflow graph of pdc, with its builder, text form, verifier and reference interpreter.
//!
//! ```
//! use pdc_ir::{Builder, DType, Dim, Interpreter, Tensor, Type};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", Type::new(DType::F32, [Dim::named("batch"), 2.into()]))?;
//! let weights = b.constant(Tensor::new(&[2, 1], &[1.0f32, 10.0])?);
//! let y = b.matmul(x, weights)?;
//! b.output("y", y)?;
//! let program = b.finish();
//!
//! let x = Tensor::new(&[1, 2], &[3.0f32, 4.0])?;
//! let outputs = Interpreter::new(&program).run([("x", x)])?;
//! assert_eq!(outputs[0].to_vec::<f32>(), Some(vec![43.0]));
//! # Ok::<(), pdc_ir::Error>(())
//! ```

mod attention;
mod attention_stages;
mod blockwise;
mod boxes;
mod builder;
mod byte_product;
mod cache;
mod collective;
mod condition;
mod convolution;
pub mod custom;
mod decompose;
mod dim;
mod dot;
mod error;
mod forest;
pub mod formula;
mod graph;
mod infer;
mod interpreter;
mod labels;
mod mode;
mod op;
mod origin;
pub mod packed;
mod pooling;
mod program;
mod quantization;
pub mod ragged;
mod rewrite;
mod stored;
mod tensor;
pub mod text;
mod types;
mod verify;

pub use attention::{Attention, AttentionOperands};
pub use attention_stages::AttentionStages;
pub use blockwise::BlockWeights;
pub use boxes::Suppress;
pub use builder::{Builder, MAX_NESTING, Spread};
pub use byte_product::{
    ByteOperands, ByteOutput, ByteProduct, ByteRounding, Requantization, ResidualSum,
};
pub use collective::Collective;
pub use condition::Condition;
pub use convolution::{Conv, Window, WinogradAxis};
pub use dim::{Atom, Dim, Symbol, Term};
pub use dot::dot;
pub use error::{Error, ErrorKind, Result};
pub use forest::Forest;
pub use graph::{Amendment, Graph, Node, Region, Value};
pub use interpreter::{Interpreter, evaluate};
pub use op::{BinaryOp, CompareOp, Op, OpClass, Real, ReduceOp, Requirement, Span, UnaryOp};
pub use origin::Origin;
pub use pdc_format::{Arithmetic, Class, DType, Element, Relation, bf16, f16};
pub use pooling::Pool;
pub use program::{Input, Program, State};
pub use quantization::{Code, Granularity, Quantization};
pub use rewrite::Rewriter;
pub use tensor::{Scalar, Tensor};
pub use types::{MAX_RANK, Type, inverse_permutation};
pub use verify::verify;
