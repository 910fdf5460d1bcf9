//! Products and convolutions into which ONNX Runtime's optimiser has fused their neighbours.

use pdc_ir::formula::of;
use pdc_ops::math::scaled;
use pdc_ops::nn::activation::Activation;
use pdc_ops::tensor::{add_bias, shaped, transpose_matrices};

use super::activation::by_name;
use super::conv::convolve;
use super::matrix::gemm;
use super::microsoft::DOMAIN;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("FusedConv", 1, fused_conv).in_domain(DOMAIN),
    one("FusedGemm", 1, fused_gemm).in_domain(DOMAIN),
    one("FusedMatMul", 1, fused_matmul).in_domain(DOMAIN),
    one("TransposeMatMul", 1, fused_matmul).in_domain(DOMAIN),
    one("GemmFastGelu", 1, gemm_fast_gelu).in_domain(DOMAIN),
];

/// The fourth input is added before the activation, whose parameters come as a list.
fn fused_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut y = convolve(b, n, n.inputs()?, n.optional(2)?)?;
    if let Some(residual) = n.optional(3)? {
        let residual = shaped(b, residual, &b.ty(y).shape.clone(), "the input Z")?;
        y = b.add(y, residual)?;
    }
    let Some(name) = n.get::<&str>("activation")? else { return Ok(y) };
    let mut parameters = n.get::<Vec<f64>>("activation_params")?.unwrap_or_default().into_iter();
    let misfit = || n.error(format!("attribute \"activation_params\" does not fit {name}"));
    let mut next = || parameters.next().ok_or_else(misfit);
    let y = match name {
        "Clip" => of(y).clamp(next()?, next()?).build(b)?,
        _ => by_name(n, name, |_, _| next())?.apply(b, y)?,
    };
    if parameters.next().is_some() { Err(misfit()) } else { Ok(y) }
}

/// The activation's own attributes have a prefix.
fn fused_gemm(b: &mut Builder, n: &Node) -> Result<Value> {
    let y = gemm(b, n)?;
    let Some(name) = n.get::<&str>("activation")? else { return Ok(y) };
    let parameter = |name: &str, default| n.float(&format!("activation_{name}"), default);
    by_name(n, name, parameter)?.apply(b, y)
}

fn fused_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut side = |index: usize, name: &str| {
        let mut x = n.input(index)?;
        let moves_batch = n.flag(&format!("transBatch{name}"), false)?;
        let transposes = n.flag(&format!("trans{name}"), false)?;
        let Some(rows) = b.rank(x).checked_sub(2) else { return Ok(x) };
        if moves_batch {
            x = b.move_axis(x, 0, rows)?;
        }
        if transposes { transpose_matrices(b, x) } else { Ok(x) }
    };
    let left = side(0, "A")?;
    let right = side(1, "B")?;
    let product = b.matmul(left, right)?;
    scaled(b, product, n.float("alpha", 1.0)?)
}

fn gemm_fast_gelu(b: &mut Builder, n: &Node) -> Result<Value> {
    let product = b.matmul(n.input(0)?, n.input(1)?)?;
    let biased = add_bias(b, product, n.optional(2)?, b.rank(product).saturating_sub(1))?;
    Activation::Gelu { tanh: true }.apply(b, biased)
}
