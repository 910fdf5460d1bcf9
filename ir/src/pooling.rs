//! [`Op::Pool`](crate::Op::Pool): its type and its definition.

use crate::error::ensure;
use crate::{Builder, Dim, ReduceOp, Result, Type, Value, Window};

/// Combines each window of `x[outer, height, width, inner]`, whose padding counts for nothing. It is a
/// reduction over unfolded padding, in the form that a CPU has a schedule for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    /// What combines the elements.
    pub op: ReduceOp,
    /// How many a window has along the height and along the width.
    pub taps: [usize; 2],
    /// How it moves along those.
    pub windows: [Window; 2],
}

impl Pool {
    pub(crate) fn result_type(self, x: &Type) -> Result<Type> {
        ensure!(x.rank() == 4, Type, "a pool takes four axes, not {x}");
        let mut result = x.clone();
        for (axis, (window, taps)) in (1..).zip(self.windows.iter().zip(self.taps)) {
            let moves = window.stride > 0 && window.dilation > 0 && taps > 0;
            ensure!(moves, Type, "taps, strides and dilations start at 1");
            result.shape[axis] = window.count(x.shape[axis], taps.into());
        }
        Ok(result)
    }
}

impl Builder {
    pub(crate) fn define_pool(&mut self, pool: Pool, x: Value) -> Result<Value> {
        let fill = self.scalar_like(x, pool.op.identity(self.dtype(x)));
        let elements = self.windows(x, 1, &pool.taps.map(Dim::from), &pool.windows, fill)?;
        self.reduce(pool.op, elements, &[4, 5])
    }
}
