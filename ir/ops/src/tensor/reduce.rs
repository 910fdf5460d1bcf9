//! Reductions and running totals, and the sizes and checks that are made from them.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Condition, DType, Dim, ReduceOp, Result, Scalar, Value};

use crate::math::{in_floats, log};

/// Combines along `axes`, and removes them.
pub fn collapse(b: &mut Builder, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
    let reduced = b.reduce(op, x, axes)?;
    b.squeeze(reduced, axes)
}

/// Combines all elements into a scalar.
pub fn collapse_all(b: &mut Builder, op: ReduceOp, x: Value) -> Result<Value> {
    collapse(b, op, x, &Vec::from_iter(0..b.rank(x)))
}

/// The sum of the squares of all elements, as a scalar.
pub fn sum_of_squares(b: &mut Builder, x: Value) -> Result<Value> {
    let squares = b.mul(x, x)?;
    collapse_all(b, ReduceOp::Sum, squares)
}

/// `log(sum(exp(x)))` along `axes`, which keep size 1. The greatest element is subtracted first, so
/// that nothing overflows. With `constant_shift`, no gradient passes through that element's search.
pub fn log_sum_exp(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    constant_shift: bool,
) -> Result<Value> {
    in_floats(b, x, |b, x| {
        let greatest = b.reduce(ReduceOp::Max, x, axes)?;
        // An infinity less itself would be NaN.
        let mut shift = of(greatest).abs().less(f64::INFINITY).select(greatest, 0.0).build(b)?;
        if constant_shift {
            shift = b.stop_gradient(shift)?;
        }
        let exponentials = (of(x) - shift).exp().build(b)?;
        (log(b.reduce(ReduceOp::Sum, exponentials, axes)?) + shift).build(b)
    })
}

/// Which elements the running total at a position covers.
#[derive(Clone, Copy)]
pub struct Accumulation {
    /// Whether it covers those after the position, and not those before.
    pub reverse: bool,
    /// Whether it leaves out the element at the position.
    pub exclusive: bool,
}

impl Accumulation {
    /// The running totals along an axis. `scan` gives those that run forward and include their own
    /// element, and `identity` is the total of no elements.
    pub fn run(
        self,
        b: &mut Builder,
        x: Value,
        axis: usize,
        identity: Scalar,
        scan: impl FnOnce(&mut Builder, Value, usize) -> Result<Value>,
    ) -> Result<Value> {
        let orient = |b: &mut Builder, x| if self.reverse { b.reverse(x, axis) } else { Ok(x) };
        let mut x = orient(b, x)?;
        if self.exclusive {
            let mut shift = vec![(Dim::ZERO, Dim::ZERO); b.rank(x)];
            shift[axis] = (Dim::ONE, -Dim::ONE);
            let identity = b.scalar_like(x, identity);
            x = b.pad(x, &shift, identity)?;
        }
        let totals = scan(b, x, axis)?;
        orient(b, totals)
    }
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
