//! Checking at run time that an index stays in its own example.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, Result, Value};

/// An index `number * stride + offset`, of which the run must check that `offset < stride`.
pub(crate) struct IndexCheck {
    /// Which operand it is, and which of its axes runs over the examples.
    pub operand: usize,
    pub axis: usize,
    /// The number of examples, and how many consecutive indices each has.
    pub count: Dim,
    pub repeats: Dim,
    pub stride: Dim,
}

impl IndexCheck {
    pub fn build(&self, b: &mut Builder, operands: &[Value]) -> Result<()> {
        let index = operands[self.operand];
        let positions = b.iota(&b.ty(index).clone().shape, self.axis)?;
        let number = of(positions) / self.repeats.max(1) % self.count.max(1);
        let offset = (of(index) - number * self.stride).build(b)?;
        let message = "an index reaches another example, which workers cannot share: train on one";
        b.require_all(of(offset).at_least(0.0) & of(offset).less(self.stride), "position", message)
    }
}
