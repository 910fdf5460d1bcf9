//! Reductions that remove their axes, and the sizes and checks that are made from them.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Condition, DType, Dim, ReduceOp, Result, Value};

/// Combines along `axes`, and removes them.
pub fn collapse(b: &mut Builder, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
    let reduced = b.reduce(op, x, axes)?;
    b.squeeze(reduced, axes)
}

/// Combines all elements into a scalar.
pub fn collapse_all(b: &mut Builder, op: ReduceOp, x: Value) -> Result<Value> {
    collapse(b, op, x, &Vec::from_iter(0..b.rank(x)))
}

/// The greatest of some whole numbers, or 0 if that is more, as a size.
pub fn greatest_size(b: &mut Builder, numbers: Formula) -> Result<Dim> {
    let numbers = numbers.cast(DType::I64).build(b)?;
    let greatest = collapse_all(b, ReduceOp::Max, numbers)?;
    let size = of(greatest).max(0.0).build(b)?;
    Ok(b.read_sizes(size)?[0])
}

/// Fails with `message`, now or at run time, unless a condition on data holds everywhere.
pub fn require_all(b: &mut Builder, condition: Formula, message: &str) -> Result<()> {
    let failed = greatest_size(b, !condition)?;
    b.require(Condition::equal(failed, 0), message)
}
