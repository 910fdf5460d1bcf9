//! Hands products by quantised weights to the tile kernels that read codes in blocks.
//!
//! ```text
//! matmul x, dequantize(codes, ..)                =>  block_matmul x, packed codes, ..
//! matmul may_quantize(x), dequantize(codes, ..)  =>  block_matmul round_groups(x), packed codes, ..
//! dequantize(gather(codes, rows), ..)            =>  dequantize(gather(packed codes, rows), ..)
//! ```
//!
//! The last is for a table that the model may also multiply by. It is packed as the matrix whose
//! columns are its rows, so that the two become the same constants, and are stored once.

mod packing;

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, Dim, Graph, Op, Quantization, Result, Type, Value};

use crate::rebuild::rebuild;
use packing::Packed;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let mut matrices = HashSet::new();
    find_matrices(graph, &mut matrices);
    pack_all(graph, &matrices)
}

/// Finds the shapes of the right operands of products.
fn find_matrices(graph: &Graph, shapes: &mut HashSet<Vec<Dim>>) {
    for node in graph.nodes() {
        if node.op == Op::MatMul {
            shapes.insert(graph.shape(node.operands[1]).to_vec());
        }
        node.op.regions().into_iter().for_each(|region| find_matrices(region, shapes));
    }
}

fn pack_all(graph: &Graph, matrices: &HashSet<Vec<Dim>>) -> Result<Graph> {
    // So that weights with several users are packed once.
    let mut packed = HashMap::new();
    let recurse = |region: &Graph| pack_all(region, matrices);
    rebuild(graph, recurse, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let mut pack = |b: &Builder, matrix: Value, depth_axis: usize, may_round: bool| {
            let entry = packed.entry((matrix, depth_axis, may_round));
            entry.or_insert_with(|| Packed::of(b, matrix, depth_axis, may_round)).clone()
        };
        match (&node.op, operands) {
            (&Op::Dequantize(form), &[codes, scale, zero]) => {
                let Some((table, rows)) = lookup(b, form, [codes, scale, zero])? else {
                    return Ok(None);
                };
                if !matrices.contains(&Vec::from_iter(b.shape(table).iter().rev().copied())) {
                    return Ok(None);
                }
                let Some(table) = pack(b, table, 1, false) else { return Ok(None) };
                let stored = table.constants(b);
                b.block_columns(table.weights, &stored, table.depth, Some(rows)).map(Some)
            }
            (Op::MatMul, &[left, right]) => {
                let unmarked = without_mark(b, left)?;
                let may_round = unmarked.is_some();
                if let Some(weights) = pack(b, right, 0, may_round) {
                    return multiply(b, unmarked.unwrap_or(left), &weights, may_round).map(Some);
                }
                let Some(weights) = pack(b, left, 1, false) else { return Ok(None) };
                let x = b.transpose(right, &[1, 0])?;
                let product = multiply(b, x, &weights, false)?;
                b.transpose(product, &[1, 0]).map(Some)
            }
            _ => Ok(None),
        }
    })
}

/// The dequantised table and the rows of it, if that is what these operands were gathered from.
fn lookup(
    b: &mut Builder,
    form: Quantization,
    [codes, scale, zero]: [Value; 3],
) -> Result<Option<(Value, Value)>> {
    let Some((codes, rows)) = before_gather(b, codes)? else { return Ok(None) };
    let shape = form.granularity.parameter_shape(b.ty(codes))?;
    let mut parameters = [scale, zero];
    for parameter in &mut parameters {
        *parameter = match (b.known_splat(*parameter), before_gather(b, *parameter)?) {
            (Some(number), _) => b.full(&Type::new(b.dtype(*parameter), shape.clone()), number)?,
            (_, Some((whole, picked))) if picked == rows && b.shape(whole) == shape => whole,
            _ => return Ok(None),
        };
    }
    Ok(Some((b.dequantize(codes, parameters[0], parameters[1], form)?, rows)))
}

/// The whole that a value is some rows of, and their positions.
fn before_gather(b: &mut Builder, x: Value) -> Result<Option<(Value, Value)>> {
    let Some(node) = b.graph().producer(x).cloned() else { return Ok(None) };
    match (&node.op, &node.operands[..]) {
        (Op::Gather { axis: 0 }, &[whole, rows]) => Ok(Some((whole, rows))),
        (Op::Unpack { .. } | Op::Cast(_), &[stored])
            if b.rank(stored) > 1 || b.shape(stored) == b.shape(x) =>
        {
            let Some((whole, rows)) = before_gather(b, stored)? else { return Ok(None) };
            Ok(Some((b.apply(node.op, &[whole])?, rows)))
        }
        _ => Ok(None),
    }
}

fn multiply(b: &mut Builder, x: Value, packed: &Packed, may_round: bool) -> Result<Value> {
    let group = packed.weights.group();
    let padding = packed.depth.next_multiple_of(group) - packed.depth;
    let mut a = b.pad_axis(x, b.rank(x) - 1, Dim::ZERO, padding.into())?;
    if may_round {
        a = b.apply(Op::RoundGroups { group }, &[a])?;
    } else {
        b.set_origin(b.origin().clone().noted("the model does not allow its input to be rounded"));
    }
    let operands = [vec![a], packed.constants(b)].concat();
    b.apply(Op::BlockMatMul(packed.weights), &operands)
}

/// The same floats without their mark, if the model allows a product to round them.
fn without_mark(b: &mut Builder, x: Value) -> Result<Option<Value>> {
    let Some(node) = b.graph().producer(x).cloned() else { return Ok(None) };
    match node.op {
        Op::MayQuantize { .. } => Ok(Some(node.operands[0])),
        Op::Reshape(_) if b.shape(node.operands[0]).last() == b.shape(x).last() => {
            let inner = without_mark(b, node.operands[0])?;
            inner.map(|inner| b.apply(node.op, &[inner])).transpose()
        }
        _ => Ok(None),
    }
}
