//! Normalisations.

use pdc_ir::formula::of;
use pdc_ops::math::{moving_mean, widen};
use pdc_ops::nn::norm::{self, Affine, Moments, inverse_deviation, mean_square};
use pdc_ops::nn::running::{Variance, tracked, tracked_in_training};
use pdc_ops::spatial::pool::{lp_norm, spatial_axes};
use pdc_ops::tensor::{along, image_sizes, shaped};

use super::conv::positive;
use super::prelude::*;
use crate::onnx::pytorch::training::uses_batch_statistics;

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 1, batch_norm),
    one("InstanceNormalization", 1, instance_norm),
    many("LayerNormalization", 17, layer_norm),
    one("GroupNormalization", 18, group_norm).ignoring("stash_type"),
    many("RMSNormalization", 23, rms_norm),
    many("SimplifiedLayerNormalization", 1, rms_norm).with_note("ONNX Runtime's extension"),
    one("LpNormalization", 1, lp_normalization),
    one("MeanVarianceNormalization", 9, mean_variance)
        .ignoring("across_channels=0 normalize_variance=1"),
    one("LRN", 1, lrn),
];

fn epsilon(n: &Node) -> Result<f64> {
    n.float("epsilon", 1e-5)
}

fn affine(n: &Node) -> Result<Affine> {
    Ok(Affine { scale: n.input(1)?, shift: n.optional(2)? })
}

fn batch_norm(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let input = n.input(0)?;
    // A vector is a batch of one channel.
    let x = if b.rank(input) == 1 { b.unsqueeze(input, 1)? } else { input };
    let per_channel = n.flag("spatial", true)?;
    let mut parameter = |index: usize| match n.input(index)? {
        vector if per_channel => along(b, vector, x, 1),
        tensor => Ok(tensor),
    };
    let affine = Affine { scale: parameter(1)?, shift: Some(parameter(2)?) };
    let running = Moments { mean: parameter(3)?, variance: parameter(4)? };
    let training = match n.opset {
        ..7 => !n.flag("is_test", false)?,
        7..14 => (1..n.output_count()).any(|output| n.wants(output)),
        14.. => n.flag("training_mode", false)?,
    };

    let spatial = if per_channel { spatial_axes(b, x)? } else { Vec::new() };
    let axes = [&[0], &spatial[..]].concat();
    let moments = if training { Moments::of(b, x, &axes)? } else { running };
    let momentum = n.float("momentum", 0.9)?;
    let variance = if n.scope.is_from_pytorch() { Variance::Unbiased } else { Variance::Biased };
    let used = if training {
        tracked(b, x, moments, running, momentum, variance)?
    } else if uses_batch_statistics(n.proto) {
        tracked_in_training(b, x, &axes, running, momentum, variance)?
    } else {
        running
    };
    let y = norm::batch_norm(b, x, used, affine, epsilon(n)?)?;
    let mut outputs = vec![b.reshape(y, &b.ty(input).clone().shape)?];
    if training {
        let Type { dtype, shape } = b.ty(n.input(3)?).clone();
        let blend = |old: Value, new: Value| moving_mean(of(old).cast(b.dtype(new)), new, momentum);
        let updated =
            [blend(running.mean, moments.mean), blend(running.variance, moments.variance)];
        for statistic in updated.into_iter().chain([of(moments.mean), of(moments.variance)]) {
            let statistic = statistic.cast(dtype).build(b)?;
            outputs.push(b.reshape(statistic, &shape)?);
        }
    }
    Ok(outputs)
}

fn instance_norm(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes = spatial_axes(b, x)?;
    let affine = affine(n)?.per_channel(b, x)?;
    norm::layer_norm(b, x, &axes, affine, epsilon(n)?)
}

/// The input, in `f64` if `stash_type` asks for that, and the axes from `axis` on.
fn rows(b: &mut Builder, n: &Node) -> Result<(Value, Vec<usize>)> {
    let x = n.input(0)?;
    let axes = (n.axis("axis", -1, b.rank(x))?..b.rank(x)).collect();
    Ok((if stash_type(n)? == DType::F64 { b.cast(x, DType::F64)? } else { x }, axes))
}

fn stash_type(n: &Node) -> Result<DType> {
    Ok(n.get("stash_type")?.unwrap_or(DType::F32))
}

fn layer_norm(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axes) = rows(b, n)?;
    let y = norm::layer_norm(b, x, &axes, affine(n)?, epsilon(n)?)?;
    let mut outputs = vec![b.cast(y, b.dtype(n.input(0)?))?];
    if n.wants(1) || n.wants(2) {
        let Moments { mean, variance } = Moments::of(b, x, &axes)?;
        outputs.push(b.cast(mean, stash_type(n)?)?);
        outputs.push(inverse_deviation(variance, epsilon(n)?).cast(stash_type(n)?).build(b)?);
    }
    Ok(outputs)
}

fn rms_norm(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axes) = rows(b, n)?;
    let x = widen(b, x)?;
    let affine = affine(n)?;
    let y = norm::rms_norm(b, x, &axes, affine, epsilon(n)?)?;
    let mut outputs = vec![b.cast(y, b.dtype(affine.scale))?];
    if n.wants(1) {
        let inverse = inverse_deviation(mean_square(b, x, &axes)?, epsilon(n)?);
        outputs.push(inverse.cast(stash_type(n)?).build(b)?);
    }
    Ok(outputs)
}

fn group_norm(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let groups = positive(n, "num_groups", None)?;
    let (_, channels, _) = image_sizes(b, x)?;
    let mut for_each_channel = |index: usize| {
        if n.opset >= 21 {
            return n.input(index);
        }
        let for_each_group = shaped(b, n.input(index)?, &[groups.into()], "a parameter")?;
        let column = b.unsqueeze(for_each_group, 1)?;
        let repeated = b.broadcast(column, &[groups.into(), channels.floor_div(groups)])?;
        b.reshape(repeated, &[channels])
    };
    let affine = Affine { scale: for_each_channel(1)?, shift: Some(for_each_channel(2)?) };
    let affine = affine.per_channel(b, x)?;
    norm::group_norm(b, x, groups, affine, epsilon(n)?)
}

fn lp_normalization(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let wide = widen(b, x)?;
    let axis = n.axis("axis", -1, b.rank(x))?;
    let norm = lp_norm(b, wide, n.int("p", 2)? as f64, |b, powers| {
        b.reduce(ReduceOp::Sum, powers, &[axis])
    })?;
    let divisor = of(norm).equal(0.0).select(1.0, norm).build(b)?;
    (of(wide) / divisor).cast(b.dtype(x)).build(b)
}

fn mean_variance(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = wrap_axes(&n.get("axes")?.unwrap_or_else(|| vec![0, 2, 3]), b.rank(x))?;
    if axes.is_empty() {
        axes.extend(0..b.rank(x));
    }
    let Moments { mean, variance } = Moments::of(b, x, &axes)?;
    let deviation = of(variance).sqrt() + n.float("epsilon", 1e-9)?;
    ((of(widen(b, x)?) - mean) / deviation).cast(b.dtype(x)).build(b)
}

fn lrn(b: &mut Builder, n: &Node) -> Result<Value> {
    let size = positive(n, "size", None)?;
    let bias = n.float("bias", 1.0)?;
    let alpha = n.float("alpha", 1e-4)?;
    let beta = n.float("beta", 0.75)?;
    norm::local_response_norm(b, n.input(0)?, size, [bias, alpha / size as f64, beta])
}
