//! Turns a padded transformer encoder into a ragged one.
//!
//! It starts at each attention whose bias provably hides the keys where the mask is 0. From there
//! on values are *packed*: they have a row for each token, and nothing for the padding. That goes
//! forward through every op that keeps tokens apart, and backward as far as it saves work.

mod attention;
mod exits;
mod layout;
mod packing;
mod rowwise;
mod tokens;

use std::collections::{HashMap, HashSet};

use pdc_ir::{Dim, ErrorKind, Graph, Op, Program, Result, Symbol, Value};

use crate::canonical::infer_shapes;
use crate::canonical::recognise::{self, Fills};
use crate::{Error, pipeline};
use packing::Unpadder;

/// The program with the same signature, computing only the positions at which the input `mask`,
/// of shape `[batch, sequence]`, is 1. The other positions of its outputs are zero.
///
/// It takes the values at padded positions to be finite, as the model itself must.
pub fn unpad(program: &Program, mask: &str) -> crate::Result<Program> {
    pdc_ir::verify(program).map_err(Error::Model)?;
    let mask = position_of(program, mask).map_err(Error::Model)?;
    let prepared = prepare(program.clone())?;
    // Some exporters give each input sizes of its own, though they must be equal.
    let unpadded =
        rewrite(&prepared, mask).or_else(|refusal| match sized_alike(&prepared, mask) {
            Ok(Some(program)) => {
                prepare(program).and_then(|prepared| rewrite(&prepared, mask)).or(Err(refusal))
            }
            _ => Err(refusal),
        })?;
    let unpadded = pipeline::apply_all(unpadded, &["dce"])?;
    pdc_ir::verify(&unpadded).map_err(|cause| Error::Fault { pass: "unpad", cause })?;
    Ok(unpadded)
}

/// Attention must be one op, with its mask in its bias, and equal sizes must be equal dims.
fn prepare(program: Program) -> crate::Result<Program> {
    let passes = ["infer-shapes", "fold-shapes", "simplify", "cse", "dce"];
    with_composites(&pipeline::apply_all(program, &passes)?, Fills::Proved)
}

fn with_composites(program: &Program, fills: Fills) -> crate::Result<Program> {
    let graph = recognise::composites(program.graph(), fills).map_err(Error::Model)?;
    pipeline::apply_all(program.with_graph(graph).map_err(Error::Model)?, &["dce"])
}

fn position_of(program: &Program, mask: &str) -> Result<usize> {
    let refuse =
        |cause| Err(pdc_ir::Error::new(ErrorKind::Input, format!("cannot unpad: {cause}")));
    match program.typed_inputs().enumerate().find(|(_, (input, _))| input.name == mask) {
        Some((position, (_, ty))) if ty.rank() == 2 && ty.count() != Dim::ZERO => Ok(position),
        Some((_, (_, ty))) => refuse(format!("the mask {mask:?} is {ty}, not [batch, sequence]")),
        None => {
            let names = Vec::from_iter(program.inputs().iter().map(|input| &input.name));
            refuse(format!("the model has no input {mask:?}: its inputs are {names:?}"))
        }
    }
}

/// A model that reads a fixed position, as a classifier does, may find padding there. If it can be
/// proved right, such positions are computed too. Otherwise the run checks that they are tokens.
fn rewrite(program: &Program, mask: usize) -> crate::Result<Program> {
    let attentions = |graph: &Graph| {
        graph.nodes().iter().filter(|node| matches!(node.op, Op::Attention { .. })).count()
    };
    let filled = with_composites(program, Fills::Trusted)?;
    let has_fills = attentions(filled.graph()) > attentions(program.graph());
    let program = &pipeline::apply_all(filled, &["simplify", "dce"])?;

    let unpadder = |picked| Unpadder::new(program, mask, picked, has_fills);
    let (unpadded, picked) = unpadder(&[]).run().map_err(Error::Model)?;
    if picked.is_empty() {
        return Ok(unpadded);
    }
    Ok(unpadder(&picked).run().map_or(unpadded, |(program, _)| program))
}

/// The program in which each matrix of integers that the first attention reads has the mask's
/// sizes, if any had symbols of its own.
fn sized_alike(program: &Program, mask: usize) -> Result<Option<Program>> {
    let graph = program.graph();
    let sizes = graph.shape(graph.inputs()[mask]);
    let read = read_by_first_attention(graph);
    let types = graph.inputs().iter().filter(|it| read.contains(it)).map(|&input| graph.ty(input));
    let renamed: HashMap<Symbol, Dim> = types
        .filter(|ty| ty.dtype.is_integer() && ty.rank() == 2)
        .flat_map(|ty| ty.shape.iter().zip(sizes))
        .filter(|(own, _)| !sizes.contains(own))
        .filter_map(|(own, &size)| Some((own.as_symbol()?, size)))
        .collect();
    if renamed.is_empty() {
        return Ok(None);
    }
    let size = |symbol: Symbol| Ok(renamed.get(&symbol).copied().unwrap_or(symbol.into()));
    program.with_graph(infer_shapes::with_sizes(graph, &size)?).map(Some)
}

fn read_by_first_attention(graph: &Graph) -> HashSet<Value> {
    let mut nodes = graph.nodes().iter();
    let first = nodes.find(|node| matches!(node.op, Op::Attention { .. } | Op::Softmax { .. }));
    let mut read = HashSet::from_iter(first.iter().flat_map(|node| node.operands.iter().copied()));
    for node in graph.nodes().iter().rev() {
        if node.results.iter().any(|result| read.contains(result)) {
            read.extend(&node.operands);
        }
    }
    read
}
