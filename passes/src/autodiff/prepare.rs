//! The form in which a program is best differentiated.

use pdc_ir::{Graph, Op, Program, Rewriter};

use super::replay::{copy, inline};
use crate::pipeline::apply_all;
use crate::{Error, Result};

/// Composites have more stable and leaner gradients than their formulas, and the backward pass
/// inherits the layout of the forward pass.
const PREPARATION: &[&str] = &[
    "infer-shapes",
    "fold-shapes",
    "simplify",
    "cse",
    "dce",
    "recognise",
    "assign-layout",
    "dce",
    "simplify",
    "dce",
];

/// Undoes fusion and packing, canonicalises, and recognises composites.
pub fn prepare(program: &Program) -> Result<Program> {
    pdc_ir::verify(program).map_err(Error::Model)?;
    let unlowered = unlower(program.graph()).and_then(|graph| program.with_graph(graph));
    apply_all(unlowered.map_err(Error::Model)?, PREPARATION)
}

/// Drops what no output needs, and changes nothing else.
pub fn prune(program: Program) -> Result<Program> {
    apply_all(program, &["dce"])
}

fn unlower(graph: &Graph) -> pdc_ir::Result<Graph> {
    Rewriter::run(graph, &mut |b, node, operands| match &node.op {
        Op::Fused(body) => inline(b, &unlower(body)?, operands, copy).map(Some),
        op if op.is_packed() => Ok(b.decompose(op, operands)?.map(|result| vec![result])),
        Op::FillCache { .. } | Op::Pool(_) | Op::Forest(_) => {
            Ok(b.decompose(&node.op, operands)?.map(|result| vec![result]))
        }
        _ => Ok(None),
    })
}
