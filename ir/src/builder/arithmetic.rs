//! Elementwise ops, which broadcast as numpy's do, and reductions.

use crate::{BinaryOp, Builder, CompareOp, DType, Op, ReduceOp, Result, Scalar, UnaryOp, Value};

macro_rules! binary_methods {
    ($($method:ident $op:ident,)*) => {$(
        #[doc = concat!("[`BinaryOp::", stringify!($op), "`], with broadcasting.")]
        pub fn $method(&mut self, a: Value, b: Value) -> Result<Value> {
            self.binary(BinaryOp::$op, a, b)
        }
    )*};
}

impl Builder {
    /// A function of each element.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.apply(Op::Unary(op), &[x])
    }

    /// A function of two elements, with broadcasting.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Result<Value> {
        self.elementwise(Op::Binary(op), &[a, b])
    }

    binary_methods! {
        add Add,
        sub Sub,
        mul Mul,
        div Div,
        min Min,
        max Max,
        and And,
        or Or,
    }

    /// `x + constant`
    pub fn add_scalar(&mut self, x: Value, constant: impl Into<Scalar>) -> Result<Value> {
        let constant = self.scalar_like(x, constant);
        self.add(x, constant)
    }

    /// `x * constant`
    pub fn mul_scalar(&mut self, x: Value, constant: impl Into<Scalar>) -> Result<Value> {
        let constant = self.scalar_like(x, constant);
        self.mul(x, constant)
    }

    /// `max(x, 0)`
    pub fn relu(&mut self, x: Value) -> Result<Value> {
        let zero = self.scalar_like(x, 0);
        self.max(x, zero)
    }

    /// A comparison, with broadcasting.
    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Result<Value> {
        self.elementwise(Op::Compare(op), &[a, b])
    }

    /// `then` where the condition holds and `otherwise` elsewhere, with broadcasting.
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Result<Value> {
        self.elementwise(Op::Select, &[condition, then, otherwise])
    }

    fn elementwise(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let operands = self.broadcast_together(operands)?;
        self.apply(op, &operands)
    }

    /// Converts to another element type.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.apply(Op::Cast(dtype), &[x]) }
    }

    /// The same value, which differentiation takes for a constant.
    pub fn stop_gradient(&mut self, x: Value) -> Result<Value> {
        self.apply(Op::StopGradient, &[x])
    }

    /// Combines along `axes`, given in any order, which keep size 1.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        axes.dedup();
        if axes.is_empty() { Ok(x) } else { self.apply(Op::Reduce { op, axes }, &[x]) }
    }

    /// The mean along distinct `axes`, which keep size 1.
    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let dtype = self.dtype(x);
        // A 16-bit float holds neither a long sum nor its count.
        let wide = self.cast(x, if dtype.is_half() { DType::F32 } else { dtype })?;
        let sum = self.reduce(ReduceOp::Sum, wide, axes)?;
        let count = axes.iter().map(|&axis| self.shape(x)[axis]).product();
        let count = self.dim(self.dtype(wide), count)?;
        let mean = self.div(sum, count)?;
        self.cast(mean, dtype)
    }
}
