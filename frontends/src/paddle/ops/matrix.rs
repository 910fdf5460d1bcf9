//! Products and diagonals.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, ReduceOp, Result, Type, Value};
use pdc_ops::linalg::{determinant, einsum, inverse};
use pdc_ops::math::scaled;
use pdc_ops::tensor::axes::wrap_axes;
use pdc_ops::tensor::{add_bias, collapse, flatten, transpose_matrices};

use super::quantized::layer_weights;
use super::{activation, as_matrix};
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, one};

const MATMUL: &str = "x y|vec ; transpose_x|trans_x transpose_y|trans_y";

pub const OPERATORS: &[Operator] = &[
    one("matmul bmm mv / matmul_v2 matmul bmm mv", MATMUL, matmul).ignoring("head_number=1"),
    one("matmul_with_flatten / mul", "x y", |b, n| {
        let y = layer_weights(b, n, "y")?;
        flat_product(b, n.x()?, n.int("x_num_col_dims", 1)?, y, n.int("y_num_col_dims", 1)?)
    }),
    one("fc", "x|input w bias", fully_connected),
    one("linear_v2", "x|input y|weight bias ; transpose_y|transpose_weight", |b, n| {
        (of(matmul(b, n)?) + n.tensor("bias")?).build(b)
    }),
    one("addmm baddbmm", "input x y", |b, n| {
        (of(matmul(b, n)?) + of(n.tensor("input")?) * n.float("beta", 1.0)?).build(b)
    }),
    one("bilinear / bilinear_tensor_product", "x y weight bias", |b, n| {
        let products = einsum(b, "bm,kmn,bn->bk", &[n.x()?, n.tensor("weight")?, n.tensor("y")?])?;
        let bias = n.optional("bias")?.map(|bias| flatten(b, bias)).transpose()?;
        add_bias(b, products, bias, 1)
    }),
    one("dot", "x y", |b, n| einsum(b, "...i,...i->...", &[n.x()?, n.tensor("y")?])),
    one("einsum", "x|operands", |b, n| einsum(b, n.text("equation", ""), &n.tensors("x")?)),
    one("kron", "x y", kronecker),
    one("cross", "x y ; axis|dim", cross),
    one("det / determinant", "x|input", |b, n| determinant(b, n.x()?)),
    one("inverse", "x|input -> output", |b, n| inverse(b, n.x()?)),
    one("solve", "x y", solve).with_note("By the inverse."),
    one("matrix_power", "x", matrix_power),
    one("multi_dot", "x", |b, n| {
        let factors = n.tensors("x")?;
        factors[1..].iter().try_fold(factors[0], |product, &factor| b.matmul(product, factor))
    }),
    one("diagonal", "x|input", diagonal),
    one("trace", "x|input", |b, n| {
        let diagonal = diagonal(b, n)?;
        collapse(b, ReduceOp::Sum, diagonal, &[b.rank(diagonal) - 1])
    }),
    one(
        "diag / diag_v2",
        "x",
        |b, n| if b.rank(n.x()?) == 2 { diagonal(b, n) } else { embed(b, n) },
    )
    .ignoring("padding_value"),
    one("diag_embed", "x|input", embed),
];

fn matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let y = layer_weights(b, n, "y")?;
    let mut operand = |x: Value, transposes: &str| {
        if n.flag(transposes, false)? { transpose_matrices(b, x) } else { Ok(x) }
    };
    let x = operand(n.x()?, "transpose_x")?;
    let y = operand(y, "transpose_y")?;
    let product = b.matmul(x, y)?;
    scaled(b, product, n.float("alpha", 1.0)?)
}

/// Each operand is a matrix whose rows are so many of its axes.
fn flat_product(b: &mut Builder, x: Value, x_axes: i64, y: Value, y_axes: i64) -> Result<Value> {
    let left = as_matrix(b, x, x_axes)?;
    let right = as_matrix(b, y, y_axes)?;
    let product = b.matmul(left, right)?;
    b.reshape(product, &[&b.shape(x)[..x_axes as usize], &b.shape(y)[y_axes as usize..]].concat())
}

fn fully_connected(b: &mut Builder, n: &Node) -> Result<Value> {
    if n.flag("padding_weights", false)? {
        return Err(b.error("padded weights are not supported"));
    }
    let mut y = flat_product(b, n.x()?, n.int("in_num_col_dims", 1)?, n.tensor("w")?, 1)?;
    if let Some(bias) = n.optional("bias")? {
        y = (of(y) + flatten(b, bias)?).build(b)?;
    }
    activation::named(n, "activation_type", "")?.apply(b, y)
}

