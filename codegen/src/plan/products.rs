//! Says of each product whether it multiplies integers, and why not if it does not.

use pdc_format::Product;
use pdc_ir::{Graph, Node};
use pdc_passes::Processor;

use crate::schedule::Scheduled;

/// The record of the launch at `step`, if the `nodes` of the region that it computes have a product.
pub(super) fn describe(
    body: &Graph,
    nodes: &[&Node],
    launch: &Scheduled,
    step: u32,
    processor: Processor,
) -> Option<Product> {
    let node = nodes.iter().find(|node| node.op.is_product() || node.op.is_attention())?;
    // The launch that combines the tasks' totals comes after the product's.
    if !launch.partial_bytes.is_empty() {
        return None;
    }
    let is_integer = body.ty(node.results[0]).dtype.is_integer()
        || launch.built.kernel.tiles.iter().any(|tile| tile.is_integer());
    let why_floats = (!is_integer).then(|| why_floats(body, node, processor).into());
    Some(Product { step, why_floats })
}

fn why_floats<'a>(body: &Graph, node: &'a Node, processor: Processor) -> &'a str {
    match (node.origin.note(), processor) {
        _ if node.op.is_attention() => "attention has no integer form",
        (_, Processor::Gpu(_)) => "a GPU multiplies integers only where the model itself does",
        (Some(note), _) => note,
        _ if body.ty(node.operands[1]).dtype.is_integer() => "only its weights are quantised",
        _ => "its operands are not quantised",
    }
}
