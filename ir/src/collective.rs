//! Ops that exchange values between workers, each of which runs the same program.

use crate::error::ensure;
use crate::{DType, Dim, Error, ErrorKind, Result, Type};

/// An exchange between workers, which are numbered from 0. All must reach it in the same order, a
/// send and its receive aside.
///
/// It starts where it stands, and the run goes on until something reads its result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Collective {
    /// The sum of all workers' operands, which are `f32`, `f64`, `i32` or `i64`.
    AllReduce,
    /// The operand of the worker `root`.
    Broadcast { root: Dim },
    /// `(x, sent, received)`: gives each worker `w` in turn the next `sent[w]` slices of axis 0,
    /// and joins the `received[w]` that come from each. Those are so many `rows` in all.
    AllToAll { rows: Dim },
    /// No result: sends the operand `to` a worker.
    Send { to: Dim },
    /// `()`: the next value that is sent `from` a worker, which must have the type `ty`.
    Receive { from: Dim, ty: Type },
}

impl Collective {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Collective::AllReduce => "all_reduce",
            Collective::Broadcast { .. } => "broadcast_from",
            Collective::AllToAll { .. } => "all_to_all",
            Collective::Send { .. } => "send",
            Collective::Receive { .. } => "receive",
        }
    }

    pub(crate) fn dims_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Collective::AllReduce => Vec::new(),
            Collective::Broadcast { root: dim }
            | Collective::AllToAll { rows: dim }
            | Collective::Send { to: dim } => vec![dim],
            Collective::Receive { from, ty } => ty.shape.iter_mut().chain([from]).collect(),
        }
    }

    pub(crate) fn infer(&self, operands: &[&Type]) -> Result<Option<Type>> {
        Ok(match (self, operands) {
            (Collective::AllReduce, &[x]) => {
                let adds = matches!(x.dtype, DType::F32 | DType::F64 | DType::I32 | DType::I64);
                ensure!(adds, Type, "all_reduce does not take {} elements", x.dtype);
                Some(x.clone())
            }
            (Collective::Broadcast { .. }, &[x]) => Some(x.clone()),
            (&Collective::AllToAll { rows }, &[x, sent, received]) => {
                ensure!(x.rank() > 0, Type, "all_to_all cannot divide {x}: it has no rows");
                let is_list = matches!(sent.static_shape().as_deref(), Some(&[count]) if count > 0);
                ensure!(
                    is_list && sent.dtype == DType::I64 && sent == received,
                    Type,
                    "all_to_all needs two i64 counts for each worker, not {sent} and {received}"
                );
                Some(x.with_dim(0, rows))
            }
            (Collective::Send { .. }, [_]) => None,
            (Collective::Receive { ty, .. }, []) => Some(ty.clone()),
            _ => {
                let message = format!("{} does not take {} operands", self.name(), operands.len());
                return Err(Error::new(ErrorKind::Type, message));
            }
        })
    }
}