/// With one axis fewer than the matrices, `y` holds vectors.
fn solve(b: &mut Builder, n: &Node) -> Result<Value> {
    let inverse = inverse(b, n.x()?)?;
    let y = n.tensor("y")?;
    if b.shape(y) != &b.shape(inverse)[..b.rank(inverse) - 1] {
        return b.matmul(inverse, y);
    }
    einsum(b, "...ij,...j->...i", &[inverse, y])
}

fn matrix_power(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let exponent = n.int("n", 1)?;
    let plane = *b.shape(x).last_chunk::<2>().ok_or_else(|| b.error("a matrix is needed"))?;
    let identity = of(b.iota(&plane, 0)?).equal(b.iota(&plane, 1)?).cast(b.dtype(x)).build(b)?;
    let mut power = b.broadcast(identity, &b.ty(x).shape.clone())?;
    let base = if exponent < 0 { inverse(b, x)? } else { x };
    let count = exponent.unsigned_abs();
    for bit in (0..u64::BITS - count.leading_zeros()).rev() {
        power = b.matmul(power, power)?;
        if (count >> bit) & 1 == 1 {
            power = b.matmul(power, base)?;
        }
    }
    Ok(power)
}

fn kronecker(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let y = n.tensor("y")?;
    let rank = b.rank(x).max(b.rank(y));
    let [outer, inner] =
        [x, y].map(|it| [&vec![Dim::ONE; rank - b.rank(it)], b.shape(it)].concat());
    let x = b.reshape(x, &Vec::from_iter(outer.iter().flat_map(|&size| [size, Dim::ONE])))?;
    let y = b.reshape(y, &Vec::from_iter(inner.iter().flat_map(|&size| [Dim::ONE, size])))?;
    let products = b.mul(x, y)?;
    b.reshape(products, &Vec::from_iter(outer.iter().zip(inner).map(|(&a, b)| a * b)))
}

fn cross(b: &mut Builder, n: &Node) -> Result<Value> {
    /// Stands for the first axis of size 3.
    const UNSTATED: i64 = 9;
    let x = n.x()?;
    let y = n.tensor("y")?;
    let axis = match n.int("axis", UNSTATED)? {
        UNSTATED => b.shape(x).iter().position(|&size| size == 3.into()).unwrap_or_default(),
        _ => n.axis("axis", 0, b.rank(x))?,
    };
    b.require_equal(b.size(x, axis)?, 3.into(), "a cross product needs an axis of size 3")?;
    let mut turned = |vectors, by: f64| {
        let sources = (of(b.iota(&[3.into()], 0)?) - by).build(b)?;
        b.gather(vectors, axis, sources).map(of)
    };
    (turned(x, 2.0)? * turned(y, 1.0)? - turned(x, 1.0)? * turned(y, 2.0)?).build(b)
}

/// The row-major positions of a diagonal in a matrix of this shape.
fn diagonal_places(b: &mut Builder, [rows, columns]: [Dim; 2], offset: Dim) -> Result<Value> {
    let row = (-offset).max(0);
    let column = offset.max(0);
    let length = (rows - row).min(columns - column).max(0);
    (of(b.iota(&[length], 0)?) * (columns + 1) + (row * columns + column)).build(b)
}

/// The order that puts two axes last.
fn ending_with(axes: [i64; 2], rank: usize) -> Result<Vec<usize>> {
    let last = wrap_axes(&axes, rank)?;
    Ok((0..rank).filter(|axis| !last.contains(axis)).chain(last.iter().copied()).collect())
}

fn diagonal(b: &mut Builder, n: &Node) -> Result<Value> {
    let order = ending_with([n.int("axis1", 0)?, n.int("axis2", 1)?], b.rank(n.x()?))?;
    let matrices = b.transpose(n.x()?, &order)?;
    let mut shape = b.shape(matrices).to_vec();
    let plane = shape.split_off(order.len() - 2);
    let places = diagonal_places(b, [plane[0], plane[1]], n.int("offset", 0)?.into())?;
    let flat = b.reshape(matrices, &[&shape[..], &[plane[0] * plane[1]]].concat())?;
    b.gather(flat, shape.len(), places)
}

fn embed(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let offset = Dim::from(n.int("offset", 0)?);
    let order = ending_with([n.int("dim1", -2)?, n.int("dim2", -1)?], b.rank(x) + 1)?;
    let mut batch = b.shape(x).to_vec();
    let side = batch.pop().unwrap_or(Dim::ONE) + offset.max(-offset);
    let blank = Type::new(b.dtype(x), batch.iter().copied().chain([side * side]));
    let blank = b.full(&blank, n.float("padding_value", 0.0)?)?;
    let places = diagonal_places(b, [side; 2], offset)?;
    let flat = b.scatter(blank, batch.len(), places, x, None)?;
    let matrices = b.reshape(flat, &[&batch[..], &[side; 2]].concat())?;
    b.transpose(matrices, &pdc_ir::inverse_permutation(&order))
}
