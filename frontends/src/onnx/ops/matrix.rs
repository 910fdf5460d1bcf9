//! Matrix products.

use pdc_ops::linalg::determinant;
use pdc_ops::math::{in_floats, scaled};
use pdc_ops::tensor::transpose_matrices;

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("MatMul", 1, matmul),
    one("Gemm", 1, gemm).ignoring("broadcast"),
    one("Det", 11, |b, n| in_floats(b, n.input(0)?, determinant)),
];

fn matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let [left, right] = n.inputs()?;
    let product = b.matmul(left, right)?;
    b.cast(product, b.dtype(left))
}

pub fn gemm(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut matrix = |index: usize, transposed: &str| {
        let mut x = n.input(index)?;
        // ONNX Runtime takes a vector for a row, as after `squeeze()` of a batch of one.
        if index == 0 && b.rank(x) == 1 && n.opset < 29 {
            x = b.unsqueeze(x, 0)?;
        }
        let rank = b.rank(x);
        // From opset 29, the left operand may be a vector or a batch.
        if rank != 2 && (index == 1 || n.opset < 29) {
            return Err(n.error(format!("{} is no matrix", b.ty(x))));
        }
        if n.flag(transposed, false)? { transpose_matrices(b, x) } else { Ok(x) }
    };
    let left = matrix(0, "transA")?;
    let right = matrix(1, "transB")?;
    let product = b.matmul(left, right)?;
    let product = scale(b, product, n.float("alpha", 1.0)?)?;
    let beta = n.float("beta", 1.0)?;
    let Some(bias) = n.optional(2)?.filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = scale(b, bias, beta)?;
    let shape = b.shape(product).to_vec();
    let bias = b.broadcast(bias, &shape)?;
    b.add(product, bias)
}

fn scale(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    if !b.dtype(x).is_float() && factor.fract() != 0.0 {
        return Err(b.error(format!("cannot scale {} by {factor}", b.ty(x))));
    }
    scaled(b, x, factor)
}
