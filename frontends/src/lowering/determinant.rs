//! Determinants, by Gaussian elimination with partial pivoting.

use pdc_ir::{Builder, ReduceOp, Result, Type, Value};

use super::formula::of;
use super::indexing::take_along;
use super::layer::{broadcast_like, positions};
use super::lists::flatten;
use super::loops::repeat;
use super::search::arg_extreme;

/// The determinant of each matrix of floats in `x[batch..., n, n]`.
pub fn determinant(b: &mut Builder, x: Value) -> Result<Value> {
    let message = format!("{} holds no square matrices", b.ty(x));
    let shape = b.shape(x).to_vec();
    let [batch @ .., rows, columns] = &shape[..] else { return Err(b.error(message)) };
    let (count, size) = (batch.iter().product(), b.require_equal(*rows, *columns, &message)?);
    let matrices = b.reshape(x, &[count, size, size])?;
    let ones = b.full(&Type::new(b.dtype(x), [count, 1.into(), 1.into()]), 1)?;

    let [_, products] =
        repeat(b, size, [matrices, ones], [], |b, step, [matrices, product], []| {
            let step = flatten(b, step)?;
            let row = positions(b, 3, 1, size)?;
            let column = b.gather(matrices, 2, step)?;
            let merit = of(row).less(step).select(-1.0, of(column).abs()).build(b)?;
            let best = arg_extreme(b, merit, 1, ReduceOp::Max, false)?;

            let source =
                of(row).equal(step).select(best, of(row).equal(best).select(step, row)).build(b)?;
            let source = broadcast_like(b, source, matrices)?;
            let swapped = take_along(b, matrices, 1, source)?;
            let (pivot_row, column) = (b.gather(swapped, 1, step)?, b.gather(swapped, 2, step)?);
            let pivot = b.gather(column, 1, step)?;

            // Rows up to the pivot's are not needed again, so they are left as they are.
            let is_done = of(row).at_most(step) | of(pivot).equal(0.0);
            let reduced = of(swapped) - is_done.select(0.0, of(column) / pivot) * pivot_row;
            let product = of(product) * of(best).equal(step).select(pivot, -of(pivot));
            Ok([reduced.build(b)?, product.build(b)?])
        })?;
    b.reshape(products, batch)
}
