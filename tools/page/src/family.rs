//! The kinds of op that the page tells apart by colour.

use pdc_ir::{Op, OpClass};
use serde::Serialize;

/// What gives an item its colour. An item of several ops takes the last of their families
/// in this list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Family {
    Movement,
    Elementwise,
    Reduction,
    Product,
    Control,
    Signature,
}

pub(crate) fn family(op: &Op) -> Family {
    match op {
        Op::Fused(body) => {
            body.nodes().iter().map(|node| family(&node.op)).max().unwrap_or(Family::Movement)
        }
        Op::MatMul | Op::Conv(_) | Op::Attention(_) => Family::Product,
        _ if op.is_packed() => Family::Product,
        Op::Gelu { .. } | Op::Quantize(_) | Op::Dequantize(_) => Family::Elementwise,
        Op::FillCache { .. } | Op::Unpack { .. } | Op::MayQuantize { .. } => Family::Movement,
        _ => match op.class() {
            OpClass::Elementwise => Family::Elementwise,
            OpClass::Reduction | OpClass::Composite => Family::Reduction,
            OpClass::Nested => Family::Control,
            _ => Family::Movement,
        },
    }
}
