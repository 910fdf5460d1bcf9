//! Takes a long reduction with few results in two steps, so that all of a GPU works on the first.
//!
//! One block of threads computes each result, and blocks can only meet between kernels.

use pdc_ir::{Builder, Dim, Graph, MAX_RANK, Op, ReduceOp, Result, Value};

use crate::Processor;
use crate::processor::typical;
use crate::rebuild::rebuild;

/// With this many results, the blocks are enough.
const ENOUGH_RESULTS: i64 = 1 << 12;

/// The fewest elements that go into a partial result, and the bounds on how many of those there
/// are.
const MIN_PART_LENGTH: i64 = 256;
const MIN_PARTS: i64 = 8;
const MAX_PARTS: i64 = 512;

pub(crate) fn run(graph: &Graph, processor: Processor) -> Result<Graph> {
    let recurse = |region: &Graph| run(region, processor);
    rebuild(graph, recurse, |rewriter, node, operands| match &node.op {
        // A row that one kernel can reduce and then use stays whole.
        Op::Reduce { op, axes } if !processor.sweeps_rows(graph.shape(node.operands[0]), axes) => {
            split(&mut rewriter.builder, *op, operands[0], axes)
        }
        _ => Ok(None),
    })
}

fn split(b: &mut Builder, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Option<Value>> {
    let mut shape = b.shape(x).to_vec();
    let mut result = shape.clone();
    axes.iter().for_each(|&axis| result[axis] = Dim::ONE);
    let length = typical::size(axes.iter().map(|&axis| shape[axis]).product());
    if typical::size(result.iter().product()) >= ENOUGH_RESULTS || shape.len() == MAX_RANK {
        return Ok(None);
    }

    // The parts are along the outermost axes, and a factor of the next.
    let wanted = (length / MIN_PART_LENGTH).min(MAX_PARTS);
    let mut parts = 1;
    for (position, &axis) in axes.iter().enumerate() {
        let size = shape[axis];
        if parts * typical::size(size) <= wanted {
            parts *= typical::size(size);
            continue;
        }
        let factor = (2..=wanted / parts).rfind(|&n| size.modulo(n) == Dim::ZERO).unwrap_or(1);
        if parts * factor < MIN_PARTS {
            break;
        }
        shape.splice(axis..=axis, [factor.into(), size.floor_div(factor)]);
        let inner = Vec::from_iter(axes[position..].iter().map(|&axis| axis + 1));
        let cut = b.reshape(x, &shape)?;
        let partial = b.reduce(op, cut, &inner)?;
        let total = b.reduce(op, partial, &axes[..=position])?;
        return b.reshape(total, &result).map(Some);
    }
    Ok(None)
}
