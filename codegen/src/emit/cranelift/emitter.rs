//! The state of one kernel's translation. The other files give it methods.

use std::collections::HashMap;

use cranelift_codegen::ir::{Type, Value};
use cranelift_frontend::{FunctionBuilder, Variable};
use pdc_format::abi::Tile;

use super::isa::Isa;
use crate::kernel::{Buffer, Expr, Kernel, Var};

/// The parameters of a [`KernelFn`](pdc_format::abi::KernelFn).
pub(super) struct Parameters {
    pub arguments: Value,
    pub imports: Value,
    pub scratch: Value,
    pub begin: Value,
    pub end: Value,
    pub details: Value,
}

pub(super) struct Emitter<'a> {
    pub builder: FunctionBuilder<'a>,
    pub kernel: &'a Kernel,
    pub isa: &'a Isa,
    /// What defines each variable, unless it is a loop's index.
    pub definitions: Vec<Option<Expr>>,
    /// The registers of each variable, unless it is a constant.
    pub values: Vec<Vec<Value>>,
    /// The [dense form](super::bytes) of each vector of bytes, unless it is a constant or is narrowed on demand.
    pub dense_values: HashMap<Var, Value>,
    /// The lanes of each vector of truth values that was computed lane by lane, as the checks of indices
    /// are. What reads those needs no packed form.
    pub scalar_truths: HashMap<Var, Vec<Value>>,
    /// The constants of the current statement. Its parts share them, and no later statement does,
    /// so a constant never holds a register for long.
    pub constants: HashMap<(Type, u64), Value>,
    /// The address of each buffer.
    pub buffers: HashMap<Buffer, Value>,
    /// The registers of each local. A vector of bytes has only its dense one.
    pub locals: Vec<Vec<Variable>>,
    pub live: Vec<bool>,
    pub imports: &'a [Tile],
    pub parameters: Parameters,
}
