//! Looks a table's rows up in the packed weights of a product, if those are the same elements.
//!
//! A language model often multiplies by the transpose of its embeddings, which are then stored
//! once. Elements are compared, since an exporter may have written the transpose out as a copy.
//! This pass follows the last that folds constants, which is where weights are packed.

use std::collections::HashSet;

use pdc_format::abi::PANEL;
use pdc_ir::{BinaryOp, Dim, Graph, Op, Result, Span, Tensor};

use crate::rebuild::rebuild;

/// Turns a `u8` code into the `i8` that is 128 less, and back.
const SIGN_BIT: u8 = 0x80;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let mut packed = Vec::new();
    find_packed(graph, &mut HashSet::new(), &mut packed);
    share(graph, &packed)
}

fn find_packed(graph: &Graph, seen: &mut HashSet<Tensor>, packed: &mut Vec<Tensor>) {
    for node in graph.nodes() {
        let weights = node.operands.get(1).filter(|_| node.op.is_packed());
        let weights = weights.and_then(|&weights| graph.constant(weights));
        packed.extend(weights.filter(|&weights| seen.insert(weights.clone())).cloned());
        node.op.regions().into_iter().for_each(|region| find_packed(region, seen, packed));
    }
}

fn share(graph: &Graph, packed: &[Tensor]) -> Result<Graph> {
    rebuild(
        graph,
        |region: &Graph| share(region, packed),
        |rewriter, node, operands| {
            let (Op::Gather { axis: 0 }, &[table, indices]) = (&node.op, operands) else {
                return Ok(None);
            };
            let b = &mut rewriter.builder;
            let Some(table) = b.graph().constant(table).cloned() else { return Ok(None) };
            let Some(copy) = packed.iter().find_map(|weights| PackedCopy::of(&table, weights))
            else {
                return Ok(None);
            };
            let [rows, length] = [0, 1].map(|axis| Dim::from(table.shape()[axis]));
            let panels = b.constant(copy.weights.clone());
            let panels = b.reshape(panels, &copy.shape.map(Dim::from))?;
            let columns = b.columns_of_panels(panels, rows)?;
            let padded = b.reshape(columns, &[rows, (copy.shape[1] * copy.shape[3]).into()])?;
            let stored = b.slice(padded, 1, Span::new(0, length))?;
            let mut picked = b.apply(node.op.clone(), &[stored, indices])?;
            if b.dtype(picked) != table.dtype() {
                picked = b.apply(Op::Bitcast(table.dtype()), &[picked])?;
            }
            if copy.flipped_bits != 0 {
                let flipped_bits = b.scalar_like(picked, i32::from(copy.flipped_bits));
                picked = b.binary(BinaryOp::Xor, picked, flipped_bits)?;
            }
            Ok(Some(picked))
        },
    )
}

/// Packed weights whose columns are the rows of a table.
struct PackedCopy<'a> {
    weights: &'a Tensor,
    /// `[panels, lines, PANEL, the elements of a column in each line]`
    shape: [usize; 4],
    /// The bits in which each byte differs from the table's.
    flipped_bits: u8,
}

impl<'a> PackedCopy<'a> {
    fn of(table: &Tensor, weights: &'a Tensor) -> Option<PackedCopy<'a>> {
        let (&[rows, length], &[panels, lines, ref line @ ..]) = (table.shape(), weights.shape())
        else {
            return None;
        };
        let line: usize = line.iter().product();
        let run = line / PANEL;
        let size = table.dtype().size();
        let is_bytes = |tensor: &Tensor| tensor.dtype().size() == 1 && tensor.dtype().is_integer();
        let are_bytes = is_bytes(table) && is_bytes(weights);
        let fits = (are_bytes || table.dtype() == weights.dtype())
            && panels == rows.div_ceil(PANEL)
            && line == run * PANEL
            && lines * run >= length;
        if !fits {
            return None;
        }
        let difference = table.bytes().first()? ^ weights.bytes()[0];
        let flipped_bits = if are_bytes { difference & SIGN_BIT } else { 0 };
        let has_row = |(row, bytes): (usize, &[u8])| {
            let top = (row / PANEL * lines * line + row % PANEL * run) * size;
            let column = weights.bytes()[top..].chunks(line * size);
            bytes.chunks(run * size).zip(column).all(|(own, packed)| {
                own.iter().zip(packed).all(|(own, packed)| own ^ packed == flipped_bits)
            })
        };
        let is_copy = table.bytes().chunks(length * size).enumerate().all(has_row);
        is_copy.then_some(PackedCopy { weights, shape: [panels, lines, PANEL, run], flipped_bits })
    }
}
