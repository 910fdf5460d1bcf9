//! Support vector machines. One that lists no support vectors is a linear model.

use pdc_ir::formula::of;
use pdc_ops::classical::Classified;
use pdc_ops::classical::linear::Linear;
use pdc_ops::classical::svm::{Calibration, Kernel, OneVersusOne};

use super::attributes::{floats, labels, transform};
use crate::onnx::ops::prelude::*;

pub fn regressor(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let kernel = kernel(n)?;
    let vectors = floats(n, "support_vectors")?;
    let features = match n.get("n_supports")?.unwrap_or(0) {
        0 => x,
        count => kernel.apply(b, x, &vectors, count)?,
    };
    let mut scores = linear(n, 1)?.scores(b, features)?;
    if n.flag("one_class", false)? {
        scores = of(scores).greater(0.0).select(1.0, -1.0).cast(DType::F32).build(b)?;
    }
    transform(n)?.apply(b, scores)
}

pub fn classifier(b: &mut Builder, n: &Node) -> Result<Classified> {
    let x = n.input(0)?;
    let labels = labels(n, "classlabels_ints")?;
    let kernel = kernel(n)?;
    let vectors = floats(n, "support_vectors")?;
    let vectors_per_class: Vec<usize> = n.get("vectors_per_class")?.unwrap_or_default();
    if vectors_per_class.iter().all(|&count| count == 0) {
        return linear(n, labels.len())?.classify(b, x, &labels, transform(n)?);
    }
    let slopes = floats(n, "prob_a")?;
    let offsets = floats(n, "prob_b")?;
    let is_calibrated = !slopes.is_empty() || !offsets.is_empty();
    let model = OneVersusOne {
        kernel,
        vectors,
        vectors_per_class,
        coefficients: n.required("coefficients")?,
        intercepts: n.required("rho")?,
        calibration: is_calibrated.then_some(Calibration { slopes, offsets }),
    };
    model.classify(b, x, &labels, transform(n)?)
}

/// All its outputs have the first `rho` as their intercept.
fn linear(n: &Node, outputs: usize) -> Result<Linear> {
    let rho: Vec<f64> = n.required("rho")?;
    let &intercept = rho.first().ok_or_else(|| n.error("attribute \"rho\" is empty"))?;
    Ok(Linear {
        outputs,
        coefficients: n.required("coefficients")?,
        intercepts: vec![intercept; outputs],
    })
}

fn kernel(n: &Node) -> Result<Kernel> {
    let [gamma, offset, degree] = match floats(n, "kernel_params")?[..] {
        [] => [0.0; 3],
        [gamma, offset, degree] => [gamma, offset, degree],
        _ => return Err(n.error("attribute \"kernel_params\" must have three numbers")),
    };
    let kernels = [
        ("LINEAR", Kernel::Linear),
        ("POLY", Kernel::Polynomial { gamma, offset, degree }),
        ("RBF", Kernel::Radial { gamma }),
        ("SIGMOID", Kernel::Sigmoid { gamma, offset }),
    ];
    n.choice("kernel_type", &kernels)
}
