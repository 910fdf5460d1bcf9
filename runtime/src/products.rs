//! Which of a model's products run in integers.

use pdc_format::{Manifest, PlanStep};

/// A launch that computes a matrix product, a convolution or an attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProductInfo<'a> {
    /// Its position among the steps of the plan, as in a [`LaunchProfile`](crate::LaunchProfile).
    pub step: usize,
    /// The name of its kernel.
    pub kernel: &'a str,
    /// Its source node, or `""` if none is known.
    pub origin: &'a str,
    /// Why it multiplies floats, such as "its operands are not quantised". It is `None` if it
    /// multiplies integers.
    pub why_floats: Option<&'a str>,
}

pub(crate) fn of(manifest: &Manifest) -> impl Iterator<Item = ProductInfo<'_>> {
    manifest.plan.products.iter().filter_map(|product| {
        let step = product.step as usize;
        let PlanStep::Launch(launch) = manifest.plan.steps.get(step)? else { return None };
        Some(ProductInfo {
            step,
            kernel: &manifest.kernels[launch.kernel as usize].name,
            origin: launch.origins.first().map_or("", String::as_str),
            why_floats: product.why_floats.as_deref(),
        })
    })
}
