//! Determinants and inverses, by Gaussian elimination with partial pivoting.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, ReduceOp, Result, Span, Type, Value};

use crate::loops::repeat;
use crate::tensor::indexing::take_along;
use crate::tensor::search::arg_extreme;
use crate::tensor::{broadcast_like, flatten, positions, require_all};

/// The determinant of each matrix of floats in `x[batch..., n, n]`.
pub fn determinant(b: &mut Builder, x: Value) -> Result<Value> {
    let (batch, size) = square(b, x)?;
    let count = batch.iter().product();
    let matrices = b.reshape(x, &[count, size, size])?;
    let ones = b.full(&Type::new(b.dtype(x), [count, 1.into(), 1.into()]), 1)?;

    let [_, products] =
        repeat(b, size, [matrices, ones], [], |b, step, [matrices, product], []| {
            let Pivoted { step, row, best, swapped, pivot_row, column, pivot } =
                Pivoted::new(b, matrices, step)?;
            // Rows up to the pivot's are not needed again, so they are left as they are.
            let is_done = of(row).at_most(step) | of(pivot).equal(0.0);
            let reduced = of(swapped) - is_done.select(0.0, of(column) / pivot) * pivot_row;
            let product = of(product) * of(best).equal(step).select(pivot, -of(pivot));
            Ok([reduced.build(b)?, product.build(b)?])
        })?;
    b.reshape(products, &batch)
}

/// The inverse of each matrix of floats in `x[batch..., n, n]`. A singular one fails the run.
pub fn inverse(b: &mut Builder, x: Value) -> Result<Value> {
    let (batch, size) = square(b, x)?;
    let shape = [batch.iter().product(), size, size];
    let identity = of(b.iota(&shape, 1)?).equal(b.iota(&shape, 2)?).cast(b.dtype(x));
    let sides = [b.reshape(x, &shape)?, identity.build(b)?];
    let augmented = b.concat(&sides, 2)?;

    let [solved] = repeat(b, size, [augmented], [], |b, step, [matrices], []| {
        let Pivoted { step, row, swapped, pivot_row, column, pivot, .. } =
            Pivoted::new(b, matrices, step)?;
        require_all(b, !of(pivot).equal(0.0), "a matrix is singular")?;
        let unit = (of(pivot_row) / pivot).build(b)?;
        Ok([of(row).equal(step).select(unit, of(swapped) - of(column) * unit).build(b)?])
    })?;
    let inverses = b.slice(solved, 2, Span::new(size, size))?;
    b.reshape(inverses, &[&batch[..], &[size; 2]].concat())
}

/// The sizes of the batch, and the side of the matrices.
fn square(b: &mut Builder, x: Value) -> Result<(Vec<Dim>, Dim)> {
    let message = format!("{} holds no square matrices", b.ty(x));
    let shape = b.shape(x).to_vec();
    let [batch @ .., rows, columns] = &shape[..] else { return Err(b.error(message)) };
    Ok((batch.to_vec(), b.require_equal(*rows, *columns, &message)?))
}

/// Matrices whose row `step` is the one, from there on, with the largest entry in that column.
/// All of these broadcast against `[matrices, rows, columns]`.
struct Pivoted {
    step: Value,
    /// The number of each row.
    row: Value,
    /// Where the pivot's row was.
    best: Value,
    swapped: Value,
    pivot_row: Value,
    column: Value,
    pivot: Value,
}

impl Pivoted {
    fn new(b: &mut Builder, matrices: Value, step: Value) -> Result<Pivoted> {
        let step = flatten(b, step)?;
        let row = positions(b, 3, 1, b.shape(matrices)[1])?;
        let column = b.gather(matrices, 2, step)?;
        let merit = of(row).less(step).select(-1.0, of(column).abs()).build(b)?;
        let best = arg_extreme(b, merit, 1, ReduceOp::Max, false)?;

        let source =
            of(row).equal(step).select(best, of(row).equal(best).select(step, row)).build(b)?;
        let source = broadcast_like(b, source, matrices)?;
        let swapped = take_along(b, matrices, 1, source)?;
        let pivot_row = b.gather(swapped, 1, step)?;
        let column = b.gather(swapped, 2, step)?;
        let pivot = b.gather(column, 1, step)?;
        Ok(Pivoted { step, row, best, swapped, pivot_row, column, pivot })
    }
}
