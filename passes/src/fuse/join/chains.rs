//! Decides whether a depthwise convolution computes its own input, where that is a 1 by 1 convolution.
//!
//! A mobile network widens each image to several times its channels, filters each channel alone, and
//! narrows it again. The wide image is the largest tensor of all. A task that takes some lines and some
//! channels through both convolutions keeps its part in the cache, and only the lines that it shares
//! with its neighbours are computed twice.

use pdc_format::abi::Tile;
use pdc_ir::{Dim, Graph, Node, Op, OpClass, Value};

use super::staging::takes_whole_rows;

/// The two convolutions of a region.
#[derive(Clone, Copy)]
pub struct Chain<'a> {
    /// The 1 by 1 convolution.
    pub pointwise: &'a Node,
    /// The depthwise one, whose input is the other's result after any elementwise ops.
    pub depthwise: &'a Node,
}

impl<'a> Chain<'a> {
    /// The chain that a region is, if it is one.
    pub fn of(body: &'a Graph) -> Option<Chain<'a>> {
        let products = Vec::from_iter(body.nodes().iter().filter(|node| node.op.is_product()));
        let [pointwise, depthwise] = products[..] else { return None };
        let wide = depthwise.operands[0];
        let is_stored = |value: &Value| body.producer(*value).is_none();
        let suits = matches!(pointwise.op, Op::PackedConv { kernel: Tile::ProductF32, .. })
            && takes_whole_rows(body, pointwise)
            && pointwise.operands.iter().all(is_stored)
            && matches!(depthwise.op, Op::PackedConv { kernel: Tile::DepthwiseF32, .. })
            && is_stored(&depthwise.operands[1])
            && body.ty(wide) == body.ty(pointwise.results[0])
            && body.ty(wide).rank() == 4
            // The schedule takes an image of one column for a single line, which has no bands.
            && body.shape(wide)[2] != Dim::ONE
            && body.shape(wide)[3].as_size().is_some()
            && body.outputs().len() == 1;
        let chain = Chain { pointwise, depthwise };
        (suits && chain.is_linked(body)).then_some(chain)
    }

    /// Whether the first result reaches the second convolution, and nothing else, at its own positions.
    fn is_linked(self, body: &Graph) -> bool {
        let mut follows = vec![false; body.value_count()];
        follows[self.pointwise.results[0].index()] = true;
        for node in body.nodes().iter().filter(|node| node.results != self.depthwise.results) {
            if node.operands.iter().any(|operand| follows[operand.index()]) {
                if node.op.class() != OpClass::Elementwise {
                    return false;
                }
                follows[node.results[0].index()] = true;
            }
        }
        follows[self.depthwise.operands[0].index()] && !follows[body.outputs()[0].index()]
    }
}
