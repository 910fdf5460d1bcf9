//! Reverse-mode differentiation, from a graph to more of the same graph.
//!
//! ```
//! use pdc_ir::{Builder, DType, Interpreter, Tensor, Type};
//! use pdc_passes::autodiff::{Options, backward};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", Type::scalar(DType::F32))?;
//! let square = b.mul(x, x)?;
//! let gradients = backward(&mut b, square, &[x], &Options::default())?;
//! let slope = gradients[0].dense(&mut b, x)?;
//! b.output("slope", slope)?;
//!
//! let outputs = Interpreter::new(&b.finish()).run([("x", Tensor::scalar(DType::F32, 3))])?;
//! assert_eq!(outputs[0].to_vec::<f32>(), Some(vec![6.0]));
//! # Ok::<(), pdc_ir::Error>(())
//! ```

mod check;
mod control;
mod draft;
mod flow;
mod initializers;
mod obstacles;
mod prepare;
mod program;
mod recipe;
mod recompute;
mod replay;
mod rules;
mod segments;
mod sum;
mod sweep;
mod tape;

use pdc_ir::{Builder, Dim, Error, ErrorKind, Graph, Origin, ReduceOp, Result, Type, Value};

pub use check::{Comparison, Disagreement, check, weighted_sum};
pub use initializers::initializers;
use initializers::lift_initializers;
pub use obstacles::obstacles;
pub use prepare::{prepare, prune};
pub use program::{Request, differentiate};

/// What the user chooses.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Keeps only a few values of the forward pass, and computes the others again from those when
    /// the backward pass needs them. That costs less than one more forward pass.
    pub recompute: bool,
}

/// The gradient with respect to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gradient {
    /// The value has no influence.
    Zero,
    /// A tensor of the value's type.
    Dense(Value),
    /// The sum of some slices of axis 0, for a value that is only gathered from along that axis.
    Rows {
        /// An `i64` vector of positions. None is negative, and they may repeat.
        indices: Value,
        /// The slice for each index.
        rows: Value,
    },
}

impl Gradient {
    /// The gradient as a tensor with the type of `like`, the value that it is for.
    pub fn dense(&self, b: &mut Builder, like: Value) -> Result<Value> {
        match *self {
            Gradient::Zero => zeros_like(b, like),
            Gradient::Dense(value) => Ok(value),
            Gradient::Rows { indices, rows } => {
                let zeros = zeros_like(b, like)?;
                b.scatter(zeros, 0, indices, rows, Some(ReduceOp::Sum))
            }
        }
    }
}

/// Appends the backward pass of `of`, a float with one element, to the graph built so far, and
/// returns its gradient with respect to each of `wrt`.
///
/// The forward pass gains what it must record, such as the tapes of loops. Its handles stay valid.
pub fn backward(
    b: &mut Builder,
    of: Value,
    wrt: &[Value],
    options: &Options,
) -> Result<Vec<Gradient>> {
    if !is_loss(b.ty(of)) {
        return Err(not_a_loss(b.graph(), of, "the loss"));
    }
    if let Some(&value) = wrt.iter().find(|&&value| !b.dtype(value).is_float()) {
        let message = format!("{} has no gradient: only floats do", b.ty(value));
        return Err(unfit(b.graph(), value, message));
    }
    let origin = b.origin().clone();
    let one = b.full(&b.ty(of).clone(), 1)?;
    let sums = sweep::pull_back(b, &[(of, one)], wrt, options)?;
    b.set_origin(origin);
    sums.into_iter().zip(wrt).map(|(sum, &value)| sum.into_gradient(b, value)).collect()
}

fn is_loss(ty: &Type) -> bool {
    ty.dtype.is_float() && ty.count() == Dim::ONE
}

fn not_a_loss(graph: &Graph, value: Value, what: &str) -> Error {
    let ty = graph.ty(value);
    let way_out = if ty.dtype.is_float() { ": sum or average it" } else { "" };
    unfit(graph, value, format!("{what} is {ty}, not a float scalar{way_out}"))
}

/// An error in the source node that gives a value.
fn unfit(graph: &Graph, value: Value, message: String) -> Error {
    let origin = graph.producer(value).map_or(Origin::default(), |node| node.origin.clone());
    Error::new(ErrorKind::Type, message).at(&origin)
}

fn zeros_like(b: &mut Builder, like: Value) -> Result<Value> {
    b.full(&b.ty(like).clone(), 0)
}
