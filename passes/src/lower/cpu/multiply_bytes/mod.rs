//! Gives products and convolutions of 8-bit values to the tile kernels for bytes.
//!
//! | Module | Job |
//! |---|---|
//! | `factors` | finds the bytes behind a product's two operands, or says why there are none |
//! | `epilogue` | finds the steps after it that the kernel can take too: scales, biases, requantising, a residual sum and an activation |
//! | `weights`, `chains` | lay the weights out, and choose the kernel |
//!
//! One sweep collects each product with its steps, and a rebuild then puts one `ByteProduct` where
//! the last of those stood.

mod chains;
mod epilogue;
mod factors;
mod weights;

use std::collections::HashMap;

use pdc_ir::{
    ByteOperands, ByteProduct, Conv, DType, Dim, Graph, Node, Op, Result, Rewriter, Value,
};

use super::codes::with_sign_of;
use super::pack_weights::{has_few_channels, pad_explicitly};
use crate::processor::CpuTarget;
use crate::rebuild::rebuild;
use epilogue::Epilogue;
use factors::Factors;

/// A product that runs in integers.
struct Plan<'a> {
    node: &'a Node,
    factors: Factors<'a>,
    epilogue: Epilogue,
}

/// The plans so far, each under the value that it gives.
type Plans<'a> = HashMap<Value, Plan<'a>>;

pub(crate) fn run(graph: &Graph, cpu: CpuTarget) -> Result<Graph> {
    let uses = graph.use_counts();
    let mut plans = Plans::new();
    let mut reasons = HashMap::new();
    for node in graph.nodes() {
        if !matches!(node.op, Op::MatMul | Op::Conv(_)) {
            epilogue::extend(graph, &uses, &mut plans, node);
            continue;
        }
        match Factors::of(graph, node) {
            Ok(factors) => {
                let columns = *graph.shape(node.results[0]).last().expect("a product has columns");
                let epilogue = Epilogue::of(graph, &factors, columns);
                plans.insert(node.results[0], Plan { node, factors, epilogue });
            }
            Err(reason) => reasons.extend(reason.map(|reason| (node.results[0], reason))),
        }
    }
    rebuild(
        graph,
        |region: &Graph| run(region, cpu),
        |rewriter, node, operands| {
            if let Some(reason) = reasons.get(&node.results[0]) {
                rewriter.builder.set_origin(node.origin.clone().noted(reason));
                return rewriter.builder.apply(node.op.clone(), operands).map(Some);
            }
            plans.remove(&node.results[0]).map(|plan| plan.build(rewriter, cpu)).transpose()
        },
    )
}

/// On a GPU, integer products stay as they are, but their weights keep the size of the model's.
pub(crate) fn run_for_gpu(graph: &Graph) -> Result<Graph> {
    rebuild(graph, run_for_gpu, |rewriter, node, operands| {
        let (Op::MatMul | Op::Conv(_), &[x, weights]) = (&node.op, operands) else {
            return Ok(None);
        };
        let b = &mut rewriter.builder;
        let weights = weights::kept_in_bytes(b, weights)?;
        weights.map(|weights| b.apply(node.op.clone(), &[x, weights])).transpose()
    })
}

impl Plan<'_> {
    fn build(self, rewriter: &mut Rewriter, cpu: CpuTarget) -> Result<Value> {
        let graph = rewriter.source;
        rewriter.enter(self.node);
        let (mut x, zero) = self.factors.left.build(rewriter)?;
        let filter = graph.shape(self.node.operands[1]);
        let mut conv = match &self.node.op {
            Op::Conv(conv) => Some(conv.clone()),
            _ => None,
        };
        let packed = weights::pack(rewriter, &self.factors.right, filter, conv.as_mut(), cpu)?;
        let tail = self.epilogue.build(rewriter, graph.shape(self.node.results[0]))?;

        let b = &mut rewriter.builder;
        if let Some(conv) = conv.as_mut().filter(|conv| has_few_channels(b, conv, x)) {
            x = pad_explicitly(b, &mut conv.windows, x, zero)?;
        }
        let with_taps =
            |conv: Conv| -> (Conv, Vec<Dim>) { (conv, filter[..filter.len() - 2].into()) };
        let product = ByteProduct {
            kernel: packed.kernel,
            conv: conv.map(with_taps),
            columns: filter[filter.len() - 1],
            has_weight_zeros: packed.zeros.is_some(),
            output: tail.output,
        };
        let operands = ByteOperands {
            x,
            weights: packed.weights,
            zero,
            weight_sums: packed.sums,
            order: packed.order,
            weight_zeros: packed.zeros,
            scales: tail.scales,
            biases: tail.biases,
            residual: tail.residual,
            table: tail.table,
        };
        let result = b.apply(Op::ByteProduct(product.into()), &operands.list())?;
        if tail.is_signed { with_sign_of(b, result, DType::I8) } else { Ok(result) }
    }
}
