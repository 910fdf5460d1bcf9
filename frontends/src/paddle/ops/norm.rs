//! Normalisations.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Result, Type, Value};
use pdc_ops::nn::norm::{self, Affine, Moments};
use pdc_ops::nn::running::{Variance, tracked};
use pdc_ops::spatial::pool::spatial_axes;
use pdc_ops::tensor::{along, image_sizes, sum_of_squares};

use super::{as_matrix, channel_axis, on_images};
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, many, one};

const AFFINE: &str = "x scale bias -> y";

pub const OPERATORS: &[Operator] = &[
    one(
        "batch_norm_ batch_norm sync_batch_norm_ / batch_norm sync_batch_norm",
        "x mean variance scale bias ; momentum -> y",
        |b, n| on_images(b, n, |b, x| batch_norm(b, n, x)),
    )
    .ignoring("trainable_statistics use_global_stats")
    .with_note("In training mode, only `pdc train` updates the stored statistics."),
    one("layer_norm", AFFINE, |b, n| {
        let first = n.axis("begin_norm_axis", 1, b.rank(n.x()?))?;
        let (axes, affine) = trailing(b, n, first)?;
        norm::layer_norm(b, n.x()?, &axes, affine, n.float("epsilon", 1e-5)?)
    }),
    one("rms_norm /", "x scale -> y", |b, n| {
        let first = b.rank(n.x()?).saturating_sub(n.ints("normalized_shape")?.len().max(1));
        let (axes, affine) = trailing(b, n, first)?;
        norm::rms_norm(b, n.x()?, &axes, affine, n.float("epsilon", 1e-5)?)
    }),
    one("group_norm", AFFINE, |b, n| {
        on_images(b, n, |b, x| {
            let affine = per_channel(b, n, x)?;
            norm::group_norm(b, x, n.count("groups")?, affine, n.float("epsilon", 1e-5)?)
        })
    }),
    one("instance_norm", AFFINE, |b, n| {
        let axes = spatial_axes(b, n.x()?)?;
        let affine = per_channel(b, n, n.x()?)?;
        norm::layer_norm(b, n.x()?, &axes, affine, n.float("epsilon", 1e-5)?)
    }),
    one("affine_channel", "x scale bias", |b, n| {
        let x = n.x()?;
        let axis = channel_axis(b, n, n.x()?)?;
        let [scale, bias] = ["scale", "bias"].map(|name| along(b, n.tensor(name)?, x, axis));
        (of(x) * scale? + bias?).build(b)
    }),
    one("lrn", "x", |b, n| {
        let numbers = [n.float("k", 2.0)?, n.float("alpha", 1e-4)?, n.float("beta", 0.75)?];
        on_images(b, n, |b, x| norm::local_response_norm(b, x, n.count("n")?, numbers))
    }),
    many("norm", "x -> out norm", |b, n| {
        let axis = n.axis("axis", 1, b.rank(n.x()?))?;
        norm::l2_normalise(b, n.x()?, axis, n.float("epsilon", 1e-10)?).map(Vec::from)
    }),
    one("spectral_norm", "weight u v", spectral_norm),
];

fn per_channel(b: &mut Builder, n: &Node, x: Value) -> Result<Affine> {
    let ones = Type::new(b.dtype(x), [image_sizes(b, x)?.1]);
    let scale = n.optional("scale")?.map_or_else(|| b.full(&ones, 1), Ok)?;
    Affine { scale, shift: n.optional("bias")? }.per_channel(b, x)
}

/// The axes from `first` on, and their scale and shift, which are stored flat.
fn trailing(b: &mut Builder, n: &Node, first: usize) -> Result<(Vec<usize>, Affine)> {
    let x = n.x()?;
    let shape = b.shape(n.x()?)[first..].to_vec();
    let [scale, shift] = ["scale", "bias"]
        .map(|name| n.optional(name)?.map(|flat| b.reshape(flat, &shape)).transpose());
    let scale = scale?.unwrap_or_else(|| b.scalar_like(x, 1));
    Ok(((first..b.rank(x)).collect(), Affine { scale, shift: shift? }))
}

fn batch_norm(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let is_inference = n.flag("is_test", false)? && !n.flag("trainable_statistics", false)?;
    let moments = if is_inference || n.flag("use_global_stats", false)? {
        let [mean, variance] = ["mean", "variance"].map(|name| along(b, n.tensor(name)?, x, 1));
        Moments { mean: mean?, variance: variance? }
    } else {
        let batch = Moments::of(b, x, &Vec::from_iter((0..b.rank(x)).filter(|&axis| axis != 1)))?;
        let stored = Moments { mean: n.tensor("mean")?, variance: n.tensor("variance")? };
        tracked(b, x, batch, stored, n.float("momentum", 0.9)?, Variance::Biased)?
    };
    let affine = per_channel(b, n, x)?;
    norm::batch_norm(b, x, moments, affine, n.float("epsilon", 1e-5)?)
}

/// Divides by the greatest singular value, as power iteration from the stored vectors estimates it.
fn spectral_norm(b: &mut Builder, n: &Node) -> Result<Value> {
    const MAX_ITERATIONS: i64 = 1000;
    let weight = n.tensor("weight")?;
    let epsilon = n.float("eps", 1e-12)?;
    let rows = b.move_axis(weight, n.axis("dim", 0, b.rank(weight))?, 0)?;
    let matrix = as_matrix(b, rows, 1)?;
    let iterations = n.int("power_iters", 1)?;
    if iterations > MAX_ITERATIONS {
        return Err(b.error(format!("more than {MAX_ITERATIONS} iterations are not supported")));
    }
    let unit_product = |b: &mut Builder, left, right| {
        let vector = b.matmul(left, right)?;
        (of(vector) / (of(sum_of_squares(b, vector)?).sqrt() + epsilon)).build(b)
    };
    let mut u = n.tensor("u")?;
    let mut v = n.tensor("v")?;
    for _ in 0..iterations {
        v = unit_product(b, u, matrix)?;
        u = unit_product(b, matrix, v)?;
    }
    let u = b.stop_gradient(u)?;
    let v = b.stop_gradient(v)?;
    let image = b.matmul(matrix, v)?;
    (of(weight) / b.matmul(u, image)?).build(b)
}
